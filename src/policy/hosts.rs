//! Which hosts an app may reach, and by which rule.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::origin::Origin;
use crate::manifest::ProjectFile;
use crate::manifest::{Entry, HostEntry, HostLists, Layer};
use crate::names::{Host, HostRule, RequestLine, Target};

/// One source's host lists. The daemon gets these unfolded, so that an override's can be replaced.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HostLayer {
    pub origin: Origin,
    pub allow: Vec<Entry<HostEntry>>,
    pub deny: Vec<Entry<HostEntry>>,
}

impl HostLayer {
    /// A project's own file can only deny.
    pub fn of_project(file: &ProjectFile, origin: Origin) -> Self {
        let deny = file.network.deny.iter().map(|entry| Entry::Add(entry.0.clone())).collect();
        Self { origin, allow: Vec::new(), deny }
    }

    /// The files of the overrides among `layers`.
    pub fn override_files(layers: &[Self]) -> Vec<OsString> {
        let mut files = Vec::new();
        for layer in layers {
            if let Origin::Override(file) = &layer.origin {
                files.push(file.clone());
            }
        }
        files
    }

    pub fn of_once(lists: HostLists) -> Self {
        Self { origin: Origin::Once, allow: lists.allow, deny: lists.deny }
    }

    /// `layers` with newer lists for the overrides, in the order of [`Self::override_files`]. `None`
    /// if there are too few.
    pub fn with_overrides(layers: &[Self], overrides: Vec<HostLists>) -> Option<Vec<Self>> {
        let (mut layers, mut overrides) = (layers.to_vec(), overrides.into_iter());
        for layer in &mut layers {
            if matches!(layer.origin, Origin::Override(_)) {
                HostLists { allow: layer.allow, deny: layer.deny } = overrides.next()?;
            }
        }
        Some(layers)
    }

    /// Gives `layers` the user's newest answers for this run.
    pub fn set_once(layers: &mut [Self], lists: &HostLists) {
        for layer in layers.iter_mut().filter(|layer| layer.origin == Origin::Once) {
            *layer = Self::of_once(lists.clone());
        }
    }

    pub fn of(layer: &Layer, origin: Origin) -> Self {
        Self { origin, allow: layer.network.allow.clone(), deny: layer.network.deny.clone() }
    }
}

#[derive(Debug, Clone)]
pub struct ListedRule {
    pub rule: HostRule,
    pub group: Option<&'static str>,
    pub origin: Origin,
}

impl ListedRule {
    pub fn is_of_packages(&self) -> bool {
        self.group == Some(HostEntry::PACKAGES)
    }
}

impl fmt::Display for ListedRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.rule)?;
        self.group.map_or(Ok(()), |group| write!(f, " (@{group})"))
    }
}

/// A host of the app's own that a secret or a gateway has closed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ClosedHost {
    pub rule: HostRule,
    pub cause: String,
    /// A command that would undo the cause.
    pub cure: String,
}

#[derive(Debug, Clone)]
pub enum Verdict {
    Allowed(ListedRule),
    Denied(ListedRule),
    /// Refused for want of a rule.
    Unlisted,
}

impl Verdict {
    pub fn is_allowed(&self) -> bool {
        matches!(self, Self::Allowed(_))
    }

