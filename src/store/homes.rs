//! Apps' persistent homes.
//!
//! A home's marker is also its lock: shared by the boxes that use it, exclusive for whatever
//! replaces it.

use std::fs::{File, TryLockError};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;

use super::boxes::RunningBox;
use super::caches;
use super::home_swap::{self, HomeSwap};
use super::login::Login;
use super::snapshots::{self, Automatic, Snapshot};
use super::{markers, mount_points};
use crate::dirs::{Dirs, create_private};
use crate::error::{Context, Error, Result};
use crate::machine::Machine;
use crate::names::HomeName;
use crate::text::shown;
use crate::tree::{self, Found};

/// For a box that is just ending, or another command.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Shared,
    Exclusive,
}

/// The snapshot that homes have become, and those that have gone to make room for it.
#[derive(Default)]
pub struct Replaced {
    /// Its name, with any flag that a command needs to find it.
    pub kept: Option<String>,
    pub expired: Vec<Snapshot>,
}

impl Replaced {
    pub fn add(&mut self, other: Self) {
        self.kept = self.kept.take().or(other.kept);
        self.expired.extend(other.expired);
    }
}

/// A home that is locked for as long as this lives.
pub struct Home {
    pub(super) dirs: Dirs,
    pub name: HomeName,
    parent: OwnedFd,
    _lock: File,
    /// It had been made before, and was gone.
    pub had_vanished: bool,
    pub is_new: bool,
}

impl Home {
    pub fn was_made(dirs: &Dirs, name: &HomeName) -> bool {
        markers::path(dirs, name).exists()
    }

    pub fn has_vanished(dirs: &Dirs, name: &HomeName) -> bool {
        Self::was_made(dirs, name)
            && !dirs.app_home(name).exists()
            && !home_swap::path(dirs, name).exists()
    }

    /// The likely cause, and what can be done.
    pub fn vanished(dirs: &Dirs, home: &HomeName) -> Error {
        let cure = match Snapshot::all(dirs, home).pop() {
            Some(Snapshot { name, created, .. }) => {
                let (when, app) = (crate::text::local_time(created), &home.app);
                let which = home.flag();
                format!("its newest snapshot is from {when}: appbox restore {app} {name}{which}")
            }
            None => "it has no snapshot, so only a backup can bring it back".into(),
        };
        Error::new(format!(
            "the home of {} had vanished, as happens with `flatpak uninstall --delete-data`",
            dirs.owner_of(home)
        ))
        .hint(cure)
    }

    /// Whether a command is replacing it, for which a launch has to wait.
    pub fn is_being_replaced(dirs: &Dirs, name: &HomeName) -> bool {
        home_swap::path(dirs, name).exists()
            && File::open(markers::path(dirs, name)).is_ok_and(|marker| {
                matches!(marker.try_lock_shared(), Err(TryLockError::WouldBlock))
            })
    }

    /// Fails if something that appbox did not make has the home's name.
    pub fn check_free_or_ours(dirs: &Dirs, name: &HomeName) -> Result<()> {
        let path = dirs.app_home(name);
        match path.symlink_metadata() {
            Ok(meta) if !(meta.is_dir() && Self::was_made(dirs, name)) => Err(Error::new(format!(
                "{} is not a directory that appbox made, so appbox leaves it alone",
                shown(&path)
            ))
            .hint("install the app under another name with `--as NAME`; or, if that is an old home of the app's, move it away, install, and move it back")),
            _ => Ok(()),
        }
    }

    /// Makes the home if it isn't there.
    pub fn open(dirs: &Dirs, name: &HomeName, usage: Use) -> Result<Self> {
        Self::check_free_or_ours(dirs, name)?;
        let was_made = markers::ensure(dirs, name)?;
        Self::with_lock(dirs, name, lock(dirs, name, usage)?, was_made)
    }

    /// The same without waiting, for one that exists. `None` if the lock is taken.
    pub fn try_open(dirs: &Dirs, name: &HomeName, usage: Use) -> Option<Self> {
        let lock = open_marker(dirs, name).ok().filter(|_| dirs.app_home(name).exists())?;
        if usage == Use::Shared { lock.try_lock_shared() } else { lock.try_lock() }.ok()?;
        Self::with_lock(dirs, name, lock, true).ok()
    }

    fn with_lock(dirs: &Dirs, name: &HomeName, lock: File, was_made: bool) -> Result<Self> {
        // If that fails the home is whole all the same, and whatever would replace it says why.
        let _ = HomeSwap::finish_interrupted(dirs, name);

        let homes = dirs.app_homes();
        let parent = File::open(&homes).or_else(|_| {
            create_private(&homes)?;
            File::open(&homes).with_context(|| format!("cannot open {}", shown(&homes)))
        })?;
        let mut home = Self {
            dirs: dirs.clone(),
            name: name.clone(),
            parent: parent.into(),
            _lock: lock,
            had_vanished: false,
            is_new: !was_made,
        };
        if name.project.is_some() && !dirs.app_home(name).exists() {
            home.forget_sync()?;
        }
        home.had_vanished = home.ensure()? && was_made;
        Ok(home)
    }

    /// What a new home lacks, or has in an older form, must not pass for a change of the app's.
    fn forget_sync(&self) -> Result<()> {
        tree::remove_if_present(&markers::sync_record(&self.dirs, &self.name))
    }

