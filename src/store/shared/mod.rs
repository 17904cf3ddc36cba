//! Keeping the login and settings in a project's home the same as in the app's main home.
//!
//! Apps save those files by rename, which would break a mount or a symlink, so each home has copies.
//! A record says what the two homes last had in common, and so which of them has changed an item.
//! If both have, the later change wins. Without a record, the main home does.

mod parts;
mod transfer;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use serde::{Deserialize, Serialize};

pub use self::parts::{Group, Parts};
use self::parts::{Item, Scan, Version};
use self::transfer::Transfer;
use super::homes::{Home, Use};
use super::markers;
use crate::error::{Context, Result, describe};
use crate::manifest::Format;
use crate::text::{shown, shown_briefly};
use crate::tree;

const MAX_PROBLEMS: usize = 10;
const MAX_CHANGED: usize = 100;

type Stamps = Vec<(Item, u64)>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Record {
    format: Format,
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
    record: Option<Record>,
    _lock: File,
}

impl<'a> Pair<'a> {
    pub fn lock(main: &'a Home, own: &'a Home) -> Result<Self> {
        let lock = tree::lock_directory(&markers::unsynced(&main.dirs, &main.name.app))?;
        let bytes = std::fs::read(markers::sync_record(&own.dirs, &own.name)).unwrap_or_default();
        Ok(Self { main, own, record: serde_json::from_slice(&bytes).ok(), _lock: lock })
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
    pub fn sync(&mut self, parts: &Parts, groups: &[Group]) -> Result<Vec<String>> {
        let (main, own) = (self.main.root()?, self.own.root()?);
        let mut record = Record { parts: parts.clone(), ..self.record.clone().unwrap_or_default() };
        let is_first = self.record.is_none();
        let mut merge = Merge {
            main: main.as_fd(),
            own: own.as_fd(),
            parts,
            is_first,
            problems: BTreeSet::new(),
        };
        for &group in if is_first { &[Group::Login, Group::Settings] } else { groups } {
            if group == Group::Login {
                merge.run(group, &mut record.login);
            } else {
                let room = MAX_CHANGED.saturating_sub(record.changed.len());
                record
                    .changed
                    .extend(merge.run(group, &mut record.settings).into_iter().take(room));
            }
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
        self.sync(parts, &[Group::Login, Group::Settings])?;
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

fn flag_of(home: &Home) -> std::path::PathBuf {
    markers::unsynced(&home.dirs, &home.name.app).join(home.name.to_string())
}

/// Brings `main` up to date with the boxes that are running in projects' homes, or were last.
/// The caller is about to sync `except` itself.
pub fn catch_up(main: &Home, except: Option<&Home>) -> Result<()> {
    let dirs = &main.dirs;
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
        tree::despite_modes(|| {
            let mut pair = Pair::lock(main, &own)?;
            let problems =
                pair.parts().map(|parts| pair.sync(&parts, &[Group::Login, Group::Settings]));
            if problems.transpose()?.is_none_or(|it| it.is_empty()) && is_idle {
                tree::remove_if_present(&flag.path())?;
            }
            Ok(())
        })?;
    }
    Ok(())
}

struct Merge<'a> {
    main: BorrowedFd<'a>,
    own: BorrowedFd<'a>,
    parts: &'a Parts,
    is_first: bool,
    problems: BTreeSet<String>,
}

type Changes<'a> = BTreeMap<&'a Path, Vec<(&'a Item, Option<&'a Version>)>>;

impl Merge<'_> {
    /// Returns what has gone to the main home.
    fn run(&mut self, group: Group, common: &mut Stamps) -> BTreeSet<String> {
        let (main, own) =
            (Scan::new(self.main, self.parts, group), Scan::new(self.own, self.parts, group));
        for (path, why) in main.unknown.iter().chain(&own.unknown) {
            self.note(path, why);
        }
        let mut before: BTreeMap<Item, u64> = std::mem::take(common).into_iter().collect();
        if self.is_first {
            before = own.items.iter().map(|(item, it)| (item.clone(), it.stamp)).collect();
        }
        let all: BTreeSet<&Item> =
            main.items.keys().chain(own.items.keys()).chain(before.keys()).collect();
        let (mut to_main, mut to_own, mut after) = (Changes::new(), Changes::new(), before.clone());
        let mut settle = |item: &Item, version: Option<&Version>| match version {
            Some(version) => after.insert(item.clone(), version.stamp),
            None => after.remove(item),
        };
        for item in all.into_iter().filter(|item| main.knows(item) && own.knows(item)) {
            let (in_main, in_own) = (main.items.get(item), own.items.get(item));
            let [mains, owns] = [in_main, in_own].map(|it| it.map(|version| version.stamp));
            let was = before.get(item).copied();
            // What is there is later than what is not.
            let is_later = in_own.map(|it| it.modified) > in_main.map(|it| it.modified);
            if group == Group::Settings && mains != owns && ![mains, owns].contains(&was) {
                let path = shown_briefly(&item.path);
                self.problems.insert(format!(
                    "two projects have changed ~/{path}, and only the later change is kept"
                ));
            }
            if mains == owns {
                settle(item, in_main);
            } else if mains == was || (owns != was && is_later) {
                to_main.entry(item.path.as_ref()).or_default().push((item, in_own));
            } else {
                to_own.entry(item.path.as_ref()).or_default().push((item, in_main));
            }
        }

        let (parts, syncs_each) = (self.parts, !self.is_first || group == Group::Login);
        for (from, to, changes) in [(self.own, self.main, &to_main), (self.main, self.own, &to_own)]
        {
            let transfer = Transfer { from, to, parts, syncs_each };
            // Removals come first, since a file may take the place of a directory.
            let mut in_order: Vec<_> = changes.iter().collect();
            in_order.sort_by_key(|(_, changes)| changes[0].1.is_some());
            for (path, changes) in in_order {
                if let Err(error) = transfer.apply(path, changes) {
                    self.note(path, &describe(&error));
                    continue;
                }
                for (item, version) in changes {
                    settle(item, *version);
                }
            }
        }
        *common = after.into_iter().collect();
        to_main.keys().map(|path| format!("~/{}", shown_briefly(parts.top_of(path)))).collect()
    }

    fn note(&mut self, path: &Path, why: &str) {
        self.problems
            .insert(format!("~/{} is not shared between projects: {why}", shown_briefly(path)));
    }
}
