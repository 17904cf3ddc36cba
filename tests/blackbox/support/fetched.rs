//! Fetching the agents that several tests need only once.

use std::fs::File;
use std::io::Seek;
use std::sync::Mutex;

use super::{Run, World};

const DATA: &str = "~/.local/share/appbox";

/// Each with an archive of its install, in a file that has no name and so goes with this process.
static FETCHED: [(&str, Mutex<Option<File>>); 4] = [
    ("claude", Mutex::new(None)),
    ("codex", Mutex::new(None)),
    ("gemini", Mutex::new(None)),
    ("opencode", Mutex::new(None)),
];

impl World {
    /// Installs an app of the catalogue from its real registry, by this machine's own way there.
    #[track_caller]
    pub fn fetch(&self, app: &str, path: &str) -> String {
        let install = |world: &World, flags: &[&str]| {
            let mut install = world.appbox(&[&["install", app, "-y"], flags].concat());
            install.env("PATH", path).with_real_registries().ok_in_time().stderr
        };
        let Some((_, archive)) = FETCHED.iter().find(|(name, _)| *name == app) else {
            return install(self, &["--fetch"]);
        };
        let mut archive = archive.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let file = archive.get_or_insert_with(|| {
            let (first, file) = (World::new(), tempfile::tempfile().unwrap());
            install(&first, &["--fetch"]);
            let mut tar = first.command("tar");
            tar.args(["-cC", &first.text(DATA), "apps", "programs"])
                .stdout(file.try_clone().unwrap());
            assert!(tar.status().unwrap().success());
            file
        });
        file.rewind().unwrap();
        self.host(&format!("mkdir -p {DATA}; chmod 700 {DATA}"));
        self.command("tar").args(["-xC", &self.text(DATA)]).stdin(file.try_clone().unwrap()).ok();
        drop(archive);
        install(self, &[])
    }
}
