//! What earlier searches of a project found in each directory, so that one which has not changed
//! need not be read again.
//!
//! The kernel stamps a directory whenever a name in it comes or goes, and no process can set that
//! stamp. The listings are among appbox's own files, which no box sees.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{AtFlags, Mode, OFlags, StatxAttributes, StatxFlags};

use super::findings::stamp;
use crate::policy::Kind;
use crate::tree;

/// ext4, XFS, Btrfs, tmpfs, F2FS, ZFS and bcachefs. On another, such as NFS, FUSE or an overlay, a
/// directory can change and keep its stamp.
const FAITHFUL_FILESYSTEMS: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0xf2f5_2010, 0x2fc1_2fc1, 0xca45_1a4e];
/// Two changes within one tick of the clock get the same stamp.
const TICK: Duration = Duration::from_millis(100);
const TICK_OF_WHOLE_SECONDS: Duration = Duration::from_secs(2);
/// In names read. Below it, saving takes longer than it spares.
const WORTH_SAVING: usize = 2000;
const NAMES_PER_DIRECTORY_OPENED: usize = 10;
const MAX_FILES: usize = 32;
const MAX_FILE_BYTES: u64 = 256 << 20;
const KINDS: [Kind; 3] = [Kind::File, Kind::Directory, Kind::Symlink];

pub type Entries = Vec<(OsString, Kind)>;

pub fn has_faithful_stamps(file: BorrowedFd<'_>) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|stat| FAITHFUL_FILESYSTEMS.contains(&(stat.f_type as u32)))
}

/// Whether a change after `now` is sure to get a later stamp than `changed`.
pub fn is_settled(changed: Duration, now: Duration) -> bool {
    changed + if changed.subsec_nanos() == 0 { TICK_OF_WHOLE_SECONDS } else { TICK } < now
}

#[derive(Clone, Copy)]
pub struct Version {
    device: u64,
    inode: u64,
    changed: Duration,
}

impl Version {
    /// Of `dir` itself, if `name` is empty.
    pub fn of(dir: BorrowedFd<'_>, name: &OsStr) -> Option<Self> {
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH | AtFlags::NO_AUTOMOUNT;
        let stat = rustix::fs::statx(dir, name, flags, StatxFlags::INO | StatxFlags::CTIME).ok()?;
        // Unlocking one changes all its names.
        (!stat.stx_attributes.contains(StatxAttributes::ENCRYPTED)).then_some(Self {
            device: rustix::fs::makedev(stat.stx_dev_major, stat.stx_dev_minor),
            inode: stat.stx_ino,
            changed: Duration::new(stat.stx_ctime.tv_sec.try_into().ok()?, stat.stx_ctime.tv_nsec),
        })
    }

    fn bytes(self) -> [[u8; 8]; 3] {
        [self.device, self.inode, self.changed.as_nanos() as u64].map(u64::to_le_bytes)
    }
}

/// The file for one project under one set of rules: listings, one after another.
pub struct Saved {
    file: PathBuf,
    bytes: Vec<u8>,
    /// From before any directory is looked at.
    now: Duration,
}

impl Saved {
    /// `key` is all that decides which names matter. This build of appbox is added to it.
    pub fn load(dir: &Path, key: &impl serde::Serialize) -> Option<Self> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let program = rustix::fs::open("/proc/self/exe", flags, Mode::empty()).ok()?;
        let build = stamp(program.as_fd(), "".as_ref())?;
        let file = dir.join(tree::sha256(&serde_json::to_vec(&(build, key)).ok()?[..]).ok()?);
        let bytes = tree::open_trusted(&file).and_then(|it| tree::read_limited(it, MAX_FILE_BYTES));
        Some(Self { file, bytes: bytes.unwrap_or_default(), now: UNIX_EPOCH.elapsed().ok()? })
    }

    /// By the directory's path in the project.
    pub fn index(&self) -> HashMap<&[u8], Listing<'_>> {
        let mut rest = &self.bytes[..];
        let listings: Vec<_> = std::iter::from_fn(|| Listing::take_from(&mut rest)).collect();
        listings.into_iter().collect()
    }

    /// If that fails, the next search is only slower.
    pub fn replace(&self, notes: &[Notes<'_>]) {
        let kept = notes.iter().flat_map(|notes| &notes.kept);
        let effort: usize = notes.iter().map(|notes| notes.effort).sum();
        if effort < WORTH_SAVING.max(kept.clone().count()) {
            return;
        }
        let parts: Vec<&[u8]> =
            kept.copied().chain(notes.iter().map(|notes| &notes.new[..])).collect();
        let _ = tree::write_atomically(&self.file, &parts.concat(), 0o600);
        self.file.parent().into_iter().for_each(remove_oldest);
    }
}

