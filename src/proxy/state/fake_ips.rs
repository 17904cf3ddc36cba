//! The fake-IP table: the address that a box was given for each name that it looked up.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;

use tokio::sync::OnceCell;

use crate::error::describe;
use crate::names::{Host, Target};
use crate::netlink;
use crate::plan::{OWN_ADDRESS, TRANSPARENT_ADDRESS};
use crate::policy::HostRules;

const MAX_NAMES: usize = 32768;
const MAX_LITERALS: usize = 256;

pub struct FakeIps {
    routes: Option<OwnedFd>,
    filter: Option<OwnedFd>,
    /// The rule is made on first use: it takes longer than the rest of a launch, and most apps
    /// use the proxy variables.
    redirected: OnceCell<Result<(), String>>,
    names: RefCell<Names>,
}

/// In the order of their addresses.
#[derive(Default)]
struct Names {
    listed: Vec<Host>,
    positions: HashMap<Host, usize>,
    /// A copy with a name on each line, for the next daemon, since apps remember addresses.
    file: Option<File>,
    file_length: u64,
}

impl Names {
    fn push(&mut self, name: Host) {
        self.file_length += name.to_string().len() as u64 + 1;
        self.positions.insert(name.clone(), self.listed.len());
        self.listed.push(name);
    }
}

impl FakeIps {
    pub fn new(
        routes: Option<OwnedFd>,
        filter: Option<OwnedFd>,
        file: Option<OwnedFd>,
    ) -> io::Result<Self> {
        let mut names = Names::default();
        if let Some(mut file) = file.map(File::from) {
            let mut text = String::new();
            file.rewind().and_then(|()| file.read_to_string(&mut text))?;
            let whole_lines =
                text.split_inclusive('\n').map_while(|line| line.strip_suffix('\n')?.parse().ok());
            for name in whole_lines {
                names.push(name);
            }
            names.file = Some(file);
        }
        Ok(Self { routes, filter, redirected: OnceCell::new(), names: names.into() })
    }

    pub async fn address_for(&self, name: &Host) -> Result<Ipv4Addr, String> {
        self.redirect().await?;
        let mut names = self.names.borrow_mut();
        if !names.positions.contains_key(name) {
            if names.listed.len() == MAX_NAMES {
                return Err(format!("this box has looked up its limit of {MAX_NAMES} names"));
            }
            if let Some(file) = &names.file {
                file.write_all_at(format!("{name}\n").as_bytes(), names.file_length)
                    .map_err(|error| describe(&error))?;
            }
            names.push(name.clone());
        }
        Ok(Ipv4Addr::from_bits(OWN_ADDRESS.to_bits() + 1 + names.positions[name] as u32))
    }

    /// The name, if `target` is at a fake address.
    pub fn meant_by(&self, target: Target) -> Target {
        let Host::Address(IpAddr::V4(address)) = target.host else { return target };
        let position = address.to_bits().checked_sub(OWN_ADDRESS.to_bits() + 1);
        let name = position
            .and_then(|position| self.names.borrow().listed.get(position as usize).cloned());
        Target { host: name.unwrap_or(target.host), ..target }
    }

    /// Makes the addresses that rules name reachable. All others have no route, and fail at once.
    pub async fn route_literals(&self, rules: &HostRules) {
        let literals = rules.allow.iter().filter_map(|listed| match listed.rule.exact_host() {
            Some(Host::Address(IpAddr::V4(address))) if !address.is_loopback() => Some(*address),
            _ => None,
        });
        for address in literals.take(MAX_LITERALS) {
            if let (Some(routes), Ok(())) = (&self.routes, self.redirect().await) {
                // Without it the address can still be reached through the proxy variables.
                let _ = netlink::add_local_address(routes.as_fd(), address, 32);
            }
        }
    }

    /// For a box that asks, since a connection to any address may then be allowed.
    pub async fn route_everything(&self) {
        if let (Some(routes), Ok(())) = (&self.routes, self.redirect().await) {
            let _ = netlink::route_everything_locally(routes.as_fd(), OWN_ADDRESS);
        }
    }

    async fn redirect(&self) -> Result<(), String> {
        let attempt = async {
            let filter = self.filter.as_ref().ok_or(io::ErrorKind::Unsupported)?.try_clone()?;
            // The kernel may have to load modules.
            tokio::task::spawn_blocking(move || {
                netlink::redirect_tcp(filter.as_fd(), OWN_ADDRESS, TRANSPARENT_ADDRESS.port())
            })
            .await?
        };
        let explain = |error: io::Error| {
            format!(
                "transparent proxying needs nftables with NAT in the kernel: {}",
                describe(&error)
            )
        };
        self.redirected.get_or_init(|| async { attempt.await.map_err(explain) }).await.clone()
    }
}
