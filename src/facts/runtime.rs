//! Another runtime's program, and what appbox needs in order to run inside a box.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::shares::Share;
use crate::error::{Context, Result};
use crate::machine::Machine;
use crate::manifest::Runtime;
use crate::policy::Policy;
use crate::process;
use crate::text::shell_word;

const INSIDE: &str = "/.appbox/init";

#[derive(Default)]
pub struct RuntimeFacts {
    pub program: PathBuf,
    /// appbox, and its loader and libraries where a root filesystem may have other ones or none.
    pub own_files: Vec<Share>,
    /// What starts that copy.
    pub own_command: Vec<OsString>,
}

impl RuntimeFacts {
    /// That command, for a shell.
    pub fn own_command_line(&self) -> String {
        let words: Vec<Vec<u8>> = self.own_command.iter().map(shell_word).collect();
        String::from_utf8_lossy(&words.join(&b' ')).into()
    }
}

impl Machine {
    pub fn runtime_facts(&self, policy: &Policy) -> Result<RuntimeFacts> {
        let (runtime, mut facts) = (policy.runtime, RuntimeFacts::default());
        if let Some((program, package)) = runtime.support().program {
            facts.program = self.runtime_program(program).map_err(|error| {
                error
                    .within(format!("the runtime `{runtime}`"))
                    .hint(format!("install the package {package}, or use `--runtime native`"))
            })?;
        } else if !policy.desktop.open_urls && !policy.desktop.paste && !policy.project.commits() {
            return Ok(facts);
        }

        let inside = |path: &Path| Path::new(INSIDE).join(path.file_name().unwrap_or_default());
        if runtime != Runtime::Native || policy.rootfs.is_some() {
            for library in process::loaded_libraries() {
                let real = library.canonicalize().context("cannot find appbox's own libraries")?;
                let place = inside(&library);
                if place.to_string_lossy().contains("/ld-") {
                    facts.own_command =
                        vec![place.clone().into(), "--library-path".into(), INSIDE.into()];
                }
                facts.own_files.push(Share::readable(real, place));
            }
        }
        let appbox = Path::new(INSIDE).join("appbox");
        facts.own_files.push(Share::readable(&self.own.executable, &appbox));
        facts.own_command.push(appbox.into());
        Ok(facts)
    }

    fn runtime_program(&self, program: &str) -> Result<PathBuf> {
        // Debian has runc where only root's PATH leads.
        let found = self.trusted_program(program).or_else(|error| {
            self.trusted_program(&format!("/usr/sbin/{program}")).map_err(|_| error)
        });
        found?.canonicalize().context("cannot locate it")
    }

    /// Some systems let it create user namespaces, and no other program.
    pub fn bubblewrap_works(&self) -> bool {
        self.trusted_program("bwrap").is_ok_and(|bwrap| {
            let mut trial = Command::new(bwrap);
            trial
                .env_clear()
                .args(["--unshare-all", "--unshare-user", "--ro-bind", "/", "/", "--"])
                .arg(&self.own.executable)
                .arg("--version");
            trial.stdin(Stdio::null()).output().is_ok_and(|output| output.status.success())
        })
    }
}
