//! Keeping checkpoints within their limits of count, size and age.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use super::objects::ObjectId;
use super::record::{Cause, Checkpoint};
use super::store::{END, RECORD, Store, UNCOUNTED};
use crate::dirs::Dirs;
use crate::error::{Context, Result};
use crate::manifest::CheckpointConfig;
use crate::text::shown;
use crate::tree;

/// A project's checkpoints all go once it has had no new one for this long.
const MAX_IDLE: Duration = Duration::from_secs(90 * 24 * 60 * 60);
const PRUNING: &str = "cannot remove old checkpoints";

impl Store {
    /// An app can cause checkpoints during its run, so those are counted apart and go first.
    pub fn prune(&self, config: &CheckpointConfig) -> Result<()> {
        let _lock = tree::lock_directory(&self.dir)?;
        let mut all = self.checkpoints();
        let has_read_all = all.len() == self.ids().len();
        let last_run = all.iter().rfind(|it| matches!(it.record.cause, Cause::Start { .. }));
        let held = all.iter().filter(|it| self.is_held(it.id));
        let staying: HashSet<u64> =
            held.chain(all.last()).chain(last_run).map(|it| it.id).collect();

        let dropped = take_excess(&mut all, &staying, config.keep.get() as usize);
        let kept: HashSet<ObjectId> = all.iter().flat_map(own_objects).collect();
        let marker = self.dir.join(UNCOUNTED);
        if dropped.iter().flat_map(own_objects).any(|id| !kept.contains(&id)) {
            File::create(&marker).context(PRUNING)?;
        }
        dropped.iter().try_for_each(|it| self.remove_record(it.id))?;
        if marker.exists() && (has_read_all || !self.has_newer_records()?) {
            all.sort_by_key(|it| (!staying.contains(&it.id), it.is_during_run(), Reverse(it.id)));
            self.fit(&all, &staying, config.size.0)?;
            tree::sweep_drafts(&self.dir);
            tree::remove_if_present(&marker)?;
        }
        Ok(())
    }

    /// Each of `all` in turn takes room for its objects, or goes. So do the objects that none has taken.
    fn fit(&self, all: &[Checkpoint], staying: &HashSet<u64>, mut room: u64) -> Result<()> {
        let mut unneeded = self.sizes_of_objects();
        let mut counted = HashSet::new();
        for checkpoint in all {
            let mut objects: HashSet<ObjectId> = own_objects(checkpoint).collect();
            if !counted.contains(&checkpoint.record.listing) {
                let cure =
                    || format!("if that lasts, remove {}", shown(self.file(checkpoint.id, RECORD)));
                let listing =
                    self.listing_of(checkpoint).map_err(|it| it.within(PRUNING).hint(cure()))?;
                objects.extend(listing.contents());
            }
            let size: u64 = objects.iter().filter_map(|id| unneeded.get(id)).sum();
            if size > room && !staying.contains(&checkpoint.id) {
                self.remove_record(checkpoint.id)?;
                continue;
            }
            room = room.saturating_sub(size);
            counted.insert(checkpoint.record.listing);
            for id in objects {
                unneeded.remove(&id);
            }
        }
        unneeded.into_keys().try_for_each(|id| tree::remove_if_present(&self.objects.path(id)))
    }

    fn remove_record(&self, id: u64) -> Result<()> {
        [RECORD, END].iter().try_for_each(|it| tree::remove_if_present(&self.file(id, it)))
    }

    /// A later appbox may need any object for those. Records that a power cut left empty are removed.
    fn has_newer_records(&self) -> Result<bool> {
        let mut has_any = false;
        for id in self.ids().into_iter().filter(|id| self.checkpoint(*id).is_err()) {
            if self.file(id, RECORD).metadata().context(PRUNING)?.len() == 0 {
                self.remove_record(id)?;
            } else {
                has_any = true;
            }
        }
        Ok(has_any)
    }

    fn sizes_of_objects(&self) -> HashMap<ObjectId, u64> {
        let measure = |entry: std::fs::DirEntry| {
            Some((entry.file_name().to_str()?.parse().ok()?, entry.metadata().ok()?.blocks() * 512))
        };
        let entries = std::fs::read_dir(&self.objects.dir).into_iter().flatten().flatten();
        entries.filter_map(measure).collect()
    }

    /// On the disk.
    pub fn size(&self) -> u64 {
        self.sizes_of_objects().values().sum()
    }
}

/// Leaves `keep` of those from during runs, and as many others.
fn take_excess(all: &mut Vec<Checkpoint>, staying: &HashSet<u64>, keep: usize) -> Vec<Checkpoint> {
    let mut dropped = Vec::new();
    for is_during in [true, false] {
        let is_of_kind = |it: &Checkpoint| it.is_during_run() == is_during;
        for _ in keep..all.iter().filter(|it| is_of_kind(it)).count() {
            let may_go = |it: &Checkpoint| is_of_kind(it) && !staying.contains(&it.id);
            // Runs that change nothing must not push the others out.
            let is_repeated = |two: &[Checkpoint]| own_objects(&two[0]).eq(own_objects(&two[1]));
            let repeated = all.windows(2).position(|two| may_go(&two[0]) && is_repeated(two));
            dropped.extend(repeated.or(all.iter().position(may_go)).map(|at| all.remove(at)));
        }
    }
    dropped
}

/// Those that its record names.
fn own_objects(checkpoint: &Checkpoint) -> impl Iterator<Item = ObjectId> {
    let of_git = checkpoint.record.git.iter().flat_map(|git| [git.index, git.pack]);
    of_git.chain([checkpoint.record.listing])
}

/// Removes the checkpoints of projects that have had none for a long time.
pub fn sweep(dirs: &Dirs) {
    tree::sweep(&dirs.checkpoints(), |dir| tree::is_older_than(dir, MAX_IDLE));
}
