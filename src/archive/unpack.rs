//! Turning an archive's members into files, within limits and within one directory.

use std::ffi::OsStr;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::path::{Component, Path};

use super::{Kind, Member, invalid};
use crate::error::{Context, Error, Result};
use crate::text::{byte_size, shown_briefly};
use crate::tree::{Attributes, Builder, Place};

#[derive(Clone, Copy)]
pub struct Limits {
    /// Of content, not counting holes.
    pub bytes: u64,
    pub entries: u64,
}

impl Limits {
    pub const USUAL: Self = Self { bytes: 16 << 30, entries: 2_000_000 };
}

pub struct Unpacker {
    builder: Builder,
    limits: Limits,
    bytes: u64,
    entries: u64,
}

impl Unpacker {
    pub fn new(into: impl AsFd, limits: Limits) -> Result<Self> {
        let builder = Builder::new(into).context("cannot start to unpack")?;
        Ok(Self { builder, limits, bytes: 0, entries: 0 })
    }

    /// As with tar, a later member replaces an earlier one, and a leading `/` means nothing.
    pub fn add(&mut self, member: &Member, content: &mut dyn Read) -> Result<()> {
        self.entries += 1;
        if let Kind::File { extents, .. } = &member.kind {
            let stored = extents.iter().map(|extent| extent.end - extent.start);
            self.bytes = stored.fold(self.bytes, u64::saturating_add);
        }
        if self.bytes > self.limits.bytes {
            return Err(Error::new(format!(
                "it unpacks to more than {}",
                byte_size(self.limits.bytes)
            )));
        }
        self.make(member, content).with_context(|| shown_briefly(&member.path))
    }

    pub fn finish(self) -> Result<()> {
        self.builder.finish().context("cannot set the directories' modes and times")
    }

    fn make(&mut self, member: &Member, content: &mut dyn Read) -> io::Result<()> {
        let mut names = names_in(&member.path)?;
        let name = names.pop();
        let parent = names.into_iter().try_fold(Builder::ROOT, |parent, name| {
            self.entries += u64::from(self.builder.find(parent, name).is_none());
            self.builder.directory(parent, name, None).map_err(|error| match error.kind() {
                io::ErrorKind::AlreadyExists => invalid("its path leads through a link or a file"),
                _ => error,
            })
        })?;
        if self.entries > self.limits.entries {
            return Err(invalid(format!(
                "the archive has more than {} entries",
                self.limits.entries
            )));
        }
        match (name, &member.kind) {
            (None, Kind::Directory) => Ok(()),
            (None, _) => Err(invalid("it has no name")),
            (Some(name), _) => match self.make_at(parent, name, member, content) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    self.builder.remove(parent, name)?;
                    self.make_at(parent, name, member, content)
                }
                made => made,
            },
        }
    }

    fn make_at(
        &mut self,
        parent: Place,
        name: &OsStr,
        member: &Member,
        content: &mut dyn Read,
    ) -> io::Result<()> {
        // Nothing from elsewhere gets to run as its new owner.
        let kept_bits = if matches!(member.kind, Kind::Directory) { 0o3777 } else { 0o777 };
        let attributes =
            Attributes { mode: member.attributes.mode & kept_bits, ..member.attributes };
        match &member.kind {
            Kind::Directory => self.builder.directory(parent, name, Some(attributes)).map(drop),
            Kind::Symlink(target) => self.builder.symlink(parent, name, target, &attributes),
            Kind::Fifo => self.builder.fifo(parent, name, &attributes),
            Kind::Device => Ok(()),
            Kind::HardLink(first) => {
                let missing = || invalid("it is a hard link to something that the archive lacks");
                let mut names = names_in(first)?;
                let first_name = names.pop().ok_or_else(missing)?;
                let place = names
                    .into_iter()
                    .try_fold(Builder::ROOT, |at, name| self.builder.find(at, name));
                self.builder
                    .hard_link(parent, name, (place.ok_or_else(missing)?, first_name))
                    .map_err(|error| {
                        if error.kind() == io::ErrorKind::NotFound { missing() } else { error }
                    })
            }
            Kind::File { size, extents } => {
                let mut file = self.builder.file(parent, name)?;
                for extent in extents {
                    let length = extent.end - extent.start;
                    file.seek(SeekFrom::Start(extent.start))?;
                    if io::copy(&mut content.take(length), &mut file)? < length {
                        return Err(invalid("it is shorter than the archive says"));
                    }
                }
                file.set_len(*size)?;
                attributes.apply_to(&file)
            }
        }
    }
}

fn names_in(path: &Path) -> io::Result<Vec<&OsStr>> {
    let name = |component| match component {
        Component::Normal(name) => Some(Ok(name)),
        Component::ParentDir => Some(Err(invalid("`..` in a path could lead outside"))),
        _ => None,
    };
    path.components().filter_map(name).collect()
}
