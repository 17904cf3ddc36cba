//! Fetched programs: `programs/<id>/tree` is what a box sees. Profiles of one app share it.
//!
//! Each running box holds a lock on `programs/<id>`, which no box can see, so a program goes only
//! when no app has it and none runs it.

use std::fs::File;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::dirs::{Dirs, create_private};
use crate::error::{Context, Error, Result};
use crate::facts::{FetchedTree, Share};
use crate::manifest::{Package, Place, ProgramName, Version};
use crate::tree::{self, LockedDir};

const TREE: &str = "tree";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Fetched {
    id: ProgramName,
    pub command: ProgramName,
    pub version: String,
    /// The host's program that it runs on: a name on `PATH`, or a path.
    pub interpreter: Option<String>,
    /// If it has an interpreter of its own instead: the lowest version that was asked for.
    pub own_interpreter: Option<Version>,
    pub source: Package,
}

/// A place to fetch a program into. It goes again unless it is kept.
pub struct NewProgram {
    locked: LockedDir,
    command: ProgramName,
}

fn programs(dirs: &Dirs) -> PathBuf {
    dirs.data.join("programs")
}

impl NewProgram {
    pub fn begin(dirs: &Dirs, command: &ProgramName) -> Result<Self> {
        let stamp = jiff::Timestamp::now().as_microsecond();
        let locked = LockedDir::create_numbered(&programs(dirs), &format!("{command}-{stamp}"))?;
        let new = Self { locked, command: command.clone() };
        create_private(&new.tree()).map(|()| new)
    }

    pub fn tree(&self) -> PathBuf {
        self.locked.path().join(TREE)
    }

    /// For the box that fills it.
    pub fn share(&self) -> Result<Share> {
        Ok(Share::writable(
            self.tree().canonicalize().context("cannot locate the new program")?,
            FetchedTree::INSIDE,
        ))
    }

    pub fn describe(
        &self,
        source: &Package,
        version: String,
        interpreter: Option<String>,
    ) -> Result<Fetched> {
        let (id, command) = (self.locked.name().parse()?, self.command.clone());
        Ok(Fetched {
            id,
            command,
            version,
            interpreter,
            own_interpreter: None,
            source: source.clone(),
        })
    }

    /// Once an app's record names it.
    pub fn keep(mut self) {
        self.locked.keep();
    }
}

impl Fetched {
    fn directory(&self, dirs: &Dirs) -> PathBuf {
        programs(dirs).join(self.id.as_str())
    }

    pub fn tree(&self, dirs: &Dirs) -> PathBuf {
        self.directory(dirs).join(TREE)
    }

    /// An archive's label need not be a version, and then counts as new enough.
    pub fn is_below(&self, lowest: Option<&Version>) -> bool {
        let is_labelled =
            self.source.version.is_some() || !matches!(self.source.place, Place::Archive { .. });
        let own = Version::find_in(&self.version).filter(|_| is_labelled);
        own.zip(lowest).is_some_and(|(own, lowest)| own.is_below(lowest))
    }

    pub fn is_whole(&self, dirs: &Dirs) -> bool {
        let has_interpreter = |path: &str| !path.starts_with('/') || PathBuf::from(path).exists();
        self.tree(dirs).is_dir() && self.interpreter.as_deref().is_none_or(has_interpreter)
    }

    /// For a box, which may use it for as long as the file is open.
    pub fn hold(&self, dirs: &Dirs) -> Result<(FetchedTree, File)> {
        let gone = || {
            Error::new(format!(
                "the fetched {}, or the interpreter that it was made for, is gone",
                self.command
            ))
        };
        let lock = LockedDir::share(&self.directory(dirs))
            .ok()
            .filter(|_| self.is_whole(dirs))
            .ok_or_else(gone)?;
        let tree = FetchedTree {
            source: self.tree(dirs).canonicalize().map_err(|_| gone())?,
            command: self.command.clone(),
            interpreter: self.interpreter.clone(),
        };
        Ok((tree, lock))
    }
}

/// `in_use` is asked anew for each program, once that is locked.
pub(super) fn sweep(dirs: &Dirs, in_use: impl Fn() -> Option<Vec<Fetched>>) {
    tree::sweep(&programs(dirs), |dir| {
        in_use().is_some_and(|in_use| in_use.iter().all(|fetched| fetched.directory(dirs) != dir))
    });
}
