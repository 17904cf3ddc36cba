//! What differs between a checkpoint and the project.

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::listing::{Listing, Node, Omission, Stamp};
use crate::project::file_kind::Kind;
use crate::tree;

#[derive(PartialEq)]
pub struct Change {
    pub path: PathBuf,
    /// In the checkpoint.
    pub old: Option<Node>,
    pub new: Option<Node>,
    /// Why it cannot be undone: one side is not saved, or it is a new directory that holds such a thing.
    pub omission: Option<Omission>,
}

/// Parents first.
pub fn compare(old: &Listing, new: &Listing) -> Vec<Change> {
    let added = new.iter().filter(|(path, _)| old.get(path).is_none());
    let mut changes = Vec::new();
    for (path, _) in old.iter().chain(added) {
        let (old, new) = (old.get(path).copied(), new.get(path).copied());
        if differs(old, new) {
            let omission = old.and_then(|it| it.omission).or(new.and_then(|it| it.omission));
            changes.push(Change { path: path.into(), old, new, omission });
        }
    }
    changes.sort_by(|a, b| a.path.cmp(&b.path));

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

fn differs(old: Option<Node>, new: Option<Node>) -> bool {
    match (old, new) {
        (None, _) => true,
        // No box can touch a hidden file, and a socket is nothing without its server.
        (Some(old), _) if old.omission == Some(Omission::Hidden) => false,
        (Some(old), None) => old.kind != Kind::Other,
        (Some(old), Some(new)) if old.kind != new.kind => true,
        (Some(old), Some(_)) if old.is_opaque() => false,
        (Some(old), Some(new)) if old.omission.is_some() => !old.stamp.has_same_data(&new.stamp),
        (Some(old), Some(new)) => {
            new.omission.is_some()
                || old.content != new.content
                || (old.mode != new.mode && old.kind != Kind::Other)
        }
    }
}

/// The paths of `listing` that are gone. Only directories that have changed are looked into.
pub fn deleted_since<'a>(listing: &'a Listing, root: &OwnedFd) -> Vec<(&'a Path, &'a Node)> {
    let stat = |path: &Path| tree::open_below(root, path, OFlags::PATH).and_then(rustix::fs::fstat);
    let mut changed = HashSet::new();
    for (path, node) in listing.iter().filter(|(_, it)| it.is_directory() && it.omission.is_none())
    {
        if !node.is_settled || stat(path).map(|stat| Stamp::of(&stat)) != Ok(node.stamp) {
            changed.insert(path.as_os_str());
        }
    }
    if changed.is_empty() {
        return Vec::new();
    }
    let is_deleted = |(path, node): &(&Path, &Node)| {
        path.parent().is_some_and(|dir| changed.contains(dir.as_os_str()))
            && differs(Some(**node), None)
            && stat(path).is_err()
    };
    let mut deleted: Vec<_> = listing.iter().filter(is_deleted).collect();
    deleted.sort_by_key(|(path, _)| *path);
    deleted
}
