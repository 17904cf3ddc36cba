//! The tables and keys that manifests, overrides and flags share.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::acp::Acp;
use super::desktop::DesktopTable;
use super::keywords::{
    DotenvMode, GitAccess, HomeMode, NetworkMode, Preset, ProjectAccess, Runtime,
};
use super::limits::LimitsTable;
use super::lists::{Entry, HostEntry};
use super::oauth::OAuthTable;
use super::package::Package;
use super::path_flag::PathFlag;
use super::paths::{CacheEntry, PathPattern, RelativePath};
use super::secret::SecretTable;
use super::setting::{HomePart, Setting, SettingsPart};
use super::values::{BranchPattern, CommandLine, Format, Port, ProgramName, Rootfs, Size, Text};
use super::version::{Interpreter, Version};
use crate::error::{Error, Result};
use crate::names::{AppName, EnvName, HostRule, LoginName, UserPath};

/// What one source has to say. Whatever it leaves out stays as the layers below had it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Layer {
    format: Option<Format>,
    pub name: Option<AppName>,
    pub summary: Option<String>,
    pub note: Option<String>,
    pub preset: Option<Preset>,
    pub command: Option<CommandLine>,
    pub yolo: Option<Vec<Text>>,
    pub yolo_after: BTreeMap<String, Vec<Text>>,
    pub always_yolo: Option<bool>,
    pub acp: Option<Acp>,
    pub acp_aliases: Option<Vec<Text>>,
    pub acp_program: Option<ProgramName>,
    pub path_flags: Option<Vec<PathFlag>>,
    pub needs: Option<Vec<ProgramName>>,
    pub min_version: Option<Version>,
    pub interpreter: Option<Interpreter>,
    pub source: Option<Vec<Package>>,
    pub home: Home,
    pub project: Project,
    pub filesystem: Filesystem,
    pub env: Env,
    pub network: Network,
    pub secrets: BTreeMap<EnvName, SecretTable>,
    pub oauth: BTreeMap<LoginName, OAuthTable>,
    pub desktop: DesktopTable,
    pub sandbox: Sandbox,
    pub limits: LimitsTable,
}

impl Layer {
    /// For flags that were typed in the project's directory `dir`. A relative path that is to be
    /// masked may be meant from there or from the top, so it counts for both.
    pub fn read_patterns_from(&mut self, dir: &Path) {
        for entries in [&mut self.project.hide, &mut self.project.protect] {
            for entry in std::mem::take(entries) {
                match (entry.value().typed_in(dir), entry) {
                    (Some(here), Entry::Remove(_)) => entries.push(Entry::Remove(here)),
                    (here, entry) => {
                        entries.extend(here.map(Entry::Add).into_iter().chain([entry]))
                    }
                }
            }
        }
    }

