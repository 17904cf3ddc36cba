//! `git = "commit"`: a private repository for one run, kept in step with the user's.
//!
//! The box gets a git directory of its own, which borrows the host's objects. Three helper boxes keep
//! the two in step, one after the other. `collect` sees only that directory, and turns what is new in
//! it into a pack and a list of ref updates. `deliver` sees the real repository, and believes neither.
//! `refresh` sees only the private directory again, and moves its refs to where the user's are.

mod git;
pub mod git_paths;
mod pinned;
mod index;
mod state;
mod history;
mod messages;
mod kept;
mod skeleton;
mod layer;
mod lfs;
mod traces;
mod verify;
mod worktrees;
mod merging;
mod judge;
mod receive;
mod deliver;
mod collect;
mod refresh;
mod files;
mod merge;
mod take;

use std::path::Path;

use self::git::Git;
pub use self::git::{BRANCHES, TAGS, TRACKING_REFS, in_memory};
pub use self::layer::GitLayer;
use self::layer::Record;
pub use self::messages::{FileChange, History, Job, KeptRef, Order, Outcome, Task};
pub use self::pinned::sweep_spare_links;
pub use self::skeleton::{copy_of_refs, fingerprint};
pub use self::state::{RepositoryState, SAVED_INDEX, SAVED_PACK};
pub use self::worktrees::survey_worktrees;
use crate::error::Result;

/// So that no object that an app has crafted keeps git busy for ever.
const STEP_TIMEOUT_SECONDS: u32 = 300;
/// A launch waits for such a task.
const READING_TIMEOUT_SECONDS: u32 = 30;

/// What appbox does in a box of its own.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Step {
    /// Before the app starts: have git pass over the tracked files that are hidden.
    Prepare,
    Collect,
    /// The same, after a failure: without the refs whose objects are unsound.
    CollectSound,
    Deliver,
    Refresh,
    /// A [`Task`] in the user's repository, which needs no layer.
    Task,
}

impl Step {
    /// Inside its box.
    pub fn perform(self, git: &Path) -> Result<Outcome> {
        nix::unistd::alarm::set(STEP_TIMEOUT_SECONDS);
        let work: fn(&Record, &Order, &Path) -> Result<Outcome> = match self {
            Self::Prepare => prepare,
            Self::Collect => |record, order, git| collect::run(record, order, git, false),
            Self::CollectSound => |record, order, git| collect::run(record, order, git, true),
            Self::Deliver => deliver::run,
            Self::Refresh => refresh::run,
            Self::Task => return do_task(&messages::read(git_paths::ORDER.as_ref())?, git),
        };
        let record = messages::read(git_paths::RECORD.as_ref())?;
        work(&record, &messages::read(git_paths::ORDER.as_ref())?, git)
    }
}

fn prepare(record: &Record, order: &Order, git: &Path) -> Result<Outcome> {
    for (id, paths) in &order.hidden_files {
        index::pass_over(&record.git_at(git, git_paths::LAYER).worktree(id), paths)?;
    }
    Ok(Outcome::default())
}

fn do_task(task: &Task, program: &Path) -> Result<Outcome> {
    let mut git = Git::new(program, &task.common_dir, &task.own_part);
    if task.job.needs_work_tree() {
        git.work_tree = Some(task.work_tree.clone());
    }
    if task.job.only_reads() {
        nix::unistd::alarm::set(READING_TIMEOUT_SECONDS);
    }
    let mut outcome = Outcome::default();
    match &task.job {
        Job::List => outcome.kept_refs = kept::list(&git)?,
        Job::Take { name, history } => return take::run(&git, name, history),
        Job::Write(changes) => files::write(&git, changes)?,
        Job::AddWorktree { branch } => worktrees::add(&git, &task.work_tree, branch)?,
        Job::SaveIndex { room } => outcome.state = state::save(&git, *room)?,
        Job::Compare { old, ended } => {
            outcome.state = state::describe(&git)?;
            outcome.remarks = history::changes(&git, old, &outcome.state, *ended);
        }
        Job::RestoreIndex => state::restore_index(&git)?,
    }
    Ok(outcome)
}
