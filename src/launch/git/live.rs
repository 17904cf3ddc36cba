//! Noticing when either side's refs change during a run, and bringing the other side in step.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::OFlags;

use super::steps::Steps;
use crate::error::{Context, Result};
use crate::project::commits::fingerprint;
use crate::sys::fs::signal_on_changes;
use crate::tree;

/// For git to finish a command's last writes.
const SETTLING_TIME: Duration = Duration::from_millis(25);
/// For when a directory cannot be watched.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const MAX_WATCHES: usize = 2000;
/// A round fails if git repacks meanwhile. Each attempt waits twice as long as the last.
const QUIET_ATTEMPTS: u32 = 7;
/// That makes seven minutes.
const MAX_DOUBLINGS: u32 = 14;

/// Call [`Self::notice_change`] on SIGIO, and [`Self::check`] once `due` has passed.
pub struct Live<'a> {
    steps: Steps<'a>,
    pub due: Option<Instant>,
    watches: Vec<OwnedFd>,
    /// The box's fingerprint and the host's, before the last round that worked.
    seen: (Option<u64>, Option<u64>),
    /// The last round had to wait for one side's git.
    is_behind: bool,
    failures: u32,
}

impl<'a> Live<'a> {
    pub fn new(steps: Steps<'a>) -> Self {
        let seen = (Some(steps.layer.record.fingerprint), steps.layer.host_fingerprint);
        let due = steps.layer.record.moves_branches.then(Instant::now);
        Self { steps, due, watches: Vec::new(), seen, is_behind: false, failures: 0 }
    }

    pub fn notice_change(&mut self) {
        if self.steps.layer.record.moves_branches {
            let soon = Instant::now() + SETTLING_TIME;
            // Only a long wait is cut short.
            let due = self.due.filter(|&due| self.failures < QUIET_ATTEMPTS || due < soon);
            self.due = Some(due.unwrap_or(soon));
        }
    }

    /// Fails once, when the quiet attempts are used up. It goes on trying, since nothing announces that
    /// a full disk has room again.
    pub fn check(&mut self, is_transferring: bool) -> Result<()> {
        self.due = None;
        let Err(error) = self.round(is_transferring) else {
            self.failures = 0;
            return Ok(());
        };
        self.failures += 1;
        self.due = Some(Instant::now() + SETTLING_TIME * (1 << self.failures.min(MAX_DOUBLINGS)));
        if self.failures == QUIET_ATTEMPTS { Err(error) } else { Ok(()) }
    }

    fn round(&mut self, is_transferring: bool) -> Result<()> {
        let Steps { layer, repository, .. } = self.steps;
        // The old ones go only once the new ones are there.
        let old_watches = std::mem::take(&mut self.watches);
        let now =
            (Some(self.watch(&layer.path("git"))?), Some(self.watch(&repository.common_dir)?));
        drop(old_watches);
        // The lock's removal is a change too.
        let is_locked = repository.git_dir.join("index.lock").exists();
        if is_locked || (now == self.seen && !self.is_behind) {
            return Ok(());
        }

        let mut order = self.steps.order();
        let outcome = if now.0 != self.seen.0 || self.is_behind {
            self.steps.bring_across(&mut order)?.0
        } else {
            self.steps.deliver(&mut order)?
        };
        layer.pin_objects()?;
        (order.synced, order.host) = (outcome.synced, outcome.host);
        order.is_transferring = is_transferring;
        order.own_commits.clear();
        if let Some(project) = &self.steps.launch.facts.project {
            let dirs = project.generated_hooks().into_iter().map(|(dir, _)| dir);
            order
                .unchanging
                .extend(dirs.filter_map(|it| Some(it.strip_prefix(&project.root).ok()?.into())));
        }
        self.is_behind = self.steps.refresh(&order)? || outcome.is_behind;
        self.seen = now;
        Ok(())
    }

    /// Watches the directories that hold a git directory's refs, and returns its fingerprint.
    fn watch(&mut self, git_dir: &Path) -> Result<u64> {
        let top = File::open(git_dir).context("cannot open the repository")?;
        let mut add = |parent: BorrowedFd<'_>, name: &Path| match tree::open_below(
            parent,
            name,
            OFlags::DIRECTORY,
        ) {
            Ok(dir)
                if self.watches.len() < MAX_WATCHES
                    && signal_on_changes(dir.as_fd(), false).is_ok() =>
            {
                self.watches.push(dir)
            }
            _ => self.due = Some(Instant::now() + POLL_INTERVAL),
        };
        add(top.as_fd(), "".as_ref());
        fingerprint(&top, |found| add(found.dir, found.name.as_ref()))
    }
}
