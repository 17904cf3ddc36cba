//! Old homes: `snapshots/<app>/<name>/` holds `snapshot.toml` and the `home` itself.
//!
//! `home` gets its name last and loses it first, so a directory without one is no snapshot.

use std::fmt;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use jiff::{Timestamp, ToSpan, Zoned};
use serde::{Deserialize, Serialize};

use super::caches;
use crate::dirs::{Dirs, create_private};
use crate::error::{Context, Error, Result};
use crate::manifest::{Format, Source};
use crate::names::AppName;
use crate::text::{nearest, shown};
use crate::tree::{self, LockedDir};

const AUTOMATIC: &str = "auto-";
const MAX_AUTOMATIC: usize = 3;
const MAX_NAME_BYTES: usize = 64;
const DESCRIPTION: &str = "snapshot.toml";
const HOME: &str = "home";
const PARTIAL: &str = "partial";

/// One that the user chooses.
#[derive(Clone)]
pub struct SnapshotName(String);

pub struct Snapshot {
    pub name: String,
    pub created: Timestamp,
    /// The command that made it, unless that was `snapshot`.
    pub before: Option<String>,
    dir: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Description {
    format: Format,
    created: Timestamp,
    before: Option<String>,
}

/// A snapshot that still lacks its home. It goes again unless it gets one.
pub struct NewSnapshot(LockedDir);

fn directory(dirs: &Dirs, app: &AppName) -> PathBuf {
    dirs.data.join("snapshots").join(app.as_str())
}

impl FromStr for SnapshotName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let fits = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if !(text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(fits))
            || text.len() > MAX_NAME_BYTES
        {
            return Err(Error::new(format!("`{}` is not a snapshot name", shown(text))).hint(format!(
                "use up to {MAX_NAME_BYTES} letters, digits, `.`, `-` and `_`, starting with a letter or digit"
            )));
        }
        Ok(Self(text.into()))
    }
}

impl fmt::Display for SnapshotName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Snapshot {
    /// Oldest first.
    pub fn all(dirs: &Dirs, app: &AppName) -> Vec<Self> {
        let entries = std::fs::read_dir(directory(dirs, app)).into_iter().flatten().flatten();
        let mut all: Vec<Self> = entries.filter_map(|entry| Self::at(entry.path())).collect();
        all.sort_by_key(|snapshot| snapshot.created);
        all
    }

    /// One whose description is damaged is still somebody's home.
    fn at(dir: PathBuf) -> Option<Self> {
        let name = dir.file_name()?.to_str()?.parse::<SnapshotName>().ok()?.0;
        dir.join(HOME).symlink_metadata().ok().filter(|meta| meta.is_dir())?;
        let described = Source::read(&dir.join(DESCRIPTION)).ok().flatten();
        let (created, before) = match described.and_then(|source| source.parse().ok()) {
            Some(Description { created, before, .. }) => (created, before),
            None => (dir.metadata().ok()?.modified().ok()?.try_into().ok()?, None),
        };
        Some(Self { name, created, before, dir })
    }

    /// Without a name, the newest.
    pub fn find(dirs: &Dirs, app: &AppName, name: Option<&SnapshotName>) -> Result<Self> {
        let mut all = Self::all(dirs, app);
        let Some(SnapshotName(name)) = name.filter(|_| !all.is_empty()) else {
            return all.pop().ok_or_else(|| {
                Error::new(format!("{app} has no snapshots"))
                    .hint(format!("`appbox snapshot {app}` makes one"))
            });
        };
        let near = nearest(name, all.iter().map(|snapshot| snapshot.name.as_str()));
        let hint = near.map_or(format!("appbox snapshot {app} --list"), |near| {
            format!("did you mean `{near}`?")
        });
        let missing = Error::new(format!("{app} has no snapshot `{name}`")).hint(hint);
        all.into_iter().find(|snapshot| snapshot.name == *name).ok_or(missing)
    }

    /// The name of the one that the next automatic snapshot would push out.
    pub fn next_to_expire(dirs: &Dirs, app: &AppName) -> Option<String> {
        Self::all(dirs, app)
            .into_iter()
            .rev()
            .filter(Self::is_automatic)
            .nth(MAX_AUTOMATIC - 1)
            .map(|oldest| oldest.name)
    }

    pub fn is_automatic(&self) -> bool {
        self.name.starts_with(AUTOMATIC)
    }

    pub fn home(&self) -> PathBuf {
        self.dir.join(HOME)
    }

    pub fn open_home(&self) -> Result<File> {
        File::open(self.home()).context("cannot open the snapshot")
    }

    /// Keeps it from being deleted for as long as the result is open.
    pub fn hold(&self) -> Result<File> {
        LockedDir::share(&self.dir)
            .with_context(|| format!("cannot open the snapshot {}", self.name))
    }

    /// It is then no snapshot any more, and what is left can be removed at leisure.
    fn withdraw(&self) -> Result<LockedDir> {
        let busy = || Error::new(format!("another command is using the snapshot {}", self.name));
        let locked = LockedDir::take(&self.dir).ok_or_else(busy)?;
        tree::remove_path(&self.dir.join(PARTIAL))?;
        std::fs::rename(self.home(), self.dir.join(PARTIAL))
            .with_context(|| format!("cannot remove {}", shown(&self.dir)))?;
        Ok(locked)
    }

