//! One secret's settings, with all layers folded in.

use std::path::PathBuf;

use crate::manifest::{Entry, SecretSource, SecretTable, Setting};
use crate::names::{EnvName, HostRule, UserPath};
use crate::text::shown;

#[derive(Debug, Clone, Default)]
pub struct Secret {
    pub hosts: Vec<HostRule>,
    pub exclusive: bool,
    provider: Option<bool>,
    /// The settings by which the user can name a gateway for it.
    pub base_url: Vec<Entry<Setting>>,
    pub base_url_args: Vec<String>,
    pub programs: Vec<UserPath>,
    pub from: Option<SecretSource>,
    /// Known once `Policy::settle_secrets` has run. `None` if it has no value.
    pub source: Option<ValueSource>,
}

#[derive(Debug, Clone)]
pub enum ValueSource {
    From(SecretSource),
    /// By `env.set` or `--env NAME=VALUE`, which must not be a way around the placeholder.
    Given(String),
    Store,
    Environment,
    /// The project's own dotenv file, whose stand-in then holds the placeholder.
    Dotenv(PathBuf),
}

impl ValueSource {
    pub fn describe(&self, name: &EnvName) -> String {
        match self {
            Self::From(source) => source.to_string(),
            Self::Given(_) => "`env.set` or --env".into(),
            Self::Store => "the store".into(),
            Self::Environment => format!("${name}"),
            Self::Dotenv(file) => shown(file),
        }
    }
}

impl Secret {
    /// Whether its having a value closes the fallback hosts.
    pub fn is_provider(&self) -> bool {
        self.provider.unwrap_or(true)
    }

    pub(super) fn apply(&mut self, table: SecretTable) {
        for entry in table.hosts {
            self.hosts.retain(|rule| *rule != entry.value().0);
            self.hosts.extend(if let Entry::Add(host) = entry { Some(host.0) } else { None });
        }
        super::add_up(&mut self.programs, table.programs);
        self.exclusive = table.exclusive.unwrap_or(self.exclusive);
        self.provider = table.provider.or(self.provider);
        self.base_url.extend(table.base_url);
        if let Some(words) = table.base_url_args {
            self.base_url_args = words.into_iter().map(|word| word.0).collect();
        }
        self.from = table.from.or(self.from.take());
    }
}
