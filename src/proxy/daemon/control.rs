//! Connections to the daemon's own socket, which no box can see.

use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use super::Daemon;
use crate::error::{Error, Result};
use crate::ipc::channel::Channel;
use crate::plan::BoxFd;
use crate::proxy::ingress::accept;
use crate::proxy::protocol::{Registration, Reply, Request, Status};
use crate::proxy::state::Session;
use crate::sys::readable::Readable;

/// How long a finished launch waits for its last connections to be logged.
const SETTLING: Duration = Duration::from_millis(50);
/// How long what an app sent just before it exited may take to be delivered.
const LINGERING: Duration = Duration::from_secs(5);

pub fn start(daemon: &Rc<Daemon>, socket: OwnedFd) {
    let is_ours = crate::process::peer_of(&socket)
        .is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw());
    let Some(channel) = Readable::new(Channel::from(socket)).ok().filter(|_| is_ours) else {
        return;
    };
    let daemon = Rc::clone(daemon);
    daemon.clients.send_modify(|clients| *clients += 1);
    tokio::task::spawn_local(async move {
        converse(&daemon, &channel).await;
        daemon.clients.send_modify(|clients| *clients -= 1);
    });
}

async fn receive(channel: &Readable<Channel>) -> std::io::Result<Option<(Request, Vec<OwnedFd>)>> {
    channel.read(Channel::receive).await
}

async fn converse(daemon: &Daemon, channel: &Readable<Channel>) {
    let reply =
        |reply: Result<Reply>| drop(channel.get().send(&reply.unwrap_or_else(Reply::Failed)));
    match receive(channel).await {
        Ok(Some((Request::Register(box_fds), _))) => {
            let (registration, fds) =
                match channel.read(Channel::receive_bulky::<Registration>).await {
                    Ok(Some(message)) => message,
                    Ok(None) => return,
                    Err(error) => return reply(Err(Error::io("cannot take the request", error))),
                };
            let mut taken = registration.callback_ports.clone();
            match register(daemon, registration, box_fds.into_iter().zip(fds).collect()).await {
                Ok(session) => {
                    taken.retain(|port| daemon.callbacks.open(&session, *port, true).is_err());
                    reply(Ok(Reply::Registered { taken }));
                    while let Ok(Some((Request::Callback(port), _))) = receive(channel).await {
                        reply(daemon.callbacks.open(&session, port, false).map(|()| Reply::Done));
                    }
                    session.stop_accepting();
                    let _ = tokio::time::timeout(SETTLING, session.quiet()).await;
                    reply(Ok(Reply::Finished { wanted: session.wanted() }));
                    let _ = tokio::time::timeout(LINGERING, session.quiet()).await;
                    session.cut_off();
                }
                Err(error) => reply(Err(error)),
            }
        }
        Ok(Some((Request::Reload, _))) => {
            for session in daemon.sessions() {
                session.reload().await;
            }
            // Lets the connections that have just been denied close before the command returns.
            tokio::task::yield_now().await;
            reply(Ok(Reply::Done));
        }
        Ok(Some((Request::Status, _))) => {
            let sessions = daemon.sessions();
            reply(Ok(Reply::Status(Status {
                pid: std::process::id(),
                version: env!("CARGO_PKG_VERSION").into(),
                boxes: sessions.iter().map(|session| session.app.clone()).collect(),
                connections: sessions.iter().map(|session| session.connections()).sum(),
            })));
        }
        Ok(Some((Request::Stop, _))) => {
            reply(Ok(Reply::Done));
            daemon.stop.notify_one();
            // The asker takes this connection's end for the daemon's.
            std::future::pending().await
        }
        Ok(Some((Request::Callback(_) | Request::Finish, _)) | None) => {}
        Err(error) => reply(Err(Error::io("cannot take the request", error))),
    }
}

async fn register(
    daemon: &Daemon,
    registration: Registration,
    mut box_fds: Vec<(BoxFd, OwnedFd)>,
) -> Result<Rc<Session>> {
    daemon.idle_limit.set(Duration::from_secs(registration.idle_seconds.into()));
    let quota = daemon.quotas.open(&registration);
    let session = Rc::new(Session::new(registration, quota, &mut box_fds)?);
    daemon.add(&session);
    // An override may have changed since the launch, or while no daemon was running.
    session.reload().await;
    accept::serve(&session, box_fds).inspect_err(|_| session.cut_off())?;
    Ok(session)
}
