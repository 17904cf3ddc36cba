//! The kinds of file that reviews and checkpoints tell apart.

use rustix::fs::{FileType, Stat};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    File,
    #[serde(rename = "link")]
    Symlink,
    Directory,
    /// A socket or the like.
    Other,
}

impl Kind {
    pub fn of(stat: &Stat) -> Self {
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => Self::File,
            FileType::Symlink => Self::Symlink,
            FileType::Directory => Self::Directory,
            _ => Self::Other,
        }
    }

    pub fn has_content(self) -> bool {
        matches!(self, Self::File | Self::Symlink)
    }
}
