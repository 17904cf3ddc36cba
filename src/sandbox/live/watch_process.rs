//! The process that runs a box's [`Watcher`].
//!
//! It talks to neither the terminal nor the daemon, so a repair never waits for them.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use nix::sys::signal::Signal::SIGIO;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::Signal;

use super::watch::Watcher;
use crate::error::{Context, Error, Result};
use crate::ipc::channel::Channel;
use crate::process::{self, KillOnDrop};
use crate::sandbox::mount::masks::Handles;
use crate::sys::signals::Signals;

/// Dropping it ends the process. It becomes readable only when that has failed.
pub struct WatchProcess {
    _process: KillOnDrop,
    channel: Channel,
}

impl WatchProcess {
    /// `the_box` is a pidfd. If the watcher fails, it kills that itself.
    pub fn start(mut watcher: Watcher<'_>, handles: &Handles, the_box: &OwnedFd) -> Result<Self> {
        let step = "cannot start watching the hidden files";
        let (channel, supervisor) = Channel::pair().context(step)?;
        let body = || {
            let mut kept = handles.descriptors();
            kept.extend([supervisor.as_fd(), the_box.as_fd()]);
            // A session of its own keeps Ctrl-Z from stopping it.
            let apart = rustix::process::setsid()
                .map_err(Into::into)
                .and_then(|_| process::close_inherited(&kept))
                .and_then(|()| process::release_streams(true));
            process::raise_descriptor_limit();
            let outcome =
                apart.context(step).and_then(|()| serve(&mut watcher, handles, &supervisor));
            let _ = supervisor.send(&outcome);
            let _ = rustix::process::pidfd_send_signal(the_box, Signal::KILL);
            1
        };
        Ok(Self { _process: KillOnDrop(process::fork_tied(body).context(step)?), channel })
    }

    /// Returns once all masks are in place.
    pub fn check_now(&self) -> Result<()> {
        let _ = self.channel.send(&());
        self.answer()
    }

    pub fn answer(&self) -> Result<()> {
        match self.channel.receive() {
            Ok(Some((outcome, _))) => outcome,
            _ => Err(Error::new(
                "the box was stopped: the process that keeps its secret files hidden has died",
            )),
        }
    }
}

fn serve(watcher: &mut Watcher<'_>, handles: &Handles, supervisor: &Channel) -> Result<()> {
    let step = "cannot watch the hidden files";
    let signals = Signals::intercept(&[SIGIO]).context(step)?;
    watcher.start();
    loop {
        let sources = [supervisor.as_fd(), signals.as_fd()].into_iter().chain(watcher.overflow());
        let mut fds: Vec<_> =
            sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let timeout = watcher
            .due()
            .and_then(|due| Timespec::try_from(due.saturating_duration_since(Instant::now())).ok());
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, timeout.as_ref()))
            .context(step)?;
        let [is_asked, has_changed] =
            [&fds[..1], &fds[1..]].map(|fds| fds.iter().any(|fd| !fd.revents().is_empty()));

        if has_changed {
            while signals.pending().is_some() {}
            watcher.notice_change();
        }
        if is_asked || watcher.due().is_some_and(|due| due <= Instant::now()) {
            watcher.check(handles)?;
        }
        if is_asked {
            supervisor
                .receive::<()>()
                .and_then(|_| supervisor.send(&Ok::<(), Error>(())))
                .context(step)?;
        }
    }
}

impl AsFd for WatchProcess {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}
