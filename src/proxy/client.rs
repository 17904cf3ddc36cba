//! The launcher's and the commands' side of the daemon. None of it needs tokio.

use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::protocol::{
    Event, Overrides, Registration, Reply, Request, STRICT_VERSION, Status, VERSION,
};
use super::socket::{SocketDir, connect_to_all};
use crate::dirs::Dirs;
use crate::error::{Context, Error, Result};
use crate::ipc::Fd;
use crate::ipc::channel::Channel;
use crate::manifest::{read_host_lists, read_override};
use crate::plan::BoxFd;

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
            if let Some(Reply::Registered { taken }) = reply_to(&daemon, sent)? {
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
            Ok(Some((Reply::Event(event), _))) => answer(daemon, event).is_ok(),
            _ => false,
        };
        if !is_alive {
            self.daemon = None;
        }
    }

    /// Leads the host's `port` to the box's for a few minutes.
    pub fn open_callback(&mut self, port: u16) -> Result<()> {
        for _ in 0..ATTEMPTS {
            let daemon = self.daemon.take().map_or_else(|| self.connect(), Ok)?;
            if let Some(reply) = ask(&daemon, &Request::Callback(port)).transpose() {
                self.daemon = Some(daemon);
                return reply.map(drop);
            }
        }
        Err(Error::new("the daemon keeps exiting"))
    }

    /// Once the box has ended: waits for its log to be written, and returns the rules that would
    /// have let its refused connections through.
    pub fn finish(self) -> Vec<String> {
        match self.daemon.map(|daemon| ask(&daemon, &Request::Finish)) {
            Some(Ok(Some(Reply::Finished { wanted }))) => wanted,
            _ => Vec::new(),
        }
    }
}

/// `None` if the daemon went away instead of answering.
fn ask(daemon: &Channel, request: &Request) -> Result<Option<Reply>> {
    reply_to(daemon, daemon.send(request))
}

fn answer(daemon: &Channel, event: Event) -> std::io::Result<()> {
    let Event::ReadOverrides { serial, files } = event;
    let lists = read_host_lists(&files.read()?.overrides);
    daemon.send(&Request::Overrides)?;
    daemon.send_bulky(&Overrides { serial, lists }, &[])
}

/// Answers the events that come before it.
fn next_reply(daemon: &Channel) -> std::io::Result<Option<Reply>> {
    loop {
        match daemon.receive()? {
            Some((Reply::Event(event), _)) => answer(daemon, event)?,
            other => return Ok(other.map(|(reply, _)| reply)),
        }
    }
}

fn reply_to(daemon: &Channel, sent: std::io::Result<()>) -> Result<Option<Reply>> {
    match sent.and_then(|()| next_reply(daemon)) {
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
    let files = apps.flat_map(|app| [dirs.override_file(None), dirs.override_file(Some(&app))]);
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
