//! Putting a checkpoint's files back. No symlink is followed.
//!
//! Each path is replaced in one step, and is then no change any more. So whatever a kill leaves
//! undone is what the next comparison finds.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::compare::Change;
use super::listing::{Node, Stamp};
use super::objects::Objects;
use crate::project::file_kind::Kind;
use crate::tree;

/// `changes` come parents first, and their new sides are saved. Returns those that failed.
///
/// `draft` is what a file is called until it is whole. What a kill leaves of one is used up by the
/// next attempt with that name.
pub fn restore<'a>(
    root: &OwnedFd,
    objects: &Objects,
    changes: &[&'a Change],
    draft: &str,
) -> Vec<(&'a Change, io::Error)> {
    let (mut moves, mut others) = (Vec::new(), Vec::new());
    for &change in changes {
        match &change.moved_to {
            Some(path_now) => moves.push((change, path_now)),
            None => others.push(change),
        }
    }
    let mut failures = replace_all(root, objects, &others, draft);
    if moves.is_empty() {
        return failures;
    }
    // A move needs its old directory back, and may be in the way of the rest until then.
    let again: Vec<&Change> = failures.drain(..).map(|(change, _)| change).collect();
    for (change, path_now) in moves {
        failures.extend(move_back(root, change, path_now).err().map(|error| (change, error)));
    }
    failures.extend(replace_all(root, objects, &again, draft));
    failures
}

fn replace_all<'a>(
    root: &OwnedFd,
    objects: &Objects,
    changes: &[&'a Change],
    draft: &str,
) -> Vec<(&'a Change, io::Error)> {
    let mut outcomes: Vec<(&Change, io::Result<()>)> =
        changes.iter().map(|change| (*change, Ok(()))).collect();
    for (change, outcome) in outcomes.iter_mut().rev() {
        *outcome = clear(root, change);
    }
    for (change, outcome) in outcomes.iter_mut().filter(|(_, outcome)| outcome.is_ok()) {
        *outcome = make(root, objects, change, draft);
    }
    // A directory gets its mode last, since that may forbid filling it.
    for (change, outcome) in outcomes.iter_mut().rev().filter(|(_, outcome)| outcome.is_ok()) {
        if let Some(old) = change.old.filter(Node::is_directory) {
            *outcome = set_mode(root, &change.path, old.mode);
        }
    }
    outcomes.into_iter().filter_map(|(change, it)| Some((change, it.err()?))).collect()
}

fn move_back(root: &OwnedFd, change: &Change, path_now: &Path) -> io::Result<()> {
    let (from, name_now) = tree::parent_below(root, path_now)?;
    let (to, name) = tree::parent_below(root, &change.path)?;
    check_saved(&to, name.as_ref(), change.new)?;
    if change.new.is_some() {
        rustix::fs::unlinkat(&to, name, AtFlags::empty())?;
    }
    Ok(rustix::fs::renameat(from, name_now, to, name)?)
}

/// Whether a rename, or a change of mode, turns the new side into the old.
fn is_replaced_in_place(change: &Change) -> bool {
    let both = change.old.zip(change.new);
    both.is_some_and(|(old, new)| {
        old.kind != Kind::Other && old.is_directory() == new.is_directory()
    })
}

fn clear(root: &OwnedFd, change: &Change) -> io::Result<()> {
    let Some(new) = change.new.filter(|_| !is_replaced_in_place(change)) else { return Ok(()) };
    let (dir, name) = tree::parent_below(root, &change.path)?;
    let flags = if new.is_directory() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
    if !new.is_directory() {
        check_saved(&dir, name.as_ref(), Some(new))?;
    }
    match rustix::fs::unlinkat(dir, name, flags) {
        Err(Errno::NOENT) => Ok(()),
        removed => Ok(removed?),
    }
}

/// An editor, or a box that is still running, may have written there since it was `saved`.
fn check_saved(dir: &OwnedFd, name: &Path, saved: Option<Node>) -> io::Result<()> {
    match rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW) {
        Ok(stat) if saved.is_some_and(|it| it.stamp.has_same_data(&Stamp::of(&stat))) => Ok(()),
        Ok(_) => Err(io::Error::other("it has just changed")),
        Err(Errno::NOENT) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

fn make(root: &OwnedFd, objects: &Objects, change: &Change, draft: &str) -> io::Result<()> {
    let Some(old) = change.old else { return Ok(()) };
    let (dir, name) = tree::parent_below(root, &change.path)?;
    if old.is_directory() && !is_replaced_in_place(change) {
        rustix::fs::mkdirat(&dir, name, Mode::RWXU)?;
    }
    let Some(id) = old.content else { return Ok(()) };
    let remove_draft = || rustix::fs::unlinkat(&dir, draft, AtFlags::empty()).unwrap_or_default();
    remove_draft();
    let replace = || {
        write_draft(&dir, draft, &old, objects.open(id)?)?;
        check_saved(&dir, name.as_ref(), change.new)?;
        Ok(rustix::fs::renameat(&dir, draft, &dir, name)?)
    };
    replace().inspect_err(|_| remove_draft())
}

/// Its time is now, so that a build sees it as changed.
fn write_draft(dir: &OwnedFd, draft: &str, node: &Node, mut content: impl Read) -> io::Result<()> {
    if node.kind == Kind::Symlink {
        let mut target = Vec::new();
        content.read_to_end(&mut target)?;
        return Ok(rustix::fs::symlinkat(target, dir, draft)?);
    }
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::openat(dir, draft, flags, Mode::RUSR | Mode::WUSR)?);
    io::copy(&mut content, &mut file)?;
    Ok(rustix::fs::fchmod(&file, Mode::from_raw_mode(node.mode))?)
}

fn set_mode(root: &OwnedFd, path: &Path, mode: u32) -> io::Result<()> {
    let dir = tree::open_below(root, path, OFlags::PATH | OFlags::DIRECTORY)?;
    Ok(rustix::fs::chmod(tree::path_of(&dir), Mode::from_raw_mode(mode))?)
}
