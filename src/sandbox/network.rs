//! A box's network namespace: a loopback interface, and the proxy's listeners on it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::MemfdFlags;
use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType};

use crate::error::{Context, Error, Result};
use crate::ipc::Fd;
use crate::ipc::channel::Channel;
use crate::manifest::NetworkMode;
use crate::netlink;
use crate::plan::{
    BoxFd, OWN_ADDRESS, PROXY_ADDRESS, Plan, RANGE_BITS, RESOLVER_ADDRESS, TRANSPARENT_ADDRESS,
};

const BACKLOG: i32 = 4096;

/// The descriptors through which the daemon serves a box.
pub type BoxFds = Vec<(BoxFd, Fd)>;

/// Runs in the box's network namespace.
pub fn raise_loopback() -> Result<()> {
    let raise = || netlink::raise_loopback(netlink_socket(None)?.as_fd());
    raise().context("cannot set up the box's loopback")
}

/// Runs in the box's network namespace too. Also returns the other end of [`BoxFd::SocketSource`].
pub fn set_up(plan: &Plan) -> Result<(BoxFds, Option<Channel>)> {
    let (mut box_fds, mut socket_source) = (Vec::new(), None);
    if plan.network == NetworkMode::Host {
        return Ok((box_fds, socket_source));
    }
    let step = "cannot set up the box's loopback";
    let routes = netlink_socket(None).context(step)?;

    if plan.network == NetworkMode::Proxy {
        netlink::add_local_address(routes.as_fd(), OWN_ADDRESS, RANGE_BITS).context(step)?;
    }

    for &role in &plan.box_fds {
        let opened = match role {
            BoxFd::Proxy => listen(PROXY_ADDRESS.into()),
            BoxFd::Transparent => listen(TRANSPARENT_ADDRESS.into()),
            BoxFd::Resolver => UdpSocket::bind(RESOLVER_ADDRESS).map(Into::into),
            BoxFd::Routes => routes.try_clone(),
            BoxFd::Filter => netlink_socket(Some(rustix::net::netlink::NETFILTER)),
            BoxFd::HostPort { port, ipv6 } => listen(loopback(port, ipv6)),
            BoxFd::Names => {
                rustix::fs::memfd_create("appbox-names", MemfdFlags::CLOEXEC).map_err(Into::into)
            }
            BoxFd::SocketSource => Channel::pair().map(|(ours, theirs)| {
                socket_source = Some(ours);
                theirs.into()
            }),
            BoxFd::Published { .. } => continue,
        };
        match opened {
            Ok(fd) => box_fds.push((role, Fd::new(fd))),
            // A kernel may lack IPv6 or netfilter. Fewer ways out is no danger.
            Err(_) if matches!(role, BoxFd::Filter | BoxFd::HostPort { ipv6: true, .. }) => {}
            Err(error) => return Err(Error::io(format!("cannot open {role:?} in the box"), error)),
        }
    }
    Ok((box_fds, socket_source))
}

/// Listens on the host's loopback for each published port.
pub fn publish(plan: &Plan) -> Result<BoxFds> {
    let mut box_fds = Vec::new();
    for &role in &plan.box_fds {
        let BoxFd::Published { port, ipv6 } = role else { continue };
        match listen(loopback(port, ipv6)) {
            Ok(fd) => box_fds.push((role, Fd::new(fd))),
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
    Ok(box_fds)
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
