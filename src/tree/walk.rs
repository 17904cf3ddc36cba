//! Visiting a tree that an app built, and may still be changing.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, SeekFrom, Stat};
use rustix::io::Errno;

use super::open_below;
use crate::error::{Context, Result};
use crate::text::shown_briefly;

pub struct Found<'a> {
    pub dir: BorrowedFd<'a>,
    pub name: &'a OsStr,
    /// From the root of the walk.
    pub path: &'a Path,
    /// 0 for the root's own entries.
    pub depth: usize,
    pub stat: Stat,
}

/// A directory on the way down. It holds no descriptor, so depth costs only memory.
struct Level {
    identity: Identity,
    remaining: Vec<OsString>,
}

/// The device and the inode.
pub type Identity = (u64, u64);

/// Visits all below `root`, parents first, at any depth and following no symlink. `visit` says whether
/// to go into a directory. What vanishes meanwhile is passed over.
pub fn walk(root: impl AsFd, mut visit: impl FnMut(&Found<'_>) -> io::Result<bool>) -> Result<()> {
    let mut path = PathBuf::new();
    let outcome = (|| {
        let (mut current, top) = enter(root.as_fd(), ".".as_ref())?;
        let mut levels = vec![top];
        while let Some(level) = levels.last_mut() {
            let Some(name) = level.remaining.pop() else {
                levels.pop();
                if let Some(above) = levels.last() {
                    current = parent_of(&current, above.identity)?;
                    path.pop();
                }
                continue;
            };
            path.push(&name);
            let (dir, depth) = (current.as_fd(), levels.len() - 1);
            let mut step = || {
                let stat = rustix::fs::statat(dir, &name, AtFlags::SYMLINK_NOFOLLOW)?;
                let found = Found { dir, name: &name, path: &path, depth, stat };
                let goes_in = visit(&found)? && found.kind() == FileType::Directory;
                if !goes_in {
                    return Ok(None);
                }
                match enter(dir, &name).map(Some) {
                    // Something else has just taken its place.
                    Err(error)
                        if matches!(
                            Errno::from_io_error(&error),
                            Some(Errno::NOTDIR | Errno::LOOP)
                        ) =>
                    {
                        Ok(None)
                    }
                    entered => entered,
                }
            };
            match step() {
                Ok(Some((below, level))) => {
                    current = below;
                    levels.push(level);
                }
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => drop(path.pop()),
            }
        }
        Ok(())
    })();
    outcome.with_context(|| shown_briefly(Path::new(".").join(&path)))
}

fn enter(parent: BorrowedFd<'_>, name: &OsStr) -> io::Result<(OwnedFd, Level)> {
    let dir = open_below(parent, name.as_ref(), OFlags::DIRECTORY)?;
    let mut remaining = Vec::new();
    for entry in Dir::new(dir.try_clone()?)? {
        let entry = entry?;
        let name = entry.file_name().to_bytes();
        if name != b"." && name != b".." {
            remaining.push((entry.ino(), OsStr::from_bytes(name).to_owned()));
        }
    }
    // Inodes that are near in number are near on the disk.
    remaining.sort_unstable_by(|a, b| b.cmp(a));
    let remaining = remaining.into_iter().map(|(_, name)| name).collect();
    let identity = identity_of(&rustix::fs::fstat(&dir)?);
    Ok((dir, Level { identity, remaining }))
}

fn parent_of(dir: &OwnedFd, expected: Identity) -> io::Result<OwnedFd> {
    let parent = rustix::fs::openat(dir, c"..", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    if identity_of(&rustix::fs::fstat(&parent)?) != expected {
        return Err(io::Error::other("it was moved meanwhile"));
    }
    Ok(parent)
}

pub fn identity_of(stat: &Stat) -> Identity {
    (stat.st_dev, stat.st_ino)
}

impl<'a> Found<'a> {
    /// One entry, outside any walk.
    pub fn at(dir: BorrowedFd<'a>, name: &'a OsStr) -> io::Result<Self> {
        let stat = rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW)?;
        Ok(Self { dir, name, path: name.as_ref(), depth: 0, stat })
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }

    /// What it shares with its other names, if it has any.
    pub fn shared_identity(&self) -> Option<Identity> {
        (self.stat.st_nlink > 1 && self.kind() != FileType::Directory)
            .then(|| identity_of(&self.stat))
    }

    pub fn symlink_target(&self) -> io::Result<PathBuf> {
        let target = rustix::fs::readlinkat(self.dir, self.name, Vec::new())?;
        Ok(OsString::from_vec(target.into_bytes()).into())
    }

    /// Opens a regular file. It may have been replaced, so what is opened is looked at anew.
    pub fn open(&self) -> io::Result<(File, Stat)> {
        let flags = OFlags::NONBLOCK | OFlags::NOCTTY;
        let open = |flags| open_below(self.dir, self.name.as_ref(), flags);
        let file = match open(flags | OFlags::NOATIME) {
            Err(Errno::PERM) => open(flags),
            opened => opened,
        }?;
        let stat = rustix::fs::fstat(&file)?;
        if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok((file.into(), stat))
    }
}

/// The parts of a file that are not holes.
pub fn extents(file: &File, stat: &Stat) -> io::Result<Vec<Range<u64>>> {
    let size = stat.st_size as u64;
    if stat.st_blocks as u64 * 512 >= size {
        return Ok(Some(0..size).filter(|all| !all.is_empty()).into_iter().collect());
    }
    let (mut extents, mut at) = (Vec::new(), 0);
    loop {
        let next = rustix::fs::seek(file, SeekFrom::Data(at))
            .and_then(|start| Ok(start..rustix::fs::seek(file, SeekFrom::Hole(start))?.min(size)));
        match next {
            Ok(extent) if !extent.is_empty() => {
                at = extent.end;
                extents.push(extent);
            }
            Ok(_) | Err(Errno::NXIO) => return Ok(extents),
            Err(error) => return Err(error.into()),
        }
    }
}

/// The disk space that one of appbox's trees takes, if it can be told.
pub fn size_at(path: &Path) -> Option<u64> {
    let root = rustix::fs::open(
        path,
        OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
    )
    .ok()?;
    let (mut bytes, mut counted) = (0, std::collections::HashSet::new());
    let count = || {
        walk(root, |found| {
            if found.shared_identity().is_none_or(|identity| counted.insert(identity)) {
                bytes += found.stat.st_blocks as u64 * 512;
            }
            Ok(true)
        })?;
        Ok(bytes)
    };
    super::despite_modes(count).ok()
}
