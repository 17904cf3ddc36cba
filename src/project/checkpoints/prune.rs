//! Keeping checkpoints within their limits of count, size and age.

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
use crate::tree;

/// A project's checkpoints all go once it has had no new one for this long.
const MAX_IDLE: Duration = Duration::from_secs(90 * 24 * 60 * 60);
const PRUNING: &str = "cannot remove old checkpoints";

impl Store {
    /// An app can cause checkpoints during its run, so those are counted apart and go first.
    pub fn prune(&self, config: &CheckpointConfig) -> Result<()> {
        let _lock = tree::lock_directory(&self.dir)?;
        let mut all = self.checkpoints();
        let has_all_records = all.len() == self.ids().len();
        let newest = all.last().map(|it| it.id);
        let last_run =
            all.iter().rfind(|it| matches!(it.record.cause, Cause::Start { .. })).map(|it| it.id);
        let may_go =
            |it: &Checkpoint| ![newest, last_run].contains(&Some(it.id)) && !self.is_held(it.id);
        let is_during = |it: &Checkpoint| it.start() != it.id;

        let mut dropped = Vec::new();
        for kind in [true, false] {
            while all.iter().filter(|it| is_during(it) == kind).count() > config.keep.get() as usize
            {
                let candidates = || (0..all.len()).filter(|at| is_during(&all[*at]) == kind);
                // Runs that change nothing must not push the others out.
                let is_repeated = |at: &usize| {
                    all.get(at + 1).is_some_and(|next| own_objects(next).eq(own_objects(&all[*at])))
                };
                let mut in_order = candidates().filter(is_repeated).chain(candidates());
                let Some(at) = in_order.find(|at| may_go(&all[*at])) else { break };
                dropped.push(all.remove(at));
            }
        }
        let kept: HashSet<ObjectId> = all.iter().flat_map(own_objects).collect();
        let marker = self.dir.join(UNCOUNTED);
        if dropped.iter().flat_map(own_objects).any(|id| !kept.contains(&id)) {
            File::create(&marker).context(PRUNING)?;
        }
        dropped.iter().try_for_each(|it| self.remove_record(it.id))?;
        if !marker.exists() || (!has_all_records && self.has_newer_records()?) {
            return Ok(());
        }

        // Those that are to stay longest take their room first.
        all.sort_by_cached_key(|it| (may_go(it), is_during(it), std::cmp::Reverse(it.id)));
        let (mut unneeded, mut room) = (self.sizes_of_objects(), config.size.0);
        let mut counted = HashSet::new();
        for checkpoint in &all {
            let mut objects: HashSet<ObjectId> = own_objects(checkpoint).collect();
            if !counted.contains(&checkpoint.record.listing) {
                let listing = self.listing_of(checkpoint).unwrap_or_default();
                objects.extend(listing.iter().filter_map(|(_, node)| node.content));
            }
            let size: u64 = objects.iter().filter_map(|id| unneeded.get(id)).sum();
            if size > room && may_go(checkpoint) {
                self.remove_record(checkpoint.id)?;
                continue;
            }
            room = room.saturating_sub(size);
            counted.insert(checkpoint.record.listing);
            for id in objects {
                unneeded.remove(&id);
            }
        }
        for id in unneeded.into_keys() {
            tree::remove_if_present(&self.objects.path(id))?;
        }
        tree::sweep_drafts(&self.dir);
        tree::remove_if_present(&marker)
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

/// Those that its record names.
fn own_objects(checkpoint: &Checkpoint) -> impl Iterator<Item = ObjectId> {
    let of_git = checkpoint.record.git.iter().flat_map(|git| [git.index, git.pack]);
    of_git.chain([checkpoint.record.listing])
}

/// Removes the checkpoints of projects that have had none for a long time.
pub fn sweep(dirs: &Dirs) {
    tree::sweep(&dirs.checkpoints(), |dir| {
        let age = dir.metadata().and_then(|meta| meta.modified()).map(|time| time.elapsed());
        matches!(age, Ok(Ok(age)) if age > MAX_IDLE)
    });
}
