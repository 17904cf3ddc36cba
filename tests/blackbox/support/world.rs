//! A temporary home with a project in it, and a daemon of its own.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use serde_json::Value;

use super::{Live, Outcome, Run, Server, eventually};

pub const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin";

static PROBE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("probe.c"), include_str!("../../fixtures/probe.c")).unwrap();
    Command::new("cc").args(["-Wall", "-Wextra", "-o", "probe", "probe.c"]).current_dir(&dir).ok();
    std::fs::read(dir.path().join("probe")).unwrap()
});

/// The variable lets tests that one user built be run by another.
pub fn binary() -> PathBuf {
    std::env::var_os("CARGO_BIN_EXE_appbox").unwrap_or(env!("CARGO_BIN_EXE_appbox").into()).into()
}

/// The runtime under test, unless that is the default.
pub fn runtime() -> Option<String> {
    std::env::var("APPBOX_TEST_RUNTIME").ok()
}

/// A program that an ignored test needs.
pub fn program(name: &str) -> PathBuf {
    let path = format!("{}:{SYSTEM_PATH}", std::env::var("PATH").unwrap());
    let found = std::env::split_paths(&path).map(|dir| dir.join(name)).find(|file| file.is_file());
    found.unwrap_or_else(|| panic!("this test needs {name} on PATH"))
}

pub struct World {
    _dir: tempfile::TempDir,
    pub root: PathBuf,
    pub home: PathBuf,
    /// `~/src/shop`, where commands start.
    pub project: PathBuf,
    /// The end of `PATH`.
    pub(super) system_path: String,
}

impl World {
    pub fn new() -> Self {
        Self::under(&std::env::temp_dir())
    }

    pub fn under(parent: &Path) -> Self {
        let dir = tempfile::Builder::new().prefix("appbox-test-").tempdir_in(parent).unwrap();
        let root = dir.path().canonicalize().unwrap();
        let home = root.join("home");
        let project = home.join("src/shop");
        std::fs::create_dir_all(&project).unwrap();
        std::fs::create_dir(root.join("run")).unwrap();
        let world = Self { _dir: dir, root, home, project, system_path: SYSTEM_PATH.into() };
        if runtime().is_some() {
            world.override_all("");
        }
        world
    }

    /// Writes the global override. It also holds the runtime under test, which thus applies to
    /// shims and to a script's own `$APPBOX` too.
    pub fn override_all(&self, text: &str) {
        let sandbox = runtime().map(|name| format!("[sandbox]\nruntime = \"{name}\"\n"));
        self.write(
            "~/.config/appbox/overrides/global.toml",
            format!("{text}\n{}", sandbox.unwrap_or_default()),
        );
    }

    /// With the project a repository that has one commit.
    pub fn with_git() -> Self {
        let world = Self::new();
        world.write("~/.gitconfig", "[user]\nname = Test User\nemail = user@example.test\n[protocol \"file\"]\nallow = always\n");
        world.host("git init -qb main && echo hello > README && git add . && git commit -qm first");
        world
    }

    /// With only a few programs on `PATH`, so that `@packages` sends no real tool to its registry.
    pub fn without_package_managers(mut self) -> Self {
        self.host("mkdir ~/system; for name in sh git curl cat rm bwrap runc runsc; do path=$(command -v $name) && ln -s $path ~/system; done; true");
        self.system_path = self.text("~/system");
        self
    }

