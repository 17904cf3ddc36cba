//! The `[secrets.NAME]` tables.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::lists::Entry;
use super::setting::Setting;
use super::values::{CommandLine, Text};
use crate::error::{Error, Result};
use crate::names::{EnvName, HostRule, UserPath, serde_as_text};
use crate::text::shown;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct SecretTable {
    pub hosts: Vec<Entry<SecretHost>>,
    pub exclusive: Option<bool>,
    pub provider: Option<bool>,
    pub base_url: Vec<Entry<Setting>>,
    pub base_url_args: Option<Vec<Text>>,
    pub programs: Vec<Entry<UserPath>>,
    #[serde(skip_serializing)]
    pub from: Option<SecretSource>,
}

/// A rule that names a site, since a certificate has to be limited to it. It may have methods and a path.
#[derive(Debug, Clone, PartialEq)]
pub struct SecretHost(pub HostRule);

impl FromStr for SecretHost {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let rule = HostRule::with_requests(text)?;
        if !rule.domain().is_some_and(|name| rule.exact_host().is_some() || name.contains('.')) {
            return Err(Error::new(format!("a secret cannot be for `{}`", shown(text)))
                .hint("name its site, like api.example.com or *.example.com"));
        }
        Ok(Self(rule))
    }
}

impl fmt::Display for SecretHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

serde_as_text!(SecretHost);

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "SourceKeys")]
pub enum SecretSource {
    Env(EnvName),
    File(UserPath),
    Command(Vec<String>),
    Sops { file: UserPath, key: String },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct SourceKeys {
    env: Option<EnvName>,
    file: Option<UserPath>,
    command: Option<CommandLine>,
    sops: Option<UserPath>,
    key: Option<String>,
}

impl TryFrom<SourceKeys> for SecretSource {
    type Error = Error;

    fn try_from(keys: SourceKeys) -> Result<Self> {
        match (keys.env, keys.file, keys.command, keys.sops, keys.key) {
            (Some(name), None, None, None, None) => Ok(Self::Env(name)),
            (None, Some(path), None, None, None) => Ok(Self::File(path)),
            (None, None, Some(command), None, None) => Ok(Self::Command(command.words())),
            (None, None, None, Some(file), Some(key)) => Ok(Self::Sops { file, key }),
            _ => Err(Error::new("`from` must name one source")
                .hint(r#"write { env = "X" }, { file = "P" }, { command = ["pass", "x"] } or { sops = "FILE", key = "K" }"#)),
        }
    }
}

impl fmt::Display for SecretSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&shown(match self {
            Self::Env(name) => format!("${name}"),
            Self::File(path) => format!("the file {path}"),
            Self::Command(words) => format!("the command `{}`", words[0]),
            Self::Sops { file, key } => format!("`{key}` in the sops file {file}"),
        }))
    }
}
