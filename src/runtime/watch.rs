//! Noticing when the host replaces a covered file, which takes the cover away with it, and
//! when a mount point goes from the app's home.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::anchors::Anchor;
use super::covers::Handles;
use crate::error::Result;
use crate::plan::{Cover, Plan};
use crate::sys::fs::signal_on_new_names;
use crate::tree;

/// For when a directory cannot be watched, and the longest that a check is ever put off.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const SHORTEST_REST: Duration = Duration::from_millis(2);
/// Leaves room for everything else under the usual limit of 1024 descriptors.
const MOST_WATCHES: usize = 768;

/// Call [`Self::notice_change`] on SIGIO, and [`Self::check`] once [`Self::due`] has passed.
pub struct Watcher<'a> {
    plan: &'a Plan,
    anchors: Vec<Anchor<'a>>,
    /// Each directory above a cover or an anchor, and if it is being watched, its inode.
    watches: BTreeMap<PathBuf, Option<(u64, OwnedFd)>>,
    due: Option<Instant>,
    rests_until: Instant,
}

impl<'a> Watcher<'a> {
    /// Start it before the covers are laid, so that no change falls in between.
    pub fn new(plan: &'a Plan) -> Self {
        let above = plan.covers.iter().filter(|cover| cover.path != cover.root);
        let directories =
            above.flat_map(|cover| cover.parents().into_iter().chain([cover.root.as_path()]));
        let anchors = Anchor::all(plan);
        let in_home = anchors.iter().flat_map(|anchor| anchor.directories.clone());
        let watches =
            directories.map(PathBuf::from).chain(in_home).map(|dir| (dir, None)).collect();
        let mut watcher = Self { plan, anchors, watches, due: None, rests_until: Instant::now() };
        watcher.renew_watches();
        watcher
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    pub fn notice_change(&mut self) {
        self.due = Some(self.rests_until);
    }

    /// Fails if a mount has gone. The first time must be before the app starts.
    pub fn check_anchors(&mut self, handles: &Handles) -> Result<()> {
        self.anchors.iter_mut().try_for_each(|anchor| anchor.check(handles))
    }

    /// Puts back every cover that has gone.
    pub fn check(&mut self, handles: &Handles) -> Result<()> {
        let started = Instant::now();
        self.due = None;
        self.renew_watches();
        self.check_anchors(handles)?;
        let bare: Vec<&Cover> =
            self.plan.covers.iter().filter(|cover| handles.is_bare(cover)).collect();
        // A build can change a watched directory thousands of times a second.
        self.rests_until =
            Instant::now() + (started.elapsed() * 4).clamp(SHORTEST_REST, POLL_INTERVAL);
        if bare.is_empty() { Ok(()) } else { handles.lay_from_outside(self.plan, &bare) }
    }

    fn renew_watches(&mut self) {
        let mut complete = self.watches.len() <= MOST_WATCHES;
        for (path, watch) in self.watches.iter_mut().take(MOST_WATCHES) {
            let inode = path.symlink_metadata().ok().map(|meta| meta.ino());
            if inode.is_some() && inode == watch.as_ref().map(|(inode, _)| *inode) {
                continue;
            }
            *watch = None;
            match tree::open_real(path, OFlags::DIRECTORY) {
                Ok(dir) if signal_on_new_names(dir.as_fd()).is_ok() => {
                    *watch = rustix::fs::fstat(&dir).ok().map(|stat| (stat.st_ino, dir));
                }
                // The watch on its parent tells when it is back.
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {}
                _ => complete = false,
            }
        }
        if !complete {
            self.due = Some(Instant::now() + POLL_INTERVAL);
        }
    }
}
