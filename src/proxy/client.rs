//! The launcher's and the commands' side of the daemon. None of it needs tokio.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::protocol::{
    Event, Overrides, Registration, Reply, Request, STRICT_VERSION, Status, Traffic, VERSION,
    Wanted,
};
use super::socket::{SocketDir, connect_to_all};
use crate::dirs::Dirs;
use crate::error::{Context, Error, Result};
use crate::ipc::Fd;
use crate::ipc::channel::Channel;
use crate::manifest::{HostLists, read_host_lists, read_override};
use crate::names::Target;
use crate::plan::BoxFd;
use crate::policy::HostLayer;

/// A daemon may exit for idleness just as we connect.
const ATTEMPTS: usize = 3;
const RETRY_AFTER: Duration = Duration::from_millis(500);

/// A box's connection to the daemon. It keeps the listeners open, so while no daemon serves them connections
/// wait, and the first to do so has one started.
pub struct DaemonConnection {
    dirs: Dirs,
    registration: Registration,
    box_fds: Vec<(BoxFd, Fd)>,
    daemon: Option<Channel>,
    /// When to try again, after a restart has failed.
    retry_at: Option<Instant>,
    /// The callback ports that the box has to go without.
    pub taken_ports: Vec<u16>,
    /// The targets that have begun to wait for the user, who has yet to be told.
    pub newly_waiting: Vec<Target>,
}

impl DaemonConnection {
    pub fn register(
        dirs: &Dirs,
        registration: Registration,
        box_fds: Vec<(BoxFd, Fd)>,
    ) -> Result<Self> {
        let mut connection = Self {
            dirs: dirs.clone(),
            registration,
            box_fds,
            daemon: None,
            retry_at: None,
            taken_ports: Vec::new(),
            newly_waiting: Vec::new(),
        };
        connection.daemon = Some(connection.connect()?);
        Ok(connection)
    }

    fn connect(&mut self) -> Result<Channel> {
        let fds: Vec<BorrowedFd<'_>> = self.box_fds.iter().map(|(_, fd)| fd.as_fd()).collect();
        let request = Request::Register(self.box_fds.iter().map(|(role, _)| *role).collect());
        for _ in 0..ATTEMPTS {
            let daemon = SocketDir::open(&self.dirs)?.connect_or_start()?;
            let sent =
                daemon.send(&request).and_then(|()| daemon.send_bulky(&self.registration, &fds));
            if let Some(Reply::Registered { taken }) =
                reply_to(&daemon, sent, &mut self.newly_waiting)?
            {
                self.taken_ports = taken;
                return Ok(daemon);
            }
        }
        Err(Error::new("the daemon exits as soon as it starts")
            .hint("run `appbox daemon run` to see why"))
    }

