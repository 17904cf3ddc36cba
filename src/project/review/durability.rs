//! Knowing whether a layer has reached the disk.
//!
//! overlayfs is told not to sync it, so after a power cut its files may be cut short or empty. While
//! that could happen, the file `unsynced` holds the id of the current boot.

use std::fs::File;
use std::path::Path;

use rustix::fs::OFlags;

use super::scan::{Entry, Kind, Sides};
use crate::error::{Context, Result};
use crate::tree;

const UNSYNCED: &str = "unsynced";
/// More are written out sooner with their whole filesystem.
const MAX_SYNCED_SINGLY: usize = 64;

fn boot_id() -> Result<Vec<u8>> {
    std::fs::read("/proc/sys/kernel/random/boot_id").context("cannot tell this boot from another")
}

fn write_mark(dir: &Path, boot: &[u8]) -> Result<()> {
    tree::write_atomically(&dir.join(UNSYNCED), boot, 0o600)?;
    File::open(dir).and_then(|dir| dir.sync_all()).context("cannot write the layer out")
}

/// Before a box writes to it. The mark of an earlier boot stays.
pub fn mark_unsynced(dir: &Path) -> Result<()> {
    if dir.join(UNSYNCED).exists() { Ok(()) } else { write_mark(dir, &boot_id()?) }
}

/// For a run of the first release, which left no mark, and never ended.
pub fn mark_unknown(dir: &Path) -> Result<()> {
    if dir.join(UNSYNCED).exists() { Ok(()) } else { write_mark(dir, b"unknown\n") }
}

/// Whether the machine has gone down while the layer was not all on the disk.
pub fn may_be_cut(dir: &Path) -> bool {
    std::fs::read(dir.join(UNSYNCED)).is_ok_and(|boot| boot_id().ok() != Some(boot))
}

/// Once no box has it.
pub fn sync<'a>(
    dir: &Path,
    sides: &Sides,
    entries: impl ExactSizeIterator<Item = &'a Entry>,
) -> Result<()> {
    if !dir.join(UNSYNCED).exists() || may_be_cut(dir) {
        return Ok(());
    }
    let sync_one = |path: &Path| {
        tree::open_below(&sides.upper, path, OFlags::NONBLOCK).and_then(rustix::fs::fsync)
    };
    let sync_entry = |entry: &Entry| {
        let has_data = entry.new.is_some_and(|new| new.kind == Kind::File);
        let content = if has_data { sync_one(&entry.path) } else { Ok(()) };
        // What was deleted with its directory has no parent in the layer.
        content.is_ok()
            && (sync_one(entry.path.parent().unwrap_or(&entry.path)).is_ok() || entry.new.is_none())
    };
    if entries.len() > MAX_SYNCED_SINGLY || !entries.into_iter().all(sync_entry) {
        File::open(dir)
            .and_then(|dir| Ok(rustix::fs::syncfs(dir)?))
            .context("cannot write the layer out")?;
    }
    tree::remove_if_present(&dir.join(UNSYNCED))
}
