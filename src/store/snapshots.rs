//! Old homes: `snapshots/<home>/<name>/` holds `snapshot.toml` and the `home` itself.
//!
//! `home` gets its name last and loses it first, so a directory without one is no snapshot.

use std::fmt;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use jiff::{Timestamp, ToSpan, Zoned};
use serde::{Deserialize, Serialize};

use super::{caches, markers};
use crate::dirs::{Dirs, create_private};
use crate::error::{Context, Error, Result};
use crate::manifest::{Format, Source};
use crate::names::HomeName;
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
    /// The home that it is a copy of.
    pub of: HomeName,
    pub created: Timestamp,
    /// The command that made it, unless that was `snapshot`.
    pub before: Option<String>,
    /// It was made of one project's home alone, and so only a command for that project takes it.
    pub is_alone: bool,
    dir: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Description {
    format: Format,
    created: Timestamp,
    before: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_alone: bool,
}

/// A snapshot that still lacks its home. It goes again unless it gets one.
pub struct NewSnapshot(LockedDir);

/// Why homes are being replaced, and what their snapshots are to be called. One name serves for
/// all of an app's homes, so that one `restore` undoes it all.
pub struct Automatic {
    pub(super) command: String,
    name: String,
    /// The one project's home that it is for, if it is not for the app as a whole.
    pub only: Option<HomeName>,
}

fn directory(dirs: &Dirs, home: &HomeName) -> PathBuf {
    dirs.data.join("snapshots").join(home.to_string())
}

fn one_project(homes: &[HomeName]) -> Option<&HomeName> {
    homes.first().filter(|home| homes.len() == 1 && home.project.is_some())
}

impl Automatic {
    pub fn new(dirs: &Dirs, homes: &[HomeName], command: &str) -> Self {
        let app = &homes[0].app;
        let mut name = format!("{AUTOMATIC}{}", time_as_name());
        // No name comes back once its snapshot has expired.
        if Snapshot::of(dirs, &markers::homes_of(dirs, app))
            .iter()
            .any(|it| it.name.starts_with(&name))
        {
            name += &format!(".{:06}", Timestamp::now().subsec_microsecond());
        }
        Self { command: command.into(), name, only: one_project(homes).cloned() }
    }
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
    pub fn all(dirs: &Dirs, home: &HomeName) -> Vec<Self> {
        Self::of(dirs, std::slice::from_ref(home))
    }

    /// Those of several homes, likewise.
    pub fn of(dirs: &Dirs, homes: &[HomeName]) -> Vec<Self> {
        let mut all = Vec::new();
        for home in homes {
            let entries = std::fs::read_dir(directory(dirs, home)).into_iter().flatten().flatten();
            all.extend(entries.filter_map(|entry| Self::at(entry.path(), home)));
        }
        all.sort_by_key(|snapshot| snapshot.created);
        all
    }

    /// One whose description is damaged is still somebody's home.
    fn at(dir: PathBuf, home: &HomeName) -> Option<Self> {
        let name = dir.file_name()?.to_str()?.parse::<SnapshotName>().ok()?.0;
        dir.join(HOME).symlink_metadata().ok().filter(|meta| meta.is_dir())?;
        let described = Source::read(&dir.join(DESCRIPTION)).ok().flatten();
        let (created, before, is_alone) = match described.and_then(|source| source.parse().ok()) {
            Some(Description { created, before, is_alone, .. }) => (created, before, is_alone),
            None => (dir.metadata().ok()?.modified().ok()?.try_into().ok()?, None, false),
        };
        Some(Self { name, of: home.clone(), created, before, is_alone, dir })
    }

    /// The one of that name in each of `homes` that has any. Without a name, that of the newest.
    pub fn find(dirs: &Dirs, homes: &[HomeName], name: Option<&SnapshotName>) -> Result<Vec<Self>> {
        let (app, is_for_one) = (&homes[0].app, one_project(homes).is_some());
        let (mut all, alone): (Vec<_>, Vec<_>) =
            Self::of(dirs, homes).into_iter().partition(|it| is_for_one || !it.is_alone);
        let fits = |it: &Self| name.is_none_or(|name| name.0 == it.name);
        if let Some(found) = alone.iter().rfind(|it| fits(it)).filter(|_| !all.iter().any(fits)) {
            let (name, owner) = (&found.name, dirs.owner_of(&found.of));
            return Err(Error::new(format!("the snapshot `{name}` is only of {owner}"))
                .hint(format!("add --here in that project, or{}", found.of.flag())));
        }
        let flag = one_project(homes).map(HomeName::flag).unwrap_or_default();
        let Some(newest) = all.last() else {
            return Err(Error::new(format!("{} has no snapshots", dirs.owner_of(&homes[0])))
                .hint(format!("`appbox snapshot {app}{flag}` makes one")));
        };
        let name = name.map_or(&newest.name, |name| &name.0).clone();
        let near = nearest(&name, all.iter().map(|snapshot| snapshot.name.as_str()));
        let hint = near.map_or(format!("appbox snapshot {app} --list{flag}"), |near| {
            format!("did you mean `{near}`?")
        });
        all.retain(|snapshot| snapshot.name == name);
        if all.is_empty() {
            return Err(Error::new(format!(
                "{} has no snapshot `{name}`",
                dirs.owner_of(&homes[0])
            ))
            .hint(hint));
        }
        all.sort_by(|a, b| a.of.cmp(&b.of));
        Ok(all)
    }

