//! `host_ports` and `publish`: one port of one loopback, carried to the other.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::OwnedFd;

use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::Mutex;

use crate::ipc::channel::Channel;
use crate::names::{Host, Target};
use crate::proxy::gate::{Client, System, connect_to_any};
use crate::proxy::log::Via;
use crate::proxy::refusal::Refusal;
use crate::proxy::relay::tunnel;
use crate::sys::readable::Readable;

/// A server on "localhost" may be on either.
pub const LOOPBACKS: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// Init's supply of sockets that belong to the box's namespace.
pub struct SocketSource(Mutex<Readable<Channel>>);

impl SocketSource {
    pub fn new(channel: OwnedFd) -> io::Result<Self> {
        Ok(Self(Mutex::new(Readable::new(channel.into())?)))
    }

    pub async fn connect(&self, port: u16) -> io::Result<TcpStream> {
        let sockets = {
            let init = self.0.lock().await;
            init.get().send(&())?;
            init.read(Channel::receive::<()>).await?.unwrap_or_default().1
        };
        let mut outcome = Err(io::ErrorKind::NotConnected.into());
        for (socket, address) in sockets.into_iter().zip(LOOPBACKS) {
            if outcome.is_err() {
                outcome =
                    TcpSocket::from_std_stream(socket.into()).connect((address, port).into()).await;
            }
        }
        outcome.and_then(|stream| stream.set_nodelay(true).map(|()| stream))
    }
}

fn localhost(port: u16) -> Target {
    Target { host: Host::Name("localhost".into()), port }
}

pub async fn reach_host(caller: &Client, inside: TcpStream, port: u16) {
    if let Some(gateway) = caller.session.gateway_at(port) {
        if let Ok(opened) = caller.open(&gateway, Via::HostPort).await {
            return opened.run(caller, inside, Vec::new()).await;
        }
    } else if let Ok(entry) = caller.entry(localhost(port), Via::HostPort, Some("host_ports")) {
        match connect_to_any(
            &System { lookups: caller.session.quota.lookups.clone() },
            &LOOPBACKS,
            port,
        )
        .await
        {
            Ok(outside) => return tunnel::run_unchecked(&entry, &inside, &outside).await,
            Err(refusal) => drop(entry.refuse(refusal)),
        }
    }
    tunnel::reset_on_close(&inside);
}

pub async fn reach_box(caller: &Client, outside: TcpStream, port: u16) {
    let inside = caller.session.connect_inside(port).await;
    carry_in(caller, outside, port, Via::Publish, inside).await
}

pub async fn carry_in(
    caller: &Client,
    outside: TcpStream,
    port: u16,
    via: Via,
    inside: io::Result<TcpStream>,
) {
    let rule = if via == Via::Publish { "publish" } else { "a login's callback" };
    if let Ok(entry) = caller.entry(localhost(port), via, Some(rule)) {
        match inside {
            Ok(inside) => return tunnel::run_unchecked(&entry, &inside, &outside).await,
            Err(_) => {
                drop(entry.refuse(Refusal::Unreachable("nothing in the box listens there".into())))
            }
        }
    }
    tunnel::reset_on_close(&outside);
}
