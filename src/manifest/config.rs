//! `config.toml`: the user's settings for all apps.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::Path;

use serde::Deserialize;

use super::menu_key::MenuKey;
use super::source::Source;
use super::values::{Format, Size};
use crate::error::Result;
use crate::names::{HostRule, Target, UpstreamUrl, UserPath};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(rename = "format")]
    _format: Format,
    pub proxy: Proxy,
    pub daemon: Daemon,
    pub ask: Ask,
    pub checkpoints: Checkpoints,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Checkpoints {
    /// The time between two of them during a run.
    pub seconds: NonZeroU32,
    /// How many a project keeps from during runs, and how many of the others.
    pub keep: NonZeroU32,
    /// The most that all of a project's may take on the disk.
    pub size: Size,
    /// The largest file that is saved.
    pub file_size: Size,
}

impl Default for Checkpoints {
    fn default() -> Self {
        Self {
            seconds: const { NonZeroU32::new(180).unwrap() },
            keep: const { NonZeroU32::new(20).unwrap() },
            size: Size(4 << 30),
            file_size: Size(100 << 20),
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Ask {
    /// How long a connection waits for the user.
    pub seconds: NonZeroU32,
    pub menu_key: MenuKey,
}

impl Default for Ask {
    fn default() -> Self {
        Self { seconds: const { NonZeroU32::new(60).unwrap() }, menu_key: MenuKey::default() }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Proxy {
    pub upstream: Option<UpstreamUrl>,
    /// In the syntax of `NO_PROXY`, which it replaces.
    pub no_proxy: Option<Vec<String>>,
    pub ca_files: Vec<UserPath>,
    pub private_hosts: Vec<HostRule>,
    /// The user's name server answers with fake addresses, which may therefore be dialled.
    pub fake_ip_dns: bool,
    pub resolve: BTreeMap<Target, Target>,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Daemon {
    /// How long a daemon that was started on demand outlives the last box.
    pub idle_seconds: NonZeroU32,
    pub connections_per_app: NonZeroU32,
}

impl Default for Daemon {
    fn default() -> Self {
        Self {
            idle_seconds: const { NonZeroU32::new(30).unwrap() },
            connections_per_app: const { NonZeroU32::new(8192).unwrap() },
        }
    }
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        Source::read(path)?.map_or(Ok(Self::default()), |source| source.parse())
    }
}
