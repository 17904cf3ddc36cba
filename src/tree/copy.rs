//! Copying trees with their modes, times, symlinks, hard links and holes.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;

use rustix::fs::{FileType, SeekFrom, Stat};
use rustix::io::Errno;

use super::build::{Attributes, Builder, Place};
use super::walk::{Found, Identity, extents, walk};
use crate::error::{Context, Result};

/// Where two sources have the same path, the one that is copied first wins.
pub struct Copier {
    pub builder: Builder,
    first_names: HashMap<Identity, (Place, OsString)>,
    content: ContentCopier,
}

/// Copies what is in files, with the best means that their filesystems have.
#[derive(Default)]
pub struct ContentCopier {
    means: Means,
}

/// Each is tried until it has failed once.
#[derive(Clone, Copy, Default, PartialEq)]
enum Means {
    #[default]
    Reflink,
    CopyRange,
    Send,
}

/// Copies what `wanted` accepts of `source` into the empty `target`.
pub fn copy_tree(
    source: impl AsFd,
    target: impl AsFd,
    wanted: impl FnMut(&Found<'_>) -> bool,
) -> Result<()> {
    let mut copier = Copier::new(target)?;
    copier.tree(source, Builder::ROOT, wanted)?;
    copier.finish()
}

impl Copier {
    pub fn new(target: impl AsFd) -> Result<Self> {
        let builder = Builder::new(target).context("cannot start a copy")?;
        Ok(Self { builder, first_names: HashMap::new(), content: ContentCopier::default() })
    }

    pub fn finish(self) -> Result<()> {
        self.builder.finish().context("cannot set the directories' modes and times")
    }

    pub fn tree(
        &mut self,
        source: impl AsFd,
        into: Place,
        mut wanted: impl FnMut(&Found<'_>) -> bool,
    ) -> Result<()> {
        let mut places = vec![into];
        walk(source, |found| {
            places.truncate(found.depth + 1);
            if !wanted(found) {
                return Ok(false);
            }
            let made = self.entry(found, places[found.depth], found.name)?;
            places.extend(made);
            Ok(made.is_some())
        })
    }

    /// One entry, without what is in it. Returns where that goes, if it is a directory.
    pub fn entry(
        &mut self,
        found: &Found<'_>,
        parent: Place,
        name: &OsStr,
    ) -> io::Result<Option<Place>> {
        match self.make(found, parent, name) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(None),
            made => made,
        }
    }

    fn make(
        &mut self,
        found: &Found<'_>,
        parent: Place,
        name: &OsStr,
    ) -> io::Result<Option<Place>> {
        let (attributes, shared) = (Attributes::of(&found.stat), found.shared_identity());
        if let Some((place, first)) = shared.and_then(|identity| self.first_names.get(&identity)) {
            return self.builder.hard_link(parent, name, (*place, first)).map(|()| None);
        }
        match found.kind() {
            FileType::Directory => {
                return self.builder.directory(parent, name, Some(attributes)).map(Some);
            }
            FileType::RegularFile => self.file(found, parent, name)?,
            FileType::Symlink => {
                self.builder.symlink(parent, name, &found.symlink_target()?, &attributes)?
            }
            FileType::Fifo => self.builder.fifo(parent, name, &attributes)?,
            // A socket is nothing without its server, and no box can make a device.
            _ => return Ok(None),
        }
        self.first_names.extend(shared.map(|identity| (identity, (parent, name.into()))));
        Ok(None)
    }

    fn file(&mut self, found: &Found<'_>, parent: Place, name: &OsStr) -> io::Result<()> {
        let (source, stat) = found.open()?;
        let target = self.builder.file(parent, name)?;
        self.content.copy(&source, &stat, &target)?;
        Attributes::of(&stat).apply_to(&target)
    }
}

impl ContentCopier {
    /// Into an empty file.
    pub fn copy(&mut self, source: &File, stat: &Stat, target: &File) -> io::Result<()> {
        let size = stat.st_size as u64;
        if size == 0 || self.reflink(source, target) {
            return Ok(());
        }
        let extents = extents(source, stat)?;
        if extents.last().is_none_or(|last| last.end < size) {
            target.set_len(size)?;
        }
        for extent in extents {
            self.range(source, target, extent)?;
        }
        Ok(())
    }

    fn reflink(&mut self, source: &File, target: &File) -> bool {
        if self.means != Means::Reflink {
            return false;
        }
        let cloned = rustix::fs::ioctl_ficlone(target, source);
        if matches!(cloned, Err(Errno::XDEV | Errno::OPNOTSUPP | Errno::NOTTY | Errno::NOSYS)) {
            self.means = Means::CopyRange;
        }
        cloned.is_ok()
    }

    fn range(&mut self, source: &File, target: &File, range: Range<u64>) -> io::Result<()> {
        let Range { start: mut at, end } = range;
        while at < end {
            let (length, mut to) = ((end - at).min(1 << 30) as usize, at);
            let copied = match self.means {
                Means::Send => rustix::fs::seek(target, SeekFrom::Start(at))
                    .and_then(|_| rustix::fs::sendfile(target, source, Some(&mut at), length)),
                _ => rustix::fs::copy_file_range(
                    source,
                    Some(&mut at),
                    target,
                    Some(&mut to),
                    length,
                ),
            };
            match copied {
                Err(Errno::XDEV | Errno::INVAL | Errno::OPNOTSUPP | Errno::NOSYS)
                    if self.means != Means::Send =>
                {
                    self.means = Means::Send
                }
                // It has shrunk meanwhile.
                Ok(0) => break,
                copied => drop(copied?),
            }
        }
        Ok(())
    }
}
