//! The user's own settings that send an app's requests to another host than its provider's.
//!
//! A box that dropped one would send the prompt and the gateway's key to the provider.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::hosts::HostRules;
use super::secret::{Secret, ValueSource};
use super::{EnvValue, Policy, ProjectPolicy, add_up};
use crate::error::{Error, Result};
use crate::manifest::{FileKey, NetworkMode, Setting};
use crate::names::{AppName, EnvName, HostRule, WebUrl};
use crate::text::{shown, shown_word};

/// What libraries call the gateway for a key `NAME_API_KEY`, after that `NAME`.
const USUAL_SUFFIXES: [&str; 2] = ["_BASE_URL", "_API_BASE"];
/// What settings files call a key, or a command that prints one, besides its variable's name.
const KEY_NAMES: [&str; 4] = ["api_key", "apiKey", "api-key", "apiKeyHelper"];
const URL_PLACEHOLDER: &str = "{url}";

/// The user's side of things, outside any box.
pub trait Lookup {
    fn is_stored(&self, name: &EnvName) -> bool;
    /// Its value in the launching shell, unless that is blank.
    fn variable(&self, name: &EnvName) -> Option<String>;
    /// The values that the user's own file has there.
    fn in_file(&self, key: &FileKey) -> Result<Vec<String>>;
    /// Whether the app's home says the same.
    fn is_adopted(&self, key: &FileKey) -> bool;
    /// The real path of the project's dotenv file that gives `name` a value.
    fn dotenv_file_with(&self, name: &EnvName, project: &ProjectPolicy) -> Option<PathBuf>;
}

#[derive(Debug, Clone)]
pub struct Gateway {
    /// The variable that holds its key.
    pub key: EnvName,
    pub url: WebUrl,
    /// Its host and port alone.
    pub rule: HostRule,
    /// If not, the address is at one of the key's own hosts, and only has to reach the app.
    pub is_elsewhere: bool,
    pub named_by: Setting,
    /// How the app is told: by these variables, and by these arguments.
    pub variables: BTreeMap<EnvName, String>,
    pub arguments: Vec<String>,
    /// The variables that the user can take away in order to go without it.
    switches: Vec<EnvName>,
}

impl Gateway {
    pub(super) fn redirects(&self, key: &EnvName) -> bool {
        self.is_elsewhere && self.key == *key
    }

    pub fn is_on_loopback(&self) -> bool {
        self.url.target.host.is_loopback()
    }

    pub(super) fn way_to_ignore(&self, app: &AppName) -> String {
        way_to_ignore(app, &self.switches)
    }
}

pub(super) fn way_to_ignore<'a>(
    app: &AppName,
    variables: impl IntoIterator<Item = &'a EnvName>,
) -> String {
    let flags: String = variables.into_iter().map(|name| format!(" --env '!{name}'")).collect();
    if flags.is_empty() {
        return format!("take it off `base_url` in the override of {app}");
    }
    format!("appbox override {app}{flags}")
}

impl Secret {
    /// Those that it declares, and those that its name implies.
    pub fn gateway_settings(&self, name: &EnvName) -> Vec<Setting> {
        let mut settings = Vec::new();
        add_up(&mut settings, self.base_url.clone());
        if let Some(stem) = name.as_str().strip_suffix("_API_KEY") {
            for usual in USUAL_SUFFIXES.iter().flat_map(|suffix| format!("{stem}{suffix}").parse())
            {
                if !self.base_url.iter().any(|entry| *entry.value() == usual) {
                    settings.push(usual);
                }
            }
        }
        settings
    }
}

/// Whether the file that names a gateway at `place` has another value for `key` than the shell has.
fn has_key_beside(place: &FileKey, key: &EnvName, user: &dyn Lookup) -> bool {
    let table = &place.key[..place.key.len() - 1];
    let dashed = key.as_str().to_lowercase().replace('_', "-");
    for name in [key.as_str(), &dashed].into_iter().chain(KEY_NAMES) {
        for table in [table, &[]] {
            let beside =
                FileKey { key: [table, &[name.into()]].concat(), default: None, ..place.clone() };
            // `$NAME` and `{env:NAME}` only point to the shell's.
            let is_own = |value: &String| {
                !value.contains(key.as_str()) && Some(value) != user.variable(key).as_ref()
            };
            if user.in_file(&beside).is_ok_and(|values| values.iter().any(is_own)) {
                return true;
            }
        }
    }
    false
}

