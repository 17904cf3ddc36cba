//! An override's `allow` and `deny`, for a box that is running.
//!
//! A newer appbox may have written the file since that box started, so all else in it is passed over.

use std::ffi::OsString;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::lists::{Entry, HostEntry};
use super::source::Source;
use crate::error::{Error, Result};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct HostLists {
    pub allow: Vec<Entry<HostEntry>>,
    pub deny: Vec<Entry<HostEntry>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Override {
    network: Network,
    #[serde(flatten)]
    others: toml::Table,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Network {
    allow: Vec<String>,
    deny: Vec<Entry<HostEntry>>,
    #[serde(flatten)]
    others: toml::Table,
}

/// The lists of each of `files`, or `None` if one cannot be read.
pub fn read_host_lists(files: &[OsString]) -> Option<Vec<HostLists>> {
    files.iter().map(|file| read(file.as_ref()).ok()).collect()
}

/// Fails if it may deny something that cannot be understood. An unknown way to allow allows nothing.
fn read(path: &Path) -> Result<HostLists> {
    let Some(source) = Source::read(path)? else { return Ok(Default::default()) };
    let Override { network, others } = source.parse()?;
    let has_typo_of = |table: &toml::Table, key: &str| {
        table.keys().any(|other| strsim::damerau_levenshtein(&other.to_lowercase(), key) <= 1)
    };
    if has_typo_of(&others, "network")
        || has_typo_of(&others, "deny")
        || has_typo_of(&network.others, "deny")
    {
        return Err(Error::new(format!("{} has a misspelt or misplaced key", source.name)));
    }
    Ok(HostLists {
        allow: network.allow.iter().filter_map(|entry| entry.parse().ok()).collect(),
        deny: network.deny,
    })
}