fn remove_oldest(dir: &Path) {
    tree::sweep_drafts(dir);
    let files = std::fs::read_dir(dir).into_iter().flatten().flatten();
    let mut files: Vec<_> = files
        .filter_map(|file| Some((file.metadata().ok()?.modified().ok()?, file.path())))
        .collect();
    files.sort();
    files.iter().rev().skip(MAX_FILES).for_each(|(_, file)| drop(std::fs::remove_file(file)));
}

/// Stored as three fields, each after its length: the path, the version, and the entries that
/// matter. An entry is its kind, its name and a slash.
#[derive(Clone, Copy)]
pub struct Listing<'a> {
    stored: &'a [u8],
    version: &'a [u8],
    entries: &'a [u8],
}

impl<'a> Listing<'a> {
    fn take_from(rest: &mut &'a [u8]) -> Option<(&'a [u8], Self)> {
        let start = *rest;
        let mut field = || {
            let (length, after) = rest.split_first_chunk()?;
            let (field, after) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            *rest = after;
            Some(field)
        };
        let (path, version, entries) = (field()?, field()?, field()?);
        Some((path, Self { stored: &start[..start.len() - rest.len()], version, entries }))
    }

    pub fn is_of(&self, version: Option<Version>) -> bool {
        version.is_some_and(|version| version.bytes().as_flattened() == self.version)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn entries(&self) -> Option<Entries> {
        let entry = |stored: &[u8]| {
            let (kind, name) = stored.strip_suffix(b"/")?.split_first()?;
            Some((OsStr::from_bytes(name).into(), *KINDS.get(usize::from(*kind))?))
        };
        self.entries.split_inclusive(|byte| *byte == b'/').map(entry).collect()
    }
}

/// What one thread of a search has for the next file.
#[derive(Default)]
pub struct Notes<'a> {
    kept: Vec<&'a [u8]>,
    new: Vec<u8>,
    effort: usize,
    /// The last device, and whether its stamps can be relied on.
    faithful: Option<(u64, bool)>,
}

impl<'a> Notes<'a> {
    pub fn keep(&mut self, listing: Listing<'a>) {
        self.kept.push(listing.stored);
    }

    /// Whether any change from now on is sure to give `dir` another version.
    pub fn can_rely_on(&mut self, saved: &Saved, dir: BorrowedFd<'_>, version: Version) -> bool {
        let known = self.faithful.filter(|(device, _)| *device == version.device);
        let is_faithful =
            known.map_or_else(|| has_faithful_stamps(dir), |(_, is_faithful)| is_faithful);
        self.faithful = Some((version.device, is_faithful));
        is_faithful && is_settled(version.changed, saved.now)
    }

    /// `entries` are those that matter, of `names` in all.
    pub fn add(&mut self, path: &Path, version: Version, entries: &Entries, names: usize) {
        let mut stored = Vec::new();
        for (name, kind) in entries {
            stored.extend(KINDS.iter().position(|known| known == kind).map(|at| at as u8));
            stored.extend(name.as_bytes().iter().chain(b"/"));
        }
        for field in [path.as_os_str().as_bytes(), version.bytes().as_flattened(), &stored] {
            self.new.extend((field.len() as u32).to_le_bytes());
            self.new.extend(field);
        }
        self.effort += names + NAMES_PER_DIRECTORY_OPENED;
    }
}
