//! Apps' persistent homes.
//!
//! `homes/<name>` in the data directory says that appbox made that home, and is also its lock:
//! shared by the app's boxes, exclusive for whatever replaces it.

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
use super::mount_points;
use super::snapshots::{self, Snapshot};
use crate::dirs::{Dirs, create_private};
use crate::error::{Context, Error, Result};
use crate::machine::Machine;
use crate::names::AppName;
use crate::text::shown;
use crate::tree::{self, Found};

/// For a box that is just ending, or another command.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Shared,
    Exclusive,
}

/// The snapshot that a home has become, and the one that has gone to make room for it.
#[derive(Default)]
pub struct Replaced {
    pub kept: Option<String>,
    pub expired: Option<String>,
}

/// A home that is locked for as long as this lives.
pub struct Home {
    dirs: Dirs,
    app: AppName,
    parent: OwnedFd,
    _lock: File,
    /// It had been made before, and was gone.
    pub had_vanished: bool,
}

fn marker(dirs: &Dirs, app: &AppName) -> PathBuf {
    dirs.data.join("homes").join(app.as_str())
}

impl Home {
    pub fn was_made(dirs: &Dirs, app: &AppName) -> bool {
        marker(dirs, app).exists()
    }

    pub fn has_vanished(dirs: &Dirs, app: &AppName) -> bool {
        Self::was_made(dirs, app)
            && !dirs.app_home(app).exists()
            && !home_swap::path(dirs, app).exists()
    }

    /// The likely cause, and what can be done.
    pub fn vanished(dirs: &Dirs, app: &AppName) -> Error {
        let cure = match Snapshot::all(dirs, app).pop() {
            Some(Snapshot { name, created, .. }) => {
                let when = crate::text::local_time(created);
                format!("its newest snapshot is from {when}: appbox restore {app} {name}")
            }
            None => "it has no snapshot, so only a backup can bring it back".into(),
        };
        Error::new(format!(
            "the home of {app} had vanished, as happens with `flatpak uninstall --delete-data`"
        ))
        .hint(cure)
    }

    /// Those that appbox has made, whether their apps are still installed or not.
    pub fn names(dirs: &Dirs) -> Vec<AppName> {
        let markers = std::fs::read_dir(dirs.data.join("homes")).into_iter().flatten().flatten();
        markers.filter_map(|marker| marker.file_name().to_str()?.parse().ok()).collect()
    }

    /// Whether a command is replacing it, for which a launch has to wait.
    pub fn is_being_replaced(dirs: &Dirs, app: &AppName) -> bool {
        home_swap::path(dirs, app).exists()
            && File::open(marker(dirs, app)).is_ok_and(|marker| {
                matches!(marker.try_lock_shared(), Err(TryLockError::WouldBlock))
            })
    }

    /// Fails if something that appbox did not make has the home's name.
    pub fn check_free_or_ours(dirs: &Dirs, app: &AppName) -> Result<()> {
        let path = dirs.app_home(app);
        match path.symlink_metadata() {
            Ok(meta) if !(meta.is_dir() && Self::was_made(dirs, app)) => Err(Error::new(format!(
                "{} is not a directory that appbox made, so appbox leaves it alone",
                shown(&path)
            ))
            .hint("install the app under another name with `--as NAME`; or, if that is an old home of the app's, move it away, install, and move it back")),
            _ => Ok(()),
        }
    }

