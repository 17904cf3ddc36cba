//! Reading a project's files, as far as the limits on size allow.

use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::io::Errno;

use super::listing::{Listing, Node, Omission, Stamp, find};
use super::objects::{Incoming, ObjectId};
use super::omissions::{Omissions, birth_of};
use super::scan::scan;
use super::tracked::Tracked;
use crate::error::{Error, Result};
use crate::manifest::CheckpointConfig;
use crate::project::Project;
use crate::project::file_kind::Kind;
use crate::project::findings::Survey;
use crate::project::listings::has_faithful_stamps;
use crate::sys::fs::is_open_for_writing;
use crate::text::shown_briefly;
use crate::{threads, tree};

/// One checkpoint may take this part of the store.
const SHARE_OF_STORE: u64 = 4;

pub struct Capture<'a> {
    pub project: &'a Project,
    /// A search of it that is newer than the launch's.
    pub survey: Option<&'a Survey>,
    pub config: &'a CheckpointConfig,
    /// A file that has kept its stamp since this listing is not read again.
    pub previous: Option<&'a Listing>,
    /// What the result is to be compared with.
    pub target: Option<&'a Listing>,
    /// Without this, contents are only hashed.
    pub incoming: Option<&'a Incoming<'a>>,
}

impl Capture<'_> {
    pub fn run(&self) -> Result<Listing> {
        let (root, survey) = (self.project.open()?, self.survey.unwrap_or(&self.project.survey));
        let omissions = Omissions::new(self.project, survey, self.target);
        let mut listing = scan(self.project, &omissions, self.previous)?;
        self.omit_what_is_too_large(&root, &mut listing, &omissions.tracked);

        let mut unread = Vec::new();
        for (dir, entries) in &mut listing.directories {
            let previous = self.previous.map_or(&[][..], |previous| previous.entries_of(dir));
            for (at, (name, node)) in entries.iter_mut().enumerate() {
                // Otherwise each change in `.git` would make a new listing.
                if node.is_opaque() && self.target.is_none() {
                    node.stamp = Stamp { inode: node.stamp.inode, ..Stamp::default() };
                }
                if node.omission.is_some() || !node.kind.has_content() {
                    continue;
                }
                let in_place = previous.get(at).filter(|it| it.0 == *name).map(|it| &it.1);
                let earlier = in_place.or_else(|| find(previous, name));
                node.content = earlier
                    .filter(|it| it.is_settled && it.stamp == node.stamp)
                    .and_then(|it| it.content);
                if node.content.is_none() {
                    unread.push((Path::new(dir).join(name), node));
                }
            }
        }
        threads::share_out(unread, || (), |(), (path, node), _| self.read(&root, &path, node))?;
        Ok(listing)
    }

    /// What git has goes first, and then the largest.
    fn omit_what_is_too_large(&self, root: &OwnedFd, listing: &mut Listing, tracked: &Tracked<'_>) {
        let (largest, mut room) = (self.config.file_size.0, self.config.size.0 / SHARE_OF_STORE);
        let is_wanted = |node: &Node| node.kind == Kind::File && node.omission.is_none();
        let sizes = || {
            listing
                .directories
                .values()
                .flatten()
                .filter(|it| is_wanted(&it.1))
                .map(|it| it.1.stamp.size)
        };
        if sizes().all(|size| size <= largest) && sizes().fold(0, u64::saturating_add) <= room {
            return;
        }

        let mut files = Vec::new();
        for (dir, entries) in &mut listing.directories {
            for (name, node) in entries.iter_mut().filter(|it| is_wanted(&it.1)) {
                let path = Path::new(dir).join(name);
                // A file that may be as it was has been counted once already.
                if !self.has_old_size(&path, node) {
                    let is_new = self.target.is_none_or(|target| target.get(&path).is_none());
                    files.push((is_new, tracked.is_unchanged(&path, node), path, node));
                }
            }
        }
        files.sort_by_key(|(is_new, is_committed, _, node)| {
            (*is_new, *is_committed, node.stamp.size)
        });
        for (is_new, is_committed, path, node) in files {
            match room.checked_sub(node.stamp.size) {
                Some(left) if node.stamp.size <= largest || !is_new => room = left,
                _ => {
                    node.omit(if is_committed { Omission::Committed } else { Omission::TooLarge });
                    let parent = tree::parent_below(root, &path);
                    node.born = parent.map_or(0, |(dir, name)| birth_of(dir.as_fd(), name));
                }
            }
        }
    }

    fn has_old_size(&self, path: &Path, node: &Node) -> bool {
        let old = self.target.and_then(|target| target.get(path));
        old.is_some_and(|old| old.stamp.size == node.stamp.size)
    }

    fn read(&self, root: &OwnedFd, path: &Path, node: &mut Node) -> Result<()> {
        // The file may be growing.
        let size = node.stamp.size;
        let open = || tree::content_below(root, path).map(|content| content.take(size));
        let hash = || ObjectId::of(open()?, io::sink());
        let read = || match self.incoming {
            None => hash(),
            Some(incoming) => match self.has_old_size(path, node).then(hash).transpose()? {
                Some(id) if incoming.has(id) => Ok(id),
                _ => incoming.add(open()?, size),
            },
        };
        // Whoever has it mapped can go on writing, and leave its stamp as it is.
        let is_open = self.incoming.is_some()
            && tree::open_file_below(root, path).is_ok_and(|(file, _)| {
                has_faithful_stamps(file.as_fd()) && is_open_for_writing(file)
            });
        match read() {
            Ok(id) => (node.content, node.is_settled) = (Some(id), node.is_settled && !is_open),
            Err(error) if is_about_one_file(&error) => node.omit(Omission::Unreadable),
            Err(error) => {
                let verb = if self.incoming.is_some() { "save" } else { "read" };
                return Err(Error::io(format!("cannot {verb} {}", shown_briefly(path)), error));
            }
        }
        Ok(())
    }
}

/// It is another user's, or has just been replaced.
fn is_about_one_file(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied)
        || matches!(Errno::from_io_error(error), Some(Errno::LOOP | Errno::NOTDIR | Errno::NXIO))
}
