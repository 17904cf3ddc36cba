//! Apps' persistent homes.
//!
//! `homes/<name>` in the data directory says that appbox made that home, and is also its lock:
//! shared by the app's boxes, exclusive for whatever replaces it.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;

use super::snapshots;
use crate::dirs::{Dirs, create_private};
use crate::error::{Context, Error, Result};
use crate::names::AppName;
use crate::text::shown;
use crate::tree;

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Shared,
    Exclusive,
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

    /// Fails if something that appbox did not make has the home's name.
    pub fn check_free_or_ours(dirs: &Dirs, app: &AppName) -> Result<()> {
        let path = dirs.app_home(app);
        match path.symlink_metadata() {
            Ok(meta) if !(meta.is_dir() && Self::was_made(dirs, app)) => Err(Error::new(format!(
                "{} is not a directory that appbox made, so appbox leaves it alone",
                shown(&path)
            ))
            .hint("move it away, or install the app under another name with `--as NAME`")),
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
        let lock = lock(&marker, app, usage)?;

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

    /// Empties the home, and returns where the old one is kept, if there was anything to keep.
    pub fn reset(&self) -> Result<Option<PathBuf>> {
        self.empty_trash()?;
        let is_empty = std::fs::read_dir(self.dirs.app_home(&self.app))
            .is_ok_and(|mut entries| entries.next().is_none());
        if is_empty {
            return Ok(None);
        }
        let kept = snapshots::keep(&self.dirs, &self.app, &self.parent)?;
        self.ensure()?;
        snapshots::prune(&self.dirs, &self.app)?;
        Ok(Some(kept))
    }

    pub fn purge(&self) -> Result<()> {
        self.move_to_trash()?;
        self.ensure()?;
        self.empty_trash()
    }

    /// Removes the home and its snapshots for good.
    pub fn delete(self) -> Result<()> {
        self.move_to_trash()?;
        self.empty_trash()?;
        snapshots::remove_all(&self.dirs, &self.app)?;
        tree::remove_if_present(&marker(&self.dirs, &self.app))
    }

    fn trash(&self) -> String {
        format!(".appbox-trash-{}", self.app)
    }

    /// In one step, so that an interruption leaves the whole home or none of it.
    fn move_to_trash(&self) -> Result<()> {
        self.empty_trash()?;
        rustix::fs::renameat(&self.parent, self.app.as_str(), &self.parent, self.trash())
            .with_context(|| format!("cannot move {}", shown(self.dirs.app_home(&self.app))))
    }

    fn empty_trash(&self) -> Result<()> {
        let trash = self.trash();
        if tree::type_at(&self.parent, &trash) != Ok(FileType::Directory) {
            return Ok(());
        }
        tree::remove_tree(&self.parent, OsStr::new(&trash)).with_context(|| {
            format!("cannot remove all of {}", shown(self.dirs.app_homes().join(&trash)))
        })
    }
}

fn lock(marker: &std::path::Path, app: &AppName, usage: Use) -> Result<File> {
    let step = || format!("cannot lock {}", shown(marker));
    // NFS grants an exclusive lock only on a file that is open for writing.
    let file = File::options().read(true).write(true).open(marker).with_context(step)?;
    match usage {
        Use::Shared => file.lock_shared().with_context(step)?,
        Use::Exclusive => match file.try_lock() {
            Err(std::fs::TryLockError::WouldBlock) => {
                return Err(Error::new(format!("{app} is running")).hint("quit it, and try again"));
            }
            locked => locked.with_context(step)?,
        },
    }
    Ok(file)
}
