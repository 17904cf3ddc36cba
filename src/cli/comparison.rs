//! A project beside one of its checkpoints, for `changes` and `undo`.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::change_list::{self, RUNS, Row};
use super::checkpoint_choice::choose;
use super::output;
use crate::dirs::Dirs;
use crate::error::{Error, Result};
use crate::launch::git::GitChanges;
use crate::launch::{self, Checkpoints, Launch, Request, Subject, policy_here};
use crate::manifest::{Layer, ProjectAccess};
use crate::names::UserPath;
use crate::process;
use crate::project::checkpoints::{
    Cause, Change, Checkpoint, Listing, Node, Omission, Store, chosen, compare,
};
use crate::project::{FileKind, Project};
use crate::text::{local_time, shown};

/// In a longer list, a directory that has come or gone as a whole takes one line.
const MAX_UNFOLDED_ROWS: usize = 40;

pub struct Comparison {
    /// It is never run. Helper boxes take their settings from it.
    launch: Launch,
    pub project: Project,
    pub target: Checkpoint,
    pub old: Listing,
    pub paths: Vec<PathBuf>,
    /// Those at `paths`, parents first.
    pub changes: Vec<Change>,
    git: Result<GitChanges>,
    run: Run,
    _hold: std::fs::File,
}

/// What is known of the run, or the undo, that a checkpoint is from.
struct Run {
    ended: Option<Timestamp>,
    is_going_on: bool,
    /// What was gone at its end.
    deleted: Option<HashSet<PathBuf>>,
    /// The project before the first undo after it.
    before_undo: Option<Listing>,
}

impl Run {
    fn of(store: &Store, target: &Checkpoint) -> Self {
        let end = store.end_of(target.start());
        let is_undo =
            |it: &Checkpoint| it.id > target.id && matches!(it.record.cause, Cause::Undo { .. });
        Self {
            ended: end.as_ref().map(|end| end.time),
            is_going_on: end.is_none() && store.is_held(target.start()),
            deleted: end
                .filter(|_| !target.is_during_run())
                .map(|end| end.deleted.into_iter().collect()),
            before_undo: store
                .checkpoints()
                .into_iter()
                .find(is_undo)
                .and_then(|it| store.listing_of(&it).ok()),
        }
    }
}

impl Comparison {
    /// From here on, this process reads the user's files whatever their modes.
    pub fn new(dirs: &Dirs, root: &Path, to: Option<u64>, paths: Vec<PathBuf>) -> Result<Self> {
        let (store, target) = (Store::of(dirs, root), choose(dirs, root, to)?);
        let run = Run::of(&store, &target);
        let (_hold, old) = (store.hold(target.id)?, store.listing_of(&target)?);

        let (mut nowhere, mut here) = (Layer::default(), Layer::default());
        nowhere.project.access = Some(ProjectAccess::None);
        let launch =
            launch::prepare(dirs, Request::dry(Subject::OneShot, nowhere), &output::notice)?;
        // What that app's settings hide is hidden here too.
        let subject = target.record.cause.app().and_then(|app| Subject::named(dirs, app).ok());
        here.project.dir = Some(UserPath::abbreviating(root, &dirs.home));
        let policy = policy_here(&launch.machine, &subject.unwrap_or(Subject::OneShot), here)?;
        process::override_modes();
        let project =
            Project::after_run(&launch.machine, &policy.project, &|it| old.get(it).is_some())?;

        let checkpoints = Checkpoints::new(&launch, &project);
        let new = checkpoints.look(&old)?;
        if let Some(path) = paths.iter().find(|it| old.get(it).or(new.get(it)).is_none()) {
            let why = path.ancestors().find_map(|dir| old.get(dir)?.omission);
            let why = why.map_or("the project has no such path either", in_words);
            return Err(Error::new(format!(
                "checkpoint {} does not have {} ({why})",
                target.id,
                shown(path)
            ))
            .hint("`appbox changes` lists what has changed"));
        }
        let git = checkpoints.git_changes_since(&target, run.ended);
        let changes = chosen(compare(&old, &new), &paths);
        Ok(Self { launch, project, target, old, paths, changes, git, run, _hold })
    }

