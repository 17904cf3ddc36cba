//! What a project held at one time: each path, and where its content is.

use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use rustix::fs::Stat;
use serde::Serialize;

use super::objects::{ObjectId, Objects};
use crate::error::{Context, Error, Result};
use crate::project::file_kind::Kind;
use crate::project::listings::is_settled;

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

/// Paths are from the project's top, which is itself the empty path.
#[derive(PartialEq)]
pub struct Listing {
    pub(super) top: Node,
    pub(super) directories: BTreeMap<OsString, Entries>,
}

/// In the order of their names.
pub(super) type Entries = Vec<(OsString, Node)>;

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
    /// Only if it is not saved, to know it again when it has moved. 0 if the filesystem does not say.
    pub born: u64,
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
        static USER: LazyLock<u32> = LazyLock::new(|| rustix::process::geteuid().as_raw());
        let stamp = Stamp::of(stat);
        Self {
            kind: Kind::of(stat),
            // A restored file is ours, and must not run as us where the original ran as another.
            mode: stat.st_mode & if stat.st_uid == *USER { 0o7777 } else { 0o1777 },
            stamp,
            is_settled: is_settled(Duration::from_nanos(stamp.changed), now),
            content: None,
            omission: None,
            born: 0,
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

    /// For two that are not saved: whether they are the same file, under whatever names.
    pub(super) fn is_same_file(&self, other: &Self) -> bool {
        (self.kind, self.stamp.inode, self.born) == (other.kind, other.stamp.inode, other.born)
            && (self.born != 0 || self.is_opaque() || self.stamp.has_same_data(&other.stamp))
    }

    pub fn is_like(&self, other: &Self) -> bool {
        (self.kind, self.mode, self.content) == (other.kind, other.mode, other.content)
    }

    pub fn is_directory(&self) -> bool {
        self.kind == Kind::Directory
    }

    pub fn has_changed_since(&self, time: jiff::Timestamp) -> bool {
        i128::from(self.stamp.changed) > time.as_nanosecond()
    }
}

pub(super) fn find<'a>(entries: &'a [(OsString, Node)], name: &OsStr) -> Option<&'a Node> {
    entries.binary_search_by(|(other, _)| other.as_os_str().cmp(name)).ok().map(|at| &entries[at].1)
}

impl Listing {
    pub(super) fn entries_of(&self, dir: &OsStr) -> &[(OsString, Node)] {
        self.directories.get(dir).map_or(&[], Vec::as_slice)
    }

    pub fn get(&self, path: &Path) -> Option<&Node> {
        match path.parent().zip(path.file_name()) {
            Some((dir, name)) => find(self.entries_of(dir.as_os_str()), name),
            None => Some(&self.top),
        }
    }

    /// Those that are `wanted`, with their paths.
    pub fn select(&self, wanted: impl Fn(&Node) -> bool) -> Vec<(PathBuf, &Node)> {
        let mut found = Vec::from_iter(wanted(&self.top).then(|| (PathBuf::new(), &self.top)));
        for (dir, entries) in &self.directories {
            for (name, node) in entries.iter().filter(|(_, node)| wanted(node)) {
                found.push((Path::new(dir).join(name), node));
            }
        }
        found
    }

    pub(super) fn contents(&self) -> impl Iterator<Item = ObjectId> {
        self.directories.values().flatten().filter_map(|(_, node)| node.content)
    }

    /// The top's node comes first. Then each directory has its path, the number of its entries, and
    /// the name and node of each. A path or a name ends in a NUL. Numbers have 64 bits, little-endian.
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        put_node(&self.top, &mut bytes);
        for (dir, entries) in &self.directories {
            bytes.extend([dir.as_bytes(), b"\0", &(entries.len() as u64).to_le_bytes()].concat());
            for (name, node) in entries {
                bytes.extend([name.as_bytes(), b"\0"].concat());
                put_node(node, &mut bytes);
            }
        }
        bytes
    }

    pub(super) fn load(objects: &Objects, id: ObjectId) -> Result<Self> {
        let mut bytes = Vec::new();
        let read = objects.open(id).and_then(|mut object| object.read_to_end(&mut bytes));
        read.context("cannot read a checkpoint's list of files")?;
        Self::decode(&bytes).ok_or(Error::new("a checkpoint's list of files is damaged"))
    }

    fn decode(mut bytes: &[u8]) -> Option<Self> {
        let rest = &mut bytes;
        let (top, mut directories) = (take_node(rest)?, Vec::new());
        while !rest.is_empty() {
            let (dir, count) = (take_name(rest)?, take_number(rest)? as usize);
            let mut entries = Vec::with_capacity(count.min(rest.len()));
            for _ in 0..count {
                entries.push((take_name(rest)?, take_node(rest)?));
            }
            directories.push((dir, entries));
        }
        Some(Self { top, directories: directories.into_iter().collect() })
    }
}

/// A byte each for its kind, its omission and two flags, then six numbers, and any object's id.
fn put_node(node: &Node, bytes: &mut Vec<u8>) {
    bytes.extend(KINDS.iter().position(|it| *it == node.kind).map(|at| at as u8));
    bytes.extend(OMISSIONS.iter().position(|it| *it == node.omission).map(|at| at as u8));
    bytes.extend([node.is_settled, node.content.is_some()].map(u8::from));
    let Stamp { inode, size, modified, changed } = node.stamp;
    for number in [node.mode.into(), node.born, inode, size, modified, changed] {
        bytes.extend_from_slice(&number.to_le_bytes());
    }
    if let Some(id) = &node.content {
        bytes.extend_from_slice(&id.0);
    }
}

fn take_node(rest: &mut &[u8]) -> Option<Node> {
    let [kind, omission, is_settled, has_content] = take(rest)?;
    let mut number = || take_number(rest);
    Some(Node {
        kind: *KINDS.get(usize::from(kind))?,
        omission: *OMISSIONS.get(usize::from(omission))?,
        is_settled: is_settled == 1,
        mode: number()?.try_into().ok()?,
        born: number()?,
        stamp: Stamp { inode: number()?, size: number()?, modified: number()?, changed: number()? },
        content: if has_content == 1 { Some(ObjectId(take(rest)?)) } else { None },
    })
}

fn take_name(rest: &mut &[u8]) -> Option<OsString> {
    let name = CStr::from_bytes_until_nul(rest).ok()?.to_bytes();
    *rest = &rest[name.len() + 1..];
    Some(OsStr::from_bytes(name).into())
}

fn take_number(rest: &mut &[u8]) -> Option<u64> {
    take(rest).map(u64::from_le_bytes)
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    let (first, after) = rest.split_first_chunk()?;
    *rest = after;
    Some(*first)
}
