//! Which homes appbox has made: each has a file of its name in `homes/` of the data directory.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::dirs::{Dirs, create_private};
use crate::error::{Context, Error, Result};
use crate::manifest::{Format, Source};
use crate::names::{AppName, HomeName};
use crate::text::{percent_decoded, percent_encoded, shown};

#[derive(Serialize, Deserialize)]
struct Marker {
    format: Format,
    /// Percent-encoded, since a path need not be UTF-8.
    project: Option<String>,
}

pub fn directory(dirs: &Dirs) -> PathBuf {
    dirs.data.join("homes")
}

pub fn path(dirs: &Dirs, home: &HomeName) -> PathBuf {
    directory(dirs).join(home.to_string())
}

/// Returns whether it was there already.
pub fn ensure(dirs: &Dirs, home: &HomeName) -> Result<bool> {
    let path = path(dirs, home);
    let size = path.metadata().map(|meta| meta.len()).ok();
    if size.is_none() || (size == Some(0) && home.project.is_some()) {
        create_private(&directory(dirs))?;
        let project = home.project.as_ref().map(|it| percent_encoded(it.as_os_str().as_bytes()));
        let text = toml::to_string(&Marker { format: Format, project })
            .map_err(|error| Error::new(error.to_string()))?;
        // In place, because another launch may be locking it already.
        std::fs::write(&path, text).with_context(|| format!("cannot write {}", shown(&path)))?;
    }
    Ok(size.is_some())
}

/// The home whose directory is called `name`.
pub fn read(dirs: &Dirs, name: &str) -> Option<HomeName> {
    let Some((app, _)) = name.split_once('@') else {
        return Some(HomeName::main(&name.parse().ok()?));
    };
    let app = app.parse().ok()?;
    let marker: Marker = Source::read(&directory(dirs).join(name)).ok()??.parse().ok()?;
    let project = OsString::from_vec(percent_decoded(&marker.project?));
    Some(HomeName { app, project: Some(project.into()) })
}

/// Each app's main home comes before those of its projects.
pub fn all(dirs: &Dirs) -> Vec<HomeName> {
    starting_with(dirs, "")
}

/// Its main home, made or not, and then those of its projects.
pub fn homes_of(dirs: &Dirs, app: &AppName) -> Vec<HomeName> {
    [vec![HomeName::main(app)], starting_with(dirs, &format!("{app}@"))].concat()
}

fn starting_with(dirs: &Dirs, prefix: &str) -> Vec<HomeName> {
    let entries = std::fs::read_dir(directory(dirs)).into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let mut homes: Vec<_> = names
        .filter(|name| name.starts_with(prefix))
        .filter_map(|name| read(dirs, &name))
        .collect();
    homes.sort();
    homes
}

/// What a project's home and the main one last had in common.
pub fn sync_record(dirs: &Dirs, home: &HomeName) -> PathBuf {
    directory(dirs).join(format!(".{home}.synced"))
}

/// It has a file for each home of the app's projects that a box may have changed since.
pub fn unsynced(dirs: &Dirs, app: &AppName) -> PathBuf {
    directory(dirs).join(format!(".{app}.unsynced"))
}
