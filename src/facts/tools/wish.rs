//! What the user's shell or settings name, and a box should get if it is safe to show.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Wish {
    /// All the programs in a directory.
    Programs(PathBuf),
    Program(PathBuf),
    /// A file or a directory that a tool reads.
    Settings(PathBuf),
    /// Where a tool keeps its cache.
    Room(PathBuf),
}

impl Wish {
    /// For a shell command whose program goes by a path. Any other is found on `PATH`.
    pub fn for_command(command: &str, home: &Path) -> Option<Self> {
        let program = shlex::Shlex::new(command.trim_start_matches('!')).next()?;
        let in_home = ["~/", "$HOME/"].iter().find_map(|start| program.strip_prefix(start));
        let path = in_home.map_or(PathBuf::from(&program), |rest| home.join(rest));
        path.is_absolute().then_some(Self::Program(path))
    }

    pub(super) fn path(&self) -> &Path {
        let (Self::Programs(path) | Self::Program(path) | Self::Settings(path) | Self::Room(path)) =
            self;
        path
    }
}