    /// When one of these is ready, call [`Self::tend`].
    pub fn interests(&self) -> Vec<PollFd<'_>> {
        let listeners = self.box_fds.iter().filter(|(role, _)| role.is_listener());
        match &self.daemon {
            Some(daemon) => vec![PollFd::new(daemon, PollFlags::IN)],
            None if self.due().is_some() => Vec::new(),
            None => listeners.map(|(_, fd)| PollFd::new(fd, PollFlags::IN)).collect(),
        }
    }

    pub fn due(&self) -> Option<Instant> {
        self.retry_at.filter(|at| *at > Instant::now())
    }

    /// Answers an event, or starts another daemon if this one has gone and a client is waiting.
    pub fn tend(&mut self) {
        let Some(daemon) = &self.daemon else {
            self.daemon = self.connect().ok();
            self.retry_at = match self.daemon {
                Some(_) => None,
                None => Some(Instant::now() + RETRY_AFTER),
            };
            return;
        };
        // A request since the caller's poll may have taken the event already.
        let at_once = Some(&Timespec::default());
        if poll(&mut [PollFd::new(daemon, PollFlags::IN)], at_once) != Ok(1) {
            return;
        }
        let is_alive = match daemon.receive() {
            Ok(Some((Reply::Event(event), _))) => {
                answer(daemon, event, &mut self.newly_waiting).is_ok()
            }
            _ => false,
        };
        if !is_alive {
            self.daemon = None;
        }
    }

    fn request(&mut self, request: &Request) -> Result<Reply> {
        for _ in 0..ATTEMPTS {
            let daemon = self.daemon.take().map_or_else(|| self.connect(), Ok)?;
            let replied = reply_to(&daemon, daemon.send(request), &mut self.newly_waiting);
            if let Some(reply) = replied.transpose() {
                self.daemon = Some(daemon);
                return reply;
            }
        }
        Err(Error::new("the daemon keeps exiting"))
    }

    /// Leads the host's `port` to the box's for a few minutes.
    pub fn open_callback(&mut self, port: u16) -> Result<()> {
        self.request(&Request::Callback(port)).map(drop)
    }

    /// The box's host layers as they are now. `None` if an override cannot be read.
    pub fn host_layers(&self) -> Option<Vec<HostLayer>> {
        let layers = &self.registration.hosts;
        HostLayer::with_overrides(layers, read_host_lists(&HostLayer::override_files(layers))?)
    }

    /// Replaces the user's answers for this run. A later daemon gets them too.
    pub fn set_once(&mut self, lists: HostLists) -> Result<()> {
        HostLayer::set_once(&mut self.registration.hosts, &lists);
        self.request(&Request::Once(lists)).map(drop)
    }

    /// The ports that the box reaches on the host, or those that it publishes.
    pub fn ports(&self, are_published: bool) -> BTreeSet<u16> {
        let port_of = |(role, _): &(BoxFd, Fd)| match *role {
            BoxFd::HostPort { port, .. } if !are_published => Some(port),
            BoxFd::Published { port, .. } if are_published => Some(port),
            _ => None,
        };
        self.box_fds.iter().filter_map(port_of).collect()
    }

    /// Those on which the box reaches a registry on the host's loopback.
    pub fn registry_ports(&self) -> BTreeSet<u16> {
        let port_of = |(role, _): &(BoxFd, Fd)| match *role {
            BoxFd::Registry { port, .. } => Some(port),
            _ => None,
        };
        self.box_fds.iter().filter_map(port_of).collect()
    }

    pub fn listen(&mut self, listeners: Vec<(BoxFd, Fd)>) -> Result<()> {
        self.request(&Request::Listen(listeners.clone()))?;
        self.box_fds.extend(listeners);
        Ok(())
    }

    pub fn close(&mut self, roles: [BoxFd; 2]) -> Result<()> {
        self.box_fds.retain(|(role, _)| !roles.contains(role));
        self.request(&Request::Close(roles)).map(drop)
    }

    /// Sockets of the box's network namespace, one for each family.
    pub fn sockets(&mut self) -> Result<Vec<Fd>> {
        match self.request(&Request::Sockets)? {
            Reply::Sockets(sockets) if !sockets.is_empty() => Ok(sockets),
            _ => Err(Error::new("the box hands out no socket")),
        }
    }

    pub fn wanted(&mut self) -> Vec<Wanted> {
        // What a daemon knew has gone with it, so none is started for this.
        match self.daemon.is_some().then(|| self.request(&Request::Wanted)) {
            Some(Ok(Reply::Wanted(wanted))) => wanted,
            _ => Vec::new(),
        }
    }

    /// Once the box has ended. It waits for the log to be written.
    pub fn finish(self) -> Traffic {
        match self.daemon.map(|daemon| ask(&daemon, &Request::Finish)) {
            Some(Ok(Some(Reply::Finished(traffic)))) => traffic,
            _ => Traffic::default(),
        }
    }
}

/// `None` if the daemon went away instead of answering.
fn ask(daemon: &Channel, request: &Request) -> Result<Option<Reply>> {
    reply_to(daemon, daemon.send(request), &mut Vec::new())
}

fn answer(daemon: &Channel, event: Event, waiting: &mut Vec<Target>) -> std::io::Result<()> {
    match event {
        Event::ReadOverrides { serial, files } => {
            let lists = read_host_lists(&files.read()?.overrides);
            daemon.send(&Request::Overrides)?;
            daemon.send_bulky(&Overrides { serial, lists }, &[])?;
        }
        Event::Waiting(target) => waiting.push(target),
    }
    Ok(())
}

