//! Making the layer's changes to the project. No symlink is followed on either side.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags};

use super::Change;
use super::review_parts::DRAFT;
use super::scan::{Entry, Kind, Node, Sides, is_directory};
use crate::error::{Context, Result};
use crate::text::shown;
use crate::tree::{self, ContentCopier, Found};

/// `changes` come parents first.
pub fn run(sides: &Sides, changes: &[&Change]) -> Result<()> {
    let (entries, mut copier) =
        (changes.iter().map(|change| &change.entry), ContentCopier::default());
    let failed = |entry: &Entry| format!("cannot apply {}", shown(&entry.path));
    for entry in entries.clone().rev() {
        clear(sides, entry).with_context(|| failed(entry))?;
    }
    for (entry, new) in entries.filter_map(|entry| Some((entry, entry.new?))) {
        make(sides, entry, new, &mut copier)
            .inspect_err(|_| remove_draft(sides, &entry.path))
            .with_context(|| failed(entry))?;
    }
    Ok(())
}

/// Removes what a rename cannot replace. A directory goes only if it is empty by now.
fn clear(sides: &Sides, entry: &Entry) -> io::Result<()> {
    let was_directory = is_directory(entry.old);
    if entry.old.is_none() || (entry.new.is_some() && was_directory == is_directory(entry.new)) {
        return Ok(());
    }
    let (dir, name) = tree::parent_below(&sides.project, &entry.path)?;
    Ok(rustix::fs::unlinkat(
        dir,
        name,
        if was_directory { AtFlags::REMOVEDIR } else { AtFlags::empty() },
    )?)
}

fn make(sides: &Sides, entry: &Entry, new: Node, copier: &mut ContentCopier) -> io::Result<()> {
    let ((dir, name), mode) =
        (tree::parent_below(&sides.project, &entry.path)?, Mode::from_raw_mode(new.mode));
    if new.kind == Kind::Directory {
        if !is_directory(entry.old) {
            rustix::fs::mkdirat(&dir, name, mode)?;
        }
        let made = tree::open_below(&dir, name.as_ref(), OFlags::PATH | OFlags::DIRECTORY)?;
        return Ok(rustix::fs::chmod(tree::path_of(&made), mode)?);
    }
    let _ = rustix::fs::unlinkat(&dir, DRAFT, AtFlags::empty());
    if new.kind == Kind::Symlink {
        let (source, _) = tree::parent_below(&sides.upper, &entry.path)?;
        rustix::fs::symlinkat(Found::at(source.as_fd(), name)?.symlink_target()?, &dir, DRAFT)?;
    } else {
        let (source, stat) = tree::open_file_below(&sides.upper, &entry.path)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let draft = File::from(rustix::fs::openat(&dir, DRAFT, flags, Mode::RUSR | Mode::WUSR)?);
        // Its time is now, so that a build sees it as changed.
        copier.copy(&source, &stat, &draft)?;
        rustix::fs::fchmod(&draft, mode)?;
    }
    Ok(rustix::fs::renameat(&dir, DRAFT, &dir, name)?)
}

pub fn remove_draft(sides: &Sides, beside: &Path) {
    let _ = tree::parent_below(&sides.project, beside)
        .map(|(dir, _)| rustix::fs::unlinkat(dir, DRAFT, AtFlags::empty()));
}
