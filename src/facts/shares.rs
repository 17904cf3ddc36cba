//! What appbox brings into a box from its own files.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::manifest::ProgramName;

/// A program that appbox fetched. Every box has it at the same path, so the paths
/// that its installer wrote into it stay true, and its symlinks are only ever followed inside.
#[derive(Clone)]
pub struct FetchedTree {
    pub source: PathBuf,
    pub command: ProgramName,
    pub interpreter: Option<String>,
}

impl FetchedTree {
    pub const INSIDE: &str = "/.appbox/fetched";
    pub const PROGRAMS: &str = "/.appbox/fetched/program/bin";

    /// Where a box finds `name`, if that is this program.
    pub fn path_of(&self, name: &OsStr) -> Option<PathBuf> {
        (name == self.command.as_str()).then(|| Path::new(Self::PROGRAMS).join(name))
    }
}

/// A path of the host's that appbox gives to a box of its own.
#[derive(Clone)]
pub struct Share {
    pub source: PathBuf,
    pub inside: PathBuf,
    pub is_writable: bool,
}

impl Share {
    pub fn readable(source: impl Into<PathBuf>, inside: impl Into<PathBuf>) -> Self {
        Self { source: source.into(), inside: inside.into(), is_writable: false }
    }

    pub fn writable(source: impl Into<PathBuf>, inside: impl Into<PathBuf>) -> Self {
        Self { is_writable: true, ..Self::readable(source, inside) }
    }
}
