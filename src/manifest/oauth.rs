//! The `[oauth.NAME]` tables, which say what it takes to keep a login outside the box.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::keywords::TokenKind;
use super::secret::SecretHost;
use super::setting::{FileKey, HomePart};
use crate::error::{Error, Result};
use crate::names::{HostRule, WebUrl, serde_as_text};
use crate::text::shown;

/// A later layer's table replaces an earlier one of the same name.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct OAuthTable {
    pub token_url: TokenUrl,
    /// Where the access token is put in.
    pub hosts: Vec<SecretHost>,
    /// The calls that would mint another credential.
    #[serde(default)]
    pub refuse: Vec<SecretHost>,
    /// The members of the token endpoint's reply that the app may read, besides the standard ones.
    #[serde(default)]
    pub public: Vec<String>,
    /// Where in its home the app saves each token.
    pub stored: BTreeMap<TokenKind, Vec<StoredAt>>,
}

impl OAuthTable {
    /// All those whose requests the daemon has to see.
    pub fn intercepted_hosts(&self) -> impl Iterator<Item = HostRule> {
        let rules = self.hosts.iter().chain(&self.refuse).map(|rule| &rule.0);
        rules.chain([&self.token_url.rule]).map(HostRule::whole_host)
    }
}

#[derive(Debug, Clone)]
pub struct TokenUrl {
    pub url: WebUrl,
    /// The same, for any method.
    pub rule: HostRule,
}

impl FromStr for TokenUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let url: WebUrl = text.parse()?;
        if !url.is_secure || url.path == "/" || url.to_string().contains(['?', '*']) {
            return Err(Error::new(format!("`{}` is no token endpoint", shown(url.to_string())))
                .hint("write it like https://login.example.com/oauth/token, with no query"));
        }
        let SecretHost(rule) = format!("{}{}", url.authority(), url.path).parse()?;
        Ok(Self { url, rule })
    }
}

impl fmt::Display for TokenUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.url.fmt(f)
    }
}

#[derive(Debug, Clone)]
pub struct StoredAt(pub FileKey);

impl FromStr for StoredAt {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.parse()? {
            HomePart::InFile(key) => Ok(Self(key)),
            HomePart::Whole(_) => Err(Error::new(format!("`{}` names no key", shown(text))).hint(
                "write a JSON, TOML or YAML file and a key, like \".demo/auth.json#tokens.access\"",
            )),
        }
    }
}

impl fmt::Display for StoredAt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

serde_as_text!(TokenUrl);
serde_as_text!(StoredAt);
