//! One project's checkpoints on the disk.
//!
//! `checkpoints/<project>/` holds `objects/`, a record `ID.json` for each checkpoint, and `ID.end`
//! once its run or undo has ended. Whoever adds or removes anything there locks the directory.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::listing::Listing;
use super::objects::{Incoming, ObjectId, Objects};
use super::record::{Cause, Checkpoint, End, GitState, Record};
use crate::dirs::Dirs;
use crate::error::{Context, Error, Result};
use crate::manifest::Format;
use crate::text::{project_key, shown};
use crate::tree::{self, DraftFile, LockedDir};

pub(super) const RECORD: &str = "json";
pub(super) const END: &str = "end";
/// While this file is there, some objects may be needed no more.
pub(super) const UNCOUNTED: &str = "uncounted";

pub struct Store {
    pub dir: PathBuf,
    pub objects: Objects,
}

/// Adds one checkpoint.
pub struct Writer<'a> {
    store: &'a Store,
    pub incoming: Incoming<'a>,
    /// Those that the store has, oldest first.
    pub earlier: Vec<Checkpoint>,
    _lock: File,
}

impl Store {
    /// It need not exist.
    pub fn of(dirs: &Dirs, project: &Path) -> Self {
        let dir = dirs.checkpoints().join(project_key(project));
        Self { objects: Objects { dir: dir.join("objects") }, dir }
    }

    pub(super) fn file(&self, id: u64, extension: &str) -> PathBuf {
        self.dir.join(format!("{id}.{extension}"))
    }

    /// Of the records, whether they can be read or not.
    pub fn ids(&self) -> Vec<u64> {
        let id_of = |entry: std::fs::DirEntry| {
            entry.file_name().to_str()?.strip_suffix(RECORD)?.strip_suffix('.')?.parse().ok()
        };
        let entries = std::fs::read_dir(&self.dir).into_iter().flatten().flatten();
        let mut ids: Vec<u64> = entries.filter_map(id_of).collect();
        ids.sort_unstable();
        ids
    }

    pub fn checkpoint(&self, id: u64) -> Result<Checkpoint> {
        Ok(Checkpoint { id, record: read(&self.file(id, RECORD))? })
    }

    /// Oldest first.
    pub fn checkpoints(&self) -> Vec<Checkpoint> {
        self.ids().into_iter().filter_map(|id| self.checkpoint(id).ok()).collect()
    }

    pub fn listing_of(&self, checkpoint: &Checkpoint) -> Result<Listing> {
        Listing::load(&self.objects, checkpoint.record.listing)
    }

    pub fn end_of(&self, id: u64) -> Option<End> {
        read(&self.file(id, END)).ok()
    }

    pub fn note_end(&self, id: u64, end: &End) -> Result<()> {
        write(&self.file(id, END), end, false)?;
        // Files are stamped by a clock that lags, and the user's next change must count as later.
        let lagging =
            || Duration::try_from(clock_gettime(ClockId::RealtimeCoarse)).unwrap_or_default();
        while lagging().as_nanos() as i128 <= end.time.as_nanosecond()
            && Timestamp::now() >= end.time
        {
            std::thread::sleep(Duration::from_micros(200));
        }
        Ok(())
    }

    /// Keeps a checkpoint from being pruned for as long as the result is open.
    pub fn hold(&self, id: u64) -> Result<File> {
        LockedDir::share(&self.file(id, RECORD)).with_context(|| format!("checkpoint {id} is gone"))
    }

    /// Whether its run is still going on, or a command is at work on it.
    pub fn is_held(&self, id: u64) -> bool {
        File::open(self.file(id, RECORD)).is_ok_and(|record| record.try_lock().is_err())
    }

    /// An empty directory, in which a helper box can leave files.
    pub fn scratch(&self) -> Result<LockedDir> {
        let parent = self.dir.join("scratch");
        tree::sweep(&parent, |_| true);
        LockedDir::create_numbered(&parent, "git")
    }

    pub fn writer(&self) -> Result<Writer<'_>> {
        let _lock = tree::lock_directory(&self.dir)?;
        let incoming = Incoming::new(&self.objects, &self.dir.join("incoming"))?;
        Ok(Writer { store: self, incoming, earlier: self.checkpoints(), _lock })
    }

    /// For a project that has moved. Returns whether there were any to move.
    pub fn move_to(&self, other: &Self) -> Result<bool> {
        if self.ids().is_empty() || !other.ids().is_empty() {
            return Ok(false);
        }
        let _lock = tree::lock_directory(&self.dir)?;
        tree::remove_path(&other.dir)?;
        std::fs::rename(&self.dir, &other.dir).map(|()| true).context("cannot move the checkpoints")
    }
}

impl Writer<'_> {
    pub fn add_listing(&self, listing: &Listing) -> Result<ObjectId> {
        let bytes = listing.encode();
        self.incoming.add(&bytes[..], bytes.len() as u64).context("cannot save the list of files")
    }

    /// Returns the new checkpoint's id, and a hold on it.
    pub fn finish(
        &mut self,
        cause: Cause,
        listing: ObjectId,
        git: Option<GitState>,
    ) -> Result<(u64, File)> {
        let store = self.store;
        let has_new_objects = self.incoming.commit()?;
        if has_new_objects {
            File::create(store.dir.join(UNCOUNTED)).context("cannot write to the checkpoints")?;
        }
        let id = store.ids().last().map_or(1, |last| last + 1);
        let record = Record { format: Format, time: Timestamp::now(), cause, listing, git };
        tree::remove_if_present(&store.file(id, END))?;
        // Without new objects, an earlier record on the disk says the same.
        write(&store.file(id, RECORD), &record, has_new_objects)?;
        Ok((id, store.hold(id)?))
    }
}

fn read<T: DeserializeOwned>(file: &Path) -> Result<T> {
    let step = || format!("cannot read {}", shown(file));
    let bytes = std::fs::read(file).with_context(step)?;
    serde_json::from_slice(&bytes).map_err(|error| Error::new(error.to_string()).within(step()))
}

fn write(file: &Path, value: &impl Serialize, syncs: bool) -> Result<()> {
    let write = || {
        let mut draft = DraftFile::beside(file, 0o600)?;
        draft.file.write_all(&serde_json::to_vec(value)?)?;
        if syncs { draft.replace(file) } else { draft.replace_without_syncing(file) }
    };
    write().with_context(|| format!("cannot write {}", shown(file)))
}
