//! An http or https address.

use std::fmt;
use std::str::FromStr;

use super::host::Target;
use super::serde_as_text;
use crate::error::{Error, Result};
use crate::text::{percent_decoded, percent_encoded, shown};

/// It has no login, so it can be shown.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WebUrl {
    pub is_secure: bool,
    pub target: Target,
    /// With the query, and fit for a request line.
    pub path: String,
}

impl WebUrl {
    /// The address without `user:password@`, and that login.
    pub fn without_login(text: &str) -> (String, Option<&str>) {
        let Some((scheme, rest)) = text.split_once("://") else { return (text.into(), None) };
        match rest.split('/').next().and_then(|authority| authority.rfind('@')) {
            Some(at) => (format!("{scheme}://{}", &rest[at + 1..]), Some(&rest[..at])),
            None => (text.into(), None),
        }
    }

    /// The host, and the port unless it is the usual one.
    pub fn authority(&self) -> String {
        let usual = if self.is_secure { 443 } else { 80 };
        if self.target.port == usual {
            self.target.host.to_string()
        } else {
            self.target.to_string()
        }
    }

    /// The port of this machine that a login link asks the browser to bring its answer to.
    pub fn callback_port(&self) -> Option<u16> {
        let (_, query) = self.path.split_once('?')?;
        let (_, value) = query
            .split('&')
            .filter_map(|pair| pair.split_once('='))
            .find(|(name, _)| ["redirect_uri", "callback_url"].contains(name))?;
        let answer: Self = String::from_utf8(percent_decoded(value)).ok()?.parse().ok()?;
        let host = answer.target.host.to_string();
        ["localhost", "127.0.0.1", "[::1]"].contains(&host.as_str()).then_some(answer.target.port)
    }

    /// Where a redirect leads.
    pub fn join(&self, location: &str) -> Result<Self> {
        let scheme = if self.is_secure { "https" } else { "http" };
        let own_path = self.path.split('?').next().unwrap_or_default();
        let before = match location.split(['/', '?']).next().unwrap_or_default() {
            first if first.ends_with(':') => String::new(),
            _ if location.starts_with("//") => format!("{scheme}:"),
            _ if location.starts_with('/') => format!("{scheme}://{}", self.authority()),
            _ if location.starts_with('?') => format!("{scheme}://{}{own_path}", self.authority()),
            _ => {
                let (dir, _) = own_path.rsplit_once('/').unwrap_or_default();
                format!("{scheme}://{}{dir}/", self.authority())
            }
        };
        (before + location).parse()
    }
}

impl FromStr for WebUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // A browser ends the host at any of these, whatever follows.
        let text = text.trim();
        let start = text.find("://").map_or(0, |at| at + 3);
        let (site, rest) =
            text.split_at(text[start..].find(['/', '?', '#']).map_or(text.len(), |at| start + at));
        let (site, login) = Self::without_login(site);
        let text = site + rest;
        let (is_secure, rest) = match text.split_once("://") {
            _ if login.is_some() => {
                return Err(Error::new("the address holds a login").hint("write it without one"));
            }
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, rest),
            _ => {
                return Err(Error::new(format!("`{}` is not a web address", shown(&text)))
                    .hint("start it with https://"));
            }
        };
        let rest = rest.split('#').next().unwrap_or(rest);
        let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let spell = |c: char| match c.is_ascii_graphic() && !"\"<>`".contains(c) {
            true => c.to_string(),
            false => percent_encoded(c.to_string()),
        };
        Ok(Self {
            is_secure,
            target: Target::with_default_port(authority, if is_secure { 443 } else { 80 })?,
            path: format!(
                "/{}",
                path.strip_prefix('/').unwrap_or(path).chars().map(spell).collect::<String>()
            ),
        })
    }
}

impl fmt::Display for WebUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.is_secure { "https" } else { "http" };
        write!(f, "{scheme}://{}{}", self.authority(), self.path)
    }
}

serde_as_text!(WebUrl);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redirects_of_every_form_are_followed() {
        let start: WebUrl = "https://a.test:8443/dir/file?old".parse().unwrap();
        for (location, expected) in [
            ("http://B.test/x y#part", "http://b.test/x%20y"),
            ("//b.test", "https://b.test/"),
            ("/top?next=http://c.test", "https://a.test:8443/top?next=http://c.test"),
            ("other", "https://a.test:8443/dir/other"),
            ("?new", "https://a.test:8443/dir/file?new"),
        ] {
            assert_eq!(start.join(location).unwrap().to_string(), expected);
        }
        assert!(start.join("file:///etc/passwd").is_err());
    }
}
