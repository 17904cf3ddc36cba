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
    /// The value of `Proxy-Authorization`.
    pub authorization: Option<String>,
}

impl fmt::Debug for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Upstream({})", self.address)
    }
}

/// `http://[user:password@]host[:port]`, or nothing at all for a direct connection.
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
        let form = "write http://HOST:PORT or http://USER:PASSWORD@HOST:PORT";
        let rest = match text.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => rest,
            Some((scheme, _)) if scheme.bytes().all(|byte| byte.is_ascii_alphanumeric()) => {
                return Err(
                    Error::new(format!("a {}:// proxy is not supported", shown(scheme))).hint(form)
                );
            }
            _ => text,
        };
        let (login, address) =
            rest.rsplit_once('@').map_or((None, rest), |(login, address)| (Some(login), address));
        let address = Target::with_default_port(address.trim_end_matches('/'), 80)
            .map_err(|_| Error::new("the proxy's host or port is malformed").hint(form))?;
        let authorization = login.map(|login| {
            let separator = if login.contains(':') { "" } else { ":" };
            let decoded = percent_decoded(&format!("{login}{separator}"));
            format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(decoded))
        });
        Ok(Self(Some(Upstream { address, authorization })))
    }
}

impl<'de> Deserialize<'de> for UpstreamUrl {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_str(TextVisitor(std::marker::PhantomData))
    }
}
