//! The daemon: one thread that serves the listeners of every box.
//!
//! It parses what boxes send and holds their keys, so it confines itself before it reads a byte.

mod confine;
pub mod login_writer;
mod shared;
mod control;

use std::os::fd::OwnedFd;
use std::rc::Rc;

use rustix::net::SocketFlags;
use tokio::signal::unix::{SignalKind, signal};

use self::shared::Daemon;
use super::helper::Helper;
use super::ingress::accept::ACCEPT_PAUSE;
use super::socket::{Listening, SocketDir};
use crate::dirs::Dirs;
use crate::error::{Context, Error, Result};
use crate::process;
use crate::sys::readable::Readable;

/// `on_demand`: a launcher has bound the socket and passed it as standard input, and the daemon
/// exits when it has been idle. Otherwise it stays until it is stopped.
pub fn run(dirs: &Dirs, on_demand: bool) -> Result<()> {
    let dir = SocketDir::open(dirs)?;
    let listener = if on_demand {
        // The name would be "exe".
        let _ = rustix::thread::set_name(c"appbox");
        let listener = rustix::stdio::stdin().try_clone_to_owned();
        process::release_streams(false).and(listener).context("cannot take the daemon's socket")?
    } else if let Listening::Ours(listener) = dir.connect_or_listen()? {
        listener
    } else {
        return Err(
            Error::new("a daemon is already running").hint("stop it first: appbox daemon stop")
        );
    };

    process::raise_descriptor_limit();
    let step = "cannot start the daemon";
    let helper = Rc::new(Helper::start(dir).context(step)?);
    let helper_exit = helper.pidfd().context(step)?;
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().context(step)?;
    // Threads that start later inherit this, and there is none yet.
    confine::confine(None)?;

    let daemon = Rc::new(Daemon::new(Rc::clone(&helper)));
    let tasks = tokio::task::LocalSet::new();
    let served = tasks.block_on(&runtime, serve(&daemon, listener, helper_exit, on_demand));
    helper.remove_socket();
    // Dropping the tasks logs their connections.
    runtime.block_on(async { drop(tasks) });
    runtime.shutdown_background();
    helper.stop();
    served.context("the daemon cannot go on")
}

async fn serve(
    daemon: &Rc<Daemon>,
    listener: OwnedFd,
    helper_exit: OwnedFd,
    on_demand: bool,
) -> std::io::Result<()> {
    let (listener, helper_exit) = (Readable::new(listener)?, Readable::new(helper_exit)?);
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

    loop {
        let accept =
            |listener: &OwnedFd| Ok(rustix::net::accept_with(listener, SocketFlags::CLOEXEC)?);
        tokio::select! {
            biased;
            () = daemon.stop.notified() => return Ok(()),
            // Boxes start another daemon, with a helper of its own.
            _ = helper_exit.ready() => return Err(std::io::Error::other("its helper has died")),
            accepted = listener.read(accept) => match accepted {
                Ok(socket) => control::start(daemon, socket),
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            },
            _ = terminate.recv() => return Ok(()),
            _ = interrupt.recv() => return Ok(()),
            () = daemon.idleness(), if on_demand => return Ok(()),
        }
    }
}
