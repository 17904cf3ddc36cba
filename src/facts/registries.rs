//! The user's package registries, and the rules by which `@packages` downloads from them.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::manifest::{Entry, HostEntry};
use crate::names::{HostRule, WebUrl};
use crate::policy::{HostLayer, Origin, Policy};

/// Tools of one kind speak one protocol, and read one another's logins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ecosystem {
    Npm,
    Python,
    Conda,
    Cargo,
    Go,
    Maven,
}

/// How appbox came to know of a registry.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Evidence {
    /// The user's settings name it.
    Settings,
    /// The tool names it, when asked.
    Tool,
    /// The tool went there for a small package. Only its host is known.
    Download,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Registry {
    pub tools: BTreeSet<String>,
    pub ecosystem: Ecosystem,
    pub url: WebUrl,
    pub evidence: Evidence,
    /// It is a git repository, as a cargo index may be.
    pub is_git: bool,
}

#[derive(Default, Clone)]
pub struct Registries {
    pub all: Vec<Registry>,
    /// The user's files in which logins are looked for. No box has been able to write them.
    pub files: Vec<(Ecosystem, PathBuf)>,
    /// Likewise the variables whose addresses may have one.
    pub variables: Vec<(Ecosystem, String)>,
}

impl Registry {
    /// Without a query, or a slash at its end.
    pub fn path(&self) -> &str {
        self.url.path.split('?').next().unwrap_or_default().trim_end_matches('/')
    }

    /// `None` if `path` is one that no rule can name.
    pub fn rule(&self, methods: &str, path: &str) -> Option<HostRule> {
        let host = HostRule::narrowest_for(&self.url.target);
        HostRule::with_requests(&format!("{methods} {host}{path}")).ok()
    }

    /// The requests that only read, though they are posted.
    pub fn queries(&self) -> Option<HostRule> {
        match self.ecosystem {
            _ if self.is_git => self.rule("POST", &format!("{}/git-upload-pack", self.path())),
            Ecosystem::Npm if self.evidence != Evidence::Download => {
                self.rule("POST", &format!("{}/-/npm/v1/security/**", self.path()))
            }
            _ => None,
        }
    }

    /// Registries keep their files anywhere on their hosts.
    fn downloads(&self) -> Option<HostRule> {
        let path = if self.is_git { format!("{}/info/refs", self.path()) } else { String::new() };
        self.rule("GET,HEAD", &path)
    }

    /// Its entry for `private_hosts`. An exact one would also let a name lead to this machine, which
    /// takes the user's own word.
    pub fn as_private_host(&self) -> HostRule {
        let target = &self.url.target;
        let is_vouched_for = self.evidence == Evidence::Settings || target.host.is_loopback();
        format!("*.{target}").parse().ok().filter(|_| !is_vouched_for).unwrap_or(target.into())
    }
}

impl Registries {
    /// What `@packages` stands for in each list.
    pub fn host_layer(&self) -> HostLayer {
        let entry = |rule| Entry::Add(HostEntry::Rule(rule));
        let allow = self.all.iter().flat_map(|it| [it.downloads(), it.queries()]).flatten();
        let deny = self.all.iter().map(|it| HostRule::narrowest_for(&it.url.target));
        HostLayer {
            origin: Origin::Registries,
            allow: allow.map(entry).collect(),
            deny: deny.map(entry).collect(),
        }
    }

    /// The ports of those on this machine's loopback. One that is granted by number stays as granted.
    pub fn local_ports(&self, policy: &Policy) -> BTreeSet<u16> {
        let local = self.all.iter().map(|it| &it.url.target).filter(|it| it.host.is_loopback());
        let is_free =
            |port: &u16| !policy.host_ports.contains(port) && !policy.publish.contains(port);
        local.map(|target| target.port).filter(is_free).collect()
    }
}
