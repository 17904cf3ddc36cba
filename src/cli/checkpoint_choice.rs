//! Which project and which of its checkpoints `changes` and `undo` are about.

use std::path::{Path, PathBuf};

use super::flags;
use crate::dirs::Dirs;
use crate::error::{Error, Result};
use crate::launch::{Subject, policy_here};
use crate::machine::Machine;
use crate::manifest::Layer;
use crate::project::checkpoints::{Cause, Checkpoint, Store};
use crate::project::{Project, shells_directory, typed_in_project, worktrees_of};
use crate::text::{shown, shown_word};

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
    /// The project's real path.
    pub fn root(&self, dirs: &Dirs) -> Result<PathBuf> {
        if self.project.is_none()
            && let Some(root) = nearest_with_checkpoints(dirs)?
        {
            return Ok(root);
        }
        let (machine, mut layer) = (Machine::survey(dirs)?, Layer::default());
        layer.project.dir =
            self.project.as_ref().map(|dir| flags::path(dirs, dir.as_ref())).transpose()?;
        Project::needed_root(&machine, &policy_here(&machine, &Subject::OneShot, layer)?.project)
    }

    pub fn paths_in(&self, root: &Path) -> Result<Vec<PathBuf>> {
        let inside = |path: &PathBuf| {
            let outside =
                || Error::new(format!("{} is not in the project {}", shown(path), shown(root)));
            typed_in_project(root, path).ok_or_else(outside)
        };
        self.paths.iter().map(inside).collect()
    }

    /// The flag by which another command finds the same project.
    pub fn project_flag(&self) -> String {
        self.project.iter().map(|dir| format!(" --project {}", shown_word(dir))).collect()
    }
}

fn nearest_with_checkpoints(dirs: &Dirs) -> Result<Option<PathBuf>> {
    let (cwd, mut repository) = (shells_directory(), None);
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

/// By default, the one from the start of the last run.
pub fn choose(dirs: &Dirs, root: &Path, to: Option<u64>) -> Result<Checkpoint> {
    let store = Store::of(dirs, root);
    let ids = store.ids();
    if ids.is_empty() {
        let mut worktrees = std::fs::read_dir(worktrees_of(root)).into_iter().flatten().flatten();
        let hint = match worktrees.find(|it| !Store::of(dirs, &it.path()).ids().is_empty()) {
            Some(it) => format!("each worktree has its own: --project {}", shown_word(it.path())),
            None => "a run saves them with --checkpoint, --yolo or --preset work".into(),
        };
        return Err(Error::new(format!("{} has no checkpoints", shown(root))).hint(hint));
    }
    let missing =
        |what: String| Error::new(what).hint("`appbox changes --list` shows those that are kept");
    for id in ids.into_iter().rev().filter(|id| to.is_none_or(|to| to == *id)) {
        let checkpoint = store.checkpoint(id).map_err(|error| missing(error.message))?;
        if to.is_some() || matches!(checkpoint.record.cause, Cause::Start { .. }) {
            return Ok(checkpoint);
        }
    }
    Err(missing(match to {
        Some(id) => format!("there is no checkpoint {id}"),
        None => "no checkpoint is from the start of a run".into(),
    }))
}
