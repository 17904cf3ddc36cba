//! A box in which appbox has a program fetched: no home, no project and no secret, but any host.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::Launch;
use crate::dirs::Dirs;
use crate::error::{Context, Result};
use crate::host::{Facts, FetchedTree, Host};
use crate::manifest::{Config, Entry, HomeMode, HostEntry, ProjectAccess, read_override};
use crate::names::{self, AddressClass, AppName, HostRule, Target, UserPath};
use crate::plan::Plan;
use crate::policy::{EnvValue, HostLayer, Origin, Policy};

pub struct Errand<'a> {
    /// The one directory of the host's that it can write.
    pub tree: &'a Path,
    /// The host's programs that it runs.
    pub programs: Vec<PathBuf>,
    pub command: Vec<OsString>,
    pub variables: BTreeMap<String, String>,
    /// To be reached whatever their port, and even if they go by an address.
    pub servers: Vec<Target>,
    pub ca_files: Vec<PathBuf>,
}

impl Launch {
    pub fn for_errand(dirs: &Dirs, errand: &Errand<'_>) -> Result<Self> {
        let mut config = Config::read(&dirs.config_file())?;
        let ca_files = errand.ca_files.iter().map(|file| UserPath::abbreviating(file, &dirs.home));
        config.proxy.ca_files.extend(ca_files);
        // In place of the user's own list, which may vouch for a name on this machine.
        let is_private = |server: &&Target| matches!(server.host, names::Host::Address(address) if AddressClass::of(address) == AddressClass::Private);
        let any = "*".parse::<HostRule>()?;
        let rule = |server: &Target| server.to_string().parse::<HostRule>();
        config.proxy.private_hosts = errand
            .servers
            .iter()
            .filter(is_private)
            .map(rule)
            .chain([Ok(any.clone())])
            .collect::<Result<_>>()?;

        let mut policy = Policy::new(AppName::of_errands());
        (policy.home, policy.project.access) = (HomeMode::Tmpfs, ProjectAccess::None);
        let allowed = errand.servers.iter().map(rule).chain([Ok(any)]);
        policy.hosts.push(HostLayer {
            origin: Origin::BuiltIn,
            allow: allowed
                .map(|rule| rule.map(HostEntry::Rule).map(Entry::Add))
                .collect::<Result<_>>()?,
            deny: read_override(&dirs.override_file(None))?.network.deny,
        });
        for (name, value) in &errand.variables {
            policy.env.insert(name.parse()?, EnvValue::Set(value.clone()));
        }

        let mut host = Host::survey(dirs)?;
        let source = errand.tree.canonicalize().context("cannot locate the new program")?;
        let tree = FetchedTree { source, command: None, interpreter: None };
        let facts =
            Facts::for_errand(&mut host, &config, tree, &errand.programs, &errand.command[0])?;
        let plan = Plan::new(&host, &policy, &facts, &[], &errand.command[1..])?;
        Ok(Self {
            host,
            config,
            policy,
            facts,
            plan,
            vault: None,
            is_installed: false,
            _program: None,
        })
    }
}
