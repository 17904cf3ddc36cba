//! Listing a project. No file is read here.

use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{AtFlags, OFlags, RawDir};
use rustix::io::Errno;

use super::ignored::IGNORE_FILE;
use super::listing::{Entries, Listing, Node, Omission, Stamp, find};
use super::omissions::{Entry, Omissions, Place};
use crate::error::{Context, Error, Result};
use crate::project::Project;
use crate::project::listings::has_faithful_stamps;
use crate::text::shown_briefly;
use crate::{threads, tree};

const MAX_ENTRIES: usize = 1_000_000;

struct Scan<'a> {
    project: &'a Project,
    omissions: &'a Omissions<'a>,
    previous: Option<&'a Listing>,
    now: Duration,
    count: AtomicUsize,
}

/// A directory that is still to be opened.
struct Pending {
    parent: Arc<OwnedFd>,
    path: PathBuf,
    place: Place,
}

/// One thread's part.
#[derive(Default)]
struct Findings {
    directories: Vec<(OsString, Entries)>,
    unreadable: Vec<PathBuf>,
}

/// A directory that has kept its stamp since `previous` has the names that it had then.
pub fn scan(
    project: &Project,
    omissions: &Omissions<'_>,
    previous: Option<&Listing>,
) -> Result<Listing> {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default();
    let (scan, root) =
        (Scan { project, omissions, previous, now, count: 0.into() }, project.open()?);
    let top = Node::of(&rustix::fs::fstat(&root).context("cannot list the project")?, now);
    let first = Pending { parent: Arc::new(root), path: PathBuf::new(), place: Place::default() };
    let visit =
        |findings: &mut Findings, next, pending: &mut _| scan.visit(next, findings, pending);
    let mut parts = threads::share_out(vec![first], Findings::default, visit)?;

    let directories = parts.iter_mut().flat_map(|part| part.directories.drain(..)).collect();
    let mut listing = Listing { top, directories };
    for path in parts.iter().flat_map(|part| &part.unreadable) {
        let siblings = path.parent().and_then(|dir| listing.directories.get_mut(dir.as_os_str()));
        let own = siblings.into_iter().flatten().find(|(name, _)| path.file_name() == Some(name));
        own.into_iter().for_each(|(_, node)| node.omit(Omission::Unreadable));
    }
    Ok(listing)
}

impl Scan<'_> {
    fn visit(
        &self,
        next: Pending,
        findings: &mut Findings,
        pending: &mut Vec<Pending>,
    ) -> Result<()> {
        let Pending { parent, mut path, mut place } = next;
        let name = path.file_name().unwrap_or_default();
        let opened = tree::open_below(parent, name.as_ref(), OFlags::DIRECTORY);
        let (dir, mut entries) = match opened
            .and_then(|dir| self.list(&dir, &path).map(|it| (dir, it)))
        {
            Ok((dir, entries)) => (Arc::new(dir), entries),
            // The first three mean that it has just been removed or replaced.
            Err(
                Errno::NOENT
                | Errno::NOTDIR
                | Errno::LOOP
                | Errno::ACCESS
                | Errno::PERM
                | Errno::NOTCONN
                | Errno::STALE,
            ) if place.depth > 0 => {
                findings.unreadable.push(path);
                return Ok(());
            }
            Err(Errno::FBIG) => {
                return Err(Error::new(format!("the project has more than {MAX_ENTRIES} files"))
                    .hint("remove the directory that holds most of them, or have git ignore it"));
            }
            Err(error) => {
                let dir = shown_briefly(self.project.root.join(path));
                return Err(Error::io(format!("cannot list {dir}"), error));
            }
        };

        if find(&entries, ".git".as_ref()).is_some() {
            place.ignores.enter_work_tree(self.project, &path);
        }
        if find(&entries, IGNORE_FILE.as_ref()).is_some() {
            place.ignores.read_file_in(dir.as_fd(), &path);
        }
        place.holds_hidden = self.omissions.any_hidden_in(&path);
        let own_path = path.clone().into_os_string();
        let old = self.omissions.target.map_or(&[][..], |target| target.entries_of(&own_path));
        for (name, node) in &mut entries {
            path.as_mut_os_string().clone_from(&own_path);
            path.push(&name);
            let entry = Entry { dir: dir.as_fd(), name, path: &path, old: find(old, name) };
            self.omissions.apply(&entry, &place, node);
            if node.is_directory() && node.omission.is_none() {
                let mut place = Place { depth: place.depth + 1, ..place.clone() };
                place.ignores.covers_all = place.ignores.has(&path, true);
                place.is_in_the_way |= entry.old.is_some_and(|old| !old.is_directory());
                pending.push(Pending { parent: dir.clone(), path: path.clone(), place });
            }
        }
        findings.directories.push((own_path, entries));
        Ok(())
    }

    fn list(&self, dir: &OwnedFd, path: &Path) -> rustix::io::Result<Entries> {
        let stat = |name: OsString| {
            let stat = rustix::fs::statat(dir, &name, AtFlags::SYMLINK_NOFOLLOW)?;
            Ok((name, Node::of(&stat, self.now)))
        };
        if let Some(known) = self.known_entries(dir, path) {
            let mut entries = Vec::with_capacity(known.len());
            entries.extend(known.iter().map_while(|(name, _)| stat(name.clone()).ok()));
            // Unlocking an encrypted directory changes all its names, and not its stamp.
            if entries.len() == known.len() {
                return self.count(entries.len()).map(|()| entries);
            }
        }
        let names = names_in(dir)?;
        self.count(names.len())?;
        names.into_iter().map(stat).filter(|it| !matches!(it, Err(Errno::NOENT))).collect()
    }

    fn known_entries(&self, dir: &OwnedFd, path: &Path) -> Option<&[(OsString, Node)]> {
        let (previous, node) = self.previous.and_then(|it| Some((it, it.get(path)?)))?;
        let is_unchanged = node.is_settled
            && rustix::fs::fstat(dir).is_ok_and(|stat| Stamp::of(&stat) == node.stamp)
            && has_faithful_stamps(dir.as_fd());
        is_unchanged.then(|| previous.entries_of(path.as_os_str()))
    }

    fn count(&self, more: usize) -> rustix::io::Result<()> {
        let count = self.count.fetch_add(more, Ordering::Relaxed) + more;
        if count > MAX_ENTRIES { Err(Errno::FBIG) } else { Ok(()) }
    }
}

/// In order. It stops just past the limit.
fn names_in(dir: &OwnedFd) -> rustix::io::Result<Vec<OsString>> {
    let (mut buffer, mut names) = ([MaybeUninit::uninit(); 32 << 10], Vec::new());
    let mut listed = RawDir::new(dir, &mut buffer);
    while let Some(entry) = listed.next() {
        match entry?.file_name().to_bytes() {
            b"." | b".." => {}
            _ if names.len() > MAX_ENTRIES => return Ok(names),
            name => names.push(OsStr::from_bytes(name).to_owned()),
        }
    }
    names.sort_unstable();
    // A name that is replaced meanwhile can be listed twice.
    names.dedup();
    Ok(names)
}
