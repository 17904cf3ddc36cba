//! Noticing when the host replaces a masked file, which takes the mask away with it, when a new
//! secret file turns up, and when a mount point goes from the app's home.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::OFlags;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::home_mounts::Anchor;
use super::new_secrets::NewSecrets;
use crate::error::Result;
use crate::plan::{Mask, Plan};
use crate::sandbox::mount::masks::Handles;
use crate::sys::fs::signal_on_changes;
use crate::tree;

/// For when a directory cannot be watched, and the longest that a check is ever put off.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(2);

#[derive(Default)]
struct Watch {
    inode: Option<u64>,
    /// For dnotify. A directory that inotify watches has none.
    dir: Option<OwnedFd>,
}

/// Call [`Self::notice_change`] on SIGIO or when [`Self::overflow`] is readable, and
/// [`Self::check`] once [`Self::due`] has passed.
pub struct Watcher<'a> {
    plan: &'a Plan,
    anchors: Vec<Anchor<'a>>,
    /// The project's comes first.
    new_secrets: Vec<NewSecrets<'a>>,
    /// Each directory above a mask or an anchor.
    watches: BTreeMap<PathBuf, Watch>,
    /// Those of them in which writes matter too, and not only names.
    watched_for_writes: BTreeSet<PathBuf>,
    /// inotify, for those that there are no descriptors for. Closing it is slow, so it comes second.
    overflow: Option<OwnedFd>,
    due: Option<Instant>,
    rests_until: Instant,
    /// Something has changed since the last check.
    has_news: bool,
}

impl<'a> Watcher<'a> {
    pub fn new(plan: &'a Plan, new_secrets: Vec<NewSecrets<'a>>) -> Self {
        let (anchors, now) = (Anchor::all(plan), Instant::now());
        Self {
            plan,
            anchors,
            new_secrets,
            watches: BTreeMap::new(),
            watched_for_writes: BTreeSet::new(),
            overflow: None,
            due: None,
            rests_until: now,
            has_news: false,
        }
    }

    /// In the process that is to get the signals.
    pub(super) fn start(&mut self) {
        let in_home = self.anchors.iter().flat_map(|anchor| anchor.directories.clone());
        let top = self.new_secrets.iter().map(|secrets| secrets.root().to_owned());
        self.watches.extend(in_home.chain(top).map(|dir| (dir, Watch::default())));
        for mask in self.plan.masks.iter().filter(|mask| !mask.how.is_copy()) {
            watch_above(mask, &mut self.watches);
        }
        // For what has changed since the project was searched.
        self.due = Some(Instant::now());
    }

    pub(super) fn due(&self) -> Option<Instant> {
        self.due
    }