    /// `~/x` is in the home, and a relative path in the project.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        path.as_ref()
            .strip_prefix("~")
            .map_or(self.project.join(&path), |rest| self.home.join(rest))
    }

    pub fn text(&self, path: &str) -> String {
        self.path(path).to_str().unwrap().trim_end_matches('/').into()
    }

    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    /// By way of another process: a file that any of our threads has open for writing won't run.
    pub fn write_program(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let (path, draft) = (self.path(path), self.write(self.root.join("draft"), content));
        Command::new("install").arg("-Dm755").args([&draft, &path]).ok();
        path
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.path(path)).unwrap()
    }

    pub fn exists(&self, path: &str) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    /// Puts `tests/fixtures/probe.c`, compiled, at `./probe`.
    pub fn probe(&self) -> PathBuf {
        if self.exists("probe") { self.path("probe") } else { self.write_program("probe", &*PROBE) }
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().current_dir(&self.project).stdin(Stdio::null());
        command.env("HOME", &self.home).env("XDG_RUNTIME_DIR", self.root.join("run"));
        command
            .env("PATH", self.path_with("~/.local/bin"))
            .env("SHELL", "/bin/sh")
            .env("TERM", "xterm");
        command.env("APPBOX", binary());
        command
    }

    /// A `PATH` with these directories, separated by colons, before the system's.
    pub fn path_with(&self, dirs: &str) -> String {
        dirs.split(':').map(|dir| self.text(dir) + ":").collect::<String>() + &self.system_path
    }

    pub fn appbox(&self, args: &[&str]) -> Command {
        let mut command = self.command(binary());
        command.args(args);
        command
    }

    /// A script on the host, which must succeed. `$APPBOX` is the binary.
    #[track_caller]
    pub fn host(&self, script: &str) -> String {
        self.command("sh").args(["-ec", script]).ok().stdout
    }

    /// A script in a one-shot box.
    pub fn boxed(&self, flags: &[&str], script: &str) -> Command {
        self.appbox(&[&["exec"], flags, &["--", "sh", "-c", script]].concat())
    }

    /// The same, which must succeed. Returns its output.
    #[track_caller]
    pub fn inside(&self, flags: &[&str], script: &str) -> String {
        self.boxed(flags, script).ok().stdout
    }

    /// A one-shot box that stays, to be asked things.
    pub fn live(&self, flags: &[&str]) -> Live {
        Live::start(self.boxed(flags, "exec sh"))
    }

    /// Installs an app whose program is `sh`, with more lines for its manifest.
    #[track_caller]
    pub fn install(&self, name: &str, more: &str) -> Outcome {
        let file = self.write(
            format!("~/{name}.toml"),
            format!("name = \"{name}\"\ncommand = [\"sh\"]\n{more}"),
        );
        self.appbox(&["install", "-y", file.to_str().unwrap()]).ok()
    }

    pub fn run(&self, app: &str, script: &str) -> Command {
        self.appbox(&["run", app, "-c", script])
    }

    pub fn configure(&self, config: &str) {
        self.write("~/.config/appbox/config.toml", config);
    }

    /// Sends each `host:port` to a local server. `more` goes before that, in the `[proxy]` table.
    pub fn resolve(&self, targets: &[(&str, &Server)], more: &str) {
        let lines: String = targets
            .iter()
            .map(|(target, server)| format!("\"{target}\" = \"127.0.0.1:{}\"\n", server.port))
            .collect();
        self.configure(&format!("[proxy]\n{more}\n[proxy.resolve]\n{lines}"));
    }

    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.appbox(&[args, &["--json"]].concat()).run().stdout).unwrap()
    }

    pub fn log(&self, args: &[&str]) -> Vec<Value> {
        let lines = self.appbox(&[&["log", "--json"], args].concat()).ok().stdout;
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Each line of `appbox requests`, as its state and its target.
    pub fn requests(&self) -> Vec<String> {
        let lines = self.appbox(&["requests", "--json"]).ok().stdout;
        let describe =
            |it: Value| format!("{} {}:{}", it["state"], it["host"], it["port"]).replace('"', "");
        lines.lines().map(|line| describe(serde_json::from_str(line).unwrap())).collect()
    }

    #[track_caller]
    pub fn await_request(&self, request: &str) {
        eventually(request, || self.requests().iter().any(|line| line == request));
    }

    pub fn daemon_pid(&self) -> Option<i32> {
        self.json(&["daemon", "status"])["pid"].as_i64().map(|pid| pid as i32)
    }

    /// Runs `script` as the root of a private user and mount namespace.
    pub fn staged(&self, script: &str) -> Command {
        let mut command = self.command("unshare");
        command.args(["--user", "--map-root-user", "--mount", "sh", "-ec", script]);
        command
    }

    /// Every path under the home with its content, to show that nothing has changed.
    pub fn fingerprint(&self) -> String {
        self.host("cd; find . | sort; find . -type f | sort | xargs -r cksum")
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let mut stop = self.appbox(&["daemon", "stop"]);
        let _ = stop.current_dir("/").output();
        let _ = stop.env_remove("XDG_RUNTIME_DIR").output();
        let _ = Command::new("chmod").args(["-R", "u+rwx"]).arg(&self.root).output();
        let _ = Command::new("rm").arg("-rf").arg(&self.root).output();
    }
}
