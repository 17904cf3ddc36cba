//! One entry of a host list.

use std::fmt;
use std::str::FromStr;

use super::host::{Host, Target, split_port};
use super::serde_as_text;
use crate::error::{Error, Result};
use crate::text::shown;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct HostRule {
    pattern: Pattern,
    port: Option<u16>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Pattern {
    /// `*`: every name, but no address.
    AnyName,
    /// `*.example.com`: that name and all below it.
    Domain(String),
    Exact(Host),
}

impl HostRule {
    /// As an allow rule, where no port means the web's two.
    pub fn allows(&self, target: &Target) -> bool {
        self.names(&target.host) && self.port.map_or(target.is_web(), |port| port == target.port)
    }

    /// As a deny rule, where no port means every port and `*` takes in addresses too.
    pub fn denies(&self, target: &Target) -> bool {
        (self.is_catch_all() || self.names(&target.host))
            && self.port.is_none_or(|port| port == target.port)
    }

    pub fn names(&self, host: &Host) -> bool {
        match (&self.pattern, host) {
            (Pattern::Exact(exact), _) => exact == host,
            (_, Host::Address(_)) => false,
            (Pattern::AnyName, _) => true,
            (Pattern::Domain(domain), Host::Name(name)) => name
                .strip_suffix(domain.as_str())
                .is_some_and(|below| below.is_empty() || below.ends_with('.')),
        }
    }

    /// The ports that it opens as an allow rule.
    pub fn allowed_ports(&self) -> Vec<u16> {
        self.port.map_or(vec![443, 80], |port| vec![port])
    }

    /// A target that it covers, to try other rules on.
    pub fn example(&self) -> Option<Target> {
        let host = match &self.pattern {
            Pattern::AnyName => return None,
            Pattern::Domain(name) => Host::Name(name.clone()),
            Pattern::Exact(host) => host.clone(),
        };
        Some(Target { host, port: self.port.unwrap_or(443) })
    }

    pub fn is_catch_all(&self) -> bool {
        self.pattern == Pattern::AnyName
    }

    /// The name that it is about, with or without those below.
    pub fn domain(&self) -> Option<&str> {
        match &self.pattern {
            Pattern::Domain(name) | Pattern::Exact(Host::Name(name)) => Some(name),
            _ => None,
        }
    }

    pub fn exact_host(&self) -> Option<&Host> {
        match &self.pattern {
            Pattern::Exact(host) => Some(host),
            _ => None,
        }
    }

    /// Whether, as allow rules, it gives everything that `other` would.
    pub fn allows_all_of(&self, other: &Self) -> bool {
        let hosts = Self { pattern: self.pattern.clone(), port: None };
        hosts.overrules(other)
            && other.exact_host().is_none_or(|host| self.names(host))
            && other.allowed_ports().iter().all(|port| self.allowed_ports().contains(port))
    }

    /// Whether, as a deny rule, it takes away everything that `allow` would give.
    pub fn overrules(&self, allow: &Self) -> bool {
        let covers_hosts = match (&self.pattern, &allow.pattern) {
            (Pattern::AnyName, _) => true,
            (_, Pattern::Exact(host)) => self.names(host),
            (Pattern::Domain(_), Pattern::Domain(name)) => self.names(&Host::Name(name.clone())),
            _ => false,
        };
        covers_hosts && (self.port.is_none() || self.port == allow.port)
    }
}

impl FromStr for HostRule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (host, port) = split_port(without_url_parts(text.trim())?)?;
        let pattern = match host.strip_prefix("*.") {
            _ if host == "*" => Pattern::AnyName,
            _ if host.trim_start_matches("*.").contains('*') || host.starts_with('.') => {
                return Err(Error::new(format!("`{}` is not a host rule", shown(text)))
                    .hint("`*.example.com` means that name and all below it"));
            }
            Some(domain) => match domain.parse()? {
                Host::Name(name) => Pattern::Domain(name),
                Host::Address(_) => {
                    return Err(Error::new(format!("`{}` has no names below it", shown(domain))));
                }
            },
            None => Pattern::Exact(host.parse()?),
        };
        Ok(Self { pattern, port })
    }
}

/// People paste `https://host/`. A path would promise a limit that a host rule cannot keep.
fn without_url_parts(text: &str) -> Result<&str> {
    let web = |scheme: &str| {
        ["http", "https", "ws", "wss"].iter().any(|known| scheme.eq_ignore_ascii_case(known))
    };
    let rest = match text.split_once("://") {
        Some((scheme, rest)) if web(scheme) => rest,
        Some((scheme, _)) => {
            return Err(Error::new(format!(
                "a host rule cannot start with `{}://`",
                shown(scheme)
            ))
            .hint("write HOST:PORT"));
        }
        None => text,
    };
    match rest.split_once('/') {
        None => Ok(rest),
        Some((host, "")) => Ok(host),
        Some((host, _)) => Err(Error::new(format!("`{}` has a path", shown(text)))
            .hint(format!("a rule covers one whole host: write `{}`", shown(host)))),
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pattern {
            Pattern::AnyName => f.write_str("*"),
            Pattern::Domain(domain) => write!(f, "*.{domain}"),
            Pattern::Exact(host) => write!(f, "{host}"),
        }?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

serde_as_text!(HostRule);

#[cfg(test)]
mod tests;
