//! What an app takes up, and when it was last run.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::Serialize;

use crate::dirs::Dirs;
use crate::names::{AppName, HomeName};
use crate::store::{self, Fetched, Home, Snapshot, markers};
use crate::text::{byte_size, local_time};
use crate::tree::size_at;

/// Each size is `None` where there is no such thing, or it cannot be measured.
#[derive(Serialize)]
pub struct Usage {
    home_bytes: Option<u64>,
    program_bytes: Option<u64>,
    snapshot_bytes: Option<u64>,
    home_has_vanished: bool,
    last_used: Option<Timestamp>,
}

/// A project's own home.
#[derive(Serialize)]
pub struct ProjectHome {
    #[serde(skip)]
    pub name: HomeName,
    project: String,
    pub project_is_gone: bool,
    home: String,
    home_bytes: Option<u64>,
    snapshot_bytes: Option<u64>,
    #[serde(skip)]
    pub usage: Usage,
}

impl ProjectHome {
    pub fn all(dirs: &Dirs, app: &AppName) -> Vec<Self> {
        let describe = |name: HomeName| {
            let (project, home) = (name.project.as_ref()?, dirs.app_home(&name));
            let usage = Usage::of_homes(dirs, std::slice::from_ref(&name));
            Some(Self {
                home_bytes: usage.home_bytes,
                snapshot_bytes: usage.snapshot_bytes,
                project: project.to_string_lossy().into(),
                project_is_gone: !project.exists(),
                home: home.to_string_lossy().into(),
                usage,
                name,
            })
        };
        markers::homes_of(dirs, app).into_iter().filter_map(describe).collect()
    }
}

impl Usage {
    /// With all of its homes.
    pub fn of(dirs: &Dirs, fetched: Option<&Fetched>, app: &AppName) -> Self {
        Self {
            program_bytes: fetched.and_then(|fetched| size_at(&fetched.tree(dirs))),
            last_used: store::last_use(dirs, app),
            ..Self::of_homes(dirs, &markers::homes_of(dirs, app))
        }
    }

    fn of_homes(dirs: &Dirs, names: &[HomeName]) -> Self {
        let homes = names.iter().filter(|name| Home::was_made(dirs, name));
        let snapshots = Snapshot::of(dirs, names);
        Self {
            home_bytes: total_size(homes.map(|name| dirs.app_home(name))),
            program_bytes: None,
            snapshot_bytes: total_size(snapshots.iter().map(Snapshot::home)),
            home_has_vanished: Home::has_vanished(dirs, &names[0]),
            last_used: None,
        }
    }

    /// Of the home, the program and the snapshots.
    pub fn sizes_in_words(&self) -> [String; 3] {
        let size = |bytes: Option<u64>| bytes.map_or("-".into(), byte_size);
        let home = if self.home_has_vanished { "vanished".into() } else { size(self.home_bytes) };
        [home, size(self.program_bytes), size(self.snapshot_bytes)]
    }

    pub fn last_use_in_words(&self) -> String {
        self.last_used.map_or("never".into(), local_time)
    }
}

fn total_size(trees: impl Iterator<Item = PathBuf>) -> Option<u64> {
    trees.filter_map(|tree| size_at(&tree)).reduce(u64::saturating_add)
}
