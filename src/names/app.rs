//! The names of apps, of environment variables and of logins.

use std::fmt;
use std::str::FromStr;

use super::serde_as_text;
use crate::error::{Error, Result};
use crate::text::shown;

/// Safe as a file name, a shell word and a command. It has no dots, unlike flatpak's ids.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AppName(String);

impl AppName {
    const MAX_BYTES: usize = 64;

    /// The name that one-shot boxes go by, in the log and in `APPBOX_APP`.
    pub fn one_shot() -> Self {
        Self("exec".into())
    }

    /// And those in which appbox fetches programs.
    pub fn of_helper_boxes() -> Self {
        Self("appbox".into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn check_installable(&self) -> Result<()> {
        let taken_by = match self.as_str() {
            "global" => "the override for all apps",
            "exec" => "one-shot boxes",
            "appbox" => "appbox itself",
            _ => return Ok(()),
        };
        Err(Error::new(format!("the name `{self}` is taken by {taken_by}"))
            .hint("choose another with `--as NAME`"))
    }
}

impl FromStr for AppName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        if text.starts_with(plain)
            && text.chars().all(|c| plain(c) || c == '-' || c == '_')
            && text.len() <= Self::MAX_BYTES
        {
            return Ok(Self(text.into()));
        }
        Err(Error::new(format!("`{}` is not an app name", shown(text))).hint(format!(
            "use up to {} of a-z, 0-9, `-` and `_`, starting with a letter or digit",
            Self::MAX_BYTES
        )))
    }
}

impl fmt::Display for AppName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(AppName);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct EnvName(String);

impl EnvName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for EnvName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.starts_with(|c: char| !c.is_ascii_digit())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        {
            return Ok(Self(text.into()));
        }
        // What follows an equals sign may be a secret.
        let name = text.split_inclusive('=').next().unwrap_or_default();
        Err(Error::new(format!("`{}` is not a variable name", shown(name)))
            .hint("use letters, digits and `_`, and don't start with a digit"))
    }
}

impl fmt::Display for EnvName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(EnvName);

/// The `NAME` of an `[oauth.NAME]` table.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct LoginName(AppName);

impl FromStr for LoginName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let message = format!("`{}` is not a login's name", shown(text));
        text.parse().map(Self).map_err(|error| Error { message, ..error })
    }
}

impl fmt::Display for LoginName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

serde_as_text!(LoginName);