    pub fn delete(&self) -> Result<()> {
        self.withdraw()?.remove()
    }
}

impl NewSnapshot {
    pub fn manual(dirs: &Dirs, app: &AppName, name: Option<&SnapshotName>) -> Result<Self> {
        let dir = directory(dirs, app);
        let locked = match name {
            None => LockedDir::create_numbered(&dir, &time_as_name())?,
            Some(name) if name.0.starts_with(AUTOMATIC) => {
                return Err(Error::new(format!(
                    "names that start with `{AUTOMATIC}` are for automatic snapshots, which expire"
                ))
                .hint("choose another"));
            }
            Some(name) => LockedDir::create(dir.join(&name.0))?.ok_or_else(|| {
                Error::new(format!("{app} already has a snapshot `{name}`")).hint(format!(
                    "choose another name, or first: appbox snapshot {app} {name} --delete"
                ))
            })?,
        };
        Self::described(dirs, app, locked, None)
    }

    pub(super) fn automatic(dirs: &Dirs, app: &AppName, before: &str) -> Result<Self> {
        let mut name = format!("{AUTOMATIC}{}", time_as_name());
        // No name comes back once its snapshot has expired.
        if Snapshot::all(dirs, app).iter().any(|snapshot| snapshot.name.starts_with(&name)) {
            name += &format!(".{:06}", Timestamp::now().subsec_microsecond());
        }
        let locked = LockedDir::create_numbered(&directory(dirs, app), &name)?;
        Self::described(dirs, app, locked, Some(before.into()))
    }

    fn described(
        dirs: &Dirs,
        app: &AppName,
        locked: LockedDir,
        before: Option<String>,
    ) -> Result<Self> {
        // It is the newest even if the clock has been put back.
        let newest = Snapshot::all(dirs, app)
            .pop()
            .and_then(|last| last.created.checked_add(1.microsecond()).ok());
        let created = newest.unwrap_or_default().max(Timestamp::now());
        let text = toml::to_string(&Description { format: Format, created, before })
            .map_err(|error| Error::new(error.to_string()))?;
        tree::write_atomically(&locked.path().join(DESCRIPTION), text.as_bytes(), 0o600)?;
        Ok(Self(locked))
    }

    pub(super) fn path(&self) -> &Path {
        self.0.path()
    }

    /// Returns its name. If the original is about to go, the copy is first made to last a power cut.
    pub fn copy_in(
        self,
        home: impl AsFd,
        caches: &[PathBuf],
        is_only_copy: bool,
    ) -> Result<String> {
        let partial = self.path().join(PARTIAL);
        create_private(&partial)?;
        let target =
            File::open(&partial).with_context(|| format!("cannot open {}", shown(&partial)))?;
        tree::despite_modes(|| {
            tree::copy_tree(home, &target, |found| !caches::is_one(caches, found))
        })
        .map_err(|error| error.within(format!("cannot copy the home to {}", shown(self.path()))))?;
        if is_only_copy {
            rustix::fs::syncfs(&target).context("cannot write the snapshot out")?;
        }
        self.move_in(&partial)
    }

    pub(super) fn move_in(mut self, home: &Path) -> Result<String> {
        match std::fs::rename(home, self.path().join(HOME)) {
            Err(error) if error.kind() == std::io::ErrorKind::CrossesDevices => {
                self.copy_in(File::open(home).context("cannot open the old home")?, &[], true)
            }
            moved => {
                moved.with_context(|| format!("cannot write {}", shown(self.path())))?;
                self.0.keep();
                Ok(self.0.name())
            }
        }
    }
}

fn time_as_name() -> String {
    Zoned::now().strftime("%Y%m%d-%H%M%S").to_string()
}

/// Removes all automatic snapshots but the newest few.
pub(super) fn prune(dirs: &Dirs, app: &AppName) -> Result<()> {
    let all = Snapshot::all(dirs, app);
    let mut expired =
        all.iter().rev().filter(|snapshot| snapshot.is_automatic()).skip(MAX_AUTOMATIC);
    expired.try_for_each(|snapshot| snapshot.withdraw()?.remove_without_waiting())
}

pub(super) fn sweep(dirs: &Dirs) {
    for app in std::fs::read_dir(dirs.data.join("snapshots")).into_iter().flatten().flatten() {
        let lacks_home = |dir: &Path| {
            dir.join(HOME)
                .symlink_metadata()
                .is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
        };
        tree::sweep(&app.path(), lacks_home);
    }
}

pub(super) fn remove_all(dirs: &Dirs, app: &AppName) -> Result<()> {
    Snapshot::all(dirs, app).iter().try_for_each(Snapshot::delete)?;
    // One that expired may still be being removed.
    let dir = directory(dirs, app);
    std::fs::read_dir(&dir)
        .into_iter()
        .flatten()
        .flatten()
        .for_each(|entry| drop(LockedDir::share(&entry.path())));
    tree::remove_path(&dir)
}
