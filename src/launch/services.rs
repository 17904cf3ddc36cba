//! Starting the services of a plan, each on its socket in the box's `/run`.
//!
//! All are started before the app, while it cannot yet have changed anything there.

use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::Path;

use rustix::fs::OFlags;

use super::paste::Paster;
use super::prepared::Launch;
use super::url_opener::UrlOpener;
use crate::desktop::BusFilter;
use crate::error::{Context, Error, Result};
use crate::machine::Compositor;
use crate::plan::{Service, ServiceKind};
use crate::proxy::log::{self, Record, Via};
use crate::secrets::Broker;
use crate::text::shown;
use crate::tree;

/// Dropping it ends them.
#[derive(Default)]
pub struct Services {
    broker: Option<Broker>,
    bus: Option<BusFilter>,
    /// The compositor takes the box's connections for as long as this is open.
    wayland: Option<PipeWriter>,
    /// For the git broker.
    pub git_listener: Option<UnixListener>,
    /// For the supervisor.
    pub paste_listener: Option<OwnedFd>,
}

/// `root` is the box's root, and `app_mounts` the app's mount namespace. The URL opener is returned
/// by itself, since it runs in the supervisor's event loop.
pub fn start<'a>(
    launch: &'a Launch,
    root: &OwnedFd,
    app_mounts: &OwnedFd,
) -> Result<(Services, Option<UrlOpener<'a>>)> {
    let (mut services, mut url_opener) = (Services::default(), None);
    for Service { socket, kind } in &launch.plan.services {
        let dir = tree::open_below(root, socket.parent().unwrap_or(socket), OFlags::PATH)
            .with_context(|| format!("cannot make {} in the box", shown(socket)))?;
        let socket = &tree::path_of(&dir).join(socket.file_name().unwrap_or_default());
        match kind {
            ServiceKind::SecretBroker(_) => {
                services.broker = start_broker(launch, socket, app_mounts)?
            }
            ServiceKind::Bus { bus, names } => {
                services.bus = Some(BusFilter::start(bus, names, &dir, socket)?)
            }
            ServiceKind::Wayland(compositor) => {
                services.wayland = Some(confine_windows(launch, compositor, socket)?)
            }
            ServiceKind::Git => {
                let listener = UnixListener::bind(socket).context("cannot take git's requests")?;
                services.git_listener = Some(listener);
            }
            ServiceKind::Paste => services.paste_listener = Some(Paster::listen(socket)?),
            ServiceKind::UrlOpener => url_opener = Some(UrlOpener::listen(launch, socket)?),
        }
    }
    Ok((services, url_opener))
}

fn start_broker(launch: &Launch, socket: &Path, app_mounts: &OwnedFd) -> Result<Option<Broker>> {
    let Some(vault) = &launch.vault else { return Ok(None) };
    let app = &launch.policy.app;
    let (writer, file) = (log::Writer::new(), log::file_of(&launch.machine.dirs, app));
    let witness = |name: &str, verdict: Result<&Path, String>| {
        let record = Record::of_request(app, Via::Secret, name, verdict.map(shown));
        writer.write(record, || log::open(&file))
    };
    Broker::start(vault, &launch.facts.secret_programs, socket, app_mounts, &witness).map(Some)
}

fn confine_windows(launch: &Launch, compositor: &Path, socket: &Path) -> Result<PipeWriter> {
    let step = "cannot make the box's Wayland socket";
    let listener = UnixListener::bind(socket).context(step)?;
    let (until, held) = io::pipe().context(step)?;
    let compositor =
        Compositor::connect(compositor)?.ok_or(Error::new("the compositor has gone"))?;
    compositor.confine(listener.as_fd(), until.as_fd(), &launch.policy.app)?;
    Ok(held)
}