impl Policy {
    /// A file with a gateway in it is likely to hold that gateway's key too.
    pub(super) fn command_to_adopt(&self, key: &FileKey) -> String {
        let mut credentials = self.login.iter().chain(&self.no_export);
        let is_withheld = !self.settings.is_empty()
            && credentials.any(|part| {
                part.file() == Path::new(&key.file)
                    || part.key().is_some_and(|other| other.names_file(key.file.as_ref()))
            });
        format!("appbox adopt {}{}", self.app, if is_withheld { " --with-login" } else { "" })
    }

    pub fn gateway_of(&self, key: &EnvName) -> Option<&Gateway> {
        self.gateways.iter().find(|gateway| gateway.redirects(key))
    }

    pub(super) fn find_gateways(&mut self, user: &dyn Lookup) {
        if self.network.value == NetworkMode::None {
            return;
        }
        let mut keys = self.secrets.clone();
        keys.retain(|_, secret| secret.programs.is_empty());
        // A key that the app may read can go astray just as well.
        for (name, value) in &self.env {
            let has_value = matches!(value, EnvValue::Set(_)) || user.variable(name).is_some();
            if has_value && !keys.contains_key(name) {
                keys.insert(
                    name.clone(),
                    self.withdrawn_secrets.get(name).cloned().unwrap_or_default(),
                );
            }
        }
        for (name, secret) in &keys {
            // An override for all apps may only say where a secret comes from.
            let is_the_apps = !secret.hosts.is_empty()
                || !secret.base_url.is_empty()
                || self.env.contains_key(name);
            match self.gateway_for(name, secret, user) {
                _ if !is_the_apps => {}
                Ok(gateway) => self.gateways.extend(gateway),
                Err(error) => self.unhonoured.push(error),
            }
        }
    }

    fn gateway_for(
        &self,
        key: &EnvName,
        secret: &Secret,
        user: &dyn Lookup,
    ) -> Result<Option<Gateway>> {
        let settings = secret.gateway_settings(key);
        let first_variable = settings.iter().find_map(Setting::variable);
        let switch_of = |setting: &Setting| setting.variable().or(first_variable).cloned();
        let found = self.values_of(&settings, user)?;
        let Some((named_by, text)) = found.first() else { return Ok(None) };
        let cure = |setting: &Setting| {
            format!("or go without it: {}", way_to_ignore(&self.app, switch_of(setting).as_ref()))
        };
        let parse = |setting: &Setting, text: &str| {
            // The text is not repeated, since it may hold a password.
            text.parse::<WebUrl>().map_err(|_| {
                Error::new(format!(
                    "your {} is no plain address, so {} cannot be sent there",
                    shown(setting.to_string()),
                    self.app
                ))
                .hint(format!(
                    "write it like https://gateway.example/path, with no login; {}",
                    cure(setting)
                ))
            })
        };

        let url = parse(named_by, text)?;
        let mut variables = BTreeMap::new();
        for (setting, text) in &found {
            let other = parse(setting, text)?;
            if (other.is_secure, &other.target) != (url.is_secure, &url.target) {
                return Err(Error::new(format!(
                    "your {} names {} and your {} names {}, and {key} can be for only one",
                    shown(named_by.to_string()),
                    url.authority(),
                    shown(setting.to_string()),
                    other.authority()
                ))
                .hint(format!("make them agree, {}", cure(setting))));
            }
            variables.extend(setting.variable().map(|name| (name.clone(), text.clone())));
        }
        // The app may read only the first, and has none of the user's files.
        if let Some(name) = first_variable {
            variables.entry(name.clone()).or_insert(text.clone());
        }
        let switches: BTreeSet<EnvName> =
            found.iter().filter_map(|(setting, _)| switch_of(setting)).collect();
        Ok(Some(Gateway {
            key: key.clone(),
            rule: (&url.target).into(),
            is_elsewhere: !(url.is_secure
                && secret.hosts.iter().any(|rule| rule.allows(&url.target))),
            named_by: (*named_by).clone(),
            variables,
            arguments: secret
                .base_url_args
                .iter()
                .map(|word| word.replace(URL_PLACEHOLDER, text))
                .collect(),
            switches: switches.into_iter().collect(),
            url,
        }))
    }

