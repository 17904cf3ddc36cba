//! What one policy allows that another did not.

use std::collections::BTreeSet;

use super::hosts::{HostLayer, HostRules};
use super::{EnvValue, Origin, Policy, ProjectPolicy, Sourced};
use crate::manifest::{Entry, GitAccess, HomeMode, NetworkMode, PathPattern, Place, ProjectAccess};
use crate::text::{shown, shown_word};

/// Each worded as the change that it would be to gain a power, or to lose a limit.
#[derive(Default)]
struct Terms {
    powers: BTreeSet<String>,
    limits: BTreeSet<String>,
}

impl Policy {
    /// In plain words. Empty if this is `old`, or only tighter.
    pub fn widenings(&self, old: &Self) -> Vec<String> {
        let (new, old) = (self.terms(), old.terms());
        new.powers
            .difference(&old.powers)
            .chain(old.limits.difference(&new.limits))
            .cloned()
            .collect()
    }

    fn terms(&self) -> Terms {
        // Field by field, so that a new one cannot be forgotten here.
        let Self {
            app: _,
            summary: _,
            note: _,
            command,
            // Added only when the user asks.
            yolo: _,
            yolo_after: _,
            yolo_is_on: _,
            sources,
            needs,
            home,
            login,
            adopt,
            // In its own home, where it can write what it likes.
            seeds: _,
            project,
            grants,
            env,
            network,
            hosts,
            fallback,
            secrets,
            secret_sources: _,
            host_ports,
            publish,
            nested,
            tmpfs_size,
        } = self;
        let mut terms = Terms::default();
        let mut may = |text: String| terms.powers.extend([text]);

        may(format!("run {}", command.iter().map(shown_word).collect::<Vec<_>>().join(" ")));
        for source in sources {
            may(match &source.place {
                // The next release has another address, at the same site.
                Place::Archive { url, .. } => format!("be fetched from {}", url.authority()),
                place => format!("be fetched from {place}"),
            });
        }
        needs.iter().for_each(|name| may(format!("see your program {name}")));
        login
            .iter()
            .for_each(|path| may(format!("keep ~/{} through `reset --keep-login`", shown(path))));
        adopt.iter().for_each(|path| may(format!("get your ~/{} from `adopt`", shown(path))));
        for Sourced { value: grant, .. } in grants {
            let path = shown(grant.path.to_string());
            may(format!("read {path}"));
            grant.writable.then(|| may(format!("write {path}")));
        }
        for (name, _) in env.iter().filter(|(_, value)| matches!(value, EnvValue::Passed)) {
            may(format!("read your ${name}"));
        }
        host_ports.iter().for_each(|port| may(format!("reach this machine's localhost:{port}")));
        publish.iter().for_each(|port| may(format!("serve on this machine's localhost:{port}")));
        tmpfs_size.iter().for_each(|size| may(format!("fill {} MiB of each tmpfs", size >> 20)));
        for (is_so, text) in [
            (*home == HomeMode::Persistent, "keep a home between runs"),
            (project.access != ProjectAccess::None, "read the project"),
            (
                matches!(project.access, ProjectAccess::Write | ProjectAccess::Review),
                "propose changes to the project",
            ),
            (project.access == ProjectAccess::Write, "write the project"),
            (project.git != GitAccess::Read, "commit"),
            (project.git == GitAccess::Write, "write .git, and so plant hooks"),
            (network.value != NetworkMode::None, "use the network"),
            (network.value == NetworkMode::Host, "reach ALL of the network, unfiltered"),
            (*nested, "build sandboxes of its own"),
        ] {
            is_so.then(|| may(text.into()));
        }

        // Whichever secrets have a value today.
        let is_fixed =
            |layer: &&HostLayer| !matches!(layer.origin, Origin::Secret(_) | Origin::Fallback);
        let rules =
            HostRules::from_layers(&hosts.iter().filter(is_fixed).cloned().collect::<Vec<_>>());
        let fallback =
            [HostLayer { origin: Origin::Fallback, allow: fallback.clone(), deny: Vec::new() }];
        for listed in rules.allow.iter().chain(&HostRules::from_layers(&fallback).allow) {
            may(format!("reach {}", listed.rule));
        }
        rules
            .allow
            .iter()
            .for_each(|listed| may(format!("reach {} whichever keys are set", listed.rule)));
        for (name, secret) in secrets {
            for host in &secret.hosts {
                may(format!("use your {name} at {host}"));
                (!secret.exclusive).then(|| may(format!("use keys other than {name} at {host}")));
            }
            secret
                .programs
                .iter()
                .for_each(|path| may(format!("have {name} given to {}", shown(path.to_string()))));
        }
        terms
            .limits
            .extend(rules.deny.iter().map(|listed| format!("no longer be denied {}", listed.rule)));
        terms.add_patterns(project);
        terms
    }
}

impl Terms {
    fn add_patterns(&mut self, project: &ProjectPolicy) {
        for (verb, entries) in [("see", &project.hide), ("change", &project.protect)] {
            let say =
                |pattern: &PathPattern| format!("{verb} the project's {}", shown(pattern.as_str()));
            // The last word on a path counts, so an exception undoes whatever comes before it.
            for (at, entry) in entries.iter().enumerate() {
                match &entry.value {
                    Entry::Add(pattern) => self.limits.extend([say(pattern)]),
                    Entry::Remove(pattern) => {
                        self.powers.insert(say(pattern));
                        let earlier = entries[..at]
                            .iter()
                            .filter(|earlier| matches!(earlier.value, Entry::Add(_)));
                        self.powers.extend(earlier.map(|earlier| {
                            format!(
                                "{}, despite {}",
                                say(pattern),
                                shown(earlier.value.value().as_str())
                            )
                        }));
                    }
                }
            }
        }
    }
}
