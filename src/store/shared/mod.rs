//! Keeping the login and settings in a project's home the same as in the app's main home.
//!
//! Apps save those files by rename, which would break a mount or a symlink, so each home has copies.
//! A record says what the two homes last had in common, and so which of them has changed an item.
//! If both have, the later change wins. Without a record, the main home does.

mod parts;
mod transfer;
mod merge;

use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::PathBuf;

use rustix::fs::{AtFlags, StatxFlags, statx};
use serde::{Deserialize, Serialize};

use self::merge::{Merge, Stamps};
use self::parts::Group;
pub use self::parts::Parts;
use super::homes::{Home, Use};
use super::markers;
use crate::error::{Context, Result};
use crate::manifest::Format;
use crate::text::shown;
use crate::tree;

const MAX_PROBLEMS: usize = 10;
const MAX_CHANGED: usize = 100;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Record {
    format: Format,
    /// That of the project's home. One that is put back from a backup has another.
    identity: (u64, i64, u32),
    /// As the last launch in that project had them.
    parts: Parts,
    login: Stamps,
    settings: Stamps,
    /// The settings that this home has changed for all, until the user is told.
    changed: BTreeSet<String>,
}

/// A project's home and the main one, while no other process syncs any of the app's.
pub struct Pair<'a> {
    main: &'a Home,
    own: &'a Home,
    identity: (u64, i64, u32),
    record: Option<Record>,
    _lock: File,
}

impl<'a> Pair<'a> {
    pub fn lock(main: &'a Home, own: &'a Home) -> Result<Self> {
        let lock = tree::lock_directory(&markers::unsynced(&main.dirs, &main.name.app))?;
        let bytes = std::fs::read(markers::sync_record(&own.dirs, &own.name)).unwrap_or_default();
        let stat = statx(own.root()?, "", AtFlags::EMPTY_PATH, StatxFlags::INO | StatxFlags::BTIME);
        let stat = stat.context("cannot examine the home")?;
        let identity = (stat.stx_ino, stat.stx_btime.tv_sec, stat.stx_btime.tv_nsec);
        let record =
            serde_json::from_slice(&bytes).ok().filter(|it: &Record| it.identity == identity);
        Ok(Self { main, own, identity, record, _lock: lock })
    }

    pub fn parts(&self) -> Option<Parts> {
        self.record.as_ref().map(|record| record.parts.clone())
    }

    /// Says that a box may change the project's home, so that its changes arrive even if it is killed.
    pub fn expect_changes(&self) -> Result<()> {
        let flag = flag_of(self.own);
        File::create(&flag).map(drop).with_context(|| format!("cannot write {}", shown(flag)))
    }

    /// Returns what could not be shared, and why.
    pub fn sync(&mut self, parts: &Parts) -> Result<Vec<String>> {
        self.merge(parts, true)
    }

    pub fn sync_login(&mut self, parts: &Parts) -> Result<Vec<String>> {
        self.merge(parts, self.record.is_none())
    }

    fn merge(&mut self, parts: &Parts, has_settings: bool) -> Result<Vec<String>> {
        let (main, own) = (self.main.root()?, self.own.root()?);
        let mut record = Record {
            identity: self.identity,
            parts: parts.clone(),
            ..self.record.clone().unwrap_or_default()
        };
        let is_first = self.record.is_none();
        let mut merge = Merge {
            main: main.as_fd(),
            own: own.as_fd(),
            parts,
            is_first,
            problems: BTreeSet::new(),
        };
        merge.run(Group::Login, &mut record.login);
        if has_settings {
            let changed = merge.run(Group::Settings, &mut record.settings);
            let room = MAX_CHANGED.saturating_sub(record.changed.len());
            record.changed.extend(changed.into_iter().take(room));
        }
        if is_first && !record.settings.is_empty() {
            rustix::fs::syncfs(&own).context("cannot write the settings out")?;
        }
        self.save(record)?;
        Ok(merge.problems.into_iter().take(MAX_PROBLEMS).collect())
    }

    /// Syncs two homes that have nothing in common, and keeps what either has.
    pub fn unite(&mut self, parts: &Parts) -> Result<()> {
        self.record = Some(Record::default());
        self.sync(parts)?;
        self.take_changed().map(drop)
    }

    /// The settings that the project's home has changed for all since the last call.
    pub fn take_changed(&mut self) -> Result<Vec<String>> {
        let Some(mut record) = self.record.clone() else { return Ok(Vec::new()) };
        let changed = std::mem::take(&mut record.changed);
        self.save(record).map(|()| changed.into_iter().collect())
    }

    fn save(&mut self, record: Record) -> Result<()> {
        if self.record.as_ref() != Some(&record) {
            let bytes = serde_json::to_vec(&record).context("cannot note what is shared")?;
            tree::write_atomically(
                &markers::sync_record(&self.own.dirs, &self.own.name),
                &bytes,
                0o600,
            )?;
            self.record = Some(record);
        }
        Ok(())
    }
}

fn flag_of(home: &Home) -> PathBuf {
    markers::unsynced(&home.dirs, &home.name.app).join(home.name.to_string())
}

/// Brings `main` up to date with the boxes that are running in projects' homes, or were last.
/// The caller is about to sync `except` itself.
pub fn catch_up(main: &Home, except: Option<&Home>) -> Result<()> {
    let dirs = &main.dirs;
    if main.had_vanished {
        refill(main)?;
    }
    let flags = std::fs::read_dir(markers::unsynced(dirs, &main.name.app));
    for flag in flags.into_iter().flatten().flatten() {
        let Some(name) = flag.file_name().to_str().and_then(|name| markers::read(dirs, name))
        else {
            tree::remove_if_present(&flag.path())?;
            continue;
        };
        if except.is_some_and(|home| home.name == name) {
            continue;
        }
        let idle = Home::try_open(dirs, &name, Use::Exclusive);
        let is_idle = idle.is_some();
        // Whatever is replacing it has done this.
        let Some(own) = idle.or_else(|| Home::try_open(dirs, &name, Use::Shared)) else { continue };
        // If this fails the flag stays, and a full disk must not stop the `reset` that would free it.
        let _ = tree::despite_modes(|| {
            let mut pair = Pair::lock(main, &own)?;
            let problems = pair.parts().map(|parts| pair.sync(&parts));
            if problems.transpose()?.is_none_or(|it| it.is_empty()) && is_idle {
                tree::remove_if_present(&flag.path())?;
            }
            Ok(())
        });
    }
    Ok(())
}

/// A main home that has vanished is no logout. It gets what the projects' homes still have.
fn refill(main: &Home) -> Result<()> {
    for name in markers::homes_of(&main.dirs, &main.name.app).iter().skip(1) {
        let Some(own) = Home::try_open(&main.dirs, name, Use::Shared) else { continue };
        tree::despite_modes(|| {
            let mut pair = Pair::lock(main, &own)?;
            pair.parts().map_or(Ok(()), |parts| pair.unite(&parts))
        })?;
    }
    Ok(())
}
