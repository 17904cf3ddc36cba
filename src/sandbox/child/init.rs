//! PID 1 of a finished box: starts the app, passes signals on, and reaps orphans.

use std::os::fd::{AsFd, OwnedFd};

use nix::sys::signal::{Signal, kill};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, WaitOptions, WaitStatus};

use super::config::InitConfig;
use super::setup::{Kept, Terminal};
use super::{app, exec};
use crate::error::{Context, Result};
use crate::ipc::channel::Channel;
use crate::process;
use crate::sandbox::{Order, Report, network};
use crate::sys::signals::Signals;

/// For `kill`: all of the box but init.
const EVERYONE: i32 = -1;
const ENDING: [i32; 4] = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT];

struct Init<'a> {
    config: &'a InitConfig,
    /// As opposed to a stand-in, which looks after one command and not the box.
    is_first: bool,
    supervisor: &'a Channel,
    terminal: Option<Terminal>,
    /// Also the id of its process group.
    app: Pid,
    /// Jobs that a shell in the box had stopped before the whole box was.
    stopped_before: Vec<i32>,
    /// The stand-ins of the launches that have joined this box.
    awaited: Vec<Pid>,
    /// How the app ended, once it has.
    ending: Option<WaitStatus>,
}

pub fn serve(config: &InitConfig, is_first: bool, kept: Kept, supervisor: &Channel) -> Result<u8> {
    let Kept { terminal, mut socket_source } = kept;
    let signals = Signals::intercept(&[Signal::SIGCHLD, Signal::SIGTTOU])
        .context("init cannot take signals")?;
    let Ok(Some((Order::Start, _))) = supervisor.receive() else { return Ok(125) };
    let app = process::fork(|| app::execute(config, terminal.as_ref(), supervisor))
        .context("cannot start the app")?;
    // The app does this too. Whichever is first, the group exists before it is signalled.
    let _ = rustix::process::setpgid(Some(app), Some(app));
    process::release_streams(true).context("init cannot let go of the app's streams")?;

    let mut init = Init {
        config,
        is_first,
        supervisor,
        terminal,
        app,
        stopped_before: Vec::new(),
        awaited: Vec::new(),
        ending: None,
    };
    loop {
        let sources = [signals.as_fd(), supervisor.as_fd()]
            .into_iter()
            .chain(socket_source.as_ref().map(AsFd::as_fd));
        let mut waiting: Vec<_> =
            sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut waiting, None))
            .context("init cannot wait")?;
        let ready: Vec<bool> = waiting.iter().map(|fd| !fd.revents().is_empty()).collect();
        while signals.pending().is_some() {}
        if let Some(ending) = init.reap() {
            let status = process::shell_status(ending);
            init.report(&Report::Exited { status, by_signal: ending.signaled() });
            return Ok(status);
        }
        if ready.get(2) == Some(&true) {
            socket_source = socket_source.filter(network::hand_out_sockets);
        }
        if ready[1] {
            let Ok(Some((order, fds))) = supervisor.receive() else {
                send(-app.as_raw_pid(), Signal::SIGKILL);
                return Ok(125);
            };
            if let Some(status) = init.ends_lingering(&order) {
                init.report(&Report::Exited { status, by_signal: false });
                return Ok(status);
            }
            init.obey(&order, fds);
        }
    }
}

impl Init<'_> {
    /// The app's status, once the box is to end.
    fn reap(&mut self) -> Option<WaitStatus> {
        let was_running = self.ending.is_none();
        while let Ok(Some((pid, status))) =
            rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)
        {
            let is_app = pid == self.app && self.ending.is_none();
            match status.stopping_signal() {
                Some(signal) if is_app => self.report(&Report::Stopped(signal)),
                Some(_) => {}
                None if is_app => self.ending = Some(status),
                None => self.awaited.retain(|awaited| *awaited != pid),
            }
        }
        if was_running && self.ending.is_some() && !self.awaited.is_empty() {
            self.report(&Report::Lingering);
        }
        self.ending.filter(|_| self.awaited.is_empty())
    }

    /// With no app any more to pass a signal on to, the box ends as if by that.
    fn ends_lingering(&self, order: &Order) -> Option<u8> {
        let Order::Signal { number, .. } = *order else { return None };
        (self.ending.is_some() && ENDING.contains(&number)).then_some(128 + number as u8)
    }

    fn obey(&mut self, order: &Order, fds: Vec<OwnedFd>) {
        let app = self.app.as_raw_pid();
        match *order {
            Order::Start => {}
            // Its id may be another process's by now.
            Order::Signal { .. } if self.ending.is_some() => {}
            Order::Signal { number, whole_job } => {
                if let Ok(signal) = Signal::try_from(number) {
                    send(if whole_job { -app } else { app }, signal);
                }
            }
            Order::Admit { is_awaited } => {
                let visitor = fds.into_iter().next().filter(|_| self.is_first);
                let guest = visitor.and_then(|visitor| exec::admit(self.config, &visitor.into()));
                self.awaited.extend(guest.filter(|_| is_awaited));
            }
            Order::Freeze if !self.is_first => self.report(&Report::Frozen),
            Order::Thaw if !self.is_first => send(-app, Signal::SIGCONT),
            Order::Freeze => {
                self.stopped_before = stopped_processes()
                    .filter(|(_, group)| *group != app)
                    .map(|(pid, _)| pid)
                    .collect();
                send(EVERYONE, Signal::SIGSTOP);
                self.report(&Report::Frozen);
            }
            Order::Thaw => match std::mem::take(&mut self.stopped_before) {
                stopped if stopped.is_empty() => send(EVERYONE, Signal::SIGCONT),
                stopped => processes()
                    .filter(|pid| !stopped.contains(pid))
                    .for_each(|pid| send(pid, Signal::SIGCONT)),
            },
            Order::GiveTerminal => {
                if let Some(terminal) = &self.terminal {
                    let _ = rustix::termios::tcsetpgrp(&terminal.device, self.app);
                    send(-app, Signal::SIGCONT);
                }
            }
        }
    }

    /// If the supervisor has gone, the next look at its channel says so.
    fn report(&self, report: &Report) {
        let _ = self.supervisor.send(report);
    }
}

fn send(target: i32, signal: Signal) {
    let _ = kill(nix::unistd::Pid::from_raw(target), signal);
}

fn processes() -> impl Iterator<Item = i32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Each with its process group.
fn stopped_processes() -> impl Iterator<Item = (i32, i32)> {
    processes().filter_map(|pid| {
        process::state_of(pid).filter(|(state, _)| *state == 'T').map(|(_, group)| (pid, group))
    })
}
