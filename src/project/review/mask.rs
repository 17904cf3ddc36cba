//! The layer that lies directly on the project, with an empty file or directory for each hidden path.
//!
//! Unlike a mount it goes by name, so it holds whatever the host does to the file below.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, XattrFlags};
use rustix::io::Errno;

use super::scan::OPAQUE;
use crate::tree::{Attributes, open_below};

/// What is there already stays.
pub fn add<'a>(
    mask: &Path,
    project: &OwnedFd,
    hidden: impl Iterator<Item = &'a Path>,
) -> io::Result<()> {
    let (root, mut made) = (File::open(mask)?, Vec::new());
    let stat_of =
        |path: &Path| open_below(project, path, OFlags::PATH).and_then(rustix::fs::fstat).ok();
    let unless_there = |made: rustix::io::Result<()>| match made {
        Err(Errno::EXIST) => Ok(false),
        made => made.map(|()| true),
    };
    for (path, stat) in hidden.filter_map(|path| Some((path, stat_of(path)?))) {
        let mut so_far = PathBuf::new();
        for name in path.parent().into_iter().flatten() {
            so_far.push(name);
            if unless_there(rustix::fs::mkdirat(&root, &so_far, Mode::RWXU))? {
                made.push(so_far.clone());
            }
        }
        if FileType::from_raw_mode(stat.st_mode) == FileType::Directory {
            unless_there(rustix::fs::mkdirat(&root, path, Mode::RWXU))?;
            rustix::fs::fsetxattr(
                open_below(&root, path, OFlags::DIRECTORY)?,
                OPAQUE,
                b"y",
                XattrFlags::empty(),
            )?;
        } else {
            unless_there(rustix::fs::mknodat(
                &root,
                path,
                FileType::RegularFile,
                Mode::RUSR | Mode::WUSR,
                0,
            ))?;
        }
    }
    // The box sees a directory's mode and times as the topmost layer has them.
    for (path, stat) in made.iter().rev().filter_map(|path| Some((path, stat_of(path)?))) {
        Attributes::of(&stat).apply_to(&open_below(&root, path, OFlags::DIRECTORY)?.into())?;
    }
    Ok(())
}
