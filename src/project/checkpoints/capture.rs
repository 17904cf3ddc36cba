//! Reading a project's files, as far as the limits on size allow.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::io::Errno;

use super::listing::{Listing, Node, Omission, Stamp};
use super::objects::{Incoming, ObjectId};
use super::scan::Scan;
use super::tracked::Tracked;
use crate::error::{Error, Result};
use crate::manifest::CheckpointConfig;
use crate::project::Project;
use crate::project::file_kind::Kind;
use crate::project::findings::Survey;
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
    /// What the result is to be compared with. For each path that it has, its choice of whether to
    /// save that stands, so no marker or pattern that an app has planted since can hide a change.
    pub target: Option<&'a Listing>,
    /// Without this, contents are only hashed.
    pub incoming: Option<&'a Incoming<'a>>,
}

impl Capture<'_> {
    pub fn run(&self) -> Result<Listing> {
        let (root, survey) = (self.project.open()?, self.survey.unwrap_or(&self.project.survey));
        let tracked = Tracked::new(self.project, survey);
        let mut entries = Scan::new(self.project, survey, &tracked, self.target).run(&root)?;
        self.omit_what_is_too_large(&mut entries, &tracked);

        let mut unread = Vec::new();
        for (path, node) in &mut entries {
            // Otherwise each change in `.git` would make a new listing.
            if node.is_opaque() && self.target.is_none() {
                node.stamp = Stamp::default();
            }
            if node.omission.is_some() || !node.kind.has_content() {
                continue;
            }
            let earlier = self.previous.and_then(|previous| previous.0.get(path));
            let earlier = earlier.filter(|it| it.is_settled && it.stamp == node.stamp);
            node.content = earlier.and_then(|it| it.content);
            if node.content.is_none() {
                unread.push((Path::new(path), node));
            }
        }
        threads::share_out(unread, || (), |(), (path, node), _| self.read(&root, path, node))?;
        Ok(Listing(entries.into_iter().collect()))
    }

    /// What git has goes first, and then the largest.
    fn omit_what_is_too_large(&self, entries: &mut [(OsString, Node)], tracked: &Tracked<'_>) {
        let (mut files, mut total) = (Vec::new(), 0u64);
        let omit = |path: &Path, node: &mut Node| {
            let is_committed = tracked.is_unchanged(path, node);
            node.omit(if is_committed { Omission::Committed } else { Omission::TooLarge });
        };
        for (path, node) in entries {
            let (path, size) = (Path::new(path), node.stamp.size);
            let old = self.target.and_then(|target| target.get(path));
            // A file that may be as it was has been counted once already.
            if node.kind != Kind::File || node.omission.is_some() || self.has_old_size(path, node) {
                continue;
            }
            if size > self.config.file_size.0 && old.is_none() {
                omit(path, node);
            } else {
                total = total.saturating_add(size);
                files.push((path, node, old.is_some()));
            }
        }

        let mut room = self.config.size.0 / SHARE_OF_STORE;
        if total <= room {
            return;
        }
        files.sort_by_cached_key(|(path, node, is_in_target)| {
            (!is_in_target, tracked.is_unchanged(path, node), node.stamp.size, *path)
        });
        for (path, node, _) in files {
            match room.checked_sub(node.stamp.size) {
                Some(left) => room = left,
                None => omit(path, node),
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
        match read() {
            Ok(id) => node.content = Some(id),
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
