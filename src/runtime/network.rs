//! A box's network namespace: a loopback, and the doors on it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::MemfdFlags;
use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType};

use crate::error::{Context, Error, Result};
use crate::manifest::NetworkMode;
use crate::plan::{
    Door, OWN_ADDRESS, PROXY_ADDRESS, Plan, RANGE_BITS, RESOLVER_ADDRESS, TRANSPARENT_ADDRESS,
};
use crate::sys::channel::Channel;
use crate::sys::netlink;

const BACKLOG: i32 = 4096;

pub type Doors = Vec<(Door, OwnedFd)>;

/// Run in the box's network namespace. Returns the other end of [`Door::SocketSource`].
pub fn open_and_report(plan: &Plan, supervisor: &Channel) -> Result<Option<Channel>> {
    let (doors, socket_source) = open_doors(plan)?;
    let (names, fds): (_, Vec<_>) = doors.iter().map(|(door, fd)| (*door, fd.as_fd())).unzip();
    supervisor.send_with(&super::Report::Listening(names), &fds).context(super::native::LOST)?;
    Ok(socket_source)
}

fn open_doors(plan: &Plan) -> Result<(Doors, Option<Channel>)> {
    let (mut doors, mut socket_source) = (Vec::new(), None);
    if plan.network == NetworkMode::Host {
        return Ok((doors, socket_source));
    }
    let step = "cannot set up the box's loopback";
    let routes = netlink_socket(None).context(step)?;
    netlink::raise_loopback(routes.as_fd()).context(step)?;
    if plan.network == NetworkMode::Proxy {
        netlink::add_local_address(routes.as_fd(), OWN_ADDRESS, RANGE_BITS).context(step)?;
    }

    for &door in &plan.doors {
        let opened = match door {
            Door::Proxy => listen(PROXY_ADDRESS.into()),
            Door::Transparent => listen(TRANSPARENT_ADDRESS.into()),
            Door::Resolver => UdpSocket::bind(RESOLVER_ADDRESS).map(Into::into),
            Door::Routes => routes.try_clone(),
            Door::Filter => netlink_socket(Some(rustix::net::netlink::NETFILTER)),
            Door::HostPort { port, ipv6 } => listen(loopback(port, ipv6)),
            Door::Names => {
                rustix::fs::memfd_create("appbox-names", MemfdFlags::CLOEXEC).map_err(Into::into)
            }
            Door::SocketSource => Channel::pair().map(|(ours, theirs)| {
                socket_source = Some(ours);
                theirs.into()
            }),
            Door::Published { .. } | Door::Secrets => continue,
        };
        match opened {
            Ok(fd) => doors.push((door, fd)),
            // A kernel may lack IPv6 or netfilter. Fewer ways out is no danger.
            Err(_) if matches!(door, Door::Filter | Door::HostPort { ipv6: true, .. }) => {}
            Err(error) => return Err(Error::io(format!("cannot open {door:?} in the box"), error)),
        }
    }
    Ok((doors, socket_source))
}

/// Run outside.
pub fn publish(plan: &Plan) -> Result<Doors> {
    let mut doors = Vec::new();
    for &door in &plan.doors {
        let Door::Published { port, ipv6 } = door else { continue };
        match listen(loopback(port, ipv6)) {
            Ok(fd) => doors.push((door, fd)),
            Err(error) if ipv6 && error.kind() != std::io::ErrorKind::AddrInUse => {}
            Err(error) => {
                let cure = if error.kind() == std::io::ErrorKind::PermissionDenied {
                    "use a port from 1024 up"
                } else {
                    "free that port"
                };
                return Err(Error::io(
                    format!("cannot publish port {port} on this machine"),
                    error,
                )
                .hint(format!("{cure}, or run without it: `--publish '!{port}'`")));
            }
        }
    }
    Ok(doors)
}

/// Answers one request with a socket for IPv4 and, if there is IPv6, one for that. False once
/// nobody can ask any more.
pub fn hand_out_sockets(source: &Channel) -> bool {
    let Ok(Some(((), _))) = source.receive() else { return false };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let make = |family| rustix::net::socket_with(family, SocketType::STREAM, flags, None).ok();
    let sockets: Vec<OwnedFd> =
        [AddressFamily::INET, AddressFamily::INET6].into_iter().map_while(make).collect();
    source.send_with(&(), &sockets.iter().map(AsFd::as_fd).collect::<Vec<_>>()).is_ok()
}

fn loopback(port: u16, ipv6: bool) -> SocketAddr {
    let address: IpAddr =
        if ipv6 { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() };
    (address, port).into()
}

fn listen(address: SocketAddr) -> std::io::Result<OwnedFd> {
    let listener = TcpListener::bind(address)?;
    // Loopback has no congestion, and where BBR is the default, its pacing would slow a tunnel down.
    let _ = rustix::net::sockopt::set_tcp_congestion(&listener, "reno");
    // Longer than the standard library's, since connections wait here while a daemon restarts.
    rustix::net::listen(&listener, BACKLOG)?;
    Ok(listener.into())
}

fn netlink_socket(protocol: Option<Protocol>) -> std::io::Result<OwnedFd> {
    Ok(rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        protocol,
    )?)
}
