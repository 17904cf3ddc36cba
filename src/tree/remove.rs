//! Removing a tree that an app built.

use std::ffi::{CStr, CString, OsStr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{AtFlags, Dir, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

/// A directory on the way down. It holds no descriptor, so depth costs only memory.
struct Level {
    name: CString,
    parent_inode: u64,
    subdirectories: Vec<CString>,
}

/// Removes `name` and all below it: at any depth, whatever the modes, following no symlink and
/// entering no mount.
pub fn remove_tree(parent: impl AsFd, name: &OsStr) -> Result<()> {
    let name = CString::new(name.as_bytes()).map_err(|_| Errno::INVAL)?;
    if !unlink_unless_directory(parent.as_fd(), &name)? {
        return Ok(());
    }
    let (mut current, top) = enter(parent.as_fd(), name)?;
    let mut levels = vec![top];
    while let Some(mut level) = levels.pop() {
        if let Some(name) = level.subdirectories.pop() {
            let (below, next) = enter(current.as_fd(), name)?;
            levels.extend([level, next]);
            current = below;
        } else {
            let flags = OFlags::PATH | OFlags::CLOEXEC;
            current = rustix::fs::openat(&current, c"..", flags, Mode::empty())?;
            if rustix::fs::fstat(&current)?.st_ino != level.parent_inode {
                return Err(Errno::STALE);
            }
            rustix::fs::unlinkat(&current, &level.name, AtFlags::REMOVEDIR)?;
        }
    }
    Ok(())
}

/// Opens a directory and unlinks everything in it but its subdirectories.
fn enter(parent: BorrowedFd<'_>, name: CString) -> Result<(OwnedFd, Level)> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    let dir = rustix::fs::openat2(parent, &name, flags, Mode::empty(), resolve)?;
    if rustix::fs::fstat(&dir)?.st_mode & 0o700 != 0o700 {
        rustix::fs::chmod(super::path_of(&dir), Mode::RWXU)?;
    }

    let mut subdirectories = Vec::new();
    for entry in Dir::new(super::open_below(&dir, ".".as_ref(), OFlags::DIRECTORY)?)? {
        let entry = entry?;
        let name = entry.file_name();
        if name != c"." && name != c".." && unlink_unless_directory(dir.as_fd(), name)? {
            subdirectories.push(name.to_owned());
        }
    }
    let parent_inode = rustix::fs::fstat(parent)?.st_ino;
    Ok((dir, Level { name, parent_inode, subdirectories }))
}

/// True if `name` is a directory, and so still there.
fn unlink_unless_directory(dir: BorrowedFd<'_>, name: &CStr) -> Result<bool> {
    match rustix::fs::unlinkat(dir, name, AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => Ok(false),
        Err(Errno::ISDIR) => Ok(true),
        Err(error) => Err(error),
    }
}
