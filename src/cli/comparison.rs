//! A project beside one of its checkpoints, for `changes` and `undo`.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::change_list::{self, RUNS, Row};
use super::{flags, output};
use crate::dirs::Dirs;
use crate::error::{Error, Result};
use crate::launch::git::GitChanges;
use crate::launch::{self, Checkpoints, Launch};
use crate::names::UserPath;
use crate::process;
use crate::project::FileKind;
use crate::project::checkpoints::{
    Cause, Change, Checkpoint, Listing, Node, Omission, Store, compare,
};
use crate::text::{local_time, shown, shown_word};

/// In a longer list, a directory that has come or gone as a whole takes one line.
const MAX_UNFOLDED_ROWS: usize = 40;

#[derive(clap::Args)]
pub struct Which {
    /// The checkpoint, as `changes --list` numbers them, instead of the start of the last run
    #[arg(long, value_name = "ID")]
    pub to: Option<u64>,
    /// The project, instead of the one around the current directory
    #[arg(long, value_name = "DIR")]
    project: Option<PathBuf>,
    /// Only these files and directories
    #[arg(value_name = "PATH")]
    pub paths: Vec<PathBuf>,
}

impl Which {
    /// A launch in the project, after which this process can read it whatever its modes.
    pub fn look_around(&self, dirs: &Dirs) -> Result<Launch> {
        let dir = match &self.project {
            Some(dir) => Some(flags::path(dirs, dir.as_ref())?),
            None => project_around(dirs)?.map(|dir| UserPath::abbreviating(&dir, &dirs.home)),
        };
        let launch = launch::look_around(dirs, dir, &output::notice)?;
        process::override_modes();
        Ok(launch)
    }

    /// From the project's top.
    pub fn paths_in(&self, checkpoints: &Checkpoints<'_>) -> Result<Vec<PathBuf>> {
        let project = checkpoints.project;
        let inside = |path: &PathBuf| {
            project.relative(path).ok_or_else(|| {
                Error::new(format!(
                    "{} is not in the project {}",
                    shown(path),
                    shown(&project.root)
                ))
            })
        };
        self.paths.iter().map(inside).collect()
    }

    /// The flag by which another command finds the same project.
    pub fn project_flag(&self) -> String {
        let flag = |dir| format!(" --project {}", shown_word(dir));
        self.project.as_ref().map(flag).unwrap_or_default()
    }
}

/// The nearest directory that has checkpoints. The app may have deleted the current one.
fn project_around(dirs: &Dirs) -> Result<Option<PathBuf>> {
    let cwd = std::env::current_dir().ok().or(std::env::var_os("PWD").map(Into::into));
    let mut repository = None;
    for dir in cwd.iter().flat_map(|cwd| cwd.ancestors()) {
        if Store::of(dirs, dir).ids().is_empty() {
            repository = repository.or(dir.join(".git").symlink_metadata().ok().map(|_| dir));
        } else if let Some(inner) = repository {
            return Err(Error::new(format!("{} has no checkpoints of its own", shown(inner)))
                .hint(format!("the project around it has: --project {}", shown_word(dir))));
        } else {
            return Ok(Some(dir.into()));
        }
    }
    Ok(None)
}

pub struct Comparison<'a> {
    pub checkpoints: &'a Checkpoints<'a>,
    pub target: Checkpoint,
    pub old: Listing,
    pub paths: Vec<PathBuf>,
    /// Those at `paths`, parents first.
    pub changes: Vec<Change>,
    /// Its index counts only without `paths`.
    pub git: Result<GitChanges>,
    /// When the checkpoint's run ended.
    pub ended: Option<Timestamp>,
    pub is_running: bool,
    /// What was gone by then, if that is known.
    deleted_in_run: Option<HashSet<PathBuf>>,
    _hold: std::fs::File,
}

impl<'a> Comparison<'a> {
    pub fn new(
        checkpoints: &'a Checkpoints<'a>,
        to: Option<u64>,
        paths: Vec<PathBuf>,
    ) -> Result<Self> {
        let (store, root) = (&checkpoints.store, &checkpoints.project.root);
        let target = choose(store, root, to)?;
        let end = store.end_of(target.start());
        let is_running = end.is_none() && store.is_held(target.start());
        let (_hold, old) = (store.hold(target.id)?, store.listing_of(&target)?);
        let new = checkpoints.look(&old)?;
        if let Some(path) = paths.iter().find(|it| old.get(it).or(new.get(it)).is_none()) {
            return Err(Error::new(format!(
                "neither the project nor checkpoint {} has {}",
                target.id,
                shown(path)
            ))
            .hint("`appbox changes` lists what has changed"));
        }
        let mut git = checkpoints.git_changes_since(&target);
        git.iter_mut().for_each(|git| git.index_differs &= paths.is_empty());
        let ended = end.as_ref().map(|end| end.time);
        let deleted_in_run = end
            .filter(|_| target.start() == target.id)
            .map(|end| end.deleted.into_iter().collect());
        let changes = chosen(compare(&old, &new), &paths);
        Ok(Self {
            checkpoints,
            target,
            old,
            paths,
            changes,
            git,
            ended,
            is_running,
            deleted_in_run,
            _hold,
        })
    }

