//! The mounts whose mount points lie in the app's home.
//!
//! The kernel keeps a box from removing its own mount points, but not another box's, and all boxes
//! of an app share one home. A box that has lost its project must not go on writing in its place.

use std::path::{Path, PathBuf};

use rustix::io::Errno;

use crate::error::{Error, Result};
use crate::plan::{Content, Mount, Plan};
use crate::sandbox::mount::masks::Handles;
use crate::text::shown;

pub struct Anchor<'a> {
    mount: &'a Mount,
    /// The directories above it as the host sees them, up to the home.
    pub directories: Vec<PathBuf>,
    mount_id: Option<u64>,
}

impl<'a> Anchor<'a> {
    pub fn all(plan: &'a Plan) -> Vec<Self> {
        let home = plan.mounts.iter().find_map(|mount| match &mount.content {
            Content::Home { source } => Some((&mount.path, source)),
            _ => None,
        });
        let anchor = |mount: &'a Mount| {
            let (inside, source) = home?;
            let on_host = |dir: &Path| source.iter().chain(dir).collect();
            let directories =
                mount.path.strip_prefix(inside).ok()?.ancestors().skip(1).map(on_host).collect();
            Some(Self { mount, directories, mount_id: None })
        };
        let shared =
            plan.mounts.iter().filter(|mount| !mount.on_host && mount.content.shows_the_hosts());
        shared.filter_map(anchor).collect()
    }

    /// The first time, it learns which mount belongs there.
    pub fn check(&mut self, handles: &Handles) -> Result<()> {
        match handles.mount_at(&self.mount.path) {
            Ok(Some(id)) if *self.mount_id.get_or_insert(id) == id => Ok(()),
            // An app may close a directory of its home, and nothing has moved for that.
            Err(Errno::ACCESS) => Ok(()),
            _ => Err(Error::new(format!(
                "the box was stopped: {} ({}) was moved or removed in the app's home, which all of its boxes share",
                shown(&self.mount.path),
                self.mount.why
            ))
            .hint("your own files there are unharmed; start the app again")),
        }
    }
}
