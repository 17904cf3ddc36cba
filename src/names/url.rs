//! An http or https URL, read as a browser reads it.

use std::fmt;
use std::str::FromStr;

use url::{Position, Url};

use super::host::{Target, parse_port};
use super::request::RequestLine;
use super::serde_as_text;
use crate::error::{Error, Result};
use crate::text::shown;

/// It has no login, so it can be shown.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WebUrl {
    pub is_secure: bool,
    pub target: Target,
    /// With the query, and fit for a request line.
    pub path: String,
}

impl WebUrl {
    /// Takes `user:password@` out of any text, such as a line of a settings file, and returns both.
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

    /// What a browser would ask for.
    pub fn request(&self) -> RequestLine {
        RequestLine::new("GET", self.path.split('?').next().unwrap_or_default(), false)
    }

    /// The local port to which a login page is asked to send the browser with its answer.
    pub fn callback_port(&self) -> Option<u16> {
        let (_, query) = self.path.split_once('?')?;
        let (_, value) = url::form_urlencoded::parse(query.as_bytes())
            .find(|(name, _)| name == "redirect_uri" || name == "callback_url")?;
        let callback: Self = value.parse().ok()?;
        let host = callback.target.host.to_string();
        ["localhost", "127.0.0.1", "[::1]"].contains(&host.as_str()).then_some(callback.target.port)
    }

    /// Where a redirect leads.
    pub fn join(&self, location: &str) -> Result<Self> {
        Self::checked(Url::parse(&self.to_string()).and_then(|base| base.join(location)), location)
    }

    /// Accepts what was `parsed` from `text` if it is http or https, and has no login.
    fn checked(parsed: Result<Url, url::ParseError>, text: &str) -> Result<Self> {
        let not_web = |why: &str| {
            let text = shown(Self::without_login(text.trim()).0);
            Error::new(format!("`{text}` is not a web address{why}"))
        };
        let url = match parsed {
            Ok(url) if matches!(url.scheme(), "http" | "https") => url,
            Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => {
                return Err(not_web("").hint("start it with https://"));
            }
            Err(why) => return Err(not_web(&format!(": {why}"))),
        };
        if !url.username().is_empty() || url.password().is_some() {
            return Err(Error::new("the address holds a login").hint("write it without one"));
        }
        let target = Target {
            host: url.host_str().unwrap_or_default().parse()?,
            port: parse_port(&url.port_or_known_default().unwrap_or_default().to_string())?,
        };
        // Browsers leave a backtick in a query as it is, but some servers refuse it.
        let path = url[Position::BeforePath..Position::AfterQuery].replace('`', "%60");
        Ok(Self { is_secure: url.scheme() == "https", target, path })
    }
}

impl FromStr for WebUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::checked(Url::parse(text), text)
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

    #[test]
    fn the_host_is_the_one_that_a_browser_would_go_to() {
        for (text, expected) in [
            (r"https://a.test\@b.test/", "https://a.test/@b.test/"),
            ("https://a.test#@b.test/", "https://a.test/"),
            ("http://2130706433/", "http://127.0.0.1/"),
            ("https://%61.test./x/../y", "https://a.test/y"),
        ] {
            assert_eq!(text.parse::<WebUrl>().unwrap().to_string(), expected);
        }
        for text in
            ["https://me:hunter2@a.test/", "https://me:hunter2@a.test:x/", "ftp://me:hunter2@a"]
        {
            assert!(!text.parse::<WebUrl>().unwrap_err().to_string().contains("hunter2"));
        }
    }
}
