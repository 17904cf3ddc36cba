//! What a project held at one time: each path, and where its content is.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use rustix::fs::Stat;
use serde::Serialize;

use super::objects::{ObjectId, Objects};
use crate::error::{Context, Error, Result};
use crate::project::file_kind::Kind;
use crate::tree::Attributes;

/// These two give each value its number in a stored listing, so they may only be added to.
const KINDS: [Kind; 4] = [Kind::File, Kind::Symlink, Kind::Directory, Kind::Other];
const OMISSIONS: [Option<Omission>; 7] = [
    None,
    Some(Omission::Hidden),
    Some(Omission::Repository),
    Some(Omission::Built),
    Some(Omission::TooLarge),
    Some(Omission::Committed),
    Some(Omission::Unreadable),
];

/// By the path from the project's top, which is itself the empty path.
#[derive(Default, PartialEq)]
pub struct Listing(pub HashMap<OsString, Node>);

#[derive(Clone, Copy, PartialEq)]
pub struct Node {
    pub kind: Kind,
    pub mode: u32,
    pub stamp: Stamp,
    /// Any later change is sure to give it another stamp.
    pub is_settled: bool,
    /// Of a file, or a symlink's target.
    pub content: Option<ObjectId>,
    /// Nothing below such a directory is listed.
    pub omission: Option<Omission>,
}

/// The times are in nanoseconds.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Stamp {
    pub inode: u64,
    pub size: u64,
    pub modified: u64,
    /// The kernel sets this one, and no process can.
    pub changed: u64,
}

/// Why something is not saved.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Omission {
    Hidden,
    /// `.git` and its like.
    Repository,
    /// A dependency tree, or what a build makes.
    Built,
    TooLarge,
    /// Too large, and unchanged since git took it.
    Committed,
    Unreadable,
}

impl Stamp {
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between architectures")]
    pub fn of(stat: &Stat) -> Self {
        let time = |seconds, rest| (seconds as u64).wrapping_mul(1_000_000_000).wrapping_add(rest);
        Self {
            inode: stat.st_ino as u64,
            size: stat.st_size as u64,
            modified: time(stat.st_mtime as i64, stat.st_mtime_nsec as u64),
            changed: time(stat.st_ctime as i64, stat.st_ctime_nsec as u64),
        }
    }

    /// Unlike `==`, this holds after another name of the file has come or gone.
    pub fn has_same_data(&self, other: &Self) -> bool {
        (self.inode, self.size, self.modified) == (other.inode, other.size, other.modified)
    }
}

impl Node {
    /// `now` is from before `stat` was asked for.
    pub(super) fn of(stat: &Stat, now: Duration) -> Self {
        let stamp = Stamp::of(stat);
        Self {
            kind: Kind::of(stat),
            mode: Attributes::of(stat).mode,
            stamp,
            is_settled: crate::project::listings::is_settled(
                Duration::from_nanos(stamp.changed),
                now,
            ),
            content: None,
            omission: None,
        }
    }

    pub(super) fn omit(&mut self, why: Omission) {
        (self.omission, self.content, self.is_settled) = (Some(why), None, false);
    }

    /// Whether it is not saved, and a change within it is not even reported.
    pub(super) fn is_opaque(&self) -> bool {
        match self.omission {
            None => false,
            Some(Omission::Hidden) => true,
            Some(_) => self.kind != Kind::File,
        }
    }

    pub fn is_directory(&self) -> bool {
        self.kind == Kind::Directory
    }

    pub fn has_changed_since(&self, time: jiff::Timestamp) -> bool {
        i128::from(self.stamp.changed) > time.as_nanosecond()
    }
}

impl Listing {
    pub fn get(&self, path: &Path) -> Option<&Node> {
        self.0.get(path.as_os_str())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Path, &Node)> {
        self.0.iter().map(|(path, node)| (Path::new(path), node))
    }

    /// An entry is its path and a NUL, four bytes for its kind, its omission and two flags, five
    /// little-endian numbers of 64 bits, and any object's id.
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut entries: Vec<_> = self.0.iter().collect();
        entries.sort_unstable_by_key(|(path, _)| *path);
        let mut bytes = Vec::new();
        for (path, node) in entries {
            bytes.extend(path.as_bytes().iter().chain(b"\0"));
            bytes.extend(KINDS.iter().position(|it| *it == node.kind).map(|at| at as u8));
            bytes.extend(OMISSIONS.iter().position(|it| *it == node.omission).map(|at| at as u8));
            bytes.extend([node.is_settled, node.content.is_some()].map(u8::from));
            let Stamp { inode, size, modified, changed } = node.stamp;
            for number in [node.mode.into(), inode, size, modified, changed] {
                bytes.extend(number.to_le_bytes());
            }
            bytes.extend(node.content.iter().flat_map(|id| id.0));
        }
        bytes
    }

    pub fn load(objects: &Objects, id: ObjectId) -> Result<Self> {
        let mut bytes = Vec::new();
        let read = objects.open(id).and_then(|mut object| object.read_to_end(&mut bytes));
        read.context("cannot read a checkpoint's list of files")?;
        let (mut listing, mut rest) = (HashMap::with_capacity(bytes.len() / 100), &bytes[..]);
        while !rest.is_empty() {
            let (path, node) = take_entry(&mut rest)
                .ok_or(Error::new("a checkpoint's list of files is damaged"))?;
            listing.insert(path, node);
        }
        Ok(Self(listing))
    }
}

fn take_entry(rest: &mut &[u8]) -> Option<(OsString, Node)> {
    let path = OsStr::from_bytes(rest.split_off(..memchr::memchr(0, rest)?)?).into();
    let [_, kind, omission, is_settled, has_content] = take(rest)?;
    let mut number = || take(rest).map(u64::from_le_bytes);
    let mode = number()?.try_into().ok()?;
    let stamp =
        Stamp { inode: number()?, size: number()?, modified: number()?, changed: number()? };
    let node = Node {
        kind: *KINDS.get(usize::from(kind))?,
        mode,
        stamp,
        is_settled: is_settled == 1,
        content: if has_content == 1 { Some(ObjectId(take(rest)?)) } else { None },
        omission: *OMISSIONS.get(usize::from(omission))?,
    };
    Some((path, node))
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}
