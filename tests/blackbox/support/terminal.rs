//! A real pseudo-terminal, with an interactive shell on it.

use std::fs::File;
use std::io::Write;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pty::OpenptFlags;
use rustix::termios::{LocalModes, Winsize};

use super::{Running, World, eventually};

pub const PROMPT: &str = "<host>";

pub struct Terminal {
    pub shell: Running,
    master: File,
}

impl Terminal {
    /// `sh`, which unlike bash does nothing to fix a terminal's modes.
    pub fn open(world: &World) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(rustix::pty::openpt(flags).unwrap());
        rustix::pty::unlockpt(&master).unwrap();
        let device = || rustix::pty::ioctl_tiocgptpeer(&master, flags).unwrap();
        let mut command = world.command(world.probe());
        command
            .args(["session", "sh", "-i"])
            .env("PS1", PROMPT)
            .stdin(device())
            .stdout(device())
            .stderr(device());
        command.env("BOX", format!("{} exec", super::binary().display()));
        let shell =
            Running::with_output(command.spawn().unwrap(), master.try_clone().unwrap().into());
        let mut terminal = Self { shell, master };
        terminal.resize(24, 80);
        terminal.prompt();
        terminal
    }

    pub fn send(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Types letters until no more are taken.
    pub fn fill(&mut self) {
        let pause = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };
        let has_room =
            |master: &File| poll(&mut [PollFd::new(master, PollFlags::OUT)], Some(&pause)) == Ok(1);
        rustix::io::ioctl_fionbio(&self.master, true).unwrap();
        while has_room(&self.master) {
            let _ = self.master.write(&[b'a'; 256]);
        }
        rustix::io::ioctl_fionbio(&self.master, false).unwrap();
    }

    /// Types a line, and reads past its echo.
    #[track_caller]
    pub fn enter(&mut self, line: &str) -> &mut Self {
        self.send(&format!("{line}\n")).expect(&format!("{line}\r\n"));
        self
    }

    #[track_caller]
    pub fn expect(&mut self, text: &str) -> String {
        self.shell.expect(text)
    }

    /// All output up to the host shell's next prompt.
    #[track_caller]
    pub fn prompt(&mut self) -> String {
        self.expect(PROMPT)
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        rustix::termios::tcsetwinsize(
            &self.master,
            Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 },
        )
        .unwrap();
    }

    pub fn modes(&self) -> String {
        format!("{:?}", rustix::termios::tcgetattr(&self.master).unwrap())
    }

    pub fn is_raw(&self) -> bool {
        !rustix::termios::tcgetattr(&self.master).unwrap().local_modes.contains(LocalModes::ICANON)
    }

    #[track_caller]
    pub fn await_raw(&mut self) -> &mut Self {
        eventually("the terminal is raw", || self.is_raw());
        self
    }

    /// As closing its window does.
    pub fn hang_up(mut self) -> Running {
        self.shell.close_output();
        self.shell
    }
}
