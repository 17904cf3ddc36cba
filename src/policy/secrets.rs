//! An app's secrets, and the hosts that they open.

use super::gateways::Lookup;
use super::hosts::{ClosedHost, HostLayer, HostRules};
use super::origin::Origin;
use super::secret::{Secret, ValueSource};
use super::{EnvValue, Policy};
use crate::error::{Error, Result};
use crate::manifest::{DotenvMode, Entry, HostEntry, ProjectAccess};
use crate::names::{EnvName, HostRule};
use crate::text::shown_word;

impl Policy {
    /// Once all layers are in: finds each secret's source, without reading it, and opens the
    /// hosts of those that have one, or else the fallback hosts.
    pub fn settle_secrets(&mut self, user: &dyn Lookup) -> Result<()> {
        self.find_gateways(user);
        // The global override may say where a secret comes from without this app's having it.
        self.secrets.retain(|name, secret| {
            let has_gateway = self.gateways.iter().any(|gateway| gateway.key == *name);
            !secret.hosts.is_empty() || !secret.programs.is_empty() || has_gateway
        });
        let has_stand_ins = self.project.dotenv == DotenvMode::StandIn
            && self.project.access != ProjectAccess::None;
        for (name, secret) in &mut self.secrets {
            if !secret.hosts.is_empty() && !secret.programs.is_empty() {
                return Err(Error::new(format!(
                    "the secret {name} has both `hosts` and `programs`"
                ))
                .hint("a program could read it, so choose one"));
            }
            let is_exported = user.variable(name).is_some();
            // A key that is exported beside a gateway is that gateway's.
            let has_gateway = self.gateways.iter().any(|gateway| gateway.redirects(name));
            secret.source = match (self.env.remove(name), &secret.from) {
                (Some(EnvValue::Set(value)), _) => {
                    (!value.is_empty()).then_some(ValueSource::Given(value))
                }
                (_, Some(from)) => Some(ValueSource::From(from.clone())),
                _ if user.is_stored(name) && !(is_exported && has_gateway) => {
                    Some(ValueSource::Store)
                }
                _ if is_exported => Some(ValueSource::Environment),
                // An app can write such a file, so it never chooses the provider's account.
                _ if has_stand_ins && !secret.is_provider() && !secret.exclusive => {
                    user.dotenv_file_with(name, &self.project).map(ValueSource::Dotenv)
                }
                _ => None,
            };
        }
        self.check_keys_at_gateways(user);
        self.check_switches(user);

        let layer = |origin, rules: Vec<HostRule>| HostLayer {
            origin,
            allow: rules.into_iter().map(|rule| Entry::Add(HostEntry::Rule(rule))).collect(),
            deny: Vec::new(),
        };
        let mut layers = Vec::new();
        for (name, ..) in self.secrets_with_values() {
            layers.push(layer(Origin::Secret(name.clone()), self.hosts_of_secret(name)));
        }
        for gateway in self.gateways.iter().filter(|gateway| gateway.is_elsewhere) {
            layers.push(layer(
                Origin::Gateway(gateway.named_by.to_string()),
                vec![gateway.rule.clone()],
            ));
            if gateway.is_on_loopback() {
                self.host_ports.insert(gateway.url.target.port);
            }
        }
        if self.providers().next().is_none() {
            layers.push(self.fallback_layer());
        }
        // Beneath the overrides, so that those can take an entry away.
        self.hosts.splice(..0, layers);
        Ok(())
    }

    pub(super) fn fallback_layer(&self) -> HostLayer {
        HostLayer { origin: Origin::Fallback, allow: self.fallback.clone(), deny: Vec::new() }
    }

    /// The secrets that close the fallback hosts.
    pub(super) fn providers(&self) -> impl Iterator<Item = (&EnvName, &Secret)> {
        let with_values = self.secrets_with_values().map(|(name, secret, _)| (name, secret));
        with_values.filter(|(_, secret)| secret.is_provider())
    }

    /// Where its value may go: to the user's gateway alone, if it has one.
    pub fn hosts_of_secret(&self, name: &EnvName) -> Vec<HostRule> {
        match self.gateway_of(name) {
            Some(gateway) => vec![gateway.rule.clone()],
            None => self.secrets.get(name).map(|secret| secret.hosts.clone()).unwrap_or_default(),
        }
    }

    /// So that a refusal can say why a host that the manifest names is not open.
    pub fn closed_hosts(&self) -> Vec<ClosedHost> {
        let (mut closed, app) = (Vec::new(), &self.app);
        for (name, secret, _) in self.secrets_with_values() {
            let Some(gateway) = self.gateway_of(name) else { continue };
            closed.extend(secret.hosts.iter().map(|rule| ClosedHost {
                rule: rule.clone(),
                cause: format!("{name} is for the gateway {} alone", gateway.url.authority()),
                cure: gateway.way_to_ignore(app),
            }));
        }
        // The likeliest mistake is a secret that is for none of the providers.
        let fallback = HostRules::from_layers(&[self.fallback_layer()]).allow;
        let is_for_provider =
            |secret: &Secret| fallback.iter().any(|listed| secret.hosts.contains(&listed.rule));
        if let Some((name, secret)) =
            self.providers().min_by_key(|(_, secret)| is_for_provider(secret))
        {
            let cure = match secret.hosts.first() {
                Some(host) => format!(
                    "appbox override {app} --secret {}",
                    shown_word(format!("{name}={host}"))
                ),
                None => format!("set `provider = false` under [secrets.{name}]"),
            };
            closed.extend(fallback.iter().map(|listed| ClosedHost {
                rule: listed.rule.whole_host(),
                cause: format!(
                    "it is a fallback host, closed because the secret {name} has a value"
                ),
                cure: cure.clone(),
            }));
        }
        closed
    }

    pub fn secrets_with_values(&self) -> impl Iterator<Item = (&EnvName, &Secret, &ValueSource)> {
        self.secrets
            .iter()
            .filter_map(|(name, secret)| Some((name, secret, secret.source.as_ref()?)))
    }
}
