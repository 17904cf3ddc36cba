//! The daemon: one thread that serves the doors of every box.
//!
//! Each way in (`http`, `socks`, `transparent`) yields a target and takes it to the `gate`.

mod control;

use std::cell::{Cell, RefCell};
use std::os::fd::OwnedFd;
use std::rc::{Rc, Weak};
use std::time::Duration;

use rustix::net::SocketFlags;
use rustix::process::Resource;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, watch};

use super::ingress::Callbacks;
use super::ingress::accept::ACCEPT_PAUSE;
use super::socket::{Claim, SocketDir};
use super::state::{Quotas, Session};
use crate::dirs::Dirs;
use crate::error::{Context, Error, Result};
use crate::manifest::Config;
use crate::sys::readable::Readable;

struct Daemon {
    quotas: Quotas,
    callbacks: Callbacks,
    sessions: RefCell<Vec<Weak<Session>>>,
    /// How many control connections are open. Each box has one.
    clients: watch::Sender<usize>,
    idle_limit: Cell<Duration>,
    stop: Notify,
}

/// `on_demand`: a launcher has bound the socket and passed it as standard input, and the daemon
/// exits when it has been idle. Otherwise it stays until it is stopped.
pub fn run(dirs: &Dirs, on_demand: bool) -> Result<()> {
    let dir = SocketDir::open(dirs)?;
    let listener = if on_demand {
        // The name would be "exe".
        let _ = rustix::thread::set_name(c"appbox");
        rustix::stdio::stdin().try_clone_to_owned().context("cannot take the daemon's socket")?
    } else if let Claim::Ours(listener) = dir.claim()? {
        listener
    } else {
        return Err(
            Error::new("a daemon is already running").hint("stop it first: appbox daemon stop")
        );
    };
    let inode = dir.socket_inode();

    crate::process::raise_descriptor_limit();
    // Secrets are in its memory.
    let _ = rustix::process::setrlimit(
        Resource::Core,
        rustix::process::Rlimit { current: Some(0), maximum: Some(0) },
    );

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("cannot start the daemon")?;
    let tasks = tokio::task::LocalSet::new();
    let served = tasks.block_on(&runtime, serve(listener, on_demand));
    let removed = dir.remove_socket(inode);
    // Dropping the tasks logs their connections. A look-up that hangs is not waited for.
    runtime.block_on(async { drop(tasks) });
    runtime.shutdown_background();
    served.context("the daemon cannot listen").and(removed)
}

async fn serve(listener: OwnedFd, on_demand: bool) -> std::io::Result<()> {
    let listener = Readable::new(listener)?;
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let daemon = Rc::new(Daemon {
        quotas: Quotas::default(),
        callbacks: Callbacks::default(),
        sessions: RefCell::default(),
        clients: watch::Sender::new(0),
        idle_limit: Duration::from_secs(Config::default().daemon.idle_seconds.get().into()).into(),
        stop: Notify::new(),
    });
    loop {
        let accept =
            |listener: &OwnedFd| Ok(rustix::net::accept_with(listener, SocketFlags::CLOEXEC)?);
        tokio::select! {
            biased;
            () = daemon.stop.notified() => return Ok(()),
            accepted = listener.read(accept) => match accepted {
                Ok(socket) => control::start(&daemon, socket),
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            },
            _ = terminate.recv() => return Ok(()),
            _ = interrupt.recv() => return Ok(()),
            () = daemon.idleness(), if on_demand => return Ok(()),
        }
    }
}

impl Daemon {
    async fn idleness(&self) {
        let _ = self.clients.subscribe().wait_for(|clients| *clients == 0).await;
        tokio::time::sleep(self.idle_limit.get()).await;
    }

    /// Those whose boxes are running.
    fn sessions(&self) -> Vec<Rc<Session>> {
        self.sessions
            .borrow()
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|session| session.is_running())
            .collect()
    }

    fn add(&self, session: &Rc<Session>) {
        let mut sessions = self.sessions.borrow_mut();
        sessions.retain(|session| session.strong_count() > 0);
        sessions.push(Rc::downgrade(session));
    }
}
