//! What a box's own files in `/etc` take from the host's.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use super::rootfs::RootTree;
use super::ssh_includes;
use crate::machine::{Machine, read_real, resolve_existing};
use crate::manifest::{Config, NetworkMode};
use crate::names::Host;
use crate::policy::Policy;
use crate::tree::SETTINGS_LIMIT;

/// Lower ids belong to the system's packages, and higher ones to people.
const FIRST_PERSONAL_ID: u32 = 1000;
/// A list that blocks advertisements has many thousands of names, after the user's own.
const MAX_HOSTS_BYTES: u64 = 64 << 10;
const MAX_LOOPBACK_NAMES: usize = 200;

#[derive(Default)]
pub struct HostEtc {
    pub system_users: Vec<Account>,
    pub system_groups: Vec<Account>,
    /// Names that the user has given to the loopback, with their addresses.
    pub loopback_names: Vec<(IpAddr, String)>,
    /// The whole of `resolv.conf` and `hosts`, for a box on the host's network.
    pub resolver: Option<[Vec<u8>; 2]>,
    /// Where the box has the script that login shells read, and its content.
    pub profile: Option<(PathBuf, Vec<u8>)>,
    pub ssh_includes: BTreeMap<PathBuf, Vec<u8>>,
}

pub struct Account {
    pub name: String,
    pub id: u32,
    /// The main group of a user.
    pub gid: Option<u32>,
}

impl HostEtc {
    pub fn read(
        machine: &Machine,
        policy: &Policy,
        config: &Config,
        rootfs: Option<&RootTree>,
    ) -> Self {
        let mut etc = Self { profile: profile(rootfs), ..Self::default() };
        if rootfs.is_none() {
            etc.system_users = system_accounts("/etc/passwd");
            etc.system_groups = system_accounts("/etc/group");
            etc.ssh_includes = ssh_includes::read(machine);
        }
        if policy.network.value == NetworkMode::Host {
            let read = |path: &str| std::fs::read(path).unwrap_or_default();
            etc.resolver = Some([read("/etc/resolv.conf"), read("/etc/hosts")]);
        } else {
            etc.loopback_names = loopback_names(|host| is_routed(host, policy, config));
        }
        etc
    }
}

fn profile(rootfs: Option<&RootTree>) -> Option<(PathBuf, Vec<u8>)> {
    let usual = Path::new("/etc/profile");
    let (inside, source) = match rootfs {
        Some(tree) if tree.is_writable => return None,
        Some(tree) => (usual.into(), tree.source.join("etc/profile")),
        None => resolve_existing(usual).map(|found| (found.real.clone(), found.real))?,
    };
    Some((inside, read_real(&source, SETTINGS_LIMIT).ok()?))
}

/// The files are read directly, since NSS would also list a company's whole directory.
fn system_accounts(file: &str) -> Vec<Account> {
    let account = |line: &str| {
        let mut fields = line.split(':');
        let (name, id) = (fields.next()?, fields.nth(1)?.parse().ok()?);
        let gid = fields.next().and_then(|gid| gid.parse().ok());
        (id < FIRST_PERSONAL_ID).then(|| Account { name: name.into(), id, gid })
    };
    let text = std::fs::read(file).unwrap_or_default();
    String::from_utf8_lossy(&text).lines().filter_map(account).collect()
}

/// Whether the user has set the name up to lead to the host's own loopback, through the proxy.
fn is_routed(host: &Host, policy: &Policy, config: &Config) -> bool {
    config.proxy.private_hosts.iter().any(|rule| rule.exact_host() == Some(host))
        || config.proxy.resolve.keys().any(|target| target.host == *host)
        || policy.gateways.iter().any(|gateway| gateway.url.target.host == *host)
}

fn loopback_names(is_routed: impl Fn(&Host) -> bool) -> Vec<(IpAddr, String)> {
    let mut text = Vec::new();
    let _ = File::open("/etc/hosts").map(|file| file.take(MAX_HOSTS_BYTES).read_to_end(&mut text));
    if text.len() as u64 == MAX_HOSTS_BYTES {
        text.truncate(text.iter().rposition(|&byte| byte == b'\n').unwrap_or(0));
    }
    let system = rustix::system::uname();
    let machine_name = system.nodename().to_string_lossy().to_lowercase();
    let is_machines = |name: &str| name.split('.').next() == machine_name.split('.').next();

    let mut names = Vec::new();
    for line in String::from_utf8_lossy(&text).lines() {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        let address = words.next().and_then(|word| word.parse::<IpAddr>().ok());
        let Some(address) = address.filter(IpAddr::is_loopback) else { continue };
        for host in words.filter_map(|word| word.parse::<Host>().ok()) {
            if let Host::Name(name) = &host
                && !(name == "localhost" || is_machines(name) || is_routed(&host))
            {
                names.push((address, name.clone()));
            }
        }
    }
    names.truncate(MAX_LOOPBACK_NAMES);
    names
}
