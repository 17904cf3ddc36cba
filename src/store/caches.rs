//! `home.cache`: the parts of a home that no copy of it has. No symlink to one is followed.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use crate::error::{Context, Result};
use crate::text::shown;
use crate::tree::{self, Found};

pub fn is_one(caches: &[PathBuf], found: &Found<'_>) -> bool {
    caches.iter().any(|cache| cache == found.path)
}

fn parent_of(home: impl AsFd, cache: &Path) -> Option<OwnedFd> {
    tree::open_below(home, cache.parent()?, OFlags::PATH | OFlags::DIRECTORY).ok()
}

/// What cannot be moved is only fetched again.
pub(super) fn hand_over(caches: &[PathBuf], old: impl AsFd, new: impl AsFd) {
    for cache in caches {
        if let Some((from, to)) = parent_of(&old, cache).zip(parent_of(&new, cache)) {
            let name = cache.file_name().unwrap_or_default();
            let _ = rustix::fs::renameat(from, name, to, name);
        }
    }
}

pub(super) fn remove(caches: &[PathBuf], home: impl AsFd) -> Result<()> {
    for cache in caches {
        if let Some(parent) = parent_of(&home, cache) {
            tree::remove_tree(parent, cache.file_name().unwrap_or_default())
                .with_context(|| format!("cannot remove the cache ~/{}", shown(cache)))?;
        }
    }
    Ok(())
}
