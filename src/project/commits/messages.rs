//! What the host and its helper boxes tell each other, and what lasts from one round to the next.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::git::{Git, Head, OWN};
use super::state::RepositoryState;
use crate::error::{Context, Error, Result};
use crate::ipc::bytes;
use crate::manifest::Format;
use crate::text::shown;

/// What has happened since the launch. It may lag after a crash, which costs only a second look.
#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Synced {
    format: Format,
    /// The last value that both sides had, where that is no longer the launch's.
    pub refs: BTreeMap<String, Option<String>>,
    /// Likewise, by worktree.
    pub heads: BTreeMap<String, Head>,
    /// The box's value of each branch, when that was last kept aside.
    pub kept: BTreeMap<String, String>,
    /// How often git has refused to move each branch.
    pub failures: BTreeMap<String, u32>,
    /// For a terminal: the branches that wait for the user's git, each with the reason.
    pub waiting: BTreeMap<String, String>,
    /// The other side of each worktree's unfinished merge, where that is no longer the launch's.
    pub merges: BTreeMap<String, Option<String>>,
    /// The branches and worktrees that the app has made, and so may take away again.
    pub made: BTreeSet<String>,
    /// The branch to which the user has followed the app.
    pub switched: Option<String>,
    /// Lines for the user.
    pub untold: Vec<String>,
}

impl Synced {
    /// The last state that both sides had. `base` is the repository as it was at the launch.
    pub(super) fn agreed<'a>(
        &self,
        base: &Git,
        worktrees: impl Iterator<Item = &'a String>,
    ) -> Result<Refs> {
        let mut refs = base.values()?;
        for (name, value) in &self.refs {
            match value {
                Some(value) => refs.insert(name.clone(), value.clone()),
                None => refs.remove(name),
            };
        }
        let mut heads = BTreeMap::new();
        for id in worktrees.map(String::as_str).chain([OWN]) {
            let mut head = self.heads.get(id).cloned().unwrap_or_else(|| base.worktree(id).head());
            if let Some(branch) = &head.branch {
                head.commit = refs.get(branch).cloned();
            }
            heads.insert(id.into(), head);
        }
        Ok(Refs { refs, heads, ..Refs::default() })
    }
}

/// One side's refs, and the `HEAD` of each of its worktrees.
#[derive(Default, Clone, Serialize, Deserialize)]
pub struct Refs {
    pub refs: BTreeMap<String, String>,
    pub heads: BTreeMap<String, Head>,
    /// That of the main worktree, where the project is a linked one.
    pub main_head: Option<Head>,
    pub merges: BTreeMap<String, Merge>,
}

/// One that has not been committed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Merge {
    pub other: String,
    /// Its `MERGE_HEAD`, which may name more.
    pub all: String,
    pub message: String,
    /// What makes an index of `HEAD` into the merge's, for `git update-index --index-info`.
    pub entries: Vec<u8>,
}

/// A worktree in the project, other than the project itself.
#[derive(Clone, Serialize, Deserialize)]
pub struct Worktree {
    #[serde(with = "bytes")]
    pub path: PathBuf,
    pub on_host: bool,
    pub in_box: bool,
}

/// What the host tells a helper box.
#[derive(Default, Clone, Serialize, Deserialize)]
pub struct Order {
    pub synced: Synced,
    /// The app still runs, so only branches cross, and what cannot move now may later.
    pub is_live: bool,
    /// If not, nothing has been collected.
    pub has_pack: bool,
    /// By the names of their git directories.
    pub worktrees: BTreeMap<String, Worktree>,
    /// Those that the app has made and removed again.
    pub removed_worktrees: Vec<String>,
    /// The commits that have come from this app's boxes, which it may rewrite.
    pub own_commits: BTreeSet<String>,
    /// Commits that are to cross too, in order to be pushed.
    pub to_push: Vec<String>,
    /// What a fetch or a push has done to remote-tracking refs and tags.
    pub tracking: BTreeMap<String, Option<String>>,
    /// The user's side, for the box to follow.
    pub host: Refs,
    /// A git in the box is about to move remote-tracking refs itself.
    pub is_transferring: bool,
    /// Directories whose files the box goes on seeing as they were, from the project's top.
    pub unchanging: Vec<OsString>,
    /// The tracked ones, by worktree, each ending in a NUL.
    pub hidden_files: BTreeMap<String, Vec<u8>>,
}

