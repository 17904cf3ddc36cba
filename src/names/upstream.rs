//! The address of a company's proxy.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use serde::{Deserialize, Deserializer, Serialize};

use super::TextVisitor;
use super::host::Target;
use crate::error::{Error, Result};
use crate::text::{percent_decoded, shown};

#[derive(Clone, Serialize, Deserialize)]
pub struct Upstream {
    pub address: Target,
    /// It speaks SOCKS5, and not HTTP.
    pub is_socks: bool,
    /// The user name and the password.
    pub login: Option<(Vec<u8>, Vec<u8>)>,
}

impl Upstream {
    /// The value of `Proxy-Authorization`.
    pub fn authorization(&self) -> Option<String> {
        let (user, password) = self.login.as_ref()?;
        let both = [&user[..], b":", password].concat();
        Some(format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(both)))
    }
}

impl fmt::Debug for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Upstream({})", self.address)
    }
}

/// `http://[user:password@]host[:port]`, the same with `socks5://`, or nothing at all for a direct connection.
#[derive(Debug, Clone)]
pub struct UpstreamUrl(pub Option<Upstream>);

impl FromStr for UpstreamUrl {
    type Err = Error;

    /// Its errors quote nothing that could be the password.
    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.is_empty() {
            return Ok(Self(None));
        }
        let form = "write http://HOST:PORT or socks5://HOST:PORT, with USER:PASSWORD@ if need be";
        let (is_socks, rest) = match text.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, rest),
            // GNOME's settings write `socks://`.
            Some((scheme, rest))
                if ["socks", "socks5", "socks5h"].contains(&&*scheme.to_ascii_lowercase()) =>
            {
                (true, rest)
            }
            Some((scheme, _)) if scheme.bytes().all(|byte| byte.is_ascii_alphanumeric()) => {
                return Err(
                    Error::new(format!("a {}:// proxy is not supported", shown(scheme))).hint(form)
                );
            }
            _ => (false, text),
        };
        let (login, address) =
            rest.rsplit_once('@').map_or((None, rest), |(login, address)| (Some(login), address));
        let port = if is_socks { 1080 } else { 80 };
        let address = Target::with_default_port(address.trim_end_matches('/'), port)
            .map_err(|_| Error::new("the proxy's host or port is malformed").hint(form))?;
        let login = login.map(|login| {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            (percent_decoded(user), percent_decoded(password))
        });
        Ok(Self(Some(Upstream { address, is_socks, login })))
    }
}

impl<'de> Deserialize<'de> for UpstreamUrl {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_str(TextVisitor(std::marker::PhantomData))
    }
}
