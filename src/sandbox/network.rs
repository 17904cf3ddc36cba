//! A box's network namespace: a loopback interface, and the proxy's listeners on it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::MemfdFlags;
use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType};
use rustix::process::Pid;

use crate::error::{Context, Error, Result};
use crate::ipc::Fd;
use crate::ipc::channel::Channel;
use crate::manifest::NetworkMode;
use crate::netlink;
use crate::plan::{
    BoxFd, OWN_ADDRESS, PROXY_ADDRESS, Plan, RANGE_BITS, RESOLVER_ADDRESS, TRANSPARENT_ADDRESS,
};
use crate::sys::security::{Instruction, attach_filter};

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
            BoxFd::Refusals => watch_refusals(),
            BoxFd::HostPort { port, ipv6 } | BoxFd::Registry { port, ipv6 } => {
                listen(loopback(port, ipv6))
            }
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
            // A kernel may lack IPv6, netfilter or raw sockets. Fewer ways out is no danger.
            Err(_)
                if matches!(
                    role,
                    BoxFd::Filter
                        | BoxFd::Refusals
                        | BoxFd::HostPort { ipv6: true, .. }
                        | BoxFd::Registry { ipv6: true, .. }
                ) => {}
            Err(error) => return Err(Error::io(format!("cannot open {role:?} in the box"), error)),
        }
    }
    Ok((box_fds, socket_source))
}

/// The kernel answers a connection to a closed port with a reset whose sequence number is 0.
fn watch_refusals() -> io::Result<OwnedFd> {
    use libc::{
        BPF_ABS, BPF_B, BPF_IND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_LDX, BPF_MSH, BPF_RET, BPF_W,
    };
    const RESET_AND_ACK: u32 = 0x14;
    let step = |code: u32, k, jf| Instruction { code: code as u16, jt: 0, jf, k };
    let program = [
        // The length of the IP header, and then TCP's flags.
        step(BPF_LDX | BPF_B | BPF_MSH, 0, 0),
        step(BPF_LD | BPF_B | BPF_IND, 13, 0),
        step(BPF_JMP | BPF_JEQ, RESET_AND_ACK, 5),
        // The sequence number.
        step(BPF_LD | BPF_W | BPF_IND, 4, 0),
        step(BPF_JMP | BPF_JEQ, 0, 3),
        // The first byte of the sender's address.
        step(BPF_LD | BPF_B | BPF_ABS, 12, 0),
        step(BPF_JMP | BPF_JEQ, 127, 1),
        step(BPF_RET, u32::MAX, 0),
        step(BPF_RET, 0, 0),
    ];
    let protocol = Some(rustix::net::ipproto::TCP);
    let socket = rustix::net::socket_with(
        AddressFamily::INET,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        protocol,
    )?;
    attach_filter(socket.as_fd(), &program).map(|()| socket)
}

/// Listens on the host's loopback.
pub fn publish(port: u16) -> Result<BoxFds> {
    let listeners = [false, true].map(|ipv6| listen(loopback(port, ipv6)));
    either_family(BoxFd::of_port(port, true), listeners).map_err(|error| {
        let is_low = error.kind() == io::ErrorKind::PermissionDenied;
        Error::io(format!("cannot publish port {port} on this machine"), error).hint(if is_low {
            "use a port from 1024 up"
        } else {
            "free that port"
        })
    })
}

/// Listens on a running box's loopback, with the `sockets` that its init has handed out.
pub fn listen_in_box(port: u16, sockets: Vec<Fd>) -> Result<BoxFds> {
    let listeners = sockets.into_iter().zip([false, true]).map(|(socket, ipv6)| {
        rustix::net::sockopt::set_socket_reuseaddr(&socket, true)?;
        rustix::net::bind(&socket, &loopback(port, ipv6))?;
        start_listening(socket.into_owned()?)
    });
    either_family(BoxFd::of_port(port, false), listeners)
        .with_context(|| format!("cannot open port {port} in the box"))
}

/// A kernel may lack IPv6. If it has it, a client may try either family, so both must be ours.
fn either_family(
    roles: [BoxFd; 2],
    listeners: impl IntoIterator<Item = io::Result<OwnedFd>>,
) -> io::Result<BoxFds> {
    let mut box_fds = Vec::new();
    for (role, listener) in roles.into_iter().zip(listeners) {
        match listener {
            Err(error) if role == roles[1] && error.kind() != io::ErrorKind::AddrInUse => {}
            listener => box_fds.push((role, Fd::new(listener?))),
        }
    }
    Ok(box_fds)
}

/// The TCP ports that are listened on in the network namespace of the process `pid`.
pub fn listening_ports(pid: Pid) -> BTreeSet<u16> {
    listeners(pid.as_raw_pid()).into_iter().map(|(port, _)| port).collect()
}

/// The same, each with its socket's inode.
pub fn listeners(pid: i32) -> Vec<(u16, u64)> {
    const LISTEN: &str = "0A";
    let mut found = Vec::new();
    for table in ["tcp", "tcp6"] {
        let Ok(file) = File::open(format!("/proc/{pid}/net/{table}")) else {
            continue;
        };
        // After the heading, the kernel lists the listeners first.
        for line in BufReader::new(file).lines().skip(1).map_while(Result::ok) {
            let words: Vec<&str> = line.split_whitespace().collect();
            let [_, local, _, LISTEN, _, _, _, _, _, inode, ..] = words[..] else { break };
            let port = local.rsplit(':').next().and_then(|port| u16::from_str_radix(port, 16).ok());
            found.extend(port.zip(inode.parse().ok()));
        }
    }
    found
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

fn listen(address: SocketAddr) -> io::Result<OwnedFd> {
    start_listening(TcpListener::bind(address)?.into())
}

fn start_listening(listener: OwnedFd) -> io::Result<OwnedFd> {
    // Loopback has no congestion, and where BBR is the default, its pacing would slow a tunnel down.
    let _ = rustix::net::sockopt::set_tcp_congestion(&listener, "reno");
    // Longer than the standard library's, since connections wait here while a daemon restarts.
    rustix::net::listen(&listener, BACKLOG)?;
    Ok(listener)
}

fn netlink_socket(protocol: Option<Protocol>) -> io::Result<OwnedFd> {
    Ok(rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        protocol,
    )?)
}
