//! An app's secrets, and the hosts that they open.

use super::hosts::HostLayer;
use super::{EnvValue, Origin, Policy};
use crate::error::{Error, Result};
use crate::manifest::{Entry, HostEntry, SecretSource, SecretTable};
use crate::names::{EnvName, HostRule, UserPath};

#[derive(Debug, Clone, Default)]
pub struct Secret {
    pub hosts: Vec<HostRule>,
    pub exclusive: bool,
    pub programs: Vec<UserPath>,
    pub from: Option<SecretSource>,
    /// Known once [`Policy::settle_secrets`] has run. `None` if it has no value.
    pub source: Option<ValueSource>,
}

#[derive(Debug, Clone)]
pub enum ValueSource {
    From(SecretSource),
    /// By `env.set` or `--env NAME=VALUE`, which must not be a way around the placeholder.
    Given(String),
    Store,
    Environment,
}

impl ValueSource {
    pub fn describe(&self, name: &EnvName) -> String {
        match self {
            Self::From(source) => source.to_string(),
            Self::Given(_) => "`env.set` or --env".into(),
            Self::Store => "the store".into(),
            Self::Environment => format!("${name}"),
        }
    }
}

impl Secret {
    pub(super) fn apply(&mut self, table: SecretTable) {
        for entry in table.hosts {
            self.hosts.retain(|rule| *rule != entry.value().0);
            self.hosts.extend(if let Entry::Add(host) = entry { Some(host.0) } else { None });
        }
        super::add_up(&mut self.programs, table.programs);
        self.exclusive = table.exclusive.unwrap_or(self.exclusive);
        self.from = table.from.or(self.from.take());
    }
}

impl Policy {
    /// Once all layers are in: finds each secret's source, without reading it, and opens the
    /// hosts of those that have one, or else the fallback hosts.
    pub fn settle_secrets(
        &mut self,
        is_stored: impl Fn(&EnvName) -> bool,
        is_exported: impl Fn(&EnvName) -> bool,
    ) -> Result<()> {
        // The global override may say where a secret comes from without this app's having it.
        self.secrets.retain(|_, secret| !(secret.hosts.is_empty() && secret.programs.is_empty()));
        let mut layers = Vec::new();
        for (name, secret) in &mut self.secrets {
            if !secret.hosts.is_empty() && !secret.programs.is_empty() {
                return Err(Error::new(format!(
                    "the secret {name} has both `hosts` and `programs`"
                ))
                .hint("a program could read it, so choose one"));
            }
            secret.source = match (self.env.remove(name), &secret.from) {
                (Some(EnvValue::Set(value)), _) => {
                    (!value.is_empty()).then_some(ValueSource::Given(value))
                }
                (_, Some(from)) => Some(ValueSource::From(from.clone())),
                _ if is_stored(name) => Some(ValueSource::Store),
                _ => is_exported(name).then_some(ValueSource::Environment),
            };
            let allow =
                secret.hosts.iter().map(|rule| Entry::Add(HostEntry::Rule(rule.clone()))).collect();
            layers.extend(secret.source.is_some().then(|| HostLayer {
                origin: Origin::Secret(name.clone()),
                allow,
                deny: Vec::new(),
            }));
        }
        if layers.is_empty() {
            layers.push(HostLayer {
                origin: Origin::Fallback,
                allow: self.fallback.clone(),
                deny: Vec::new(),
            });
        }
        // Beneath the overrides, so that those can take an entry away.
        self.hosts.splice(..0, layers);
        Ok(())
    }

    pub fn secrets_with_values(&self) -> impl Iterator<Item = (&EnvName, &Secret, &ValueSource)> {
        self.secrets
            .iter()
            .filter_map(|(name, secret)| Some((name, secret, secret.source.as_ref()?)))
    }
}