    /// The one that the next automatic snapshot would push out.
    pub fn next_to_expire(dirs: &Dirs, home: &HomeName) -> Option<Self> {
        Self::all(dirs, home).into_iter().rev().filter(Self::is_automatic).nth(MAX_AUTOMATIC - 1)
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
    /// One for each of `homes`, all of one name.
    pub fn manual(
        dirs: &Dirs,
        homes: &[HomeName],
        name: Option<&SnapshotName>,
    ) -> Result<Vec<Self>> {
        if name.is_some_and(|name| name.0.starts_with(AUTOMATIC)) {
            return Err(Error::new(format!(
                "names that start with `{AUTOMATIC}` are for automatic snapshots, which expire"
            ))
            .hint("choose another"));
        }
        let (time, mut number) = (time_as_name(), 1);
        let mut wanted = name.map_or(time.clone(), ToString::to_string);
        loop {
            if let Some(all) = Self::all_called(dirs, homes, &wanted)? {
                return Ok(all);
            }
            if name.is_some() {
                let holder = homes.iter().find(|home| directory(dirs, home).join(&wanted).exists());
                let holder = holder.unwrap_or(&homes[0]);
                let (app, owner, flag) = (&holder.app, dirs.owner_of(holder), holder.flag());
                return Err(Error::new(format!("{owner} already has a snapshot `{wanted}`")).hint(
                    format!("choose another name, or first: appbox snapshot {app} {wanted} --delete{flag}"),
                ));
            }
            number += 1;
            wanted = format!("{time}-{number}");
        }
    }

    /// `None` if one of them has that name in use.
    fn all_called(dirs: &Dirs, homes: &[HomeName], name: &str) -> Result<Option<Vec<Self>>> {
        let mut all = Vec::new();
        for home in homes {
            let Some(locked) = LockedDir::create(directory(dirs, home).join(name))? else {
                return Ok(None);
            };
            all.push(Self::described(dirs, home, locked, None, one_project(homes).is_some())?);
        }
        Ok(Some(all))
    }

    pub(super) fn automatic(dirs: &Dirs, home: &HomeName, why: &Automatic) -> Result<Self> {
        let locked = LockedDir::create_numbered(&directory(dirs, home), &why.name)?;
        Self::described(dirs, home, locked, Some(why.command.clone()), why.only.is_some())
    }

    fn described(
        dirs: &Dirs,
        home: &HomeName,
        locked: LockedDir,
        before: Option<String>,
        is_alone: bool,
    ) -> Result<Self> {
        // It is the newest even if the clock has been put back.
        let newest = Snapshot::all(dirs, home)
            .pop()
            .and_then(|last| last.created.checked_add(1.microsecond()).ok());
        let created = newest.unwrap_or_default().max(Timestamp::now());
        let text = toml::to_string(&Description { format: Format, created, before, is_alone })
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
pub(super) fn prune(dirs: &Dirs, home: &HomeName) -> Result<()> {
    let all = Snapshot::all(dirs, home);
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

/// Makes those of the home `old` those of `new`.
pub(super) fn hand_over(dirs: &Dirs, old: &HomeName, new: &HomeName) -> Result<()> {
    for snapshot in Snapshot::all(dirs, old) {
        let mut place = LockedDir::create_numbered(&directory(dirs, new), &snapshot.name)?;
        std::fs::rename(&snapshot.dir, place.path())
            .with_context(|| format!("cannot move {}", shown(&snapshot.dir)))?;
        place.keep();
    }
    Ok(())
}

pub(super) fn remove_all(dirs: &Dirs, home: &HomeName) -> Result<()> {
    Snapshot::all(dirs, home).iter().try_for_each(Snapshot::delete)?;
    // One that expired may still be being removed.
    let dir = directory(dirs, home);
    std::fs::read_dir(&dir)
        .into_iter()
        .flatten()
        .flatten()
        .for_each(|entry| drop(LockedDir::share(&entry.path())));
    tree::remove_path(&dir)
}
