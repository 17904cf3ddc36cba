//! What serves a box from outside on sockets in its `/run`.
//!
//! All are started before the app, while those places are not yet its to change.

use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::Path;

use rustix::fs::OFlags;

use super::Launch;
use crate::desktop::BusFilter;
use crate::error::{Context, Error, Result};
use crate::machine::{Compositor, Wayland};
use crate::plan::{WAYLAND_SOCKET, runtime_directory};
use crate::proxy::log::{self, Record, Via};
use crate::sandbox::Built;
use crate::secrets::Broker;
use crate::text::shown;
use crate::tree;

/// Dropping it ends them.
pub struct Services {
    _broker: Option<Broker>,
    _bus: Option<BusFilter>,
    /// The compositor takes the box's connections for as long as this is open.
    _wayland: Option<PipeWriter>,
}

impl Launch {
    pub(super) fn start_services(&self, built: &Built) -> Result<Services> {
        let (desktop, names) = (&self.facts.desktop, &self.policy.desktop.talk);
        let run = || {
            tree::open_below(
                &built.handles.root,
                &runtime_directory(self.plan.identity),
                OFlags::PATH,
            )
            .context("cannot open the box's runtime directory")
        };
        Ok(Services {
            _broker: self.start_broker(built)?,
            _bus: desktop
                .bus
                .as_ref()
                .map(|bus| BusFilter::start(bus, names, &run()?))
                .transpose()?,
            _wayland: match &desktop.wayland {
                Some(Wayland::Confined(socket)) => Some(self.confine_windows(socket, &run()?)?),
                _ => None,
            },
        })
    }

    fn start_broker(&self, built: &Built) -> Result<Option<Broker>> {
        let (app, programs) = (&self.policy.app, &self.facts.secret_programs);
        let Some(vault) = self.vault.as_ref().filter(|_| !programs.is_empty()) else {
            return Ok(None);
        };
        let log = log::Writer::new(log::file_of(&self.machine.dirs, app));
        let witness = |name: &str, verdict: Result<&Path, String>| {
            log.write(Record::of_request(app, Via::Secret, name, verdict.map(shown)))
        };
        let mounts = built.mount_namespace.as_ref().unwrap_or(&built.handles.mount_namespace);
        Broker::start(vault, programs, &built.handles.root, mounts, &witness).map(Some)
    }

    fn confine_windows(&self, compositor: &Path, run: &OwnedFd) -> Result<PipeWriter> {
        let step = "cannot make the box's Wayland socket";
        let listener = UnixListener::bind(tree::path_of(run).join(WAYLAND_SOCKET)).context(step)?;
        let (until, held) = io::pipe().context(step)?;
        let compositor =
            Compositor::connect(compositor)?.ok_or(Error::new("the compositor has gone"))?;
        compositor.confine(listener.as_fd(), until.as_fd(), &self.policy.app).map(|()| held)
    }
}