    pub fn checkpoints(&self) -> Checkpoints<'_> {
        Checkpoints::new(&self.launch, &self.project)
    }

    /// Such as "checkpoint 7 of ~/shop (before demo ran, 2026-01-31 12:00)".
    pub fn name(&self) -> String {
        let Checkpoint { id, record } = &self.target;
        let root = self.launch.machine.dirs.short(&self.project.root);
        format!(
            "checkpoint {id} of {root} ({}, {})",
            record.cause.in_words(),
            local_time(record.time)
        )
    }

    /// The index counts only where no paths are chosen.
    pub fn index_differs(&self) -> bool {
        self.paths.is_empty() && self.git.as_ref().is_ok_and(|git| git.index_differs)
    }

    /// As with git, a directory goes without saying where something in it comes or goes with it. With
    /// a `.git` it is the other way round.
    pub fn listed(&self) -> Vec<&Change> {
        let (mut listed, mut repository) = (Vec::new(), None);
        for (at, change) in self.changes.iter().enumerate() {
            if repository.is_some_and(|dir: &Path| change.path.starts_with(dir)) {
                continue;
            }
            let is_whole = is_about_directories(change) && change.old.and(change.new).is_none();
            let has_more =
                self.changes.get(at + 1).is_some_and(|it| it.path.starts_with(&change.path));
            if is_whole && change.path.ends_with(".git") {
                repository = Some(&change.path);
            } else if is_whole && has_more {
                continue;
            }
            listed.push(change);
        }
        listed
    }

    pub fn would_run(&self, change: &Change, side: Option<Node>) -> bool {
        side.is_some_and(|node| {
            (!node.is_directory()
                || node.omission == Some(Omission::Repository)
                || change.path.ends_with(".git"))
                && self.project.host_would_run(&change.path, node.kind == FileKind::Symlink)
        })
    }

    /// Whether it is the work of somebody after the run.
    pub fn is_later(&self, change: &Change) -> bool {
        let (Run { ended, deleted, before_undo, .. }, path) = (&self.run, &change.path);
        let is_new = |node: &Node| ended.is_some_and(|time| node.has_changed_since(time));
        let Some(new) = change.new else {
            return change.moved_to.is_none()
                && deleted.as_ref().is_some_and(|it| !it.contains(path));
        };
        // Undoing an undo writes the run's own work anew.
        let earlier = before_undo.as_ref().and_then(|listing| listing.get(path));
        is_new(earlier.filter(|it| it.is_like(&new) && new.omission.is_none()).unwrap_or(&new))
    }

    /// `side` is the one that the project has, or is to get.
    pub fn row<'c>(&self, change: &'c Change, side: Option<Node>) -> Row<'c> {
        let later = match self.target.record.cause {
            Cause::Undo { .. } => "CHANGED SINCE THE UNDO",
            _ => "CHANGED SINCE THE RUN ENDED",
        };
        let marks = [
            self.would_run(change, side).then_some(RUNS),
            self.is_later(change).then_some(later),
            change.omission.map(in_words),
        ];
        let place = change.moved_to.iter().map(|place| format!("now at {}", shown(place)));
        Row {
            verb: verb(change),
            path: &change.path,
            is_directory: is_about_directories(change),
            marks: marks.into_iter().flatten().map(String::from).chain(place).collect(),
        }
    }

    pub fn summary(&self, rows: &[Row<'_>]) -> String {
        let mut folded = BTreeSet::new();
        for change in self.changes.iter().filter(|_| rows.len() > MAX_UNFOLDED_ROWS) {
            let is_typed = self.paths.iter().any(|path| path.starts_with(&change.path));
            if change.old.and(change.new).is_none() && !is_typed {
                folded.insert(change.path.as_path());
            }
        }
        change_list::summary(rows, &folded)
    }

    /// Sentences about the commits, and about what cannot be told.
    pub fn remarks(&self) -> Vec<String> {
        let mut remarks = match &self.git {
            Ok(git) => git.commits.clone(),
            Err(error) => vec![format!(
                "Nothing can be said of the index and the commits: {}.",
                error.message
            )],
        };
        if let Some(app) = self.target.record.cause.app().filter(|_| self.run.ended.is_none()) {
            remarks.push(match self.run.is_going_on {
                true => format!(
                    "That box is still running, and may change more. To end it: appbox kill {app}"
                ),
                false => "That box was killed, so your own later changes are not marked.".into(),
            });
        }
        remarks
    }
}

pub fn verb(change: &Change) -> &'static str {
    match change.moved_to {
        Some(_) => "moved",
        None => change_list::verb(change.old.is_some(), change.new.is_some()),
    }
}

pub fn in_words(why: Omission) -> &'static str {
    match why {
        Omission::Hidden => "not saved: hidden",
        Omission::Repository => "not saved: a repository",
        Omission::Built => "not saved: dependencies or build output",
        Omission::TooLarge => "not saved: too large",
        Omission::Committed => "not saved: too large, but git has it",
        Omission::Unreadable => "not saved: unreadable",
    }
}

fn is_about_directories(change: &Change) -> bool {
    change.old.iter().chain(&change.new).all(Node::is_directory)
}