    /// Those that are set. What the user has told appbox itself beats their shell and their files.
    fn values_of<'s>(
        &self,
        settings: &'s [Setting],
        user: &dyn Lookup,
    ) -> Result<Vec<(&'s Setting, String)>> {
        let (mut given, mut found) = (Vec::new(), Vec::new());
        let is_chosen = |name: &EnvName| self.chosen_variables.contains(name);
        // Passing a variable that is not set chooses nothing.
        let ignores_files = settings.iter().find_map(Setting::variable).is_some_and(|name| {
            is_chosen(name) && !matches!(self.env.get(name), Some(EnvValue::Passed))
        });
        for setting in settings {
            match setting {
                Setting::Variable(name) if is_chosen(name) => match self.env.get(name) {
                    Some(EnvValue::Set(text)) if !text.is_empty() => {
                        given.push((setting, text.clone()))
                    }
                    Some(EnvValue::Passed) => {
                        given.extend(user.variable(name).map(|text| (setting, text)))
                    }
                    _ => {}
                },
                Setting::Variable(name) => {
                    found.extend(user.variable(name).map(|text| (setting, text)))
                }
                Setting::InFile(key) if key.is_in_project() => {
                    return Err(Error::new(format!(
                        "`{key}` is a project's to write, and so cannot name a gateway"
                    ))
                    .hint("move it from `base_url` to `env.stop_if_set`"));
                }
                Setting::InFile(_) if ignores_files => {}
                Setting::InFile(key) => {
                    found.extend(user.in_file(key)?.into_iter().map(|text| (setting, text)))
                }
            }
        }
        Ok(if given.is_empty() { found } else { given })
    }

    /// A key that is kept somewhere was not put there with this gateway in mind.
    pub(super) fn check_keys_at_gateways(&mut self, user: &dyn Lookup) {
        let (rules, app) = (HostRules::from_layers(&self.hosts), &self.app);
        let source_of =
            |key: &EnvName| self.secrets.get(key).and_then(|secret| secret.source.as_ref());
        let is_kept = |key: &EnvName| {
            matches!(source_of(key), Some(ValueSource::Store | ValueSource::From(_)))
        };
        let mut unused = Vec::new();
        for gateway in self.gateways.iter().filter(|gateway| gateway.is_elsewhere) {
            let (key, target) = (&gateway.key, &gateway.url.target);
            let is_allowed = rules.allow.iter().any(|listed| {
                listed.origin.is_the_users()
                    && !listed.rule.is_catch_all()
                    && listed.rule.allows(target)
            }) || (gateway.is_on_loopback()
                && self.host_ports.contains(&target.port));
            let keys = self
                .gateways
                .iter()
                .filter(|other| other.url.target == *target)
                .map(|other| &other.key);
            let keys: Vec<&EnvName> =
                keys.filter(|key| source_of(key).is_some() || self.env.contains_key(key)).collect();
            let names = format!(
                "your {} sends {app} to {}",
                shown(gateway.named_by.to_string()),
                gateway.url.authority()
            );

            if is_kept(key) && !is_allowed {
                if keys.iter().any(|key| !is_kept(key)) {
                    unused.push(key.clone());
                    continue;
                }
                self.unhonoured.push(Error::new(format!("{names}, and the {key} that you have stored may not be for that host")).hint(format!(
                    "if it is: appbox allow {app} {}; or export the gateway's own key; or go without the gateway: {}",
                    shown_word(target.as_rule()),
                    gateway.way_to_ignore(app)
                )));
            }
            let Setting::InFile(place) = &gateway.named_by else { continue };
            // Either way the app would send the gateway a credential that is meant for its provider.
            let (lack, cure) = if has_key_beside(place, key, user) {
                (
                    "with a key that its box would not have",
                    format!("move the key from that file to ${key}"),
                )
            } else if keys.is_empty() {
                ("and its box has no key for that", format!("export {key}"))
            } else {
                continue;
            };
            if !user.is_adopted(place) {
                self.unhonoured.push(Error::new(format!("{names}, {lack}")).hint(format!(
                    "{cure}; or bring your settings along: {}; or go without the gateway: {}",
                    self.command_to_adopt(place),
                    gateway.way_to_ignore(app)
                )));
            }
        }
        for key in unused {
            self.secrets.entry(key).and_modify(|secret| secret.source = None);
        }
    }
}
