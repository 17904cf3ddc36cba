//! Installed apps.
//!
//! `apps/<name>` is a symlink to a directory beside it, so that one rename changes all of an app. That
//! holds the manifest as it was accepted, a record, and both as they were before, in `previous/`.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::programs::Fetched;
use crate::dirs::Dirs;
use crate::error::{Context, Error, Result};
use crate::manifest::{Format, Manifest, Source};
use crate::names::AppName;
use crate::text::{nearest, shown};
use crate::tree::{self, LockedDir};

const MANIFEST: &str = "manifest.toml";
const RECORD: &str = "install.toml";
const PREVIOUS: &str = "previous";
const NEW_SYMLINK: &str = "link";

#[derive(Clone)]
pub struct Installed {
    /// Differs from the manifest's for a second profile.
    pub name: AppName,
    pub manifest: Manifest,
    pub manifest_file: PathBuf,
    pub record: Record,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    format: Format,
    /// Where on the host its program was when the user accepted it.
    pub program: Option<PathBuf>,
    /// Where `update` looks for a newer manifest.
    pub provenance: Option<Provenance>,
    pub fetched: Option<Fetched>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Provenance {
    Catalogue(AppName),
    File(PathBuf),
}

fn apps(dirs: &Dirs) -> PathBuf {
    dirs.data.join("apps")
}

fn symlink(dirs: &Dirs, name: &AppName) -> PathBuf {
    apps(dirs).join(name.as_str())
}

impl Installed {
    /// One that is about to be.
    pub fn candidate(name: AppName, manifest: Manifest, provenance: Option<Provenance>) -> Self {
        let manifest_file = manifest.source.name.clone().into();
        Self { name, manifest, manifest_file, record: Record { provenance, ..Record::default() } }
    }

    pub fn exists(dirs: &Dirs, name: &AppName) -> bool {
        symlink(dirs, name).join(MANIFEST).exists()
    }

    pub fn names(dirs: &Dirs) -> Vec<AppName> {
        let entries = std::fs::read_dir(apps(dirs)).into_iter().flatten().flatten();
        let mut names: Vec<AppName> =
            entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        names.retain(|name| Self::exists(dirs, name));
        names.sort();
        names
    }

    pub fn load(dirs: &Dirs, name: &AppName) -> Result<Self> {
        Self::load_from(dirs, name, "")?.ok_or_else(|| Self::missing(dirs, name))
    }

    /// As it was before the last change.
    pub fn load_previous(dirs: &Dirs, name: &AppName) -> Result<Option<Self>> {
        Self::load_from(dirs, name, PREVIOUS)
    }

    fn load_from(dirs: &Dirs, name: &AppName, subdirectory: &str) -> Result<Option<Self>> {
        let symlink = symlink(dirs, name);
        let dir = symlink.join(subdirectory);
        let manifest_file = dir.join(MANIFEST);
        let (manifest, record) = loop {
            let version = symlink.read_link().ok();
            let pair = (Source::read(&manifest_file)?, Source::read(&dir.join(RECORD))?);
            // An update between the two would pair one's manifest with the other's program.
            if symlink.read_link().ok() == version {
                break pair;
            }
        };
        let Some(manifest) = manifest.map(Manifest::parse).transpose()? else { return Ok(None) };
        let record = record.map_or(Ok(Record::default()), |source| source.parse())?;
        Ok(Some(Self { name: name.clone(), manifest, manifest_file, record }))
    }

    pub fn missing(dirs: &Dirs, name: &AppName) -> Error {
        let installed = Self::names(dirs);
        let hint = match nearest(name.as_str(), installed.iter().map(AppName::as_str)) {
            _ if Manifest::from_catalogue(name.as_str()).is_some() => {
                format!("install it: appbox install {name}")
            }
            Some(near) => format!("did you mean `{near}`?"),
            None => {
                "`appbox list` shows what is, and `appbox exec -- COMMAND` needs no install".into()
            }
        };
        Error::new(format!("`{name}` is not installed")).hint(hint)
    }

    pub fn is_same_version(&self, other: &Self) -> bool {
        self.manifest.source.text == other.manifest.source.text
            && self.record.fetched == other.record.fetched
    }

    /// Writes all but the symlink. What it is to replace becomes the previous version, unless that is
    /// the same.
    pub fn stage(&self, dirs: &Dirs) -> Result<Staged> {
        let previous = match Self::load(dirs, &self.name) {
            Ok(current) if !current.is_same_version(self) => Some(current),
            _ => Self::load_previous(dirs, &self.name).ok().flatten(),
        };
        let stamp = jiff::Timestamp::now().as_microsecond();
        let version = LockedDir::create_numbered(&apps(dirs), &format!(".{}.{stamp}", self.name))?;
        self.write(version.path())?;
        previous.map(|previous| previous.write(&version.path().join(PREVIOUS))).transpose()?;

        std::os::unix::fs::symlink(version.name(), version.path().join(NEW_SYMLINK))
            .context("cannot write the app's link")?;
        Ok(Staged { version, symlink: symlink(dirs, &self.name) })
    }

    fn write(&self, dir: &Path) -> Result<()> {
        // TOML cannot hold a path that isn't UTF-8. Such a program is found on PATH each time.
        let mut record = self.record.clone();
        record.program.take_if(|path| path.to_str().is_none());
        record
            .provenance
            .take_if(|from| matches!(from, Provenance::File(path) if path.to_str().is_none()));
        let record = toml::to_string(&record).map_err(|error| Error::new(error.to_string()))?;
        tree::write_atomically(&dir.join(RECORD), record.as_bytes(), 0o600)?;
        tree::write_atomically(&dir.join(MANIFEST), self.manifest.source.text.as_bytes(), 0o600)
    }

    pub fn remove(dirs: &Dirs, name: &AppName) -> Result<()> {
        tree::remove_path(&symlink(dirs, name)).map(|()| sweep(dirs))
    }
}

/// A version that only a rename keeps from being the app's. It goes again unless that happens.
pub struct Staged {
    version: LockedDir,
    symlink: PathBuf,
}

impl Staged {
    pub fn switch(mut self) -> Result<()> {
        let Self { version, symlink } = &self;
        let switch = || {
            // As a backup that follows symlinks brings it back.
            if symlink.is_dir() && !symlink.is_symlink() {
                std::fs::rename(symlink, symlink.with_file_name(version.name() + "-old"))?;
            }
            std::fs::rename(version.path().join(NEW_SYMLINK), symlink)
        };
        switch().with_context(|| format!("cannot write {}", shown(symlink)))?;
        self.version.keep();
        Ok(())
    }
}

/// Removes the directories that no app's symlink leads to.
pub(super) fn sweep(dirs: &Dirs) {
    tree::sweep_unlinked(&apps(dirs));
}

/// The fetched programs that some app's current or previous version has. `None` if any record
/// cannot be read, since it could name any.
pub(super) fn programs_in_use(dirs: &Dirs) -> Option<Vec<Fetched>> {
    let mut programs = Vec::new();
    for name in Installed::names(dirs) {
        for subdirectory in ["", PREVIOUS] {
            let source =
                Source::read(&symlink(dirs, &name).join(subdirectory).join(RECORD)).ok()?;
            let record = source.map(|source| source.parse::<Record>()).transpose().ok()?;
            programs.extend(record.and_then(|record| record.fetched));
        }
    }
    Some(programs)
}
