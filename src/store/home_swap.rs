//! Replacing a home, so that a kill or a full disk leaves the old one or the new.
//!
//! The new home is built in `.appbox-work-<home>`, beside the old. Once whole it is named
//! `<command>.<its inode>`, and the two change places in one step. So whoever finds such a name can
//! tell by the inode which of the two it is, and finish the job.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, RenameFlags, StatxFlags};
use rustix::io::Errno;

use super::markers;
use super::snapshots::{self, Automatic, NewSnapshot};
use crate::dirs::{Dirs, create_private};
use crate::error::{Context, Error, Result};
use crate::names::HomeName;
use crate::text::shown;
use crate::tree::LockedDir;

const PREFIX: &str = ".appbox-work-";
const NEW: &str = "new";
/// In place of a command: the old home is not to be kept, or has been already.
const UNWANTED: &str = "unwanted";

pub struct HomeSwap<'a> {
    dirs: &'a Dirs,
    name: &'a HomeName,
    locked: LockedDir,
}

pub fn path(dirs: &Dirs, name: &HomeName) -> PathBuf {
    dirs.app_homes().join(format!("{PREFIX}{name}"))
}

impl<'a> HomeSwap<'a> {
    /// Needs the home's exclusive lock.
    pub fn open(dirs: &'a Dirs, name: &'a HomeName) -> Result<Self> {
        let path = path(dirs, name);
        // Another command may be clearing up.
        drop(LockedDir::share(&path));
        Self::finish_interrupted(dirs, name)?;
        let locked = LockedDir::create(path.clone())?.ok_or_else(|| {
            Error::new(format!("{} is in the way", shown(&path))).hint("move it away")
        })?;
        create_private(&path.join(NEW))?;
        Ok(Self { dirs, name, locked })
    }

    pub fn new_home(&self) -> Result<File> {
        File::open(self.locked.path().join(NEW)).context("cannot open the new home")
    }

    /// Puts the new home in place. Given `why`, the old one becomes a snapshot, whose
    /// name is returned.
    pub fn swap(mut self, why: Option<&Automatic>) -> Result<Option<String>> {
        let (home, shop) = (self.dirs.app_home(self.name), self.locked.path().to_owned());
        let mut snapshot =
            why.map(|why| NewSnapshot::automatic(self.dirs, self.name, why)).transpose()?;
        // A copy can fail, and then nothing must have changed yet.
        let copied = snapshot
            .take_if(|snapshot| filesystem_of(snapshot.path()) != filesystem_of(&shop))
            .map(|snapshot| {
                snapshot.copy_in(File::open(&home).context("cannot open the home")?, &[], true)
            })
            .transpose()?;

        let fate = why.filter(|_| snapshot.is_some()).map_or(UNWANTED, |why| &why.command);
        let mut swap = || {
            let ready = shop.join(format!("{fate}.{}", shop.join(NEW).metadata()?.ino()));
            std::fs::rename(shop.join(NEW), &ready)?;
            self.locked.keep();
            match rustix::fs::renameat_with(CWD, &ready, CWD, &home, RenameFlags::EXCHANGE) {
                // NFS and some others can only do it in two steps.
                Err(Errno::INVAL) => std::fs::rename(&home, shop.join(format!("{fate}.0"))),
                exchanged => exchanged.map_err(io::Error::from),
            }
        };
        let swapped = swap().with_context(|| format!("cannot replace {}", shown(&home)));
        let moved = self.finish(snapshot);
        swapped.and(moved).map(|moved| moved.or(copied))
    }

    /// For good. The rest of its removal can be finished by any command.
    pub fn discard_home(self) -> Result<()> {
        let home = self.dirs.app_home(self.name);
        std::fs::rename(&home, self.locked.path().join(UNWANTED))
            .with_context(|| format!("cannot move {}", shown(&home)))?;
        self.locked.remove()
    }

    pub fn finish_interrupted(dirs: &Dirs, name: &HomeName) -> Result<()> {
        match LockedDir::take(&path(dirs, name)) {
            Some(locked) => HomeSwap { dirs, name, locked }.finish(None).map(drop),
            None => Ok(()),
        }
    }

    fn finish(self, mut snapshot: Option<NewSnapshot>) -> Result<Option<String>> {
        let Self { dirs, name, locked } = self;
        let (home, mut kept) = (dirs.app_home(name), None);
        let step = || format!("cannot finish what is in {}", shown(locked.path()));
        let entries: io::Result<Vec<_>> =
            std::fs::read_dir(locked.path()).and_then(Iterator::collect);
        for entry in entries.with_context(step)? {
            let label = entry.file_name().to_string_lossy().into_owned();
            let Some((command, inode)) = label.split_once('.') else { continue };
            let is_new = inode.parse() == Ok(entry.metadata().with_context(step)?.ino());
            if is_new && !home.exists() {
                std::fs::rename(entry.path(), &home).with_context(step)?;
            } else if !is_new && command != UNWANTED {
                let snapshot = snapshot.take().map_or_else(
                    || {
                        NewSnapshot::automatic(
                            dirs,
                            name,
                            &Automatic::new(dirs, std::slice::from_ref(name), command),
                        )
                    },
                    Ok,
                )?;
                kept = Some(snapshot.move_in(&entry.path())?);
                // Had it to be copied, what is being removed must not pass for a home.
                let _ = std::fs::rename(entry.path(), locked.path().join(UNWANTED));
            }
        }
        snapshots::prune(dirs, name)?;
        locked.remove().map(|()| kept)
    }
}

/// The mount and the device: a rename needs both to be the same.
fn filesystem_of(path: &Path) -> Option<(u64, u32, u32)> {
    let stat = rustix::fs::statx(CWD, path, AtFlags::empty(), StatxFlags::MNT_ID).ok()?;
    Some((stat.stx_mnt_id, stat.stx_dev_major, stat.stx_dev_minor))
}

pub(super) fn sweep(dirs: &Dirs) {
    for entry in std::fs::read_dir(dirs.app_homes()).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let name = name.to_str().and_then(|name| markers::read(dirs, name.strip_prefix(PREFIX)?));
        let _ = name.map(|name| HomeSwap::finish_interrupted(dirs, &name));
    }
}
