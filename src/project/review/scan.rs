//! Reading overlayfs's upper directory beside the project.
//!
//! There a device node says that a path was deleted, and an opaque directory that it was deleted and
//! made anew.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{OFlags, Stat};
use serde::{Deserialize, Serialize};

use super::review_parts::DRAFT;
use crate::error::{Error, Result};
pub use crate::project::file_kind::Kind;
use crate::tree::{self, Found, open_below};

pub const OPAQUE: &str = "user.overlay.opaque";
const DEEPEST: usize = 128;
const MAX_PATH_BYTES: usize = 3800;

pub struct Sides {
    pub upper: OwnedFd,
    pub project: OwnedFd,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub kind: Kind,
    pub mode: u32,
    pub size: u64,
    inode: u64,
    /// The inode's last change, in seconds and nanoseconds.
    pub changed: (i64, i64),
}

/// A path that the layer has a say on.
pub struct Entry {
    pub path: PathBuf,
    /// In the project.
    pub old: Option<Node>,
    /// In the layer.
    pub new: Option<Node>,
    /// It hides whatever the project has below it.
    pub is_opaque: bool,
    /// Something above it does.
    pub below_opaque: bool,
}

impl Node {
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between architectures")]
    pub fn of(stat: &Stat) -> Self {
        let changed = (stat.st_ctime as i64, stat.st_ctime_nsec as i64);
        Self {
            kind: Kind::of(stat),
            mode: stat.st_mode & 0o777,
            size: stat.st_size as u64,
            inode: stat.st_ino,
            changed,
        }
    }
}

pub fn is_directory(node: Option<Node>) -> bool {
    node.is_some_and(|node| node.kind == Kind::Directory)
}

impl Entry {
    /// For one that is no change: whether the box would see the same without it.
    pub fn is_only_a_copy(&self) -> bool {
        !(self.below_opaque || (self.is_opaque && is_directory(self.old)))
    }

    pub fn is_about_directories(&self) -> bool {
        [self.old, self.new].into_iter().all(|node| node.is_none() || is_directory(node))
    }
}

/// Parents first.
pub fn scan(sides: &Sides) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    // For each depth: the project's directory, if it has one there, and whether that is hidden.
    let top =
        sides.project.try_clone().map_err(|error| Error::io("cannot open the project", error))?;
    let mut levels = vec![(Some(top), false)];
    tree::walk(&sides.upper, |found| {
        check_limits(found.path)?;
        levels.truncate(found.depth + 1);
        let (dir, below_opaque) = &levels[found.depth];
        let old = match dir.as_ref().map(|dir| Found::at(dir.as_fd(), found.name)).transpose() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            old => old?.map(|old| Node::of(&old.stat)),
        };
        let new = Some(Node::of(&found.stat)).filter(|new| new.kind != Kind::Other);
        let open = |dir| open_below(dir, found.name.as_ref(), OFlags::DIRECTORY);
        let own = is_directory(new).then(|| open(found.dir)).transpose()?;
        let below =
            dir.as_ref().filter(|_| is_directory(old)).map(|dir| open(dir.as_fd())).transpose()?;
        let is_opaque = own.as_ref().is_none_or(is_opaque);
        let below_opaque = *below_opaque;
        entries.push(Entry { path: found.path.into(), old, new, is_opaque, below_opaque });
        if let Some(below) = below.as_ref().filter(|_| is_opaque || below_opaque) {
            add_deleted(below, own.as_ref(), found.path, &mut entries)
                .map_err(|error| io::Error::other(error.message))?;
        }
        levels.push((below, is_opaque || below_opaque));
        Ok(true)
    })
    .map_err(|error| error.within("cannot read the changes"))?;
    entries.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(entries)
}

fn check_limits(path: &Path) -> io::Result<()> {
    if path.iter().count() > DEEPEST || path.as_os_str().len() > MAX_PATH_BYTES {
        return Err(io::Error::other(format!(
            "it lies more than {DEEPEST} deep, or its path is longer than {MAX_PATH_BYTES} bytes"
        )));
    }
    Ok(())
}

fn is_opaque(dir: &OwnedFd) -> bool {
    let mut value = [0; 1];
    rustix::fs::fgetxattr(dir, OPAQUE, &mut value).is_ok() && value == *b"y"
}

/// All in the project's `dir` that the layer's `own` doesn't have again.
fn add_deleted(
    dir: &OwnedFd,
    own: Option<&OwnedFd>,
    prefix: &Path,
    entries: &mut Vec<Entry>,
) -> Result<()> {
    tree::walk(dir, |found| {
        if found.name == DRAFT
            || (found.depth == 0 && own.is_some_and(|own| tree::type_at(own, found.name).is_ok()))
        {
            return Ok(false);
        }
        let path = prefix.join(found.path);
        check_limits(&path)?;
        entries.push(Entry {
            path,
            old: Some(Node::of(&found.stat)),
            new: None,
            is_opaque: false,
            below_opaque: true,
        });
        Ok(true)
    })
}

/// Takes time in step with the data, however large the holes.
pub fn has_same_content(sides: &Sides, path: &Path, kind: Kind) -> io::Result<bool> {
    if kind == Kind::Symlink {
        let target = |root| {
            let (dir, name) = tree::parent_below(root, path)?;
            Found::at(dir.as_fd(), name)?.symlink_target().map(PathBuf::into_os_string)
        };
        return Ok(target(&sides.upper)? == target(&sides.project)?);
    }
    let ((ours, our_stat), (theirs, their_stat)) =
        (tree::open_file_below(&sides.upper, path)?, tree::open_file_below(&sides.project, path)?);
    if our_stat.st_size != their_stat.st_size {
        return Ok(false);
    }
    let mut extents =
        [tree::extents(&ours, &our_stat)?, tree::extents(&theirs, &their_stat)?].concat();
    extents.sort_by_key(|extent| extent.start);
    let mut compared = 0;
    for extent in extents {
        compared = compared.max(extent.start);
        while compared < extent.end {
            let length = (extent.end - compared).min(1 << 18);
            let [a, b] = [&ours, &theirs].map(|file| {
                let mut chunk = vec![0; length as usize];
                file.read_exact_at(&mut chunk, compared).map(|()| chunk)
            });
            if a? != b? {
                return Ok(false);
            }
            compared += length;
        }
    }
    Ok(true)
}
