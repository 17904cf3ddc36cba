//! The `[desktop]` table.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::keywords::{FileAccess, PasteAs, Socket};
use super::lists::Entry;
use super::values::Port;
use crate::error::{Error, Result};
use crate::names::serde_as_text;
use crate::text::shown;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct DesktopTable {
    pub sockets: Vec<Entry<Socket>>,
    pub talk: Vec<Entry<BusName>>,
    pub open_urls: Option<bool>,
    pub callback_ports: Vec<Entry<Port>>,
    pub graphical: Option<bool>,
    pub files: Option<FileAccess>,
    pub paste: Option<bool>,
    pub paste_as: Option<PasteAs>,
}

/// A well-known name on the session bus.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BusName(String);

impl BusName {
    pub fn is_notifications(&self) -> bool {
        self.0 == "org.freedesktop.Notifications"
    }
}

impl FromStr for BusName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim();
        let is_element = |element: &str| {
            element.starts_with(|c: char| !c.is_ascii_digit())
                && element.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        };
        if name.len() <= 255 && name.contains('.') && name.split('.').all(is_element) {
            return Ok(Self(name.into()));
        }
        Err(Error::new(format!("`{}` is not a name on the session bus", shown(text)))
            .hint("write one in full, like \"org.freedesktop.Notifications\""))
    }
}

impl fmt::Display for BusName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

serde_as_text!(BusName);