    pub fn rule(&self) -> Option<&ListedRule> {
        match self {
            Self::Allowed(rule) | Self::Denied(rule) => Some(rule),
            Self::Unlisted => None,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct HostRules {
    pub allow: Vec<ListedRule>,
    pub deny: Vec<ListedRule>,
    /// Whether each list has `@packages`, whose rules may not be known.
    pub allows_packages: bool,
    pub denies_packages: bool,
}

impl HostRules {
    pub fn from_layers(layers: &[HostLayer]) -> Self {
        let (allow, deny): (List, List) = (|layer| &layer.allow, |layer| &layer.deny);
        Self {
            allow: fold(layers, allow),
            deny: fold(layers, deny),
            allows_packages: has_packages(layers, allow),
            denies_packages: has_packages(layers, deny),
        }
    }

    /// Whether `layers` need to be told what `@packages` stands for.
    pub fn need_registries(layers: &[HostLayer]) -> bool {
        has_packages(layers, |layer| &layer.allow) || has_packages(layers, |layer| &layer.deny)
    }

    /// The rules by which `@packages` allows downloads.
    pub fn of_packages(&self) -> impl Iterator<Item = &HostRule> {
        self.allow.iter().filter(|listed| listed.is_of_packages()).map(|listed| &listed.rule)
    }

    /// For a connection. If that is allowed, its requests may still have to be judged.
    pub fn verdict(&self, target: &Target) -> Verdict {
        self.decide(
            |rule| !rule.is_about_requests() && rule.denies(target),
            |rule| rule.allows(target),
        )
    }

    pub fn verdict_on_request(&self, target: &Target, request: &RequestLine) -> Verdict {
        self.decide(
            |rule| rule.denies_request(target, request),
            |rule| rule.allows_request(target, request),
        )
    }

    /// For a connection that may carry anything.
    pub fn verdict_on_tunnel(&self, target: &Target) -> Verdict {
        self.decide(
            |rule| rule.denies(target),
            |rule| !rule.is_about_requests() && rule.allows(target),
        )
    }

    fn decide(
        &self,
        denies: impl Fn(&HostRule) -> bool,
        allows: impl Fn(&HostRule) -> bool,
    ) -> Verdict {
        if let Some(listed) = self.deny.iter().find(|listed| denies(&listed.rule)) {
            return Verdict::Denied(listed.clone());
        }
        // Of those that match, the one to name is for the whole host, and is not `*` or `@packages`.
        let matching = self.allow.iter().filter(|listed| allows(&listed.rule));
        match matching.min_by_key(|listed| {
            (listed.is_of_packages(), listed.rule.is_about_requests(), listed.rule.is_catch_all())
        }) {
            Some(listed) => Verdict::Allowed(listed.clone()),
            None => Verdict::Unlisted,
        }
    }

    /// The hosts of the rules that name methods or a path.
    pub fn hosts_to_intercept(&self) -> Vec<HostRule> {
        let rules = self.allow.iter().chain(&self.deny).map(|listed| &listed.rule);
        rules.filter(|rule| rule.is_about_requests()).map(HostRule::whole_host).collect()
    }

    /// For a host whose port is not known yet: allowed if it is on any port.
    pub fn verdict_on_any_port(&self, host: &Host) -> Verdict {
        let on = |port| self.verdict(&Target { host: host.clone(), port });
        let naming = self.allow.iter().filter(|listed| listed.rule.names(host));
        naming
            .flat_map(|listed| listed.rule.allowed_ports())
            .map(on)
            .find(Verdict::is_allowed)
            .unwrap_or_else(|| on(443))
    }
}

type List = fn(&HostLayer) -> &[Entry<HostEntry>];

fn has_packages(layers: &[HostLayer], list: List) -> bool {
    let last = layers.iter().flat_map(list).rfind(|entry| *entry.value() == HostEntry::Packages);
    matches!(last, Some(Entry::Add(_)))
}

/// The rules that stand in the end. The last layer to mention a rule decides whether it does.
fn fold(layers: &[HostLayer], list: List) -> Vec<ListedRule> {
    let (registries, layers): (Vec<_>, Vec<_>) =
        layers.iter().partition(|layer| layer.origin == Origin::Registries);
    let mut mentions = Vec::new();
    let mut last_mention = HashMap::new();
    for layer in layers {
        for entry in list(layer) {
            let meant = match (entry.value(), registries.first()) {
                (HostEntry::Packages, Some(registries)) => list(registries),
                _ => std::slice::from_ref(entry),
            };
            for rule in meant.iter().flat_map(|entry| entry.value().rules()) {
                last_mention.insert(rule, mentions.len());
                mentions.push((layer, entry, rule));
            }
        }
    }
    let mut standing = Vec::new();
    for (at, (layer, entry, rule)) in mentions.into_iter().enumerate() {
        let group = match entry {
            Entry::Add(HostEntry::Group(name, _)) => Some(*name),
            Entry::Add(HostEntry::Packages) => Some(HostEntry::PACKAGES),
            Entry::Add(HostEntry::Rule(_)) => None,
            Entry::Remove(_) => continue,
        };
        if last_mention[rule] == at {
            standing.push(ListedRule { rule: rule.clone(), group, origin: layer.origin.clone() });
        }
    }
    standing
}
