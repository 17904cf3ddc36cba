//! Directories that are still being made, or are in use, and sweeping up those that are neither.
//!
//! Whoever works on one holds a lock on it. The kernel lets go of that when a command is killed, so
//! the next command can tell its remains from another's work in progress.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::remove::remove_tree;
use super::walk::walk;
use crate::error::{Context, Error, Result};
use crate::process;
use crate::text::shown;

/// Up to this many entries are removed faster than anybody notices.
const FEW_ENTRIES: usize = 1000;

/// A locked directory, which goes when this is dropped unless it is kept.
pub struct LockedDir {
    path: PathBuf,
    lock: File,
    is_kept: bool,
}

impl LockedDir {
    /// `None` if the name is taken.
    pub fn create(path: PathBuf) -> Result<Option<Self>> {
        crate::dirs::create_private(path.parent().unwrap_or(&path))?;
        let attempt = || {
            DirBuilder::new().mode(0o700).create(&path)?;
            let lock = open(&path)?;
            lock.lock()?;
            // A sweep may have removed ours, and another command have made and filled its own.
            let lock = still_there(&path, lock)?;
            match std::fs::read_dir(&path)?.next() {
                None => Ok(lock),
                Some(_) => Err(io::Error::from(io::ErrorKind::AlreadyExists)),
            }
        };
        loop {
            match attempt() {
                Ok(lock) => return Ok(Some(Self { path, lock, is_kept: false })),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(None),
                // Swept up before it could be locked.
                Err(error)
                    if error.kind() == io::ErrorKind::NotFound
                        && path.parent().is_some_and(Path::exists) => {}
                Err(error) => {
                    return Err(Error::io(format!("cannot create {}", shown(&path)), error));
                }
            }
        }
    }

    /// Under `name`, or if that is taken `name-2` and so on.
    pub fn create_numbered(dir: &Path, name: &str) -> Result<Self> {
        let (mut path, mut number) = (dir.join(name), 1);
        loop {
            if let Some(locked) = Self::create(path)? {
                return Ok(locked);
            }
            number += 1;
            path = dir.join(format!("{name}-{number}"));
        }
    }

    /// One that exists, unless somebody is at work on it. It stays until it is removed.
    pub fn take(path: &Path) -> Option<Self> {
        let lock = open(path).ok()?;
        lock.try_lock().ok()?;
        Some(Self { lock: still_there(path, lock).ok()?, path: path.into(), is_kept: true })
    }

    /// As [`Self::take`], allowing for a holder that is just ending.
    pub fn take_soon(path: &Path) -> Option<Self> {
        let again = |_| {
            std::thread::sleep(std::time::Duration::from_millis(10));
            Self::take(path)
        };
        Self::take(path).or_else(|| (0..20).find_map(again))
    }

    /// Keeps a directory from being swept for as long as the result is open.
    pub fn share(path: &Path) -> io::Result<File> {
        let lock = open(path)?;
        lock.lock_shared()?;
        still_there(path, lock)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into()
    }

    pub fn keep(&mut self) {
        self.is_kept = true;
    }

    pub fn remove(mut self) -> Result<()> {
        self.keep();
        remove_path(&self.path)
    }

    /// Leaves a large tree to a process of its own, which nobody waits for.
    pub fn remove_without_waiting(mut self) -> Result<()> {
        let mut entries = 0;
        let counted = walk(&self.lock, |_| {
            entries += 1;
            if entries < FEW_ENTRIES { Ok(true) } else { Err(io::ErrorKind::FileTooLarge.into()) }
        });
        if counted.is_ok() || entries < FEW_ENTRIES {
            return self.remove();
        }
        self.keep();
        process::detach(|| {
            let let_go = process::close_inherited(&[self.lock.as_fd()])
                .and_then(|()| process::release_streams(true));
            (let_go.is_err() || remove_path(&self.path).is_err()).into()
        })
        .with_context(|| format!("cannot remove {}", shown(&self.path)))
    }
}

impl Drop for LockedDir {
    fn drop(&mut self) {
        if !self.is_kept {
            let _ = remove_path(&self.path);
        }
    }
}

/// Makes one of appbox's own directories, and locks it for as long as the result is open.
pub fn lock_directory(dir: &Path) -> Result<File> {
    let open = || File::open(dir).with_context(|| format!("cannot open {}", shown(dir)));
    let file = open().or_else(|_| crate::dirs::create_private(dir).and_then(|()| open()))?;
    file.lock().with_context(|| format!("cannot lock {}", shown(dir)))?;
    Ok(file)
}

/// Removes the entries of `dir` that are waste and that nobody holds. What can't go now stays for
/// the next time.
pub fn sweep(dir: &Path, is_waste: impl Fn(&Path) -> bool) {
    let paths = std::fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    for locked in paths.filter(|path| is_waste(path)).filter_map(|path| LockedDir::take(&path)) {
        // Its maker may have finished it between the first look and the lock.
        if is_waste(locked.path()) {
            let _ = locked.remove();
        }
    }
}

/// By its mtime.
pub fn is_older_than(path: &Path, age: std::time::Duration) -> bool {
    let time = path.metadata().and_then(|meta| meta.modified());
    time.is_ok_and(|time| time.elapsed().is_ok_and(|elapsed| elapsed > age))
}

/// Where `NAME` is a symlink to one `.NAME.VERSION` beside it, removes the other versions.
pub fn sweep_unlinked(dir: &Path) {
    sweep(dir, |version| {
        let name = version.file_name().unwrap_or_default();
        let owner = name.to_str().and_then(|name| name.strip_prefix('.')?.split_once('.'));
        owner.is_some_and(|(owner, _)| match dir.join(owner).read_link() {
            Ok(target) => target != name,
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        })
    });
}

/// For a path whose parents are appbox's own.
pub fn remove_path(path: &Path) -> Result<()> {
    let (parent, name) = (path.parent().unwrap_or(path), path.file_name().unwrap_or_default());
    match File::open(parent).and_then(|parent| Ok(remove_tree(parent, name)?)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && !path.exists() => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => Err(Error::new(format!(
            "something is mounted in {}, which was to be removed",
            shown(path)
        ))
        .hint("unmount it; `findmnt` shows where")),
        removed => removed.with_context(|| format!("cannot remove all of {}", shown(path))),
    }
}

fn open(path: &Path) -> io::Result<File> {
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
    File::options().read(true).custom_flags(flags).open(path)
}

pub(super) fn still_there(path: &Path, file: File) -> io::Result<File> {
    let is_same = path.symlink_metadata()?.ino() == file.metadata()?.ino();
    if is_same { Ok(file) } else { Err(io::ErrorKind::NotFound.into()) }
}