/// What a helper box tells the host.
#[derive(Default, Serialize, Deserialize)]
pub struct Outcome {
    // These texts are ready for a terminal.
    pub moved: Vec<String>,
    /// Each ref under `refs/appbox/`, with the reason.
    pub kept: Vec<String>,
    pub remarks: Vec<String>,
    pub why_not_push: Option<String>,

    // These are not.
    /// The files that the moved branches have got, each with whether it is a symlink.
    pub written: BTreeSet<(String, bool)>,
    /// From collecting: the refs that are in the pack, and those that cannot be.
    pub packed: Vec<String>,
    pub unsound: Vec<String>,
    pub new_commits: Vec<String>,
    /// Each commit that was kept aside, and the tip of the user's that its box had.
    pub starts: Vec<(String, Option<String>)>,
    pub kept_refs: Vec<KeptRef>,
    pub state: RepositoryState,
    /// What the work tree lacks of a branch that was taken.
    pub unwritten: Vec<FileChange>,
    pub synced: Synced,
    pub host: Refs,
    /// Something has to wait until one side's git has finished.
    pub is_behind: bool,
}

/// What appbox remembers of the commits that have come to a repository. The newest are first.
#[derive(Default, Clone, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    format: Format,
    /// By app.
    pub commits: BTreeMap<String, Vec<String>>,
    /// What the runs that have had something kept could not see, or not write.
    pub hidden: BTreeSet<OsString>,
    pub protected: BTreeSet<OsString>,
    /// As in [`Outcome`].
    pub starts: Vec<(String, Option<String>)>,
}

#[derive(Serialize, Deserialize)]
pub struct Task {
    #[serde(with = "bytes")]
    pub common_dir: PathBuf,
    #[serde(with = "bytes")]
    pub own_part: PathBuf,
    #[serde(with = "bytes")]
    pub work_tree: PathBuf,
    pub job: Job,
}

#[derive(Serialize, Deserialize)]
pub enum Job {
    List,
    Take {
        name: String,
        history: History,
    },
    Write(Vec<FileChange>),
    /// In the task's work tree, which is empty.
    AddWorktree {
        branch: String,
    },
    /// Into the exchange directory, with up to `room` bytes of staged files.
    SaveIndex {
        room: u64,
    },
    /// `ended` is when the run that began with `old` did.
    Compare {
        old: RepositoryState,
        ended: Option<jiff::Timestamp>,
    },
    /// From the exchange directory.
    RestoreIndex,
}

impl Job {
    pub fn needs_work_tree(&self) -> bool {
        matches!(self, Self::Take { .. } | Self::Write(_) | Self::RestoreIndex)
    }

    pub fn only_reads(&self) -> bool {
        matches!(self, Self::List | Self::SaveIndex { .. } | Self::Compare { .. })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct KeptRef {
    pub name: String,
    pub app: String,
    /// When its box started.
    pub run: String,
    /// What it was called in the box: a branch, `tags/NAME`, `stash` or `HEAD`.
    pub of: String,
    /// It is an old tip of that branch, and no work that waits.
    pub is_replaced: bool,
    pub object: String,
    pub subject: String,
}

#[derive(Serialize, Deserialize)]
pub struct FileChange {
    #[serde(with = "bytes")]
    pub path: PathBuf,
    /// `000000` if it is deleted.
    pub mode: String,
    pub object: String,
}

/// What the first box says that the app has done.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct RefUpdates {
    pub changed: Vec<RefUpdate>,
    /// Each branch with its last value.
    pub deleted: Vec<(String, String)>,
    /// Such as "merge".
    pub unfinished: Option<String>,
    /// Refs other than branches that were too many to keep.
    pub passed_over: usize,
    /// Before and after, by worktree.
    pub heads: BTreeMap<String, (Head, Head)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct RefUpdate {
    /// A whole ref name, or `HEAD`, or a stash's.
    pub name: String,
    pub before: Option<String>,
    pub after: String,
}

pub fn read<T: DeserializeOwned>(file: &Path) -> Result<T> {
    let bytes = std::fs::read(file).with_context(|| format!("cannot read {}", shown(file)))?;
    serde_json::from_slice(&bytes)
        .map_err(|error| Error::new(format!("cannot read {}: {error}", shown(file))))
}
