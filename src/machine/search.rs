//! Finding a program on the launching shell's `PATH`.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use super::Machine;
use super::resolve::resolve_existing;
use crate::error::{Error, Result};
use crate::names::UserPath;
use crate::text::shown;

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

impl Machine {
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

    /// `PATH` without what a box has been able to write.
    pub fn trusted_path(&self) -> OsString {
        let trusted = self.path.iter().filter(|dir| self.is_out_of_boxes_reach(dir));
        std::env::join_paths(trusted)
            .ok()
            .filter(|path| !path.is_empty())
            .unwrap_or(DEFAULT_PATH.into())
    }

    /// A program that may be run on the host, or be trusted in a box.
    pub fn trusted_program(&self, name: &str) -> Result<PathBuf> {
        let found = match name.contains('/') {
            true => vec![self.expansions().expand(&name.parse()?)?],
            false => self.programs_named(name.as_ref()).collect(),
        };
        match found.iter().find(|path| is_runnable(path) && self.is_out_of_boxes_reach(path)) {
            Some(path) => Ok(path.clone()),
            None if found.iter().any(|path| is_runnable(path)) => Err(Error::new(format!(
                "{} is where a box has been able to write",
                shown(&found[0])
            ))
            .hint("install it somewhere else")),
            None => Err(Error::new(format!("there is no program {}", shown(name)))
                .hint("install it, or give its path")),
        }
    }

    pub fn is_out_of_boxes_reach(&self, path: &Path) -> bool {
        self.resolve_trusted(path)
            .is_ok_and(|resolved| self.tainted.writable_root(&resolved.real).is_none())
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
                || dir.is_some_and(|dir| self.tainted.writable_root(&dir.real).is_none())
        };
        let remembered =
            accepted.filter(|path| path.ends_with(name) && is_runnable(path) && !self.is_own(path));
        self.programs_named(name).find(trusted).or(remembered.map(Path::to_owned))
    }
}
