//! What a checkpoint leaves out, by what it is. `capture` leaves out more, by size.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

use rustix::fs::{AtFlags, OFlags, StatxFlags};

use super::ignored::Ignores;
use super::listing::{Listing, Node, Omission};
use super::tracked::Tracked;
use crate::project::Project;
use crate::project::file_kind::Kind;
use crate::project::findings::Survey;
use crate::project::scan::{DEEPEST, MAX_PATH_BYTES};
use crate::text::{fits_glob, list_entries, stable_hash};
use crate::tree;

const MAX_IGNORED_FILE_BYTES: u64 = 10 << 20;
const MAX_IGNORED_DIRECTORY_BYTES: u64 = 50 << 20;
const MAX_IGNORED_DIRECTORY_ENTRIES: usize = 1000;

/// The ends of files' names, and the patterns for directories.
static BUILD_PRODUCTS: LazyLock<(Vec<&str>, Vec<&str>)> = LazyLock::new(|| {
    let lines = || list_entries(include_str!("../../../share/build-products.txt"));
    let files =
        lines().filter(|line| !line.ends_with('/')).map(|line| line.trim_start_matches('*'));
    (files.collect(), lines().filter_map(|line| line.strip_suffix('/')).collect())
});

pub struct Omissions<'a> {
    survey: &'a Survey,
    pub tracked: Tracked<'a>,
    hidden: HashSet<&'a OsStr>,
    /// The directories that hold those.
    near_hidden: HashSet<&'a OsStr>,
    /// The checkpoint that the project is to be compared with, if any.
    pub target: Option<&'a Listing>,
    /// What that has left out, by inode.
    unsaved: HashMap<u64, &'a Node>,
}

/// A directory, with what it inherits from those above it.
#[derive(Clone, Default)]
pub struct Place {
    pub depth: usize,
    pub ignores: Ignores,
    /// The target has a file where this directory is, so all of it is to be removed.
    pub is_in_the_way: bool,
    pub holds_hidden: bool,
}

pub struct Entry<'a> {
    pub dir: BorrowedFd<'a>,
    pub name: &'a OsStr,
    pub path: &'a Path,
    /// What the target has at that path.
    pub old: Option<&'a Node>,
}

impl<'a> Omissions<'a> {
    pub fn new(project: &'a Project, survey: &'a Survey, target: Option<&'a Listing>) -> Self {
        let hidden = project.survey.hidden.keys().chain(survey.hidden.keys()).chain(&project.ceded);
        let unsaved = target.iter().flat_map(|target| target.select(|it| it.omission.is_some()));
        Self {
            survey,
            tracked: Tracked::new(project, survey),
            near_hidden: hidden.clone().filter_map(|it| it.parent()).map(Path::as_os_str).collect(),
            hidden: hidden.map(|path| path.as_os_str()).collect(),
            target,
            unsaved: unsaved.map(|(_, node)| (node.stamp.inode, node)).collect(),
        }
    }

    pub fn any_hidden_in(&self, dir: &Path) -> bool {
        self.near_hidden.contains(dir.as_os_str())
    }

    /// Marks `node`, if it is to be left out.
    pub fn apply(&self, entry: &Entry<'_>, place: &Place, node: &mut Node) {
        let is_at_home = entry.old.is_some_and(|old| old.stamp.inode == node.stamp.inode);
        let moved = self.unsaved.get(&node.stamp.inode).filter(|it| {
            !is_at_home && it.is_same_file(&Node { born: birth_of(entry.dir, entry.name), ..*node })
        });
        // A file that has taken the place of one is saved if it can be, so that the other can move back.
        let is_newcomer = |old: &&Node| {
            !is_at_home
                && !node.is_directory()
                && old.omission.is_some_and(|it| it != Omission::Hidden)
        };
        // Otherwise the target's choices stand, so that no marker or pattern that an app has
        // planted hides a change.
        let omission = match moved.copied().or(entry.old.filter(|old| !is_newcomer(old))) {
            Some(known) => known.omission,
            None => self.of_new(entry, place, node),
        };
        if let Some(why) = omission {
            node.omit(why);
            node.born = birth_of(entry.dir, entry.name);
        }
    }

    fn of_new(&self, entry: &Entry<'_>, place: &Place, node: &Node) -> Option<Omission> {
        let (&Entry { dir, name, path, .. }, is_directory) = (entry, node.is_directory());
        if place.holds_hidden && self.hidden.contains(path.as_os_str()) {
            return Some(Omission::Hidden);
        }
        if is_directory && (place.depth >= DEEPEST || path.as_os_str().len() > MAX_PATH_BYTES) {
            return Some(Omission::Unreadable);
        }
        if place.is_in_the_way {
            return None;
        }
        if name == ".git" || (is_directory && self.survey.other_repositories.contains(path)) {
            // A repository that is new below the top is undone with the files around it.
            return (self.target.is_none() || place.depth == 0).then_some(Omission::Repository);
        }

        let (files, directories) = &*BUILD_PRODUCTS;
        let is_product = match is_directory {
            true => directories.iter().any(|it| fits_glob(it.as_bytes(), name.as_bytes())),
            false => files.iter().any(|end| name.as_bytes().ends_with(end.as_bytes())),
        };
        let is_large = node.kind == Kind::File && node.stamp.size > MAX_IGNORED_FILE_BYTES;
        let is_ignored =
            (is_directory || is_product || is_large) && place.ignores.has(path, is_directory);
        let is_tree = is_directory && self.survey.dependency_trees.contains(&stable_hash(path));
        if !(is_ignored || is_tree) || self.tracked.has(path) || self.tracked.holds_work_tree(path)
        {
            None
        } else if is_tree || is_product {
            Some(Omission::Built)
        } else if is_directory && is_small(dir, name) {
            None
        } else {
            Some(Omission::TooLarge)
        }
    }
}

/// For [`Node::born`].
pub fn birth_of(dir: BorrowedFd<'_>, name: &OsStr) -> u64 {
    let stat = rustix::fs::statx(dir, name, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::BTIME);
    let time =
        stat.ok().filter(|it| it.stx_mask & StatxFlags::BTIME.bits() != 0).map(|it| it.stx_btime);
    time.map_or(0, |it| {
        (it.tv_sec as u64).wrapping_mul(1_000_000_000).wrapping_add(it.tv_nsec.into())
    })
}

/// Files that are too large by themselves do not count.
fn is_small(parent: BorrowedFd<'_>, name: &OsStr) -> bool {
    let Ok(dir) = tree::open_below(parent, name.as_ref(), OFlags::DIRECTORY) else { return true };
    let (mut entries, mut bytes, mut is_small) = (0, 0, true);
    let _ = tree::walk(dir, |found| {
        let size = found.stat.st_size as u64;
        entries += 1;
        bytes += if size <= MAX_IGNORED_FILE_BYTES { size } else { 0 };
        is_small = entries <= MAX_IGNORED_DIRECTORY_ENTRIES && bytes <= MAX_IGNORED_DIRECTORY_BYTES;
        if is_small { Ok(true) } else { Err(io::ErrorKind::FileTooLarge.into()) }
    });
    is_small
}
