//! Listing a project, and choosing what in it is not to be saved. No file is read here.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{AtFlags, OFlags, RawDir};
use rustix::io::Errno;

use super::ignored::{IGNORE_FILE, Ignores};
use super::listing::{Listing, Node, Omission};
use super::tracked::Tracked;
use crate::error::{Context, Error, Result};
use crate::project::Project;
use crate::project::file_kind::Kind;
use crate::project::findings::Survey;
use crate::project::scan::{DEEPEST, MAX_PATH_BYTES};
use crate::text::{fits_glob, list_entries, shown_briefly, stable_hash};
use crate::{threads, tree};

const MAX_ENTRIES: usize = 1_000_000;
const MAX_IGNORED_FILE_BYTES: u64 = 10 << 20;
const MAX_IGNORED_DIRECTORY_BYTES: u64 = 50 << 20;
const MAX_IGNORED_DIRECTORY_ENTRIES: usize = 1000;

/// The names of files, and of directories.
static BUILD_PRODUCTS: LazyLock<(Vec<&str>, Vec<&str>)> = LazyLock::new(|| {
    let lines = || list_entries(include_str!("../../../share/build-products.txt"));
    let files = lines().filter(|line| !line.ends_with('/'));
    (files.collect(), lines().filter_map(|line| line.strip_suffix('/')).collect())
});

pub struct Scan<'a> {
    project: &'a Project,
    survey: &'a Survey,
    tracked: &'a Tracked<'a>,
    /// As in [`super::capture::Capture`].
    target: Option<&'a Listing>,
    hidden: HashSet<&'a OsStr>,
    now: Duration,
    count: AtomicUsize,
}

/// A directory that is still to be opened.
struct Pending {
    parent: Arc<OwnedFd>,
    path: PathBuf,
    node: Node,
    place: Place,
}

/// What a directory inherits from those above it.
#[derive(Clone, Default)]
struct Place {
    depth: usize,
    ignores: Ignores,
    /// The target has a file where this directory is, so all of it is to be removed.
    is_in_the_way: bool,
}

type Entries = Vec<(OsString, Node)>;

impl<'a> Scan<'a> {
    pub fn new(
        project: &'a Project,
        survey: &'a Survey,
        tracked: &'a Tracked<'a>,
        target: Option<&'a Listing>,
    ) -> Self {
        let hidden = project.survey.hidden.keys().chain(survey.hidden.keys()).chain(&project.ceded);
        Self {
            project,
            survey,
            tracked,
            target,
            hidden: hidden.map(|path| path.as_os_str()).collect(),
            now: UNIX_EPOCH.elapsed().unwrap_or_default(),
            count: 0.into(),
        }
    }

    pub fn run(&self, root: &OwnedFd) -> Result<Entries> {
        let step = "cannot list the project";
        let node = Node::of(&rustix::fs::fstat(root).context(step)?, self.now);
        let parent = Arc::new(root.try_clone().context(step)?);
        let top = Pending { parent, path: PathBuf::new(), node, place: Place::default() };
        let visit =
            |entries: &mut Entries, next, pending: &mut _| self.visit(next, entries, pending);
        Ok(threads::share_out(vec![top], Entries::new, visit)?.into_iter().flatten().collect())
    }

