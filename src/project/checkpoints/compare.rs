//! What differs between a checkpoint and the project.

use std::collections::{BTreeMap, HashMap};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, OFlags};

use super::listing::{Listing, Node, Omission, Stamp};
use crate::project::file_kind::Kind;
use crate::tree;

pub struct Change {
    pub path: PathBuf,
    /// In the checkpoint.
    pub old: Option<Node>,
    pub new: Option<Node>,
    /// It is not saved, but is now at that other path, and can be moved back.
    pub moved_to: Option<PathBuf>,
    /// Why it cannot be undone: one side is not saved, or it is a new directory that holds such a thing.
    pub omission: Option<Omission>,
}

/// Parents first.
pub fn compare(old: &Listing, new: &Listing) -> Vec<Change> {
    let mut sides: BTreeMap<PathBuf, (Option<Node>, Option<Node>)> = BTreeMap::new();
    for (path, node) in old.select(|_| true) {
        sides.insert(path, (Some(*node), None));
    }
    for (path, node) in new.select(|_| true) {
        sides.entry(path).or_default().1 = Some(*node);
    }

    let mut moves = find_moves(old, new);
    for place in moves.values() {
        sides.entry(place.clone()).or_default().1 = None;
    }
    let mut changes = Vec::new();
    for (path, (old, new)) in sides {
        let moved_to = moves.remove(&path);
        if moved_to.is_some() || differs(old, new) {
            let omission = old.and_then(|it| it.omission).or(new.and_then(|it| it.omission));
            let omission = omission.filter(|_| moved_to.is_none());
            changes.push(Change { path, old, new, moved_to, omission });
        }
    }

    let mut staying: Option<(PathBuf, Omission)> = None;
    for change in changes.iter_mut().rev() {
        if let Some(why) = change.new.and_then(|new| new.omission) {
            staying = Some((change.path.clone(), why));
        } else if let Some((below, why)) = &staying
            && below.starts_with(&change.path)
            && !change.old.is_some_and(|old| old.is_directory())
        {
            change.omission = Some(*why);
        }
    }
    changes
}

/// From the old path of each thing that is not saved to its new one.
fn find_moves(old: &Listing, new: &Listing) -> HashMap<PathBuf, PathBuf> {
    let unsaved = |node: &Node| node.omission.is_some();
    let mut elsewhere = HashMap::new();
    for (path, node) in new.select(unsaved) {
        if !old.get(&path).is_some_and(|old| old.is_same_file(node)) {
            elsewhere.insert(node.stamp.inode, (path, node));
        }
    }
    let mut moves = HashMap::new();
    let is_free = |path: &Path| new.get(path).is_none_or(|it| it.content.is_some());
    for (path, node) in old.select(unsaved).into_iter().filter(|(path, _)| is_free(path)) {
        let found = elsewhere.remove(&node.stamp.inode).filter(|(_, it)| node.is_same_file(it));
        moves.extend(found.map(|(place, _)| (path, place)));
    }
    moves
}

fn differs(old: Option<Node>, new: Option<Node>) -> bool {
    match (old, new) {
        (None, new) => new.is_some(),
        // No box can touch a hidden file, and a socket is nothing without its server.
        (Some(old), _) if old.omission == Some(Omission::Hidden) => false,
        (Some(old), None) => old.kind != Kind::Other,
        (Some(old), Some(new)) if old.kind != new.kind => true,
        (Some(old), Some(_)) if old.is_opaque() => false,
        (Some(old), Some(new)) if old.omission.is_some() => {
            old.mode != new.mode || !old.stamp.has_same_data(&new.stamp)
        }
        (Some(old), Some(new)) => {
            new.omission.is_some()
                || old.content != new.content
                || (old.mode != new.mode && old.kind != Kind::Other)
        }
    }
}

/// Those of `changes` that are at `paths`, with the directories that they need. No paths means all.
pub fn chosen(mut changes: Vec<Change>, paths: &[PathBuf]) -> Vec<Change> {
    if paths.is_empty() {
        return changes;
    }
    let is_below = |path: &Path| paths.iter().any(|dir| path.starts_with(dir));
    let moved = changes.iter().filter(|it| it.moved_to.as_deref().is_some_and(is_below));
    let wanted: Vec<PathBuf> = moved.map(|it| &it.path).chain(paths).cloned().collect();
    changes.retain(|change| {
        let is_missing = change.old.is_some_and(|it| it.is_directory())
            && !change.new.is_some_and(|it| it.is_directory());
        wanted.iter().any(|path| {
            change.path.starts_with(path) || (is_missing && path.starts_with(&change.path))
        })
    });
    changes
}

/// The paths of `listing` that are gone. Only directories that have changed are looked into.
pub fn deleted_since<'a>(listing: &'a Listing, root: &OwnedFd) -> Vec<(PathBuf, &'a Node)> {
    let mut deleted = Vec::new();
    for (path, entries) in &listing.directories {
        let (path, dir) =
            (Path::new(path), tree::open_below(root, path.as_ref(), OFlags::PATH).ok());
        let stamp =
            dir.as_ref().and_then(|dir| rustix::fs::fstat(dir).ok()).map(|it| Stamp::of(&it));
        if listing.get(path).is_some_and(|node| node.is_settled && Some(node.stamp) == stamp) {
            continue;
        }
        for (name, node) in entries.iter().filter(|(_, node)| differs(Some(*node), None)) {
            if dir
                .as_ref()
                .is_none_or(|dir| rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW).is_err())
            {
                deleted.push((path.join(name), node));
            }
        }
    }
    deleted
}
