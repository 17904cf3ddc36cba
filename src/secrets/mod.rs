//! Secrets that an app can use but not read.
//!
//! A short-lived child fetches the values and writes them to two memory files: one for the daemon and
//! one for the broker. So neither the supervisor nor init holds the CA's key, or any value that wasn't
//! in the environment already.

mod value;
pub mod oauth;
mod login_settings;
mod registry_logins;
mod broker;
pub mod ca;
pub mod store;
mod sources;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use serde::{Deserialize, Serialize};

pub use self::broker::{Broker, ask_broker};
pub use self::registry_logins::{REGISTRY_PLACEHOLDER, RegistryLogin, registries_with_logins};
pub use self::value::Value;
use crate::error::{Context, Error, Result};
use crate::facts::{Facts, PublicSecrets};
use crate::ipc::Sealed;
use crate::machine::Machine;
use crate::names::{AppName, EnvName, HostRule};
use crate::policy::{EnvValue, Policy};
use crate::process;
use crate::text::list_entries;

const DUMMY_KEYS: &str = include_str!("../../share/dummy-keys.txt");

/// All that the daemon gets of a box's secrets.
#[derive(Default, Serialize, Deserialize)]
pub struct HostSecrets {
    pub secrets: Vec<Unlocked>,
    pub registry_logins: Vec<RegistryLogin>,
    /// In PKCS #8. It exists for one box, and nowhere but here.
    pub ca_key: Vec<u8>,
    /// Those that the CA can vouch for.
    pub ca_hosts: Vec<HostRule>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Unlocked {
    pub name: EnvName,
    pub value: Value,
    pub placeholder: String,
    #[serde(deserialize_with = "rules_with_requests")]
    pub hosts: Vec<HostRule>,
    pub exclusive: bool,
    /// Its one host is a gateway that the user reaches without TLS.
    pub goes_in_plain: bool,
}

pub struct Vault {
    pub for_hosts: Sealed<HostSecrets>,
    for_programs: Sealed<Vec<Unlocked>>,
}

impl Vault {
    /// Fetches every secret that has a source, and makes the box's CA. `None` if it needs neither.
    pub fn fill(
        machine: &Machine,
        policy: &Policy,
        facts: &Facts,
    ) -> Result<Option<(Self, PublicSecrets)>> {
        let ca_hosts = facts.hosts_to_intercept(policy);
        if policy.secrets_with_values().next().is_none() && ca_hosts.is_empty() {
            return Ok(None);
        }
        let step = "cannot keep the secrets in memory";
        let vault = Self {
            for_hosts: Sealed::empty().context(step)?,
            for_programs: Sealed::empty().context(step)?,
        };
        let fetch = || {
            let (for_hosts, for_programs, public) = unlock(machine, policy, facts, ca_hosts)?;
            vault.for_hosts.fill(&for_hosts).context(step)?;
            vault.for_programs.fill(&for_programs).context(step)?;
            Ok::<_, Error>(public)
        };
        let public = process::answer_of(fetch).context("cannot fetch the secrets")??;
        Ok(Some((vault, public)))
    }
}

/// Returns what is for the daemon, for the broker and for the supervisor.
fn unlock(
    machine: &Machine,
    policy: &Policy,
    facts: &Facts,
    ca_hosts: Vec<HostRule>,
) -> Result<(HostSecrets, Vec<Unlocked>, PublicSecrets)> {
    let (mut all, mut for_programs) = (Vec::new(), Vec::new());
    let mut public = PublicSecrets::default();
    for (name, secret, source) in policy.secrets_with_values() {
        let is_for_hosts = secret.programs.is_empty();
        let value = sources::fetch(machine, name, source, is_for_hosts).map_err(|error| {
            error.within(format!("the secret {name}, from {}", source.describe(name)))
        })?;
        // Replacing such a word in a model's replies would spoil the code that it writes.
        let is_dummy = policy.gateway_of(name).is_some()
            && list_entries(DUMMY_KEYS).any(|word| word.eq_ignore_ascii_case(&value.0));
        let placeholder =
            if is_dummy { value.0.clone() } else { placeholder(&policy.app, name, &value) };
        let unlocked = Unlocked {
            name: name.clone(),
            value,
            placeholder,
            hosts: policy.hosts_of_secret(name),
            goes_in_plain: policy.gateway_of(name).is_some_and(|gateway| !gateway.url.is_secure),
            exclusive: secret.exclusive,
        };
        if is_for_hosts {
            public.placeholders.push((name.clone(), unlocked.placeholder.clone()));
        } else {
            for_programs.push(unlocked.clone());
        }
        all.push(unlocked);
    }
    let set = policy.env.iter().filter_map(|(name, value)| match value {
        EnvValue::Set(text) => Some((name.as_str().into(), text.into())),
        EnvValue::Passed => None,
    });
    let urls = policy.gateways.iter().flat_map(|gateway| &gateway.variables);
    let urls = urls.map(|(name, url)| (name.as_str().into(), url.into()));
    let variables = facts.variables.clone().into_iter().chain(set).chain(urls).collect();
    public.cleaned = cleaned(&variables, &all);

    all.retain(|secret| !secret.hosts.is_empty());
    let registry_logins = registry_logins::find(machine, policy, facts, &mut public);
    let mut for_hosts = HostSecrets { secrets: all, registry_logins, ca_key: Vec::new(), ca_hosts };
    if !for_hosts.ca_hosts.is_empty() {
        let (key, certificate) = ca::create(&for_hosts.ca_hosts).map_err(|error| {
            Error::new(format!("cannot make the box's certificate authority: {error}"))
        })?;
        (for_hosts.ca_key, public.ca_certificate) = (key, Some(certificate));
    }
    Ok((for_hosts, for_programs, public))
}

/// The same for every run and every value, since apps store it. So it must never change.
fn placeholder(app: &AppName, name: &EnvName, value: &Value) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, format!("{app}\0{name}").as_bytes());
    let digits: String = digest.as_ref()[..24].iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{}appbox{digits}", value.public_prefix())
}

/// The variables that hold a secret under another name, with its placeholder.
fn cleaned(
    variables: &BTreeMap<OsString, OsString>,
    secrets: &[Unlocked],
) -> Vec<(OsString, OsString)> {
    let mut traceable: Vec<&Unlocked> =
        secrets.iter().filter(|secret| secret.value.is_traceable()).collect();
    // The longest first, or the rest of a value that holds another would stay.
    traceable.sort_by_key(|secret| std::cmp::Reverse(secret.value.0.len()));
    let clean = |value: &OsString| {
        let replace = |text: Vec<u8>, secret: &Unlocked| {
            crate::text::replaced(&text, secret.value.0.as_bytes(), secret.placeholder.as_bytes())
        };
        OsString::from_vec(traceable.iter().copied().fold(value.as_bytes().to_vec(), replace))
    };
    variables
        .iter()
        .map(|(name, value)| (name.clone(), clean(value)))
        .filter(|(name, value)| variables[name] != *value)
        .collect()
}

/// A rule is otherwise read as a whole host's.
fn rules_with_requests<'de, D: serde::Deserializer<'de>>(
    input: D,
) -> Result<Vec<HostRule>, D::Error> {
    let texts = Vec::<String>::deserialize(input)?;
    texts
        .iter()
        .map(|text| HostRule::with_requests(text).map_err(serde::de::Error::custom))
        .collect()
}
