//! One entry of a host list.

use std::fmt;
use std::str::FromStr;

use super::host::{Host, Target, split_port};
use super::request::{RequestLine, RequestPattern};
use super::serde_as_text;
use crate::error::{Error, Result};
use crate::text::{shown, shown_briefly};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct HostRule {
    pattern: Pattern,
    port: Option<u16>,
    /// Without this, it is about the whole host.
    requests: Option<Box<RequestPattern>>,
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
    /// Unlike `parse`, this takes methods and a path too: `GET,HEAD example.com/docs/**`.
    pub fn with_requests(text: &str) -> Result<Self> {
        let (methods, place) = text.trim().rsplit_once([' ', '\t']).unwrap_or(("", text.trim()));
        let (host, path) = split_url(place)?;
        let requests = RequestPattern::parse(methods, path)
            .map_err(|error| error.within(format!("`{}` is not a host rule", shown_briefly(text))))?
            .map(Box::new);
        let rule = Self { requests, ..host.parse()? };
        let is_address = matches!(rule.pattern, Pattern::Exact(Host::Address(_)));
        if is_address
            && rule.port.is_none()
            && path.get(1..).is_some_and(|bits| bits.parse::<u8>().is_ok())
        {
            return Err(Error::new(format!(
                "`{}` is a range, which a rule cannot name",
                shown(place)
            ))
            .hint("name each address"));
        }
        Ok(rule)
    }

    /// The rule for the host of `target`, which names its port unless that is 80 or 443.
    pub fn narrowest_for(target: &Target) -> Self {
        Self { port: (!target.is_web()).then_some(target.port), ..target.into() }
    }

    /// Whether it names methods or a path, so that each request to its host has to be judged.
    pub fn is_about_requests(&self) -> bool {
        self.requests.is_some()
    }

    pub fn whole_host(&self) -> Self {
        Self { pattern: self.pattern.clone(), port: self.port, requests: None }
    }

    pub fn allows_request(&self, target: &Target, request: &RequestLine) -> bool {
        self.allows(target) && self.requests.as_ref().is_none_or(|it| it.allows(request))
    }

    pub fn denies_request(&self, target: &Target, request: &RequestLine) -> bool {
        self.denies(target) && self.requests.as_ref().is_none_or(|it| it.denies(request))
    }

    /// Whether it is about `target` as an allow rule, where no port means the web's two.
    pub fn allows(&self, target: &Target) -> bool {
        self.names(&target.host) && self.port.map_or(target.is_web(), |port| port == target.port)
    }

    /// The same as a deny rule, where no port means every port and `*` takes in addresses too.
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
        let hosts = Self { port: None, ..self.clone() };
        hosts.overrules(other)
            && other.exact_host().is_none_or(|host| self.names(host))
            && other.allowed_ports().iter().all(|port| self.allowed_ports().contains(port))
    }

    /// Whether, as a deny rule, it takes away everything that `allow` would give.
    pub fn overrules(&self, allow: &Self) -> bool {
        self.covers_hosts_of(allow)
            && (self.port.is_none() || self.port == allow.port)
            && (self.requests.is_none() || self.requests == allow.requests)
    }

    /// Whatever their ports and requests. Here `*` takes in addresses too.
    pub fn covers_hosts_of(&self, other: &Self) -> bool {
        match (&self.pattern, &other.pattern) {
            (Pattern::AnyName, _) => true,
            (_, Pattern::Exact(host)) => self.names(host),
            (Pattern::Domain(_), Pattern::Domain(name)) => self.names(&Host::Name(name.clone())),
            _ => false,
        }
    }
}

impl From<&Target> for HostRule {
    fn from(target: &Target) -> Self {
        Self {
            pattern: Pattern::Exact(target.host.clone()),
            port: Some(target.port),
            requests: None,
        }
    }
}

impl FromStr for HostRule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (host, path) = split_url(text.trim())?;
        if path.len() > 1 {
            return Err(Error::new(format!("`{}` has a path", shown(text)))
                .hint(format!("only a whole host can stand here: write `{}`", shown(host))));
        }
        let (host, port) = split_port(host)?;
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
        Ok(Self { pattern, port, requests: None })
    }
}

/// Returns the host with its port, and the path. People paste `https://host/`.
fn split_url(text: &str) -> Result<(&str, &str)> {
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
    Ok(rest.split_at(rest.find('/').unwrap_or(rest.len())))
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut host = match &self.pattern {
            Pattern::AnyName => "*".into(),
            Pattern::Domain(domain) => format!("*.{domain}"),
            Pattern::Exact(host) => host.to_string(),
        };
        host.extend(self.port.map(|port| format!(":{port}")));
        match &self.requests {
            Some(requests) => requests.write(f, &host),
            None => f.write_str(&host),
        }
    }
}

serde_as_text!(HostRule);

#[cfg(test)]
mod tests;