    pub(super) fn overflow(&self) -> Option<BorrowedFd<'_>> {
        self.overflow.as_ref().map(AsFd::as_fd)
    }

    pub(super) fn notice_change(&mut self) {
        if let Some(events) = &self.overflow {
            while rustix::io::read(events, &mut [0; 4096]).is_ok() {}
        }
        (self.due, self.has_news) = (Some(self.rests_until), true);
    }

    /// Fails if a mount has gone. The first time must be before the app starts.
    pub fn check_anchors(&mut self, handles: &Handles) -> Result<()> {
        for anchor in &mut self.anchors {
            anchor.check(handles)?;
        }
        Ok(())
    }

    /// Puts back every mask and pin that has gone, and applies those that are new.
    pub(super) fn check(&mut self, handles: &Handles) -> Result<()> {
        let started = Instant::now();
        let moves = self.follow_moves();
        let is_complete = self.renew_watches();
        self.check_anchors(handles)?;
        let (watched, mut is_waiting) = (self.watches.len(), false);
        let mut wanted = BTreeSet::new();
        for secrets in &mut self.new_secrets {
            for mask in secrets.look(self.watches.keys(), &moves)? {
                watch_above(mask, &mut self.watches);
            }
            is_waiting |= secrets.is_waiting();
            wanted.extend(secrets.directories_to_watch_for_writes());
        }
        // The next check renews these.
        for dir in wanted.symmetric_difference(&self.watched_for_writes) {
            self.watches.insert(dir.clone(), Watch::default());
            is_waiting = true;
        }
        self.watched_for_writes = wanted;
        let late = self.new_secrets.iter().flat_map(NewSecrets::masks);
        let planned = self.plan.masks.iter().filter(|mask| !mask.how.is_copy());
        let masks: Vec<&Mask> = planned.chain(late).collect();
        let unmasked = handles.unmasked(&masks);
        // A build can change a watched directory thousands of times a second.
        self.rests_until =
            Instant::now() + (started.elapsed() * 4).clamp(MIN_CHECK_INTERVAL, POLL_INTERVAL);
        // A file is empty when its name appears, so a change gets a second look.
        let looks_again =
            std::mem::take(&mut self.has_news) || self.watches.len() > watched || is_waiting;
        self.due = (looks_again || !is_complete).then(|| Instant::now() + POLL_INTERVAL);
        handles.apply_from_outside(&unmasked)?;
        // The pins come second, so that no secret stays in view while they are checked.
        handles.apply_from_outside(&handles.unpinned(&masks))?;
        self.new_secrets.iter_mut().try_for_each(NewSecrets::tell_witness)
    }

    /// Watches each directory that has been moved within the project at its new place too. Returns
    /// the old and the new paths.
    fn follow_moves(&mut self) -> Vec<(PathBuf, PathBuf)> {
        let roots: Vec<&Path> = self.new_secrets.iter().map(NewSecrets::root).collect();
        let is_inside = |path: &Path| roots.iter().any(|root| path.starts_with(root));
        let mut moves = Vec::new();
        for (path, watch) in self.watches.iter().filter(|(path, _)| is_inside(path)) {
            let now = watch.dir.as_ref().and_then(tree::place_of);
            moves.extend(
                now.filter(|now| now != path && is_inside(now)).map(|now| (path.clone(), now)),
            );
        }
        for dir in moves.iter().flat_map(|(_, new)| new.ancestors()).filter(|dir| is_inside(dir)) {
            self.watches.entry(dir.into()).or_default();
        }
        moves
    }

    /// Returns whether all that exist are watched.
    fn renew_watches(&mut self) -> bool {
        // Under review, each hidden file takes a descriptor as well.
        let affordable = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4;
        let mut is_complete = true;
        for (at, (path, watch)) in self.watches.iter_mut().enumerate() {
            let inode = path.symlink_metadata().ok().map(|meta| meta.ino());
            // Only an open descriptor keeps the inode's number from being used again.
            if inode.is_some() && inode == watch.inode && watch.dir.is_some() {
                continue;
            }
            *watch = Watch::default();
            let of_content = self.watched_for_writes.contains(path);
            match tree::open_real(path, OFlags::DIRECTORY) {
                Ok(dir)
                    if (at as u64) < affordable
                        && signal_on_changes(dir.as_fd(), of_content).is_ok() =>
                {
                    *watch = Watch {
                        inode: rustix::fs::fstat(&dir).ok().map(|stat| stat.st_ino),
                        dir: Some(dir),
                    };
                }
                Ok(dir) => {
                    is_complete &=
                        add_to_inotify(&mut self.overflow, &tree::path_of(&dir), of_content).is_ok()
                }
                // The watch on its parent tells when it is back.
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {}
                Err(_) => is_complete = false,
            }
        }
        is_complete
    }
}

fn watch_above(mask: &Mask, watches: &mut BTreeMap<PathBuf, Watch>) {
    if mask.path != mask.root {
        for dir in mask.parents().into_iter().chain([mask.root.as_path()]) {
            watches.entry(dir.into()).or_default();
        }
    }
}

fn add_to_inotify(
    instance: &mut Option<OwnedFd>,
    dir: &Path,
    of_content: bool,
) -> rustix::io::Result<()> {
    let instance = match instance {
        Some(instance) => instance,
        None => instance.insert(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?),
    };
    let mut events = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
    events.set(WatchFlags::MODIFY, of_content);
    inotify::add_watch(instance, dir, events).map(drop)
}
