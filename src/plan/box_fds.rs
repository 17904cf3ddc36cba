//! The sockets through which a box's network is served from outside.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddrV4};

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::facts::Facts;
use crate::manifest::NetworkMode;
use crate::policy::Policy;

/// Speaks both HTTP and SOCKS5.
pub const PROXY_ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 18923);
pub const TRANSPARENT_ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 18924);
pub const RESOLVER_ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 53);
/// The box's own address, in a range that is reserved for benchmarks and never routed. The
/// addresses after it stand for the names that the box has looked up.
pub const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
pub const RANGE_BITS: u8 = 15;
/// All of a box's descriptors travel in one message.
const MAX_PORTS: usize = 64;
const MAX_CALLBACK_PORTS: usize = 8;
pub const OWN_PORTS: [u16; 2] = [PROXY_ADDRESS.port(), TRANSPARENT_ADDRESS.port()];
const FIRST_UNPRIVILEGED_PORT: u16 = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum BoxFd {
    Proxy,
    Transparent,
    Resolver,
    /// Netlink sockets of the box's namespace, for redirecting connections to `Transparent`.
    Routes,
    Filter,
    /// A raw socket that gets the kernel's refusals of connections to the box's loopback.
    Refusals,
    /// The host's port, on the box's loopback.
    HostPort {
        port: u16,
        ipv6: bool,
    },
    /// The same for a package registry there, whose requests are judged.
    Registry {
        port: u16,
        ipv6: bool,
    },
    /// The box's port, on the host's loopback. The only listener that is bound outside.
    Published {
        port: u16,
        ipv6: bool,
    },
    /// Where init hands out sockets of the box's namespace, with which to reach the app's ports.
    SocketSource,
    /// A memory file of the names that have been given addresses. It outlives a daemon.
    Names,
}

impl BoxFd {
    /// Whether it becomes readable when somebody wants to be served.
    pub fn is_listener(self) -> bool {
        !matches!(
            self,
            Self::Routes | Self::Filter | Self::Refusals | Self::SocketSource | Self::Names
        )
    }

    pub fn of_registry(port: u16) -> [Self; 2] {
        [false, true].map(|ipv6| Self::Registry { port, ipv6 })
    }

    /// Both listeners of a port that the box reaches on the host, or that it publishes.
    pub fn of_port(port: u16, is_published: bool) -> [Self; 2] {
        [false, true].map(|ipv6| {
            if is_published {
                Self::Published { port, ipv6 }
            } else {
                Self::HostPort { port, ipv6 }
            }
        })
    }
}

pub fn check_ports(policy: &Policy) -> Result<()> {
    let (reached, published) = (&policy.host_ports, &policy.publish);
    if reached.len() + published.len() > MAX_PORTS {
        return Err(Error::new(format!(
            "`host_ports` and `publish` may name {MAX_PORTS} ports between them"
        )));
    }
    if let Some(port) = reached.intersection(published).next() {
        return Err(Error::new(format!(
            "port {port} is in both `host_ports` and `publish`, which would be a loop"
        ))
        .hint(format!("take it out of one, as with `--publish '!{port}'`")));
    }
    if let Some(port) = reached.union(published).find(|port| OWN_PORTS.contains(port)) {
        return Err(Error::new(format!("port {port} is the proxy's, inside a box"))
            .hint("move that server to another port"));
    }
    let callbacks = &policy.desktop.callback_ports;
    if callbacks.len() > MAX_CALLBACK_PORTS {
        return Err(Error::new(format!("`callback_ports` may name {MAX_CALLBACK_PORTS} ports")));
    }
    for port in callbacks {
        check_callback_port(reached, port.0)?;
    }
    Ok(())
}

/// Whether the host's port may lead to the box's, for the answer to a login.
pub fn check_callback_port(host_ports: &BTreeSet<u16>, port: u16) -> Result<()> {
    let why = if port < FIRST_UNPRIVILEGED_PORT {
        "is below 1024"
    } else if OWN_PORTS.contains(&port) {
        "is the proxy's, inside a box"
    } else if host_ports.contains(&port) {
        "is in `host_ports`, which would be a loop"
    } else {
        return Ok(());
    };
    Err(Error::new(format!("the callback port {port} {why}")))
}

pub fn build(policy: &Policy, facts: &Facts) -> Result<Vec<BoxFd>> {
    if policy.network.value != NetworkMode::Proxy {
        return Ok(Vec::new());
    }
    check_ports(policy)?;
    let mut box_fds = vec![
        BoxFd::Proxy,
        BoxFd::Transparent,
        BoxFd::Resolver,
        BoxFd::Routes,
        BoxFd::Filter,
        BoxFd::Refusals,
        BoxFd::Names,
        BoxFd::SocketSource,
    ];
    box_fds.extend(policy.host_ports.iter().flat_map(|&port| BoxFd::of_port(port, false)));
    box_fds.extend(policy.publish.iter().flat_map(|&port| BoxFd::of_port(port, true)));
    let of_registries = facts.registries.iter().flat_map(|it| it.local_ports(policy));
    box_fds.extend(
        of_registries.filter(|port| !OWN_PORTS.contains(port)).flat_map(BoxFd::of_registry),
    );
    Ok(box_fds)
}