    /// Whether it has a key that the first release refuses.
    pub fn has_newer_keys(&self) -> bool {
        let is_newer = |secret: &SecretTable| {
            secret.provider.is_some()
                || secret.hosts.iter().any(|host| host.value().0.is_about_requests())
                || !secret.base_url.is_empty()
                || secret.base_url_args.is_some()
        };
        let Network { allow, deny, fallback, .. } = &self.network;
        let is_newer_host = |entry: &HostEntry| {
            *entry == HostEntry::Packages || entry.rules().iter().any(HostRule::is_about_requests)
        };
        self.secrets.values().any(is_newer)
            || allow.iter().chain(deny).chain(fallback).map(Entry::value).any(is_newer_host)
            || !self.env.stop_if_set.is_empty()
            || self.preset.is_some()
            || self.network.ask.is_some()
            || !self.network.no_ask.is_empty()
            || self.path_flags.is_some()
            || self.acp.is_some()
            || self.acp_aliases.is_some()
            || self.acp_program.is_some()
            || self.min_version.is_some()
            || self.interpreter.is_some()
            || self.desktop.paste.is_some()
            || self.desktop.paste_as.is_some()
            || !self.oauth.is_empty()
            || self.home.mode == Some(HomeMode::Project)
            || self.home.hide_login.is_some()
            || !self.home.no_export.is_empty()
            || !self.home.settings.is_empty()
            || self.home.with_settings.is_some()
            || !self.home.elsewhere.is_empty()
            || !self.home.cache.is_empty()
            || !self.project.add_dirs.is_empty()
            || self.project.git_fetch.is_some()
            || !self.project.git_push.is_empty()
            || self.project.git_sign.is_some()
            || self.project.dotenv.is_some()
            || !self.project.reveal.is_empty()
            || !self.project.private.is_empty()
            || self.project.checkpoint.is_some()
            || self.sandbox.user_tools.is_some()
            || self.limits != LimitsTable::default()
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Home {
    pub mode: Option<HomeMode>,
    pub login: Vec<Entry<HomePart>>,
    pub hide_login: Option<bool>,
    pub no_export: Vec<Entry<HomePart>>,
    pub settings: Vec<Entry<SettingsPart>>,
    pub with_settings: Option<bool>,
    pub elsewhere: BTreeMap<RelativePath, UserPath>,
    pub adopt: Vec<Entry<RelativePath>>,
    pub cache: Vec<Entry<CacheEntry>>,
    pub seed: BTreeMap<RelativePath, String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Project {
    pub access: Option<ProjectAccess>,
    pub git: Option<GitAccess>,
    pub git_fetch: Option<bool>,
    pub git_push: Vec<Entry<BranchPattern>>,
    pub git_sign: Option<bool>,
    pub dir: Option<UserPath>,
    pub hide: Vec<Entry<PathPattern>>,
    pub protect: Vec<Entry<PathPattern>>,
    pub private: Vec<Entry<RelativePath>>,
    pub add_dirs: Vec<Entry<UserPath>>,
    pub dotenv: Option<DotenvMode>,
    pub reveal: Vec<Entry<EnvName>>,
    pub checkpoint: Option<bool>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Filesystem {
    pub read: Vec<Entry<UserPath>>,
    pub write: Vec<Entry<UserPath>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Env {
    pub pass: Vec<Entry<EnvName>>,
    pub set: BTreeMap<EnvName, Text>,
    pub stop_if_set: Vec<Entry<Setting>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Network {
    pub mode: Option<NetworkMode>,
    pub allow: Vec<Entry<HostEntry>>,
    pub fallback: Vec<Entry<HostEntry>>,
    pub deny: Vec<Entry<HostEntry>>,
    pub host_ports: Vec<Entry<Port>>,
    pub publish: Vec<Entry<Port>>,
    pub ask: Option<bool>,
    pub no_ask: Vec<Entry<HostRule>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Sandbox {
    pub runtime: Option<Runtime>,
    pub rootfs: Option<Rootfs>,
    pub nested: Option<bool>,
    pub tmpfs_size: Option<Size>,
    pub user_tools: Option<bool>,
}

/// A project's `.appbox.toml`. Whoever wrote the project wrote it, so it can only tighten.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProjectFile {
    #[serde(rename = "format")]
    _format: Format,
    pub project: ProjectLimits,
    pub network: NetworkLimits,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct ProjectLimits {
    pub hide: Vec<Tightening<PathPattern>>,
    pub protect: Vec<Tightening<PathPattern>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct NetworkLimits {
    pub deny: Vec<Tightening<HostEntry>>,
}

/// An entry that adds.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Entry<T>", bound = "T: FromStr<Err = Error>")]
pub struct Tightening<T>(pub T);

impl<T> TryFrom<Entry<T>> for Tightening<T> {
    type Error = Error;

    fn try_from(entry: Entry<T>) -> Result<Self> {
        match entry {
            Entry::Add(value) => Ok(Self(value)),
            Entry::Remove(_) => Err(Error::new("a project's own file cannot take a rule away")
                .hint("remove the entry with `!`, and use `appbox override` instead")),
        }
    }
}
