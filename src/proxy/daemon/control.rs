//! Connections to the daemon's own socket, which no box can see.

use serde::de::DeserializeOwned;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use super::shared::Daemon;
use crate::error::{Context, Error, Result};
use crate::ipc::Fd;
use crate::ipc::channel::Channel;
use crate::plan::BoxFd;
use crate::process::peer_of;
use crate::proxy::ingress::accept;
use crate::proxy::protocol::{Overrides, Registration, Reply, Request, Status, Traffic};
use crate::proxy::state::Session;
use crate::sys::readable::Readable;

/// How long a finished launch waits for its last connections to be logged.
const SETTLING: Duration = Duration::from_millis(50);
/// How long what an app sent just before it exited may take to be delivered.
const LINGER_TIMEOUT: Duration = Duration::from_secs(5);

type Connection = Rc<Readable<Channel>>;

pub fn start(daemon: &Rc<Daemon>, socket: OwnedFd) {
    if !peer_of(&socket).is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw()) {
        return;
    }
    let Ok(client) = Readable::new(Channel::from(socket)).map(Rc::new) else { return };
    let daemon = Rc::clone(daemon);
    daemon.clients.send_modify(|clients| *clients += 1);
    tokio::task::spawn_local(async move {
        if let Err(error) = serve(&daemon, &client).await {
            send(&client, &Reply::Failed(error));
        }
        daemon.clients.send_modify(|clients| *clients -= 1);
    });
}

/// A connection serves one command, or one box for as long as that runs.
async fn serve(daemon: &Daemon, client: &Connection) -> Result<()> {
    match receive(client).await? {
        Some(Request::Register(roles)) => return serve_box(daemon, client, roles).await,
        Some(Request::Refresh) => {
            for session in daemon.sessions() {
                if let Err(error) = fetch_overrides(client, &session).await {
                    // The command was interrupted, but what it has denied must still take effect.
                    ask_supervisors(daemon).await;
                    return Err(error);
                }
            }
        }
        Some(Request::Reload) => ask_supervisors(daemon).await,
        Some(Request::Status) => {
            let sessions = daemon.sessions();
            let status = Status {
                pid: std::process::id(),
                version: env!("CARGO_PKG_VERSION").into(),
                boxes: sessions.iter().map(|session| session.app.clone()).collect(),
                connections: sessions.iter().map(|session| session.connections()).sum(),
            };
            send(client, &Reply::Status(status));
            return Ok(());
        }
        Some(Request::Stop) => {
            send(client, &Reply::Done);
            daemon.stop.notify_one();
            // The asker takes this connection's end for the daemon's.
            return std::future::pending().await;
        }
        // The others are for a box's connection.
        _ => return Ok(()),
    }
    // This lets the connections that have just been denied close before the command returns.
    tokio::task::yield_now().await;
    send(client, &Reply::Done);
    Ok(())
}

async fn serve_box(daemon: &Daemon, supervisor: &Connection, roles: Vec<BoxFd>) -> Result<()> {
    let (registration, fds) = receive_bulky::<Registration>(supervisor).await?;
    let mut box_fds = roles.into_iter().zip(fds).collect();
    let callback_ports = registration.callback_ports.clone();
    daemon.idle_limit.set(Duration::from_secs(registration.idle_seconds.into()));
    let quota = daemon
        .quotas
        .open(&registration, &daemon.helper)
        .context("cannot read the registration")?;
    let session =
        Rc::new(Session::new(registration, quota, Rc::downgrade(supervisor), &mut box_fds)?);
    daemon.add(&session);

    // An override may have changed since the launch, or while no daemon was running. From here on,
    // a command that changes one finds the session.
    fetch_overrides(supervisor, &session).await?;
    accept::serve(&session, box_fds).inspect_err(|_| session.cut_off())?;
    let mut taken = Vec::new();
    for port in callback_ports {
        if daemon.callbacks.open(&session, port, true).is_err() {
            taken.push(port);
        }
    }
    send(supervisor, &Reply::Registered { taken });

    while let Ok(Some(request)) = receive(supervisor).await {
        let reply = match request {
            Request::Callback(port) => {
                daemon.callbacks.open(&session, port, false).map(|()| Reply::Done)
            }
            Request::Once(lists) => {
                session.apply_once(&lists).await;
                Ok(Reply::Done)
            }
            Request::Listen(listeners) => listen(&session, listeners).map(|()| Reply::Done),
            Request::Close(roles) => {
                session.close_listeners(&roles);
                Ok(Reply::Done)
            }
            Request::Sockets => sockets_of(&session).await.map(Reply::Sockets),
            Request::Wanted => Ok(Reply::Wanted(session.wanted())),
            Request::Overrides => {
                let Ok((overrides, _)) = receive_bulky(supervisor).await else { break };
                session.apply_overrides(overrides).await;
                continue;
            }
            _ => break,
        };
        // This lets what has just been denied close before the supervisor goes on.
        tokio::task::yield_now().await;
        send(supervisor, &reply.unwrap_or_else(Reply::Failed));
    }

    session.stop_accepting();
    let _ = tokio::time::timeout(SETTLING, session.quiet()).await;
    let traffic = Traffic { reached: session.reached.take(), refused: session.wanted() };
    send(supervisor, &Reply::Finished(traffic));
    let _ = tokio::time::timeout(LINGER_TIMEOUT, session.quiet()).await;
    session.cut_off();
    Ok(())
}

fn listen(session: &Rc<Session>, listeners: Vec<(BoxFd, Fd)>) -> Result<()> {
    let owned = listeners.into_iter().map(|(role, fd)| Ok((role, fd.into_owned()?)));
    accept::serve(session, owned.collect::<std::io::Result<_>>().context("cannot take the port")?)
}

async fn sockets_of(session: &Session) -> Result<Vec<Fd>> {
    let step = "cannot get a socket in the box";
    let sockets = session.socket_source().context(step)?.sockets().await.context(step)?;
    Ok(sockets.into_iter().map(Fd::new).collect())
}

/// Has each box's supervisor read its overrides, and waits for the answers.
async fn ask_supervisors(daemon: &Daemon) {
    let sessions = daemon.sessions();
    let asked: Vec<_> = sessions.iter().map(|each| each.rules.ask_supervisor()).collect();
    for (session, pending) in sessions.iter().zip(asked) {
        session.rules.await_answer(pending).await;
    }
}

/// Has `client` read the overrides of `session`, and applies them.
async fn fetch_overrides(client: &Connection, session: &Session) -> Result<()> {
    send(client, &session.rules.ask());
    let Some(Request::Overrides) = receive(client).await? else {
        return Err(Error::new("the overrides did not come"));
    };
    let (overrides, _) = receive_bulky::<Overrides>(client).await?;
    session.apply_overrides(overrides).await;
    Ok(())
}

/// A client that has gone is noticed at the next `receive`.
fn send(client: &Connection, reply: &Reply) {
    let _ = client.get().send(reply);
}

async fn receive(client: &Connection) -> Result<Option<Request>> {
    let message = client.read(Channel::receive).await.context("cannot take the request")?;
    Ok(message.map(|(request, _)| request))
}

async fn receive_bulky<T: DeserializeOwned>(client: &Connection) -> Result<(T, Vec<OwnedFd>)> {
    let message = client.read(Channel::receive_bulky).await.context("cannot take the request")?;
    message.ok_or_else(|| Error::new("the request breaks off"))
}
