//! A root filesystem in place of the host's system directories.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};

use crate::error::Result;
use crate::machine::Symlink;
use crate::tree;

pub const ROOTFS_PATH: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];
/// Every box has its own.
const NEVER_SHOWN: [&str; 9] =
    ["/proc", "/sys", "/dev", "/tmp", "/run", "/var/tmp", "/var/run", "/var/lock", "/.appbox"];

#[derive(Clone)]
pub struct RootTree {
    /// A real path.
    pub source: PathBuf,
    pub is_writable: bool,
}

/// The parts of one that a box is shown, by their paths inside.
pub struct RootParts {
    pub tree: RootTree,
    pub entries: Vec<PathBuf>,
    pub symlinks: Vec<Symlink>,
}

impl RootTree {
    /// Where a box would find the program. Symlinks are followed as they would be there.
    pub fn find(&self, name: &OsStr) -> Option<PathBuf> {
        let root = File::open(&self.source).ok()?;
        let is_runnable = |path: &PathBuf| {
            let file = rustix::fs::openat2(
                &root,
                path,
                OFlags::PATH | OFlags::CLOEXEC,
                Mode::empty(),
                ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS,
            );
            file.and_then(rustix::fs::fstat).is_ok_and(|stat| {
                FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile
                    && stat.st_mode & 0o100 != 0
            })
        };
        let is_relative_path =
            name.as_encoded_bytes().contains(&b'/') && Path::new(name).is_relative();
        ROOTFS_PATH
            .iter()
            .map(|dir| Path::new(dir).join(name))
            .filter(|_| !is_relative_path)
            .find(is_runnable)
    }

    /// It is read-only, so a directory in which something else is to be mounted is shown entry by
    /// entry.
    pub fn around<'a>(self, others: impl Iterator<Item = &'a Path>) -> Result<RootParts> {
        let others: Vec<&Path> = others.chain(NEVER_SHOWN.map(Path::new)).collect();
        let (mut entries, mut symlinks) = (Vec::new(), Vec::new());
        let root = tree::open_real(&self.source, OFlags::PATH)
            .map_err(|error| crate::error::Error::io("cannot open the root filesystem", error))?;
        tree::walk(root, |found| {
            let path = Path::new("/").join(found.path);
            if others.iter().any(|other| other.starts_with(&path)) {
                return Ok(!others.contains(&path.as_path()));
            }
            match found.kind() {
                FileType::Symlink => {
                    symlinks.push(Symlink { path, target: found.symlink_target()? })
                }
                FileType::Directory | FileType::RegularFile => entries.push(path),
                _ => {}
            }
            Ok(false)
        })?;
        Ok(RootParts { tree: self, entries, symlinks })
    }
}
