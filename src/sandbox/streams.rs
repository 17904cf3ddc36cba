//! The app's standard streams: a terminal of the box's own, or what the user redirected.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{FileType, Mode, OFlags};
use rustix::pty::OpenptFlags;
use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};
use crate::ipc::Fd;
use crate::{process, tree};

/// Asks a box to make a terminal for its app. The user's own terminal never enters a box.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct PtyRequest {
    /// Which of the app's standard streams go to it.
    pub streams: [bool; 3],
    /// If not, the app is stopped when it first wants the terminal, and the supervisor is told.
    pub foreground: bool,
}

/// The box's own terminal, as init keeps it.
pub struct Terminal {
    pub device: OwnedFd,
    pub foreground: bool,
}

impl Terminal {
    /// Makes one, as this process's controlling terminal. Returns its master side too.
    pub fn open(request: &PtyRequest) -> io::Result<(Self, Fd)> {
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC | OFlags::NONBLOCK;
        let master = rustix::fs::open("/dev/pts/ptmx", flags, Mode::empty())?;
        rustix::pty::unlockpt(&master)?;
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let device = rustix::pty::ioctl_tiocgptpeer(&master, flags)?;
        rustix::process::ioctl_tiocsctty(&device)?;
        for number in 0..3 {
            if request.streams[number] {
                process::replace_stream(number, &device)?;
            }
        }
        Ok((Self { device, foreground: request.foreground }, Fd::new(master)))
    }
}

/// Standard input, output and error. Those that are to be the box's terminal are `None`.
#[derive(Default, Serialize, Deserialize)]
pub struct Streams(pub [Option<Fd>; 3]);

impl Streams {
    /// Copies this process's own.
    pub fn own(pty: Option<&PtyRequest>) -> Result<Self> {
        let own = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
        let mut streams = Self::default();
        for number in passed_numbers(pty) {
            refuse_directory(own[number])?;
            let copy = Fd::duplicate(own[number]).context("cannot pass the streams on")?;
            streams.0[number] = Some(copy);
        }
        Ok(streams)
    }

    /// Lists them for a message that carries its descriptors by position.
    pub fn to_list(&self) -> Vec<BorrowedFd<'_>> {
        self.0.iter().flatten().map(AsFd::as_fd).collect()
    }

    /// Reverses [`Self::to_list`].
    pub fn from_list(pty: Option<&PtyRequest>, fds: Vec<OwnedFd>) -> Self {
        let mut streams = Self::default();
        for (number, fd) in passed_numbers(pty).zip(fds) {
            streams.0[number] = Some(Fd::new(fd));
        }
        streams
    }

    /// Makes them this process's own.
    pub fn install(self) -> Result<()> {
        for (number, stream) in self.0.iter().enumerate() {
            let Some(stream) = stream else { continue };
            refuse_directory(stream.as_fd())?;
            process::replace_stream(number, stream).context("cannot take over the streams")?;
        }
        Ok(())
    }
}

fn passed_numbers(pty: Option<&PtyRequest>) -> impl Iterator<Item = usize> {
    (0..3).filter(move |number| pty.is_none_or(|pty| !pty.streams[*number]))
}

/// From a directory, `..` would lead to the whole host.
fn refuse_directory(stream: BorrowedFd<'_>) -> Result<()> {
    if tree::type_of(stream) == Ok(FileType::Directory) {
        let why = "a standard stream is a directory, which would let the app out of its box";
        return Err(Error::new(why).hint("redirect it from a file or /dev/null"));
    }
    Ok(())
}
