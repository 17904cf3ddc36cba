//! Finding a program on the launching shell's `PATH`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use super::Host;
use super::resolve::resolve_existing;
use crate::error::Result;
use crate::names::UserPath;

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// What is to be run, which decides how it is looked for.
#[derive(Debug, Clone)]
pub enum Program {
    /// An installed app's own, and where it was when the user accepted it.
    OfApp { accepted: Option<PathBuf> },
    /// One that the user has just named.
    Named,
    /// The user's shell, beside the app's program.
    Shell { accepted: Option<PathBuf> },
}

/// The absolute entries of `PATH`. A relative one would mean whatever the project holds.
pub fn path_entries() -> Vec<PathBuf> {
    let path =
        std::env::var_os("PATH").filter(|path| !path.is_empty()).unwrap_or(DEFAULT_PATH.into());
    std::env::split_paths(&path).filter(|dir| dir.is_absolute()).collect()
}

pub fn is_runnable(path: &Path) -> bool {
    rustix::fs::access(path, Access::EXEC_OK).is_ok() && path.is_file()
}

impl Host {
    /// A name with a slash is a path, which need not exist.
    pub fn find_program(&self, name: &OsStr, program: &Program) -> Result<Option<PathBuf>> {
        if name.as_encoded_bytes().contains(&b'/') {
            return Ok(match name.to_str().and_then(|name| name.parse::<UserPath>().ok()) {
                Some(path) => Some(self.expansions().expand(&path)?),
                None => std::path::absolute(name).ok(),
            });
        }
        Ok(match program {
            Program::Named => self.programs_named(name).next(),
            Program::OfApp { accepted } | Program::Shell { accepted } => {
                self.program_of_app(name, accepted.as_deref())
            }
        })
    }

    /// Every `name` on `PATH`, in order, shims included.
    pub fn on_path(&self, name: &OsStr) -> impl Iterator<Item = PathBuf> {
        self.path.iter().map(move |dir| dir.join(name)).filter(|path| is_runnable(path))
    }

    /// The same without appbox's own files, so that a shim never calls itself.
    pub fn programs_named(&self, name: &OsStr) -> impl Iterator<Item = PathBuf> {
        self.on_path(name).filter(|path| !self.is_own(path))
    }

    pub fn is_own(&self, path: &Path) -> bool {
        resolve_existing(path).is_some_and(|resolved| self.own.is_private(&resolved.real))
    }

    /// The program of an installed app. Where a box has been able to write, only the one that the
    /// user accepted will do: any other might have been put there to run with this app's keys.
    fn program_of_app(&self, name: &OsStr, accepted: Option<&Path>) -> Option<PathBuf> {
        let trusted = |path: &PathBuf| {
            let dir = path.parent().and_then(resolve_existing);
            Some(path.as_path()) == accepted
                || dir.is_some_and(|dir| self.records.writable_root(&dir.real).is_none())
        };
        let remembered =
            accepted.filter(|path| path.ends_with(name) && is_runnable(path) && !self.is_own(path));
        self.programs_named(name).find(trusted).or(remembered.map(Path::to_owned))
    }
}
