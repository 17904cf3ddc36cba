//! Taking in a box's connections, within its app's limits.

use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::gate::Caller;
use super::session::Session;
use super::stream::Transport;
use super::{ACCEPT_PAUSE, dns, http, ports, socks, transparent};
use crate::error::{Context, Result};
use crate::plan::Door;
use crate::sys::readable::Readable;

/// For a client to say where it wants to go.
pub const HANDSHAKE_TIME: Duration = Duration::from_secs(30);
/// Past the limit, this many more connections are kept for long enough to be told why not.
const MOST_REFUSING: usize = 32;
const REFUSING_TIME: Duration = Duration::from_secs(2);

pub fn serve(session: &Rc<Session>, doors: Vec<(Door, OwnedFd)>) -> Result<()> {
    let step = "cannot serve the box's sockets";
    for (door, fd) in doors {
        let (presence, session) = (session.count_door(), Rc::clone(session));
        if door == Door::Resolver {
            rustix::io::ioctl_fionbio(&fd, true).context(step)?;
            let socket = tokio::net::UdpSocket::from_std(fd.into()).context(step)?;
            spawn_local(async move {
                tokio::select! { () = dns::serve(&session, &socket) => {}, () = session.doors_closed() => {} }
                drop((socket, presence));
            });
        } else {
            let listener = Readable::new(std::net::TcpListener::from(fd)).context(step)?;
            spawn_local(async move {
                accept_all(&session, door, listener).await;
                drop(presence);
            });
        }
    }
    Ok(())
}

async fn accept_all(session: &Rc<Session>, door: Door, listener: Readable<std::net::TcpListener>) {
    let take = |client| {
        admit(session, client, async move |caller, client| answer(caller, door, client).await)
    };
    loop {
        tokio::select! {
            accepted = listener.read(std::net::TcpListener::accept) => match accepted {
                Ok((client, _)) => take(client),
                Err(_) => sleep(ACCEPT_PAUSE).await,
            },
            () = session.doors_closed() => break,
        }
    }
    // An app may connect, write and exit before we have looked.
    while let Ok((client, _)) = listener.get().accept() {
        take(client);
    }
}

pub fn admit(
    session: &Rc<Session>,
    client: std::net::TcpStream,
    answer: impl AsyncFnOnce(&Caller, TcpStream) + 'static,
) {
    let (open, limit) = (session.account.connections.get(), session.account.connection_limit.get());
    let prepare = || client.set_nonblocking(true).and_then(|()| client.set_nodelay(true));
    if open >= limit + MOST_REFUSING || prepare().is_err() {
        return;
    }
    let Ok(client) = TcpStream::from_std(client) else { return };
    let presence = session.count_connection();
    let caller = Caller { session: Rc::clone(session), over_limit: open >= limit };
    spawn_local(async move {
        tokio::select! {
            () = answer(&caller, client) => {}
            () = caller.session.over() => {}
            () = sleep(REFUSING_TIME), if caller.over_limit => {}
        }
        drop(presence);
    });
}

async fn answer(caller: &Caller, door: Door, client: TcpStream) {
    // Boxed, so that an idle tunnel doesn't take the memory of the largest of them.
    match door {
        Door::Proxy => {
            let mut first = [0];
            match timeout(HANDSHAKE_TIME, client.peek(&mut first)).await {
                Ok(Ok(1)) if first == [socks::VERSION] => {
                    Box::pin(socks::serve(caller, client)).await
                }
                Ok(Ok(1)) => Box::pin(http::serve(caller, Transport::Bare(client), None)).await,
                _ => {}
            }
        }
        Door::Transparent => Box::pin(transparent::serve(caller, client)).await,
        Door::HostPort { port, .. } => Box::pin(ports::reach_host(caller, client, port)).await,
        Door::Published { port, .. } => Box::pin(ports::reach_box(caller, client, port)).await,
        _ => {}
    }
}
