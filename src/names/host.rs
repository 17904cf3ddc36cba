//! Hosts in the one spelling that verdicts are made on.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use super::serde_as_text;
use crate::error::{Error, Result};
use crate::text::shown;

const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;
/// No spelling of a valid name is longer, and errors quote their input.
const MAX_INPUT_BYTES: usize = 1024;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Host {
    /// Lower case, in punycode, without a trailing dot.
    Name(String),
    Address(IpAddr),
}

impl Host {
    /// Whether it stands for this machine, whatever any name server says.
    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Name(name) => name.rsplit('.').next() == Some("localhost"),
            Self::Address(address) => {
                super::address::AddressClass::of(*address) == super::address::AddressClass::Loopback
            }
        }
    }
}

impl FromStr for Host {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.len() > MAX_INPUT_BYTES {
            return Err(Error::new(format!("a host name is at most {MAX_NAME_BYTES} bytes long")));
        }
        let refuse = |why: &str| {
            Error::new(format!("`{}` is not a host: {why}", shown(text)))
                .hint("write a name like example.com, or an address")
        };
        let bracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        if let Ok(address) = bracketed.unwrap_or(text).parse::<Ipv6Addr>() {
            return Ok(Self::Address(address.to_canonical()));
        }

        let mut name = if text.is_ascii() {
            text.to_ascii_lowercase()
        } else {
            idna::domain_to_ascii(text).map_err(|_| refuse("it has no ASCII form"))?
        };
        if name.ends_with('.') {
            name.pop();
        }
        if let Ok(address) = name.parse::<Ipv4Addr>() {
            return Ok(Self::Address(address.into()));
        }
        check_name(&name).map_err(refuse)?;
        Ok(Self::Name(name))
    }
}

fn check_name(name: &str) -> Result<(), &'static str> {
    if name.len() > MAX_NAME_BYTES {
        return Err("it is too long");
    }
    for label in name.split('.') {
        if label.is_empty() {
            return Err("it has an empty part");
        }
        if label.len() > MAX_LABEL_BYTES {
            return Err("a part of it is too long");
        }
        if !label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
            return Err("only letters, digits, `-` and `_` may stand between its dots");
        }
    }
    if name.starts_with('-') {
        return Err("it starts with `-`");
    }
    // getaddrinfo reads 2130706433, 127.1, 0177.0.0.1 and 0x7f.1 as addresses.
    let last = name.rsplit('.').next().unwrap_or(name);
    let numeric = match last.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => last.bytes().all(|byte| byte.is_ascii_digit()),
    };
    if numeric { Err("write an address as four decimal numbers") } else { Ok(()) }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V4(address)) => write!(f, "{address}"),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

/// Where a connection is meant to go, however it was asked for.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    pub host: Host,
    pub port: u16,
}

impl Target {
    /// Parses `host[:port]`.
    pub fn with_default_port(text: &str, default: u16) -> Result<Self> {
        let (host, port) = split_port(text)?;
        Ok(Self { host: host.parse()?, port: port.unwrap_or(default) })
    }

    pub fn on_localhost(port: u16) -> Self {
        Self { host: Host::Name("localhost".into()), port }
    }

    /// Whether it goes by that very name.
    pub fn is_on_localhost(&self) -> bool {
        *self == Self::on_localhost(self.port)
    }

    /// Whether a rule without a port covers it.
    pub fn is_web(&self) -> bool {
        matches!(self.port, 80 | 443)
    }

    /// The narrowest rule that allows it, as people write it.
    pub fn as_rule(&self) -> String {
        if self.is_web() && !self.is_on_localhost() {
            self.host.to_string()
        } else {
            self.to_string()
        }
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match split_port(text)? {
            (host, Some(port)) => Ok(Self { host: host.parse()?, port }),
            (_, None) => {
                Err(Error::new(format!("`{}` has no port", shown(text))).hint("write HOST:PORT"))
            }
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

serde_as_text!(Target);

/// Splits `host[:port]`. An IPv6 address takes a port only when it is in brackets.
pub(super) fn split_port(text: &str) -> Result<(&str, Option<u16>)> {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
            Ok((host, Some(parse_port(port)?)))
        }
        _ => Ok((text, None)),
    }
}

pub fn parse_port(text: &str) -> Result<u16> {
    match text.parse() {
        Ok(port @ 1..) if !text.starts_with('+') => Ok(port),
        _ => Err(Error::new(format!("`{:.20}` is not a port", shown(text)))
            .hint("ports run from 1 to 65535")),
    }
}
