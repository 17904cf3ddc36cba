//! Sharing the login and settings of a box whose home is its project's.
//!
//! All are synced at the launch and at the exit. A process syncs the login in between too, since a
//! refresh in one project spends the token that the others have.

use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::OFlags;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use crate::error::{Context, Result};
use crate::policy::Policy;
use crate::process::{self, KillOnDrop};
use crate::store::Home;
use crate::store::shared::{Pair, Parts};
use crate::text::some_of;
use crate::tree;

/// An app that keeps writing gets no more syncs than this allows.
const PAUSE: Duration = Duration::from_millis(20);
const MAX_NAMED: usize = 10;

/// Before the app starts. Returns what the user should know.
pub fn begin(main: &Home, own: &Home, policy: &Policy) -> Result<Vec<String>> {
    tree::despite_modes(|| {
        let mut pair = Pair::lock(main, own)?;
        pair.expect_changes()?;
        pair.sync(&Parts::of(policy))
    })
}

/// `None` if the app has no login.
pub fn follow_login(main: &Home, own: &Home, policy: &Policy) -> Result<Option<KillOnDrop>> {
    let parts = Parts::of(policy);
    if parts.login.is_empty() {
        return Ok(None);
    }
    let step = "cannot watch the login";
    let watcher = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).context(step)?;
    let follow = || -> std::io::Result<()> {
        // Stopped by Ctrl-Z, it could hold up the app's other launches.
        rustix::process::setsid()?;
        process::release_streams(true)?;
        process::override_modes();
        loop {
            for home in [main, own] {
                watch(&watcher, home, &parts);
            }
            // What fails here is tried again at the exit, and told then.
            let _ = Pair::lock(main, own).and_then(|mut pair| pair.sync_login(&parts));
            std::thread::sleep(PAUSE);
            await_change(&watcher)?;
        }
    };
    Ok(Some(KillOnDrop(process::fork_tied(|| follow().is_err().into()).context(step)?)))
}

/// A directory that is made later shows in the one above it, and is then watched too.
fn watch(watcher: &OwnedFd, home: &Home, parts: &Parts) {
    let Ok(root) = home.root() else { return };
    let events =
        WatchFlags::CLOSE_WRITE | WatchFlags::MOVE | WatchFlags::CREATE | WatchFlags::DELETE;
    for dir in parts.login_directories() {
        if let Ok(dir) = tree::open_below(&root, dir, OFlags::PATH | OFlags::DIRECTORY) {
            let _ = inotify::add_watch(watcher, tree::path_of(&dir), events);
        }
    }
}

/// A file that has just been created is still empty, so only its closing counts.
fn await_change(watcher: &OwnedFd) -> std::io::Result<()> {
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let (mut events, mut has_change) = (inotify::Reader::new(watcher, &mut buffer), false);
    while !has_change {
        rustix::io::retry_on_intr(|| {
            rustix::event::poll(&mut [PollFd::new(watcher, PollFlags::IN)], None)
        })?;
        while let Ok(event) = events.next() {
            has_change |= event.events() != inotify::ReadFlags::CREATE;
        }
    }
    Ok(())
}

/// After the app has exited. Returns what the user should know.
pub fn end(
    main: &Home,
    own: &Home,
    policy: &Policy,
    follower: Option<KillOnDrop>,
) -> Result<Vec<String>> {
    // It must not be killed half-way through a copy.
    let lock = Pair::lock(main, own)?;
    drop((follower, lock));
    tree::despite_modes(|| {
        let mut pair = Pair::lock(main, own)?;
        let mut notices = pair.sync(&Parts::of(policy))?;
        let changed = pair.take_changed()?;
        if !changed.is_empty() {
            let (app, changed) = (&policy.app, some_of(&changed, MAX_NAMED));
            notices
                .push(format!("{app} has changed settings that all its projects share: {changed}"));
        }
        Ok(notices)
    })
}