    /// True if it had to be created. Its mode is put back too, since the app can change that.
    fn ensure(&self) -> Result<bool> {
        let name = &self.name.to_string();
        let ensure = || {
            let created = match rustix::fs::mkdirat(&self.parent, name, Mode::RWXU) {
                Err(Errno::EXIST) => false,
                made => made.map(|()| true)?,
            };
            let home =
                tree::open_below(&self.parent, name.as_ref(), OFlags::PATH | OFlags::DIRECTORY)?;
            if rustix::fs::fstat(&home)?.st_mode & 0o7777 != 0o700 {
                rustix::fs::chmod(tree::path_of(&home), Mode::RWXU)?;
            }
            Ok::<_, Errno>(created)
        };
        ensure().with_context(|| format!("cannot make {}", shown(self.dirs.app_home(&self.name))))
    }

    pub fn root(&self) -> Result<OwnedFd> {
        tree::open_below(&self.parent, self.name.to_string().as_ref(), OFlags::DIRECTORY)
            .with_context(|| format!("cannot open {}", shown(self.dirs.app_home(&self.name))))
    }

    /// Clears away earlier launches' mount points. `wanted` stay for as long as the result is open.
    pub fn hold_mount_points(
        &self,
        machine: &Machine,
        wanted: &[(&Path, Option<&Path>)],
    ) -> Result<File> {
        mount_points::hold(machine, &self.name, &self.root()?, wanted)
    }

    /// Whether it holds more than directories and what `is_kept` accepts. A snapshot of nothing
    /// else would only push out a real one.
    fn has_something_to_lose(&self, is_kept: impl Fn(&Found<'_>) -> bool) -> bool {
        let refuse_content =
            |found: &Found<'_>| match found.kind() == FileType::Directory || is_kept(found) {
                true => Ok(true),
                false => Err(std::io::ErrorKind::AlreadyExists.into()),
            };
        self.root().and_then(|root| tree::walk(root, refuse_content)).is_err()
    }

    /// Replaces the home with what `fill` puts into an empty one. Given `why`, the
    /// old one is kept as a snapshot, without its `caches`.
    pub fn replace(
        &self,
        why: Option<&Automatic>,
        caches: &[PathBuf],
        fill: impl FnOnce(&File) -> Result<()>,
    ) -> Result<Replaced> {
        let swap = HomeSwap::open(&self.dirs, &self.name)?;
        fill(&swap.new_home()?)?;
        if why.is_some() && !caches.is_empty() {
            tree::despite_modes(|| caches::remove(caches, self.root()?))?;
        }
        mount_points::distrust(&self.dirs, &self.name)?;
        self.forget_sync()?;
        let oldest = Snapshot::next_to_expire(&self.dirs, &self.name);
        let kept = swap.swap(why.filter(|_| self.has_something_to_lose(|_| false)))?;
        let flag = why.and_then(|why| why.only.as_ref()).map(HomeName::flag).unwrap_or_default();
        let expired = Vec::from_iter(oldest.filter(|_| kept.is_some()));
        Ok(Replaced { kept: kept.map(|name| name + &flag), expired })
    }

    /// Empties it of all but `login`.
    pub fn reset(
        &self,
        login: &Login,
        caches: &[PathBuf],
        why: Option<&Automatic>,
    ) -> Result<Replaced> {
        let why = why.filter(|_| self.has_something_to_lose(|found| login.needs(found)));
        self.replace(why, caches, |new| match login.is_empty() {
            true => Ok(()),
            false => tree::despite_modes(|| login.copy(self.root()?, None, new))
                .map_err(|error| error.within("cannot keep the login")),
        })
    }

    /// Removes the home and its snapshots for good.
    pub fn delete(self) -> Result<()> {
        snapshots::remove_all(&self.dirs, &self.name)?;
        self.delete_leaving_snapshots()
    }

    pub fn delete_leaving_snapshots(self) -> Result<()> {
        HomeSwap::open(&self.dirs, &self.name)?.discard_home()?;
        mount_points::forget(&self.dirs, &self.name)?;
        self.forget_sync()?;
        tree::remove_if_present(&markers::path(&self.dirs, &self.name))
    }
}

/// NFS grants an exclusive lock only on a file that is open for writing.
fn open_marker(dirs: &Dirs, name: &HomeName) -> std::io::Result<File> {
    File::options().read(true).write(true).open(markers::path(dirs, name))
}

fn lock(dirs: &Dirs, name: &HomeName, usage: Use) -> Result<File> {
    let (app, step) = (&name.app, || format!("cannot lock {}", shown(markers::path(dirs, name))));
    let file = open_marker(dirs, name).with_context(step)?;
    if usage == Use::Shared {
        return file.lock_shared().with_context(step).map(|()| file);
    }
    let deadline = Instant::now() + LOCK_TIMEOUT;
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {}
            locked => return locked.with_context(step).map(|()| file),
        }
        RunningBox::refuse_any_of(dirs, app)?;
        if Instant::now() > deadline {
            return Err(Error::new(format!("another command is using the home of {app}"))
                .hint("try again when that has ended"));
        }
        std::thread::sleep(LOCK_TIMEOUT / 250);
    }
}
