//! Init, the box's PID 1, once the app has started: it passes signals on and reaps orphans.
//!
//! For each further command that is run in the box, init forks a child that does the same for it.

use nix::sys::signal::{Signal, kill};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, WaitOptions, WaitStatus};

use super::{app, exec};
use crate::error::{Context, Result};
use crate::ipc::channel::Channel;
use crate::process;
use crate::sandbox::messages::{FAILED, InitConfig, Order, Report, exit_status};
use crate::sandbox::network;
use crate::sandbox::streams::Terminal;
use crate::sys::signals::Signals;

/// For `kill`, this means every process in the box but init.
const EVERYONE: i32 = -1;
const TERMINATING: [i32; 4] = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT];

struct Init<'a> {
    config: &'a InitConfig,
    /// If not, this is a child of init that looks after one command, and not the whole box.
    is_pid_1: bool,
    supervisor: &'a Channel,
    terminal: Option<Terminal>,
    /// The app's id, which is also that of its process group.
    app: Pid,
    /// Jobs that a shell in the box had stopped before the whole box was frozen.
    stopped_before: Vec<i32>,
    /// The children that look after launches that have joined this box.
    awaited: Vec<Pid>,
    /// How the app ended, once it has.
    app_status: Option<WaitStatus>,
}

/// Returns the app's exit status.
pub fn serve(
    config: &InitConfig,
    app: Pid,
    terminal: Option<Terminal>,
    mut socket_source: Option<Channel>,
    supervisor: &Channel,
) -> Result<u8> {
    let signals = Signals::intercept(&[Signal::SIGCHLD]).context("init cannot take signals")?;
    let mut init = Init {
        config,
        is_pid_1: rustix::process::getpid().is_init(),
        supervisor,
        terminal,
        app,
        stopped_before: Vec::new(),
        awaited: Vec::new(),
        app_status: None,
    };
    loop {
        // This comes first, since the app may have ended before SIGCHLD was intercepted.
        if let Some(app_status) = init.reap() {
            let status = process::shell_status(app_status);
            init.report(&Report::Exited { status, by_signal: app_status.signaled() });
            return Ok(status);
        }
        let mut fds =
            vec![PollFd::new(&signals, PollFlags::IN), PollFd::new(supervisor, PollFlags::IN)];
        if let Some(source) = &socket_source {
            fds.push(PollFd::new(source, PollFlags::IN));
        }
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, None))
            .context("init cannot wait")?;
        let [has_signal, has_order, wants_sockets] =
            [0, 1, 2].map(|at| fds.get(at).is_some_and(|fd| !fd.revents().is_empty()));

        if has_signal {
            while signals.pending().is_some() {}
            continue;
        }
        if wants_sockets && !socket_source.as_ref().is_some_and(network::hand_out_sockets) {
            socket_source = None;
        }
        if has_order {
            let Ok(Some((order, _))) = supervisor.receive() else {
                send(-app.as_raw_pid(), Signal::SIGKILL);
                return Ok(FAILED);
            };
            if let Some(status) = init.obey(order) {
                init.report(&Report::Exited { status, by_signal: false });
                return Ok(status);
            }
        }
    }
}

impl Init<'_> {
    /// Returns the app's status, once the box is to end.
    fn reap(&mut self) -> Option<WaitStatus> {
        let was_running = self.app_status.is_none();
        while let Ok(Some((pid, status))) =
            rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)
        {
            let is_app = pid == self.app && self.app_status.is_none();
            match status.stopping_signal() {
                Some(signal) if is_app => self.report(&Report::Stopped(signal)),
                Some(_) => {}
                None if is_app => self.app_status = Some(status),
                None => self.awaited.retain(|awaited| *awaited != pid),
            }
        }
        if self.awaited.is_empty() {
            return self.app_status;
        }
        if was_running && self.app_status.is_some() {
            self.report(&Report::Lingering);
        }
        None
    }

    /// Returns an exit status if the order ends the box.
    fn obey(&mut self, order: Order) -> Option<u8> {
        let app = self.app.as_raw_pid();
        match order {
            Order::Start => {}
            // The app has gone, and its id may be another process's by now.
            Order::Signal { number, .. } if self.app_status.is_some() => {
                if TERMINATING.contains(&number) {
                    return Some(128 + number as u8);
                }
            }
            Order::Signal { number, whole_job } => {
                if let Ok(signal) = Signal::try_from(number) {
                    send(if whole_job { -app } else { app }, signal);
                }
            }
            Order::Exec { client, is_awaited } => {
                if self.is_pid_1
                    && let Ok(client) = Channel::try_from(client)
                    && let Some(child) = self.start_exec(&client)
                    && is_awaited
                {
                    self.awaited.push(child);
                }
            }
            Order::Freeze => {
                if self.is_pid_1 {
                    self.freeze();
                }
                self.report(&Report::Frozen);
            }
            Order::Thaw if self.is_pid_1 => self.thaw(),
            Order::Thaw => send(-app, Signal::SIGCONT),
            Order::GiveTerminal => {
                if let Some(terminal) = &self.terminal {
                    let _ = rustix::termios::tcsetpgrp(&terminal.device, self.app);
                    send(-app, Signal::SIGCONT);
                }
            }
        }
        None
    }

    /// Forks the child that runs the command of `client`, which acts as that child's supervisor.
    fn start_exec(&self, client: &Channel) -> Option<Pid> {
        let run = || {
            let Some((config, terminal)) = exec::accept(self.config, client)? else {
                return Ok(FAILED);
            };
            let Some(command) = app::start(&config, terminal.as_ref(), client)? else {
                return Ok(FAILED);
            };
            serve(&config, command, terminal, None, client)
        };
        match process::fork(|| exit_status(run(), client))
            .context("cannot start a process in the box")
        {
            Ok(child) => Some(child),
            Err(error) => {
                let _ = client.send(&Report::Failed(error));
                None
            }
        }
    }

    fn freeze(&mut self) {
        self.stopped_before.clear();
        for pid in process::all_ids() {
            if let Some(('T', group)) = process::state_of(pid)
                && group != self.app.as_raw_pid()
            {
                self.stopped_before.push(pid);
            }
        }
        send(EVERYONE, Signal::SIGSTOP);
    }

    fn thaw(&mut self) {
        let stay_stopped = std::mem::take(&mut self.stopped_before);
        if stay_stopped.is_empty() {
            send(EVERYONE, Signal::SIGCONT);
            return;
        }
        for pid in process::all_ids() {
            if !stay_stopped.contains(&pid) {
                send(pid, Signal::SIGCONT);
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
