//! Signals, read from a descriptor.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::{SigHandler, SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

pub struct Signals(SignalFd);

pub struct Received {
    pub signal: Signal,
    /// Sent by a terminal to its foreground job, rather than by `kill`.
    pub from_terminal: bool,
}

impl Signals {
    /// Blocks `signals`, so that from now on they are only ever read.
    pub fn intercept(signals: &[Signal]) -> io::Result<Self> {
        let set: SigSet = signals.iter().copied().collect();
        set.thread_block()?;
        Ok(Self(SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?))
    }

    pub fn pending(&self) -> Option<Received> {
        let info = self.0.read_signal().ok()??;
        Some(Received {
            signal: Signal::try_from(info.ssi_signo as i32).ok()?,
            from_terminal: info.ssi_code == libc::SI_KERNEL,
        })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn restore_default(signal: Signal) {
    // SAFETY: the default disposition runs none of our code.
    let _ = unsafe { nix::sys::signal::signal(signal, SigHandler::SigDfl) };
}

/// Undoes what Rust's runtime and appbox did to signals, since `exec` would pass it on.
pub fn reset_for_exec() {
    restore_default(Signal::SIGPIPE);
    let _ = SigSet::empty().thread_set_mask();
}