/// Answers the events that come before it.
fn next_reply(daemon: &Channel, waiting: &mut Vec<Target>) -> std::io::Result<Option<Reply>> {
    loop {
        match daemon.receive()? {
            Some((Reply::Event(event), _)) => answer(daemon, event, waiting)?,
            other => return Ok(other.map(|(reply, _)| reply)),
        }
    }
}

fn reply_to(
    daemon: &Channel,
    sent: std::io::Result<()>,
    waiting: &mut Vec<Target>,
) -> Result<Option<Reply>> {
    match sent.and_then(|()| next_reply(daemon, waiting)) {
        Ok(Some(Reply::Failed(error))) => Err(error.within("the daemon")),
        Ok(reply) => Ok(reply),
        Err(error)
            if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) =>
        {
            Ok(None)
        }
        Err(error) if error.kind() == ErrorKind::WouldBlock => {
            let pid = crate::process::peer_of(daemon).map_or(0, |peer| peer.pid());
            let cure =
                if pid > 0 { format!("with `kill -9 {pid}`") } else { "where it runs".into() };
            Err(Error::new("the daemon does not answer")
                .hint(format!("end it {cure}; boxes will start another")))
        }
        Err(error) => Err(Error::io("cannot talk to the daemon", error)),
    }
}

fn ask_all(dirs: &Dirs, request: &Request) -> Result<Vec<(Channel, Reply)>> {
    let mut replies = Vec::new();
    for (_, daemon) in connect_to_all(dirs)? {
        if let Some(reply) = ask(&daemon, request)? {
            replies.push((daemon, reply));
        }
    }
    Ok(replies)
}

/// Has running boxes obey the overrides as they now are.
pub fn reload(dirs: &Dirs) -> Result<()> {
    let mut outcome = Ok(());
    for (version, daemon) in connect_to_all(dirs)? {
        let readable = match version {
            Some(STRICT_VERSION) => check_readable_by_first_release(dirs),
            _ => Ok(()),
        };
        let request = if version == Some(VERSION) { Request::Refresh } else { Request::Reload };
        outcome = outcome.and(readable.and_then(|()| ask(&daemon, &request).map(drop)));
    }
    outcome
}

/// The first release's daemon allows nothing once an override has a key that it does not know. Its
/// boxes are then better off with the rules that they have.
fn check_readable_by_first_release(dirs: &Dirs) -> Result<()> {
    // A connection serves one request.
    let old =
        connect_to_all(dirs)?.into_iter().find(|(version, _)| *version == Some(STRICT_VERSION));
    let reply = old.map(|(_, daemon)| ask(&daemon, &Request::Status)).transpose()?;
    let Some(Reply::Status(status)) = reply.flatten() else { return Ok(()) };
    let apps = status.boxes.into_iter();
    let files = apps.flat_map(|app| dirs.override_files(&app));
    for file in files {
        if read_override(&file).is_ok_and(|layer| layer.has_newer_keys()) {
            return Err(Error::new(format!(
                "those that an older appbox started cannot read {}, and keep the hosts that they have",
                dirs.short(&file)
            ))
            .hint("start them again; `appbox ps` shows them"));
        }
    }
    Ok(())
}

/// The status of each daemon that is running, ours first. Usually there is at most one.
pub fn status(dirs: &Dirs) -> Result<Vec<Status>> {
    let mut all = Vec::new();
    for (_, reply) in ask_all(dirs, &Request::Status)? {
        if let Reply::Status(status) = reply {
            all.push(status);
        }
    }
    all.sort_by_key(|status| status.version != env!("CARGO_PKG_VERSION"));
    Ok(all)
}

/// Returns once they have gone, with whether there were any.
pub fn stop(dirs: &Dirs) -> Result<bool> {
    let stopped = ask_all(dirs, &Request::Stop)?;
    for (daemon, _) in &stopped {
        daemon.receive::<Reply>().context("the daemon does not stop")?;
    }
    Ok(!stopped.is_empty())
}