    /// Makes the home if it isn't there.
    pub fn open(dirs: &Dirs, app: &AppName, usage: Use) -> Result<Self> {
        Self::check_free_or_ours(dirs, app)?;
        let marker = marker(dirs, app);
        let was_made = marker.exists();
        if !was_made {
            create_private(marker.parent().unwrap_or(&dirs.data))?;
            // In place, because another launch may be locking it already.
            std::fs::write(&marker, "format = 1\n")
                .with_context(|| format!("cannot write {}", shown(&marker)))?;
        }
        let lock = lock(dirs, &marker, app, usage)?;
        // If that fails the home is whole all the same, and whatever would replace it says why.
        let _ = HomeSwap::finish_interrupted(dirs, app);

        let homes = dirs.app_homes();
        let parent = File::open(&homes).or_else(|_| {
            create_private(&homes)?;
            File::open(&homes).with_context(|| format!("cannot open {}", shown(&homes)))
        })?;
        let mut home = Self {
            dirs: dirs.clone(),
            app: app.clone(),
            parent: parent.into(),
            _lock: lock,
            had_vanished: false,
        };
        home.had_vanished = home.ensure()? && was_made;
        Ok(home)
    }

    /// True if it had to be created. Its mode is put back too, since the app can change that.
    fn ensure(&self) -> Result<bool> {
        let name = self.app.as_str();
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
        ensure().with_context(|| format!("cannot make {}", shown(self.dirs.app_home(&self.app))))
    }

    pub fn root(&self) -> Result<OwnedFd> {
        tree::open_below(&self.parent, self.app.as_str().as_ref(), OFlags::DIRECTORY)
            .with_context(|| format!("cannot open {}", shown(self.dirs.app_home(&self.app))))
    }

    /// Clears away earlier launches' mount points. `wanted` stay for as long as the result is open.
    pub fn hold_mount_points(
        &self,
        machine: &Machine,
        wanted: &[(&Path, Option<&Path>)],
    ) -> Result<File> {
        mount_points::hold(machine, &self.app, &self.root()?, wanted)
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

    /// Replaces the home with what `fill` puts into an empty one. Given the `command` at work, the
    /// old one is kept as a snapshot, without its `caches`.
    pub fn replace(
        &self,
        command: Option<&str>,
        caches: &[PathBuf],
        fill: impl FnOnce(&File) -> Result<()>,
    ) -> Result<Replaced> {
        let swap = HomeSwap::open(&self.dirs, &self.app)?;
        fill(&swap.new_home()?)?;
        if command.is_some() && !caches.is_empty() {
            tree::despite_modes(|| caches::remove(caches, self.root()?))?;
        }
        mount_points::distrust(&self.dirs, &self.app)?;
        let oldest = Snapshot::next_to_expire(&self.dirs, &self.app);
        let kept = swap.swap(command.filter(|_| self.has_something_to_lose(|_| false)))?;
        Ok(Replaced { expired: oldest.filter(|_| kept.is_some()), kept })
    }

    /// Empties it of all but `login`.
    pub fn reset(
        &self,
        login: &Login,
        caches: &[PathBuf],
        keeps_snapshot: bool,
    ) -> Result<Replaced> {
        let command = Some("reset")
            .filter(|_| keeps_snapshot && self.has_something_to_lose(|found| login.needs(found)));
        self.replace(command, caches, |new| match login.is_empty() {
            true => Ok(()),
            false => tree::despite_modes(|| login.copy(self.root()?, None, new))
                .map_err(|error| error.within("cannot keep the login")),
        })
    }

    /// Removes the home and its snapshots for good.
    pub fn delete(self) -> Result<()> {
        snapshots::remove_all(&self.dirs, &self.app)?;
        self.delete_leaving_snapshots()
    }

    pub fn delete_leaving_snapshots(self) -> Result<()> {
        HomeSwap::open(&self.dirs, &self.app)?.discard_home()?;
        mount_points::forget(&self.dirs, &self.app)?;
        tree::remove_if_present(&marker(&self.dirs, &self.app))
    }
}

fn lock(dirs: &Dirs, marker: &Path, app: &AppName, usage: Use) -> Result<File> {
    let step = || format!("cannot lock {}", shown(marker));
    // NFS grants an exclusive lock only on a file that is open for writing.
    let file = File::options().read(true).write(true).open(marker).with_context(step)?;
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
