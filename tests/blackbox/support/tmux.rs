//! A real terminal emulator, for apps that draw a whole screen.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use super::{Outcome, Run, Running, World, eventually, program};

/// An agent may download and build before it draws again.
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Tmux {
    socket: PathBuf,
    server: Running,
}

impl Tmux {
    /// `shell` makes the command for a line, with the variables that the session is to have.
    pub fn start(world: &World, shell: impl FnOnce(&str) -> Command) -> Self {
        let socket = world.root.join("tmux.sock");
        let line = format!(
            "exec {} -u -S {} -f /dev/null -D",
            program("tmux").display(),
            socket.display()
        );
        let mut command = shell(&line);
        let path = command.get_envs().find_map(|(name, value)| value.filter(|_| name == "PATH"));
        let path = format!("PATH={}", path.unwrap().display());
        let tmux = Self { socket, server: command.start() };
        let session = [
            "new-session",
            "-d",
            "-x",
            "120",
            "-y",
            "40",
            "-c",
            &world.text(""),
            "env",
            &path,
            "sh",
        ];
        eventually("tmux starts", || tmux.run(&session).status == 0);
        tmux
    }

    pub fn run(&self, arguments: &[&str]) -> Outcome {
        Command::new(program("tmux"))
            .env_clear()
            .args(["-uN", "-S"])
            .arg(&self.socket)
            .args(arguments)
            .run()
    }

    pub fn press(&self, keys: &[&str]) -> &Self {
        self.run(&[&["send-keys"], keys].concat());
        self
    }

    /// Apps take a line break that comes along with text for part of a paste.
    #[track_caller]
    pub fn enter(&self, text: &str) -> &Self {
        self.press(&["-l", text]).shows(text);
        self.press(&["Enter"])
    }

    pub fn screen(&self) -> String {
        self.run(&["capture-pane", "-p"]).stdout
    }

    /// Waits for `text`, and returns the screen that has it.
    #[track_caller]
    pub fn shows(&self, text: &str) -> String {
        let mut screen = String::new();
        self.until(&format!("the screen shows {text:?}"), || {
            screen = self.screen();
            screen.contains(text)
        });
        screen
    }

    #[track_caller]
    pub fn until(&self, what: &str, mut condition: impl FnMut() -> bool) {
        let deadline = Instant::now() + PATIENCE;
        while !condition() {
            assert!(Instant::now() < deadline, "it never happens that {what}:\n{}", self.screen());
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Presses `key`, and again after each `interval`.
    #[track_caller]
    pub fn press_until(
        &self,
        key: &str,
        interval: Duration,
        what: &str,
        condition: impl Fn() -> bool,
    ) {
        let mut next = Instant::now();
        self.until(what, || {
            let is_met = condition();
            if !is_met && next <= Instant::now() {
                self.press(&[key]);
                next = Instant::now() + interval;
            }
            is_met
        });
    }

    /// Answers appbox's menu with `key`, once it asks `question` and a person could have read that.
    #[track_caller]
    pub fn answer_in_menu(&self, question: &str, key: &str) {
        self.press(&["C-]", "a"]).shows(question);
        std::thread::sleep(Duration::from_millis(400));
        self.press(&[key]);
        eventually("the menu closes", || !self.screen().contains(question));
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        self.run(&["kill-server"]);
        if !std::thread::panicking() {
            self.server.finish();
        }
    }
}
