//! Connecting to a server inside a box.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::OwnedFd;

use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::Mutex;

use crate::ipc::channel::Channel;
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

    /// One for IPv4 and, if the kernel has it, one for IPv6.
    pub async fn sockets(&self) -> io::Result<Vec<OwnedFd>> {
        let init = self.0.lock().await;
        init.get().send(&())?;
        Ok(init.read(Channel::receive::<()>).await?.unwrap_or_default().1)
    }

    pub async fn connect(&self, port: u16) -> io::Result<TcpStream> {
        let sockets = self.sockets().await?;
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
