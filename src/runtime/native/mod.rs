//! The native runtime, as the supervisor sees it.
//!
//! There are three processes: the supervisor outside, init as the box's PID 1, and the app.

mod app;
mod diagnose;
mod guest;
mod init;
mod landlock;
mod mounts;
mod network;
mod seccomp;
mod setup;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

pub use self::landlock::{landlock_has_scopes, landlock_version};
use rustix::process::Pid;
use rustix::thread::UnshareFlags;

use super::covers::Handles;
use super::{Order, PtyRequest, Report, Visit};
use crate::error::{Context, Error, Result};
use crate::manifest::NetworkMode;
use crate::plan::Plan;
use crate::sys::channel::Channel;
use crate::sys::process;

/// Dropping it ends everything in the box, or if it is only visited, the visit's command.
pub struct NativeBox {
    init: Option<Pid>,
    channel: Channel,
}

/// A box whose app is waiting for [`Order::Start`].
pub struct Built {
    pub handles: Handles,
    pub terminal: Option<OwnedFd>,
    pub notices: Vec<String>,
}

impl NativeBox {
    /// Returns at once, while init builds the box.
    pub fn begin(plan: &Plan, pty: Option<&PtyRequest>) -> Result<Self> {
        diagnose::check_kernel()?;
        let (channel, inside) = Channel::pair().context("cannot make a channel to the box")?;
        let mut namespaces = UnshareFlags::NEWUSER
            | UnshareFlags::NEWNS
            | UnshareFlags::NEWPID
            | UnshareFlags::NEWIPC
            | UnshareFlags::NEWUTS
            | UnshareFlags::NEWCGROUP;
        namespaces.set(UnshareFlags::NEWNET, plan.network != NetworkMode::Host);
        let init = process::fork_into(namespaces, || {
            let served = setup::build(plan, pty, &inside).and_then(|kept| {
                init::serve(Some(plan), &app::Invocation::of(plan), kept, &inside)
            });
            served.unwrap_or_else(|error| {
                let _ = inside.send(&Report::Failed(error));
                125
            })
        })
        .map_err(|error| diagnose::refused("cannot create the box's namespaces", error))?;
        Ok(Self { init: Some(init), channel })
    }

    /// Over a channel that a box's init has been handed. Returns the terminal's master side too.
    pub fn visit(channel: Channel, visit: &Visit) -> Result<(Self, Option<OwnedFd>)> {
        let streams = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
        let passed =
            (0..3).filter(|number| visit.terminal.as_ref().is_none_or(|pty| !pty.streams[*number]));
        let passed: Vec<_> = passed.map(|number| streams[number]).collect();
        channel.send_with(visit, &passed).context("cannot hand the command to the box")?;
        let visited = Self { init: None, channel };
        match visited.receive()? {
            (Report::Built { .. }, fds) => Ok((visited, fds.into_iter().next())),
            _ => Err(Error::new("the box has just ended")),
        }
    }

    pub fn admit(&self, visitor: BorrowedFd<'_>) {
        let _ = self.channel.send_with(&Order::Admit, &[visitor]);
    }

    pub fn doors(&self, plan: &Plan) -> Result<network::Doors> {
        let published = network::publish(plan)?;
        match self.receive()? {
            (Report::Listening(doors), fds) => {
                Ok(doors.into_iter().zip(fds).chain(published).collect())
            }
            (report, _) => Err(unexpected(&report)),
        }
    }

    pub fn built(&self, plan: &Plan) -> Result<Built> {
        let (report, fds) = self.receive()?;
        let mut fds = fds.into_iter();
        match (report, Handles::take_from(&mut fds, plan)) {
            (Report::Built { notices }, Some(handles)) => {
                Ok(Built { handles, terminal: fds.next(), notices })
            }
            (report, _) => Err(unexpected(&report)),
        }
    }

    /// If init has gone, the next report says so.
    pub fn order(&self, order: &Order) {
        let _ = self.channel.send(order);
    }

    pub fn report(&self) -> Result<Report> {
        self.receive().map(|(report, _)| report)
    }

    fn receive(&self) -> Result<(Report, Vec<OwnedFd>)> {
        match self.channel.receive().context("cannot hear from the box")? {
            Some((Report::Failed(error), _)) => Err(error),
            Some(message) => Ok(message),
            None => Ok((
                Report::Exited { status: 128 + libc::SIGKILL as u8, by_signal: true },
                Vec::new(),
            )),
        }
    }
}

/// Readable when there is a report.
impl AsFd for NativeBox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl Drop for NativeBox {
    /// When PID 1 dies the kernel kills the rest, and only then lets it be waited for.
    fn drop(&mut self) {
        if let Some(init) = self.init {
            let _ = rustix::process::kill_process(init, rustix::process::Signal::KILL);
            let _ = process::wait_for(init);
        }
    }
}

fn unexpected(report: &Report) -> Error {
    Error::new(format!("the box ended before it was ready ({report:?})"))
}