    /// Such as "checkpoint 7 of /src/shop (before demo ran, 2026-01-31 12:00)".
    pub fn name(&self) -> String {
        let record = &self.target.record;
        let root = shown(&self.checkpoints.project.root);
        format!(
            "checkpoint {} of {root} ({}, {})",
            self.target.id,
            record.cause.in_words(),
            local_time(record.time)
        )
    }

    pub fn index_differs(&self) -> bool {
        self.git.as_ref().is_ok_and(|git| git.index_differs)
    }

    /// As with git, a directory goes without saying where something in it comes or goes with it.
    pub fn listed(&self) -> Vec<&Change> {
        let mut listed = Vec::new();
        for (at, change) in self.changes.iter().enumerate() {
            let is_implied = is_about_directories(change)
                && change.old.and(change.new).is_none()
                && self.changes.get(at + 1).is_some_and(|next| next.path.starts_with(&change.path));
            if !is_implied {
                listed.push(change);
            }
        }
        listed
    }

    pub fn would_run(&self, change: &Change, side: Option<Node>) -> bool {
        side.is_some_and(|node| {
            (!node.is_directory() || node.omission == Some(Omission::Repository))
                && self
                    .checkpoints
                    .project
                    .host_would_run(&change.path, node.kind == FileKind::Symlink)
        })
    }

    /// Whether it is the work of somebody after the run.
    pub fn is_later(&self, change: &Change) -> bool {
        match change.new {
            Some(new) => self.ended.is_some_and(|time| new.has_changed_since(time)),
            None => self.deleted_in_run.as_ref().is_some_and(|it| !it.contains(&change.path)),
        }
    }

    /// `side` is the one that the project has, or is to get.
    pub fn row<'c>(&self, change: &'c Change, side: Option<Node>) -> Row<'c> {
        let later = match self.target.record.cause {
            Cause::Undo { .. } => "CHANGED SINCE THE UNDO",
            _ => "CHANGED SINCE THE RUN ENDED",
        };
        let omission = change.omission.map(|why| match why {
            Omission::Hidden => "not saved: hidden",
            Omission::Repository => "not saved: a repository",
            Omission::Built => "not saved: dependencies or build output",
            Omission::TooLarge => "not saved: too large",
            Omission::Committed => "not saved: too large, but git has it",
            Omission::Unreadable => "not saved: unreadable",
        });
        let marks = [
            self.would_run(change, side).then_some(RUNS),
            self.is_later(change).then_some(later),
            omission,
        ];
        Row {
            verb: change_list::verb(change.old.is_some(), change.new.is_some()),
            path: &change.path,
            is_directory: is_about_directories(change),
            marks: marks.into_iter().flatten().collect(),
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
        if let Some(app) = self.target.record.cause.app().filter(|_| self.ended.is_none()) {
            remarks.push(match self.is_running {
                true => format!("{app} is still running here."),
                false => format!(
                    "The box of {app} was killed, so your own later changes are not marked."
                ),
            });
        }
        remarks
    }
}

fn is_about_directories(change: &Change) -> bool {
    change.old.iter().chain(&change.new).all(Node::is_directory)
}

fn choose(store: &Store, root: &Path, to: Option<u64>) -> Result<Checkpoint> {
    let Some(last) = store.ids().pop() else {
        return Err(Error::new(format!("{} has no checkpoints", shown(root)))
            .hint("a run saves them with --checkpoint, --yolo or --preset work"));
    };
    let missing =
        |what: String| Error::new(what).hint("`appbox changes --list` shows those that are kept");
    match to {
        Some(id) if store.ids().contains(&id) => store.checkpoint(id),
        Some(id) => Err(missing(format!("there is no checkpoint {id}; the newest is {last}"))),
        None => {
            for id in store.ids().into_iter().rev() {
                let checkpoint = store.checkpoint(id).map_err(|error| missing(error.message))?;
                if matches!(checkpoint.record.cause, Cause::Start { .. }) {
                    return Ok(checkpoint);
                }
            }
            Err(missing("no checkpoint is from the start of a run".into()))
        }
    }
}

/// Those at `paths`, with the directories that they need.
pub fn chosen(mut changes: Vec<Change>, paths: &[PathBuf]) -> Vec<Change> {
    changes.retain(|change| {
        let is_missing = change.old.is_some_and(|it| it.is_directory())
            && !change.new.is_some_and(|it| it.is_directory());
        let is_chosen = |path: &PathBuf| {
            change.path.starts_with(path) || (is_missing && path.starts_with(&change.path))
        };
        paths.is_empty() || paths.iter().any(is_chosen)
    });
    changes
}