    fn visit(
        &self,
        next: Pending,
        entries: &mut Entries,
        pending: &mut Vec<Pending>,
    ) -> Result<()> {
        let Pending { parent, path, mut node, mut place } = next;
        let name = path.file_name().unwrap_or_default();
        let opened = tree::open_below(parent, name.as_ref(), OFlags::DIRECTORY);
        let (dir, found) = match opened.and_then(|dir| self.list(&dir).map(|it| (dir, it))) {
            Ok((dir, found)) => (Arc::new(dir), found),
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(()),
            Err(Errno::ACCESS | Errno::PERM | Errno::NOTCONN | Errno::STALE) if place.depth > 0 => {
                node.omit(Omission::Unreadable);
                entries.push((path.into(), node));
                return Ok(());
            }
            Err(Errno::FBIG) => {
                return Err(Error::new(format!("the project has more than {MAX_ENTRIES} files"))
                    .hint("have git ignore the directory that holds most of them"));
            }
            Err(error) => {
                let dir = shown_briefly(self.project.root.join(path));
                return Err(Error::io(format!("cannot list {dir}"), error));
            }
        };

        if found.iter().any(|(name, _)| name == ".git") {
            place.ignores = Ignores::of_work_tree(self.project, &path);
        }
        if found.iter().any(|(name, _)| name == IGNORE_FILE) {
            place.ignores.read_file_in(dir.as_fd(), &path);
        }
        for (name, mut node) in found {
            let path = path.join(&name);
            let old = self.target.and_then(|target| target.get(&path));
            let omission = match old {
                Some(old) => old.omission,
                None => self.omission(dir.as_fd(), (&path, &name), &node, &place),
            };
            if let Some(why) = omission {
                node.omit(why);
            } else if node.is_directory() {
                let mut place = Place { depth: place.depth + 1, ..place.clone() };
                place.ignores.covers_all = place.ignores.has(&path, true);
                place.is_in_the_way |= old.is_some_and(|old| !old.is_directory());
                pending.push(Pending { parent: dir.clone(), path, node, place });
                continue;
            }
            entries.push((path.into(), node));
        }
        entries.push((path.into(), node));
        Ok(())
    }

    fn list(&self, dir: &OwnedFd) -> rustix::io::Result<Entries> {
        let (mut buffer, mut found) = (Vec::with_capacity(32 << 10), Vec::new());
        let mut names = RawDir::new(dir, buffer.spare_capacity_mut());
        while let Some(entry) = names.next() {
            let entry = entry?;
            let name = entry.file_name();
            if name == c"." || name == c".." {
                continue;
            }
            if self.count.fetch_add(1, Ordering::Relaxed) >= MAX_ENTRIES {
                return Err(Errno::FBIG);
            }
            match rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) => {}
                stat => found
                    .push((OsStr::from_bytes(name.to_bytes()).into(), Node::of(&stat?, self.now))),
            }
        }
        Ok(found)
    }

    fn omission(
        &self,
        dir: BorrowedFd<'_>,
        (path, name): (&Path, &OsStr),
        node: &Node,
        place: &Place,
    ) -> Option<Omission> {
        if self.hidden.contains(path.as_os_str()) {
            return Some(Omission::Hidden);
        }
        let is_directory = node.is_directory();
        if is_directory && (place.depth >= DEEPEST || path.as_os_str().len() > MAX_PATH_BYTES) {
            return Some(Omission::Unreadable);
        }
        if place.is_in_the_way {
            return None;
        }
        if name == ".git" || (is_directory && self.survey.other_repositories.contains(path)) {
            // A repository that is new below the top goes with the files around it.
            return (self.target.is_none() || place.depth == 0).then_some(Omission::Repository);
        }

        let products = if is_directory { &BUILD_PRODUCTS.1 } else { &BUILD_PRODUCTS.0 };
        let is_product = products.iter().any(|it| fits_glob(it.as_bytes(), name.as_bytes()));
        let is_large = node.kind == Kind::File && node.stamp.size > MAX_IGNORED_FILE_BYTES;
        let is_ignored =
            (is_directory || is_product || is_large) && place.ignores.has(path, is_directory);
        let is_tree = is_directory && self.survey.dependency_trees.contains(&stable_hash(path));
        if !(is_ignored || is_tree) || self.tracked.has(path) {
            None
        } else if is_tree || is_product {
            Some(Omission::Built)
        } else if is_directory && (self.tracked.holds_work_tree(path) || is_small(dir, name)) {
            None
        } else {
            Some(Omission::TooLarge)
        }
    }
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
