//! Holding a running box to its limits, and saying when it meets one.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::sys::signal::{SigEvent, SigevNotify, Signal};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;

use super::prepared::Launch;
use crate::error::{Context, Error, Result};
use crate::policy::{Origin, Policy};
use crate::sandbox::{Order, Process, Sandbox, Scope, check_machine};
use crate::text::byte_size;

/// As `timeout` exits.
const TIME_IS_UP: u8 = 124;
/// For the app to save its work, once its time is up.
const GRACE: Duration = Duration::from_secs(5);
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);
/// The kernel kills the largest process. This makes one count as larger by half of the limit.
const OOM_HANDICAP: i32 = 500;
const TIMING: &str = "cannot set the time limit";

pub struct Limiter<'a> {
    launch: &'a Launch,
    scope: Option<Scope>,
    next_look: Option<Instant>,
    /// When the time is up, and after that, when the grace is.
    deadline: Option<Instant>,
    is_time_up: bool,
    /// Resumes the supervisor once the time is up. An app can have it suspended, and wake itself.
    alarm: Option<Timer>,
    /// The app's first process.
    app: Option<i32>,
    /// The processes that have got their handicap, or are spared it.
    seen: HashSet<i32>,
    told_kills: u64,
    has_told_of_forks: bool,
}

impl<'a> Limiter<'a> {
    /// Call it once the box is confined, and before the app starts. `None` if there are no limits.
    pub fn new(launch: &'a Launch, sandbox: &Sandbox) -> Result<Option<Self>> {
        let limits = &launch.policy.limits;
        if limits.of_cgroup.is_empty() && limits.time.is_none() {
            return Ok(None);
        }
        let scope = (!limits.of_cgroup.is_empty()).then(|| start_scope(launch, sandbox));
        let scope = scope.transpose().map_err(|error| refusal(&launch.policy, error))?;
        let wake = SigEvent::new(SigevNotify::SigevSignal { signal: Signal::SIGCONT, si_value: 0 });
        let alarm = limits.time.map(|_| Timer::new(ClockId::CLOCK_MONOTONIC, wake));
        Ok(Some(Self {
            launch,
            scope,
            next_look: None,
            deadline: None,
            is_time_up: false,
            alarm: alarm.transpose().context(TIMING)?,
            app: None,
            seen: HashSet::new(),
            told_kills: 0,
            has_told_of_forks: false,
        }))
    }

    pub fn start_clock(&mut self) -> Result<()> {
        let (limits, now) = (&self.launch.policy.limits, Instant::now());
        self.deadline = limits.time.map(|time| now + time.0);
        let has_events = limits.memory.is_some() || limits.processes.is_some();
        self.next_look = has_events.then_some(now + BETWEEN_LOOKS);
        if let Some((alarm, time)) = self.alarm.as_mut().zip(limits.time) {
            let times = Expiration::IntervalDelayed(time.0.into(), GRACE.into());
            alarm.set(times, TimerSetTimeFlags::empty()).context(TIMING)?;
        }
        Ok(())
    }

    /// When to call [`Self::tend`] at the latest.
    pub fn due(&self) -> Option<Instant> {
        self.next_look.into_iter().chain(self.deadline).min()
    }

    /// Returns what the user should know.
    pub fn tend(&mut self, sandbox: &Sandbox) -> Vec<String> {
        let now = Instant::now();
        if let Some(deadline) = self.deadline.take_if(|deadline| *deadline <= now) {
            if self.is_time_up {
                sandbox.kill();
            } else {
                sandbox.order(&Order::signal(Signal::SIGTERM, true));
                sandbox.order(&Order::signal(Signal::SIGCONT, true));
                (self.is_time_up, self.deadline) = (true, Some(deadline + GRACE));
            }
        }
        if self.next_look.is_none_or(|due| due > now) {
            return Vec::new();
        }
        self.next_look = Some(now + BETWEEN_LOOKS);
        if self.launch.policy.limits.memory.is_some() {
            self.spare_app();
        }
        self.news()
    }

