//! Making a tree in a directory that nobody else has yet.
//!
//! Things are put into a [`Place`], which only [`Builder::directory`] hands out. No path is ever
//! looked up, so no symlink or `..` in what is being copied or unpacked can lead outside.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat, Timespec, Timestamps};
use rustix::io::Errno;

use super::open_below;

/// A directory that the builder has made.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place(usize);

#[derive(Clone, Copy)]
pub struct Attributes {
    pub mode: u32,
    pub modified: Timespec,
    pub accessed: Timespec,
}

struct Node {
    parent: Place,
    name: OsString,
    depth: usize,
    attributes: Option<Attributes>,
}

pub struct Builder {
    nodes: Vec<Node>,
    children: HashMap<(Place, OsString), Place>,
    /// The one directory that is open, so that depth costs no descriptors.
    current: (Place, OwnedFd),
}

impl Attributes {
    /// For what is no copy of anything.
    pub const NEW: Self = {
        let now = Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW };
        Self { mode: 0o700, modified: now, accessed: now }
    };

    pub fn of(stat: &Stat) -> Self {
        // The copy is ours, and must not run as us where the original ran as another.
        let is_ours = stat.st_uid == rustix::process::geteuid().as_raw();
        Self {
            mode: stat.st_mode & if is_ours { 0o7777 } else { 0o1777 },
            modified: Timespec { tv_sec: stat.st_mtime, tv_nsec: stat.st_mtime_nsec as i64 },
            accessed: Timespec { tv_sec: stat.st_atime, tv_nsec: stat.st_atime_nsec as i64 },
        }
    }

    fn times(&self) -> Timestamps {
        Timestamps { last_access: self.accessed, last_modification: self.modified }
    }

    /// Once its content is written.
    pub fn apply_to(&self, file: &File) -> io::Result<()> {
        rustix::fs::fchmod(file, Mode::from_raw_mode(self.mode))?;
        Ok(rustix::fs::futimens(file, &self.times())?)
    }

    fn apply_at(&self, dir: BorrowedFd<'_>, name: &OsStr, kind: FileType) -> io::Result<()> {
        if kind != FileType::Symlink {
            rustix::fs::chmodat(dir, name, Mode::from_raw_mode(self.mode), AtFlags::empty())?;
        }
        Ok(rustix::fs::utimensat(dir, name, &self.times(), AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

/// Whatever has the name already is left alone, and the call fails with `AlreadyExists`.
impl Builder {
    pub const ROOT: Place = Place(0);

    pub fn new(root: impl AsFd) -> io::Result<Self> {
        let node = Node { parent: Self::ROOT, name: OsString::new(), depth: 0, attributes: None };
        let root = root.as_fd().try_clone_to_owned()?;
        Ok(Self { nodes: vec![node], children: HashMap::new(), current: (Self::ROOT, root) })
    }

    pub fn find(&self, parent: Place, name: &OsStr) -> Option<Place> {
        self.children.get(&(parent, name.to_owned())).copied()
    }

    /// One that was made before is no error. It gets the first attributes that it is given.
    pub fn directory(
        &mut self,
        parent: Place,
        name: &OsStr,
        attributes: Option<Attributes>,
    ) -> io::Result<Place> {
        if let Some(place) = self.find(parent, name) {
            let node = &mut self.nodes[place.0];
            node.attributes = node.attributes.or(attributes);
            return Ok(place);
        }
        rustix::fs::mkdirat(self.open(parent)?, plain(name)?, Mode::from_raw_mode(0o755))?;
        let (place, depth) = (Place(self.nodes.len()), self.nodes[parent.0].depth + 1);
        self.nodes.push(Node { parent, name: name.into(), depth, attributes });
        self.children.insert((parent, name.into()), place);
        Ok(place)
    }

    pub fn file(&mut self, parent: Place, name: &OsStr) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mode = Mode::RUSR | Mode::WUSR;
        Ok(rustix::fs::openat(self.open(parent)?, plain(name)?, flags, mode)?.into())
    }

    pub fn symlink(
        &mut self,
        parent: Place,
        name: &OsStr,
        target: &Path,
        attributes: &Attributes,
    ) -> io::Result<()> {
        let dir = self.open(parent)?;
        rustix::fs::symlinkat(target, dir, plain(name)?)?;
        attributes.apply_at(dir, name, FileType::Symlink)
    }

    pub fn fifo(&mut self, parent: Place, name: &OsStr, attributes: &Attributes) -> io::Result<()> {
        let dir = self.open(parent)?;
        rustix::fs::mknodat(dir, plain(name)?, FileType::Fifo, Mode::RUSR, 0)?;
        attributes.apply_at(dir, name, FileType::Fifo)
    }

    pub fn hard_link(
        &mut self,
        parent: Place,
        name: &OsStr,
        (first_parent, first_name): (Place, &OsStr),
    ) -> io::Result<()> {
        let from = self.open(first_parent)?.try_clone_to_owned()?;
        let to = self.open(parent)?;
        Ok(rustix::fs::linkat(from, plain(first_name)?, to, plain(name)?, AtFlags::empty())?)
    }

    /// Anything but a directory.
    pub fn remove(&mut self, parent: Place, name: &OsStr) -> io::Result<()> {
        Ok(rustix::fs::unlinkat(self.open(parent)?, plain(name)?, AtFlags::empty())?)
    }

    /// Gives the directories their modes and times, which filling them would have undone.
    pub fn finish(mut self) -> io::Result<()> {
        // Each comes after its parent, so this way none is closed before it has been passed through.
        for at in (1..self.nodes.len()).rev() {
            self.open(self.nodes[at].parent)?;
            let Node { name, attributes, .. } = &self.nodes[at];
            if let Some(attributes) = attributes {
                attributes.apply_at(self.current.1.as_fd(), name, FileType::Directory)?;
            }
        }
        Ok(())
    }

    fn open(&mut self, mut wanted: Place) -> io::Result<BorrowedFd<'_>> {
        let mut way_down = Vec::new();
        while self.current.0 != wanted {
            let (here, there) = (&self.nodes[self.current.0.0], &self.nodes[wanted.0]);
            if here.depth >= there.depth {
                let flags = OFlags::PATH | OFlags::CLOEXEC;
                let above = rustix::fs::openat(&self.current.1, c"..", flags, Mode::empty())?;
                self.current = (here.parent, above);
            } else {
                way_down.push(wanted);
                wanted = there.parent;
            }
        }
        for place in way_down.into_iter().rev() {
            let name = self.nodes[place.0].name.as_ref();
            self.current =
                (place, open_below(&self.current.1, name, OFlags::PATH | OFlags::DIRECTORY)?);
        }
        Ok(self.current.1.as_fd())
    }
}

fn plain(name: &OsStr) -> io::Result<&OsStr> {
    match name.as_bytes() {
        b"" | b"." | b".." => Err(Errno::INVAL.into()),
        bytes if bytes.contains(&b'/') => Err(Errno::INVAL.into()),
        _ => Ok(name),
    }
}
