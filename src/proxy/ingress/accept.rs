//! Taking in a box's connections, within its app's limits.

use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::{closed_ports, dns, ports, socks, transparent};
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
            let socket = Rc::new(tokio::net::UdpSocket::from_std(fd.into()).context(step)?);
            spawn_local(async move {
                tokio::select! { () = dns::serve(&session, &socket) => {}, () = session.stopped_accepting() => {} }
                drop((socket, presence));
            });
        } else if role == BoxFd::Refusals {
            let socket = Readable::new(fd).context(step)?;
            spawn_local(async move {
                closed_ports::watch(&session, socket).await;
                drop(presence);
            });
        } else {
            let listener = Readable::new(std::net::TcpListener::from(fd)).context(step)?;
            session.add_listener(role);
            spawn_local(async move {
                tokio::select! {
                    () = accept_all(&session, role, listener) => {}
                    () = session.closing_of(role) => {}
                }
                drop(presence);
            });
        }
    }
    Ok(())
}

async fn accept_all(session: &Rc<Session>, role: BoxFd, listener: Readable<std::net::TcpListener>) {
    let take = |stream| {
        take_in(session, stream, async move |client, stream| answer(client, role, stream).await)
    };
    loop {
        tokio::select! {
            accepted = listener.read(std::net::TcpListener::accept) => match accepted {
                Ok((stream, _)) => take(stream),
                Err(_) => sleep(ACCEPT_PAUSE).await,
            },
            () = session.stopped_accepting() => break,
        }
    }
    // An app may connect, write and exit before we have looked.
    while let Ok((stream, _)) = listener.get().accept() {
        take(stream);
    }
}

pub fn take_in(
    session: &Rc<Session>,
    stream: std::net::TcpStream,
    answer: impl AsyncFnOnce(&Client, TcpStream) + 'static,
) {
    let (open, limit) = (session.quota.connections.get(), session.quota.connection_limit.get());
    let prepare = || stream.set_nonblocking(true).and_then(|()| stream.set_nodelay(true));
    if open >= limit + MAX_REFUSING || prepare().is_err() {
        return;
    }
    let socket = session.ask_timeout.and_then(|_| stream.as_fd().try_clone_to_owned().ok());
    let Ok(stream) = TcpStream::from_std(stream) else { return };
    let presence = session.count_connection();
    let client = Client {
        session: Rc::clone(session),
        over_limit: open >= limit,
        socket: Rc::new(socket.into()),
    };
    spawn_local(async move {
        tokio::select! {
            () = answer(&client, stream) => {}
            () = client.session.over() => {}
            () = sleep(REFUSAL_TIMEOUT), if client.over_limit => {}
        }
        drop(presence);
    });
}

async fn answer(client: &Client, role: BoxFd, stream: TcpStream) {
    // Boxed, so that an idle tunnel doesn't take the memory of the largest of them.
    match role {
        BoxFd::Proxy => {
            let mut first = [0];
            match timeout(HANDSHAKE_TIMEOUT, stream.peek(&mut first)).await {
                Ok(Ok(1)) if first == [socks::VERSION] => {
                    Box::pin(socks::serve(client, stream)).await
                }
                Ok(Ok(1)) => Box::pin(relay::serve_proxy(client, stream)).await,
                _ => {}
            }
        }
        BoxFd::Transparent => Box::pin(transparent::serve(client, stream)).await,
        _ => Box::pin(ports::serve(client, role, stream)).await,
    }
}
