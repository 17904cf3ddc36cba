//! The process that takes a run's checkpoints: one while the box is built, and more as files change.

use std::cell::Cell;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::checkpoints::{Checkpoints, Taken};
use super::prepared::Launch;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::ipc::channel::Channel;
use crate::process::{self, KillOnDrop};
use crate::project::checkpoints::{self, Cause, End, Omission, deleted_since};
use crate::sys::signals::Signals;
use crate::text::{counted, shown_briefly, shown_word, some_of};

const MAX_NAMED: usize = 20;
/// The user is told why the launch takes longer than this.
const NOTICEABLE: Duration = Duration::from_secs(1);
/// If finding no change takes more processor time than this, the next look comes that much later.
const CHEAP_LOOK: Duration = Duration::from_millis(100);
const HEARING: &str = "cannot hear from the process that saves checkpoints";

/// Dropping it ends the process.
pub struct Checkpointer {
    _process: KillOnDrop,
    channel: Channel,
    /// A layer has asked for checkpoints, and not just yolo mode.
    is_required: bool,
    has_started: Cell<bool>,
}

/// The checkpointer's first message, once the app may start.
#[derive(Default, Serialize, Deserialize)]
struct Started {
    failures: Vec<Error>,
    notices: Vec<String>,
}

/// Its second, in answer to the time at which the run ended.
#[derive(Serialize, Deserialize)]
struct Finished {
    failure: Option<Error>,
    about_deletions: Vec<String>,
}

/// One project's part of the run.
struct Run<'a> {
    checkpoints: Checkpoints<'a>,
    start: Taken,
}

impl Checkpointer {
    /// `None` if the launch is to have none.
    pub fn start(launch: &Launch) -> Result<Option<Self>> {
        if launch.projects_with_checkpoints().is_empty() {
            return Ok(None);
        }
        let step = "cannot start to save a checkpoint";
        let (channel, supervisor) = Channel::pair().context(step)?;
        let body = || {
            // A session of its own keeps Ctrl-Z and Ctrl-C from it.
            let _ = rustix::process::setsid();
            process::close_inherited(&[supervisor.as_fd()])
                .and_then(|()| process::release_streams(true))
                .and_then(|()| serve(launch, &supervisor))
                .is_err()
                .into()
        };
        let pid = process::fork_tied(body).context(step)?;
        let _ = process::move_off_this_processor(pid);
        let is_required = launch.policy.project.checkpoint == Some(true);
        Ok(Some(Self {
            _process: KillOnDrop(pid),
            channel,
            is_required,
            has_started: false.into(),
        }))
    }

    /// The app must not start before this has returned.
    pub fn wait_for_first(&self, notify: &dyn Fn(&str)) -> Result<()> {
        let ending = Signals::intercept(&[SIGINT, SIGTERM, SIGHUP, SIGQUIT]).context(HEARING)?;
        let mut timeout = Timespec::try_from(NOTICEABLE).ok();
        loop {
            let mut fds =
                [PollFd::new(&self.channel, PollFlags::IN), PollFd::new(&ending, PollFlags::IN)];
            match rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, timeout.as_ref()))
                .context(HEARING)?
            {
                0 => notify("saving a checkpoint; the next will take only what has changed"),
                _ if !fds[0].revents().is_empty() => break,
                _ => {
                    while ending.pending().is_some() {}
                    let error = Error::new("interrupted before the checkpoint was saved");
                    return Err(error.kind(ErrorKind::Interrupted));
                }
            }
            timeout = None;
        }

        let started = self.channel.receive::<Started>().context(HEARING)?.map(|(it, _)| it);
        let died = vec![Error::new("no checkpoint was saved: its process has died")];
        let Started { failures, notices } =
            started.unwrap_or(Started { failures: died, notices: Vec::new() });
        for error in failures {
            if self.is_required {
                let cure = error.hint.clone().unwrap_or("mend that".into());
                return Err(error.hint(format!("{cure}, or run with --checkpoint=false")));
            }
            notify(&format!("{}. `appbox undo` cannot undo this run", error.message));
        }
        notices.iter().for_each(|notice| notify(notice));
        self.has_started.set(true);
        Ok(())
    }

    /// Call it as soon as the box has gone.
    pub fn end_run(&self) {
        let _ = self.channel.send(&Timestamp::now());
    }

    /// Returns what the user should know. `has_user`: that includes what was deleted.
    pub fn finish(self, has_user: bool) -> Vec<String> {
        if !self.has_started.get() {
            return Vec::new();
        }
        let Ok(Some((finished, _))) = self.channel.receive::<Finished>() else {
            return vec!["the process that saves checkpoints died during the run".into()];
        };
        let about_deletions = finished.about_deletions.into_iter().filter(|_| has_user);
        finished.failure.map(|error| error.to_string()).into_iter().chain(about_deletions).collect()
    }
}