    /// Once the box has gone. Returns any status that replaces the app's, and the last notices.
    pub fn finish(mut self) -> (Option<u8>, Vec<String>) {
        let (policy, mut notices) = (&self.launch.policy, self.news());
        if let Some(time) = policy.limits.time.filter(|_| self.is_time_up) {
            notices.push(format!("the box was ended at its time limit of {time} (--time)"));
        }
        (self.is_time_up.then_some(TIME_IS_UP), notices)
    }

    fn news(&mut self) -> Vec<String> {
        let (Some(scope), limits) = (&self.scope, &self.launch.policy.limits) else {
            return Vec::new();
        };
        let mut notices = Vec::new();
        if let Some(size) = limits.memory
            && let kills @ 1.. = scope.kills().saturating_sub(self.told_kills)
        {
            self.told_kills += kills;
            let victims =
                if kills == 1 { "a process".into() } else { format!("{kills} processes") };
            let size = byte_size(size.0);
            notices.push(format!("the box ran out of memory, and the kernel killed {victims} in it. Its limit is {size} (--memory)"));
        }
        if let Some(count) = limits.processes
            && !self.has_told_of_forks
            && scope.refused_forks() > 0
        {
            self.has_told_of_forks = true;
            notices.push(format!("the box could start no more processes or threads. Its limit is {count} (--processes)"));
        }
        notices
    }

    /// Has the kernel kill what the app has started before it kills the app. A process passes its
    /// handicap on to its children, and nobody can give the app an advantage without privileges.
    fn spare_app(&mut self) {
        let Some(scope) = &self.scope else { return };
        let present: HashSet<i32> = scope.processes().into_iter().collect();
        let new = present.difference(&self.seen).filter(|pid| !scope.own.contains(pid));
        let mut new: Vec<Process> = new.filter_map(|pid| Process::read(*pid)).collect();
        new.sort_by_key(|process| (process.started, process.pid));
        for Process { pid, parent, .. } in new {
            let app = *self.app.get_or_insert(pid);
            if pid != app && !(parent == app && self.runs_apps_program(pid)) {
                let own = std::fs::read_to_string("/proc/self/oom_score_adj").unwrap_or_default();
                let score = (own.trim().parse().unwrap_or(0) + OOM_HANDICAP).min(1000);
                let _ = std::fs::write(format!("/proc/{pid}/oom_score_adj"), score.to_string());
            }
        }
        self.seen = present;
    }

    /// Some agents are a small script that starts the real program, under the same name.
    fn runs_apps_program(&self, pid: i32) -> bool {
        let name = self.launch.plan.command.first().and_then(|it| Path::new(it).file_name());
        let words = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        let mut words = words.split(|&byte| byte == 0).take(3);
        words.any(|word| name.is_some() && Path::new(OsStr::from_bytes(word)).file_name() == name)
    }
}

/// Fails if the policy has a limit that this machine cannot have at all.
pub fn check_limits(policy: &Policy) -> Result<()> {
    if policy.limits.of_cgroup.is_empty() {
        return Ok(());
    }
    check_machine(policy.nested).map_err(|error| refusal(policy, error))
}

fn refusal(policy: &Policy, cause: Error) -> Error {
    let limits = &policy.limits.of_cgroup;
    let named: Vec<String> =
        limits.iter().map(|it| format!("{} (from {})", it.value, it.origin)).collect();
    let lifted: Vec<String> = limits.iter().map(|it| format!("{} none", it.value)).collect();
    let is_saved = limits.iter().any(|it| it.origin != Origin::Flags);
    let command = if is_saved { format!("appbox override {} ", policy.app) } else { String::new() };
    let cure = cause.hint.clone().unwrap_or("mend that".into());
    let hint = format!("{cure}; or go without: {command}{}", lifted.join(" "));
    cause.within(format!("cannot set {}", named.join(", "))).hint(hint)
}

fn start_scope(launch: &Launch, sandbox: &Sandbox) -> Result<Scope> {
    let Launch { machine, policy, .. } = launch;
    let busctl =
        machine.trusted_program("busctl").map_err(|error| error.hint("install systemd"))?;
    let first = sandbox.first_process().ok_or(Error::new("the box has no process"))?;
    Scope::start(&busctl, policy.app.as_str(), first, &policy.limits)
}
