//! The user's logins to their package registries, and the requests that each may go with.
//!
//! The daemon adds one to a download. Elsewhere on a registry's host it could fetch other tokens, or a
//! forge's repositories.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::login_settings::{self, Login};
use super::value::Value;
use crate::facts::{Ecosystem, Evidence, Facts, PublicSecrets, Registries, Registry};
use crate::machine::Machine;
use crate::manifest::HostEntry;
use crate::names::{RequestLine, Target};
use crate::policy::{HostRules, Policy};

/// What a box has in place of any such login.
pub const REGISTRY_PLACEHOLDER: &str = "appbox-adds-the-registry-login";

#[derive(Clone, Serialize, Deserialize)]
pub struct RegistryLogin {
    pub target: Target,
    /// If not, the user's own settings send it without TLS.
    pub needs_tls: bool,
    pub header: Value,
    pub secret: Value,
    /// The requests that it goes with, unless they are among `except`.
    rules: Vec<HostEntry>,
    except: Option<HostEntry>,
    /// A package's files may lie outside the registry's own address.
    files: Vec<HostEntry>,
}

impl RegistryLogin {
    fn new(registry: &Registry, login: &Login) -> Self {
        let path = registry.path();
        let get = |path: &str| registry.rule("GET,HEAD", path).map(HostEntry::Rule);
        let (below, files): (_, &[&str]) = match registry.ecosystem {
            // On the registry that npm comes with, only packages with a scope are private.
            Ecosystem::Npm if registry.evidence == Evidence::Tool => ("/@*/**", &[]),
            Ecosystem::Npm => ("/**", &["/**/-/**/*.tgz"]),
            Ecosystem::Python => ("/**", &["/**/*.whl", "/**/*.whl.metadata", "/**/*-*.tar.gz"]),
            Ecosystem::Cargo => ("/**", &["/**/*.crate", "/**/crates/*/*/download"]),
            Ecosystem::Conda | Ecosystem::Go | Ecosystem::Maven => ("/**", &[]),
        };
        let queries = registry.queries().filter(|_| registry.evidence == Evidence::Settings);
        Self {
            target: registry.url.target.clone(),
            needs_tls: registry.url.is_secure,
            header: Value(login.header.clone()),
            secret: Value(login.secret.clone()),
            rules: get(&format!("{path}{below}"))
                .into_iter()
                .chain(queries.map(HostEntry::Rule))
                .collect(),
            // npm's registries keep the account and its tokens there.
            except: get(&format!("{path}/-/**")).filter(|_| registry.ecosystem == Ecosystem::Npm),
            files: files
                .iter()
                .filter_map(|it| get(&format!("{}{it}", place_of_files(path))))
                .collect(),
        }
    }

    /// Whether `request` is below the registry's own address.
    pub fn is_for(&self, request: &RequestLine) -> bool {
        self.fits(&self.rules, request)
    }

    pub fn is_for_file(&self, request: &RequestLine) -> bool {
        self.fits(&self.files, request)
    }

    fn fits(&self, rules: &[HostEntry], request: &RequestLine) -> bool {
        let mut exceptions = self.except.iter().flat_map(HostEntry::rules);
        rules
            .iter()
            .flat_map(HostEntry::rules)
            .any(|rule| rule.allows_request(&self.target, request))
            && !exceptions.any(|rule| rule.denies_request(&self.target, request))
    }
}

/// A forge has its registry deep in its API, and elsewhere its repositories' archives, whose names
/// are like a package's. A host that is only a registry has its files anywhere.
fn place_of_files(registry: &str) -> String {
    match registry.split('/').skip(1).collect::<Vec<_>>()[..] {
        ["api", second, ..] => format!("/api/{second}"),
        [first, _, ..] => format!("/{first}"),
        _ => String::new(),
    }
}

/// Those of `registries` to which the user has a login, with the nearest one.
fn matched<'a>(machine: &Machine, registries: &'a Registries) -> Vec<(&'a Registry, Login)> {
    let mut read = HashMap::new();
    let mut found = Vec::new();
    for registry in registries.all.iter().filter(|it| it.evidence != Evidence::Download) {
        let logins = read
            .entry(registry.ecosystem)
            .or_insert_with(|| login_settings::of(machine, registries, registry.ecosystem));
        let nearest = logins
            .iter()
            .filter(|login| covers(&login.place, registry))
            .min_by_key(|login| std::cmp::Reverse(login.place.split_terminator('/').count()));
        found.extend(nearest.map(|login| (registry, login.clone())));
    }
    found
}

/// Whether a login for `place` is one for `registry`. A port of `*` is any.
fn covers(place: &str, registry: &Registry) -> bool {
    let (authority, path) = place.split_at(place.find('/').unwrap_or(place.len()));
    let target = &registry.url.target;
    let spellings = [registry.url.authority(), target.to_string(), format!("{}:*", target.host)];
    spellings.iter().any(|it| it.eq_ignore_ascii_case(authority))
        && format!("{}/", registry.path()).starts_with(&format!("{}/", path.trim_end_matches('/')))
}

pub fn registries_with_logins<'a>(
    machine: &Machine,
    registries: &'a Registries,
) -> Vec<&'a Registry> {
    matched(machine, registries).into_iter().map(|(registry, _)| registry).collect()
}

/// Also gives `public` their placeholders, for tools that will not ask without a login.
pub(super) fn find(
    machine: &Machine,
    policy: &Policy,
    facts: &Facts,
    public: &mut PublicSecrets,
) -> Vec<RegistryLogin> {
    let is_allowed = || HostRules::from_layers(&policy.hosts).allows_packages;
    let Some(registries) = facts.registries.as_ref().filter(|_| is_allowed()) else {
        return Vec::new();
    };
    let mut logins = Vec::new();
    for (registry, login) in matched(machine, registries) {
        let mut set = |name: &str, value: &str| {
            let is_free =
                |name: &_| !policy.env.contains_key(name) && !policy.secrets.contains_key(name);
            let name = name.parse().ok().filter(|it| is_free(it) && !policy.has_word_on(name));
            public.placeholders.extend(name.map(|name| (name, value.into())));
        };
        for name in &login.variables {
            set(name, REGISTRY_PLACEHOLDER);
            if let Some(prefix) =
                name.strip_suffix("_TOKEN").filter(|_| registry.ecosystem == Ecosystem::Cargo)
            {
                set(&format!("{prefix}_CREDENTIAL_PROVIDER"), "cargo:token");
            }
        }
        let line = format!(
            "//{}{}/:_authToken={REGISTRY_PLACEHOLDER}\n",
            registry.url.authority(),
            registry.path()
        );
        if registry.ecosystem == Ecosystem::Npm && !public.npmrc.contains(&line) {
            public.npmrc += &line;
        }
        logins.push((registry.path().len(), RegistryLogin::new(registry, &login)));
    }
    // Of two registries on one host, the one with the longer path is the nearer.
    logins.sort_by_key(|(length, _)| std::cmp::Reverse(*length));
    logins.into_iter().map(|(_, login)| login).collect()
}