fn serve(launch: &Launch, supervisor: &Channel) -> std::io::Result<()> {
    process::override_modes();
    let app = &launch.policy.app;
    let (mut runs, mut started) = (Vec::new(), Started::default());
    for project in launch.projects_with_checkpoints() {
        let checkpoints = Checkpoints::new(launch, project);
        match checkpoints.take(Cause::Start { app: app.clone() }) {
            Ok(start) => runs.extend(start.map(|start| Run { checkpoints, start })),
            Err(error) => {
                let root = launch.machine.dirs.short(&project.root);
                started.failures.push(error.within(format!("no checkpoint of {root} was saved")))
            }
        }
    }
    started.notices.extend(runs.iter().flat_map(|run| run.gaps(launch)));
    supervisor.send(&started)?;

    let mut failure = None;
    for run in &runs {
        failure = run.checkpoints.prune().err().or(failure);
    }
    checkpoints::sweep(&launch.machine.dirs);
    let interval = Duration::from_secs(launch.config.checkpoints.seconds.get().into());
    let mut wait = interval;
    while !is_readable_within(supervisor, wait)? {
        let (before, mut has_changed) = (cpu_time(), false);
        for Run { checkpoints, start } in &runs {
            let taken = checkpoints.take(Cause::During { app: app.clone(), start: start.id });
            match taken.and_then(|taken| checkpoints.prune().map(|()| taken)) {
                Ok(taken) => has_changed |= taken.is_some(),
                Err(error) => failure = Some(error.within("a checkpoint during the run failed")),
            }
        }
        let cost = (cpu_time() - before).div_duration_f64(CHEAP_LOOK);
        wait = if has_changed { interval } else { interval.mul_f64(cost.max(1.0)) };
    }

    let Some((time, _)) = supervisor.receive::<Timestamp>()? else { return Ok(()) };
    let mut about_deletions = Vec::new();
    for run in &runs {
        match run.end(launch, time) {
            Ok(summary) => about_deletions.extend(summary),
            Err(error) => failure = Some(error),
        }
    }
    supervisor.send(&Finished { failure, about_deletions })
}

fn is_readable_within(channel: &Channel, time: Duration) -> std::io::Result<bool> {
    let (mut fds, time) = ([PollFd::new(channel, PollFlags::IN)], Timespec::try_from(time).ok());
    Ok(rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, time.as_ref()))? > 0)
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

impl Run<'_> {
    /// What the first checkpoint lacks, of all that the app could destroy.
    fn gaps(&self, launch: &Launch) -> Vec<String> {
        let (project, mut notices) = (self.checkpoints.project, Vec::new());
        let is_protected =
            |path: &Path| path.ancestors().any(|it| project.survey.protected.contains_key(it));
        for (why, what) in
            [(Omission::TooLarge, "too large"), (Omission::Unreadable, "not readable")]
        {
            let mut paths = Vec::new();
            for (path, node) in self.start.listing.select(|node| node.omission == Some(why)) {
                if !is_protected(&path) {
                    paths.push(
                        self.name(launch, &path) + if node.is_directory() { "/" } else { "" },
                    );
                }
            }
            paths.sort();
            if !paths.is_empty() {
                let paths = some_of(&paths, MAX_NAMED);
                notices.push(format!(
                    "{what} for a checkpoint, so `appbox undo` cannot bring back: {paths}. --protect keeps a path from the app"
                ));
            }
        }
        let why_no_index = self.start.why_no_index.iter();
        notices.extend(
            why_no_index.map(|it| format!("the checkpoint lacks git's index: {}", it.message)),
        );
        notices
    }

    fn is_main(&self, launch: &Launch) -> bool {
        launch.facts.project.as_ref().is_some_and(|it| it.root == self.checkpoints.project.root)
    }

    fn name(&self, launch: &Launch, path: &Path) -> String {
        let root =
            if self.is_main(launch) { Path::new("") } else { &self.checkpoints.project.root };
        shown_briefly(root.join(path))
    }

    /// Returns a line about the files that were deleted, if any were.
    fn end(&self, launch: &Launch, time: Timestamp) -> Result<Option<String>> {
        let project = self.checkpoints.project;
        let gone = deleted_since(&self.start.listing, &project.open()?);
        let end = End { time, deleted: gone.iter().map(|(path, _)| path.clone()).collect() };
        self.checkpoints.store.note_end(self.start.id, &end)?;

        let files = gone.iter().filter(|(_, node)| match node.omission {
            None => !node.is_directory(),
            Some(why) => why != Omission::Built,
        });
        let names: Vec<String> = files.map(|(path, _)| self.name(launch, path)).collect();
        if names.is_empty() {
            return Ok(None);
        }
        let is_here = self.is_main(launch) && launch.policy.project.dir.is_none();
        let flag = if is_here {
            String::new()
        } else {
            format!(" --project {}", shown_word(&project.root))
        };
        let (count, names) = (counted(names.len(), "file"), some_of(&names, 3));
        Ok(Some(format!(
            "this run deleted {count} ({names}). To see what can be put back: appbox undo{flag}"
        )))
    }
}
