//! The user's terminal, which the app never holds: it gets one of its own, and this relays.

mod escapes;
mod modes;
mod screen;
mod key;
mod keyboard;
mod paste;
mod clipboard_writes;
#[cfg(any(test, fuzzing))]
pub mod checks;
mod relay;

use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::{FileType, Mode, OFlags};
use rustix::termios::{
    LocalModes, OptionalActions, SpecialCodeIndex, Termios, isatty, tcgetattr, tcgetpgrp,
    tcgetwinsize, tcsetattr, tcsetwinsize,
};

pub use self::clipboard_writes::Forgeable;
pub use self::keyboard::MenuInput;
pub use self::paste::Paste;
pub use self::relay::Relay;
use crate::error::{Context, Result};
use crate::sandbox::PtyRequest;

pub struct Terminal {
    device: OwnedFd,
    /// Which standard streams are terminals.
    streams: [bool; 3],
}

impl Terminal {
    /// `None` if no standard stream is a terminal.
    pub fn detect() -> Result<Option<Self>> {
        let standard = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
        let streams = standard.map(isatty);
        let Some(stream) = [1, 2, 0].into_iter().find(|&index| streams[index]) else {
            return Ok(None);
        };
        let device = reopen(standard[stream]).context("cannot open the terminal")?;
        Ok(Some(Self { device, streams }))
    }

    pub fn request(&self) -> PtyRequest {
        PtyRequest {
            streams: self.streams,
            foreground: self.is_interactive() && self.is_foreground(),
        }
    }

    /// Gives the box's new terminal this one's modes and size.
    fn copy_settings_to(&self, master: &OwnedFd) {
        // In the background or in a pipeline, the present modes may be an editor's or a pager's.
        let are_ordinary = |modes: &Termios| {
            self.is_foreground()
                && !is_another_relays(modes)
                && (self.is_interactive() || modes.local_modes.contains(LocalModes::ICANON))
        };
        if let Some(mut modes) = tcgetattr(&self.device).ok().filter(are_ordinary) {
            modes.local_modes.remove(LocalModes::TOSTOP);
            let _ = tcsetattr(master, OptionalActions::Now, &modes);
        }
        let _ = tcgetwinsize(&self.device).and_then(|size| tcsetwinsize(master, size));
    }

    /// As opposed to part of a pipeline, in which another program may want the keyboard.
    pub fn is_interactive(&self) -> bool {
        self.streams[0] && self.streams[1]
    }

    /// Whether the app's output may reach the terminal by way of another program, unseen by a relay.
    fn has_bypass(&self) -> bool {
        let is_pipe =
            |stream| matches!(crate::tree::type_of(stream), Ok(FileType::Fifo | FileType::Socket));
        is_pipe(rustix::stdio::stdout()) || is_pipe(rustix::stdio::stderr())
    }

    /// A terminal that is not our controlling one has no background to be in.
    fn is_foreground(&self) -> bool {
        tcgetpgrp(&self.device)
            .map_or(true, |group| group.as_raw_pid() == crate::process::own_group())
    }
}

/// Linux ignores this control character, so it can mark raw modes as a relay's. Another appbox on
/// the same terminal must not take those for the user's.
const RELAY_MARK: (SpecialCodeIndex, u8) = (SpecialCodeIndex::VSWTC, 0xab);

fn is_another_relays(modes: &Termios) -> bool {
    modes.special_codes[RELAY_MARK.0] == RELAY_MARK.1
        && !modes.local_modes.contains(LocalModes::ISIG)
}

/// A description of our own can be non-blocking without the shell's becoming so.
fn reopen(stream: BorrowedFd<'_>) -> std::io::Result<OwnedFd> {
    let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let is_controlling = tcgetpgrp(stream).is_ok();
    let path = if is_controlling { "/dev/tty".into() } else { crate::tree::path_of(&stream) };
    rustix::fs::open(path, flags, Mode::empty()).or_else(|_| stream.try_clone_to_owned())
}
