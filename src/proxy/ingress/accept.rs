//! Taking in a box's connections, within its app's limits.

use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::{dns, ports, socks, transparent};
use crate::error::{Context, Result};
use crate::plan::BoxFd;

use crate::proxy::gate::Client;
use crate::proxy::relay;
use crate::proxy::state::Session;
use crate::proxy::wire::HANDSHAKE_TIMEOUT;
use crate::sys::readable::Readable;

/// Before trying again when `accept` fails, as it does while descriptors run short.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// Past the limit, this many more connections are kept for long enough to be told why not.
const MAX_REFUSING: usize = 32;
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);

pub fn serve(session: &Rc<Session>, box_fds: Vec<(BoxFd, OwnedFd)>) -> Result<()> {
    let step = "cannot serve the box's sockets";
    for (role, fd) in box_fds {
        let (presence, session) = (session.count_listener(), Rc::clone(session));
        if role == BoxFd::Resolver {
            rustix::io::ioctl_fionbio(&fd, true).context(step)?;
            let socket = tokio::net::UdpSocket::from_std(fd.into()).context(step)?;
            spawn_local(async move {
                tokio::select! { () = dns::serve(&session, &socket) => {}, () = session.stopped_accepting() => {} }
                drop((socket, presence));
            });
        } else {
            let listener = Readable::new(std::net::TcpListener::from(fd)).context(step)?;
            spawn_local(async move {
                accept_all(&session, role, listener).await;
                drop(presence);
            });
        }
    }
    Ok(())
}

async fn accept_all(session: &Rc<Session>, role: BoxFd, listener: Readable<std::net::TcpListener>) {
    let take = |client| {
        admit(session, client, async move |caller, client| answer(caller, role, client).await)
    };
    loop {
        tokio::select! {
            accepted = listener.read(std::net::TcpListener::accept) => match accepted {
                Ok((client, _)) => take(client),
                Err(_) => sleep(ACCEPT_PAUSE).await,
            },
            () = session.stopped_accepting() => break,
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
    answer: impl AsyncFnOnce(&Client, TcpStream) + 'static,
) {
    let (open, limit) = (session.quota.connections.get(), session.quota.connection_limit.get());
    let prepare = || client.set_nonblocking(true).and_then(|()| client.set_nodelay(true));
    if open >= limit + MAX_REFUSING || prepare().is_err() {
        return;
    }
    let Ok(client) = TcpStream::from_std(client) else { return };
    let presence = session.count_connection();
    let caller = Client { session: Rc::clone(session), over_limit: open >= limit };
    spawn_local(async move {
        tokio::select! {
            () = answer(&caller, client) => {}
            () = caller.session.over() => {}
            () = sleep(REFUSAL_TIMEOUT), if caller.over_limit => {}
        }
        drop(presence);
    });
}

async fn answer(caller: &Client, role: BoxFd, client: TcpStream) {
    // Boxed, so that an idle tunnel doesn't take the memory of the largest of them.
    match role {
        BoxFd::Proxy => {
            let mut first = [0];
            match timeout(HANDSHAKE_TIMEOUT, client.peek(&mut first)).await {
                Ok(Ok(1)) if first == [socks::VERSION] => {
                    Box::pin(socks::serve(caller, client)).await
                }
                Ok(Ok(1)) => Box::pin(relay::serve_proxy(caller, client)).await,
                _ => {}
            }
        }
        BoxFd::Transparent => Box::pin(transparent::serve(caller, client)).await,
        BoxFd::HostPort { port, .. } => Box::pin(ports::reach_host(caller, client, port)).await,
        BoxFd::Published { port, .. } => Box::pin(ports::reach_box(caller, client, port)).await,
        _ => {}
    }
}
