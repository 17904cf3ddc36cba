//! Files and trees, reached through descriptors so that no symlink is followed by accident.

mod build;
mod remove;
mod walk;
mod copy;
mod locked;
mod file;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Cursor, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::build::{Attributes, Builder, Place};
pub use self::copy::{ContentCopier, Copier, copy_tree};
pub use self::file::{
    DraftFile, SETTINGS_LIMIT, is_draft, open_trusted, read_limited, read_trusted,
    remove_if_present, sha256, sweep_drafts, write_atomically,
};
pub use self::locked::{
    LockedDir, is_older_than, lock_directory, remove_path, sweep, sweep_unlinked,
};
pub use self::remove::remove_tree;
pub use self::walk::{Found, extents, identity_of, size_at, walk};
use crate::error::Context;
use crate::process;

/// Opens `path` below `root`, refusing symlinks and `..` on the way. With `OFlags::PATH`, a symlink at
/// the very end is opened itself.
pub fn open_below(root: impl AsFd, path: &Path, flags: OFlags) -> Result<OwnedFd> {
    let bytes = path.as_os_str().as_bytes();
    let relative = match bytes.strip_prefix(b"/").unwrap_or(bytes) {
        b"" => b".",
        relative => relative,
    };
    open_with(root, OsStr::from_bytes(relative).as_ref(), flags, ResolveFlags::BENEATH)
}

/// Opens an absolute path that is known to have no symlinks in it, and fails if it now has.
pub fn open_real(path: &Path, flags: OFlags) -> Result<OwnedFd> {
    open_with(rustix::fs::CWD, path, flags, ResolveFlags::empty())
}

/// As [`open_real`], failing also if the path ends in a symlink.
pub fn open_without_symlinks(path: &Path) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    rustix::fs::openat2(rustix::fs::CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

fn open_with(root: impl AsFd, path: &Path, flags: OFlags, more: ResolveFlags) -> Result<OwnedFd> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat2(root, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS | more)
}

/// The directory that holds `path`, and its name there.
pub fn parent_below(root: impl AsFd, path: &Path) -> std::io::Result<(OwnedFd, &OsStr)> {
    let dir = open_below(root, path.parent().unwrap_or(path), OFlags::PATH | OFlags::DIRECTORY)?;
    Ok((dir, path.file_name().unwrap_or_default()))
}

/// Opens a regular file, and nothing else.
pub fn open_file_below(root: impl AsFd, path: &Path) -> std::io::Result<(File, Stat)> {
    let (dir, name) = parent_below(root, path)?;
    Found::at(dir.as_fd(), name)?.open()
}

/// A file's content, or a symlink's target.
pub fn content_below(root: impl AsFd, path: &Path) -> std::io::Result<Box<dyn Read>> {
    let (dir, name) = parent_below(root, path)?;
    let found = Found::at(dir.as_fd(), name)?;
    if found.kind() != FileType::Symlink {
        return Ok(Box::new(found.open()?.0));
    }
    Ok(Box::new(Cursor::new(found.symlink_target()?.into_os_string().into_encoded_bytes())))
}

/// Opens the directory that is to hold `path`, making those that are missing.
pub fn make_parent_below(root: impl AsFd, path: &Path) -> Result<OwnedFd> {
    let mut dir = open_below(root, "".as_ref(), OFlags::PATH)?;
    for name in path.parent().into_iter().flatten() {
        let _ = rustix::fs::mkdirat(&dir, name, Mode::RWXU);
        dir = open_below(dir, name.as_ref(), OFlags::PATH | OFlags::DIRECTORY)?;
    }
    Ok(dir)
}

/// Puts a new file at `path` in one step, making the directories on the way.
pub fn replace_below(root: impl AsFd, path: &Path, content: &[u8]) -> std::io::Result<()> {
    let dir = make_parent_below(root, path)?;
    let target = path_of(&dir).join(path.file_name().unwrap_or_default());
    let mut draft = DraftFile::beside(&target, 0o600)?;
    draft.file.write_all(content)?;
    draft.replace(&target)
}

pub fn type_of(file: impl AsFd) -> Result<FileType> {
    rustix::fs::fstat(file).map(|stat| FileType::from_raw_mode(stat.st_mode))
}

/// The type of the entry itself, be it a symlink.
pub fn type_at(dir: impl AsFd, name: impl AsRef<Path>) -> Result<FileType> {
    rustix::fs::statat(dir, name.as_ref(), AtFlags::SYMLINK_NOFOLLOW)
        .map(|stat| FileType::from_raw_mode(stat.st_mode))
}

/// A short path to exactly this open file, for calls that take no descriptor.
pub fn path_of(file: &impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

/// Where an open file is by now. `None` if it has been deleted.
pub fn place_of(file: &OwnedFd) -> Option<PathBuf> {
    let path = path_of(file).read_link().ok()?;
    // The kernel adds " (deleted)" to such a path, which then leads elsewhere or nowhere.
    let is_same = !path.as_os_str().as_bytes().ends_with(b" (deleted)")
        || identity_of(&rustix::fs::lstat(&path).ok()?)
            == identity_of(&rustix::fs::fstat(file).ok()?);
    is_same.then_some(path)
}

/// Does `work` in a process that modes don't hinder, so that an app cannot spoil a copy of its home
/// with `chmod 0`.
pub fn despite_modes<T: Serialize + DeserializeOwned>(
    work: impl FnOnce() -> crate::error::Result<T>,
) -> crate::error::Result<T> {
    let work = || {
        process::override_modes();
        work()
    };
    process::answer_of(work).context("cannot start a helper process")?
}
