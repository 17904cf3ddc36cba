//! `git = "commit"`: a private repository for one run, and bringing its commits across.
//!
//! The box gets a git directory of its own, which borrows the host's objects. Afterwards two more
//! boxes run, one after the other. The first sees only that directory, and turns what is new in it
//! into a pack and a list of ref updates. The second sees the real repository, and believes neither.

mod git;
pub mod git_paths;
mod pinned;
mod index;
mod layer;
mod lfs;
mod traces;
mod verify;
mod deliver;
mod collect;

use std::path::Path;

use serde::{Deserialize, Serialize};

pub use self::deliver::Outcome;
use self::git::Git;
pub use self::layer::GitLayer;
use self::layer::Record;
use crate::error::{Context, Result};

/// So that no object that an app has crafted keeps git busy for ever.
const STEP_TIMEOUT_SECONDS: u32 = 300;

/// What appbox does in a box of its own.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Step {
    /// Before the app starts: have git pass over the tracked files that are hidden.
    Prepare,
    Collect,
    /// The same, after a failure: without the refs whose objects are unsound.
    CollectSound,
    Deliver,
}

/// What the first box says that the app has done.
#[derive(Serialize, Deserialize)]
struct RefUpdates {
    changed: Vec<RefUpdate>,
    deleted: Vec<String>,
    /// Such as "merge".
    unfinished: Option<String>,
    /// Refs other than branches that were too many to keep.
    passed_over: usize,
    head_before: Head,
    head_after: Head,
}

#[derive(Serialize, Deserialize)]
struct RefUpdate {
    /// A whole ref name, or `HEAD`, or a stash's.
    name: String,
    before: Option<String>,
    after: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Head {
    branch: Option<String>,
    commit: Option<String>,
}

impl Step {
    /// Inside its box.
    pub fn perform(self, git: &Path) -> Result<Outcome> {
        nix::unistd::alarm::set(STEP_TIMEOUT_SECONDS);
        let record = Record::read(git_paths::RECORD.as_ref())?;
        let at = |dir: &Path| Git::new(git, dir.join(&record.own_part));
        match self {
            Self::Prepare => {
                let paths = std::fs::read(git_paths::EXCHANGE)
                    .context("cannot read the hidden files' names")?;
                let git = at(git_paths::LAYER.as_ref());
                git.feed(&["update-index", "--skip-worktree", "-z", "--stdin"], &paths)?;
                // A sparse checkout sets and clears that flag as it likes.
                let own = Path::new(git_paths::LAYER).join(&record.own_part);
                if own.join("info/sparse-checkout").exists() {
                    git.feed(&["update-index", "--assume-unchanged", "-z", "--stdin"], &paths)?;
                }
                Ok(Outcome::default())
            }
            Self::Collect => collect::run(&record, at, false),
            Self::CollectSound => collect::run(&record, at, true),
            Self::Deliver => deliver::run(&record, &Git::new(git, record.git_dir())),
        }
    }
}
