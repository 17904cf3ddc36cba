//! The layer that lies directly on the project, with an empty stand-in for each hidden path.
//!
//! Unlike a mount it goes by name, so it holds whatever the host does to the file below.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, OFlags, XattrFlags};

use super::scan::OPAQUE;
use crate::tree::{Attributes, Builder, open_below};

pub fn build<'a>(
    mask: &Path,
    project: &OwnedFd,
    hidden: impl Iterator<Item = &'a Path>,
) -> io::Result<()> {
    let root = File::open(mask)?;
    let mut builder = Builder::new(&root)?;
    let stat_of =
        |path: &Path| open_below(project, path, OFlags::PATH).and_then(rustix::fs::fstat).ok();
    for (path, stat) in hidden.filter_map(|path| Some((path, stat_of(path)?))) {
        let (mut place, mut so_far) = (Builder::ROOT, PathBuf::new());
        for name in path.parent().into_iter().flatten() {
            so_far.push(name);
            // The box sees a directory's mode and times as the topmost layer has them.
            place =
                builder.directory(place, name, stat_of(&so_far).as_ref().map(Attributes::of))?;
        }
        let name = path.file_name().unwrap_or_default();
        if FileType::from_raw_mode(stat.st_mode) == FileType::Directory {
            builder.directory(place, name, None)?;
            rustix::fs::fsetxattr(
                open_below(&root, path, OFlags::DIRECTORY)?,
                OPAQUE,
                b"y",
                XattrFlags::empty(),
            )?;
        } else {
            builder.file(place, name)?;
        }
    }
    builder.finish()
}
