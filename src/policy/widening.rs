//! What one policy allows that another did not.

use std::collections::BTreeSet;

use super::hosts::{HostLayer, HostRules, ListedRule};
use super::origin::{Origin, Sourced};
use super::secrets::Secret;
use super::{EnvValue, Policy, ProjectPolicy};
use crate::manifest::{Entry, GitAccess, HomeMode, NetworkMode, PathPattern, Place, ProjectAccess};
use crate::names::HostRule;
use crate::text::{shown, shown_word, stable_hash};

/// Each worded as the change that it would be to gain a power, or to lose a limit.
#[derive(Default)]
struct Terms {
    powers: BTreeSet<String>,
    limits: BTreeSet<String>,
    /// They allow nothing, but can change what the app does with what it is allowed.
    settings: BTreeSet<String>,
}

impl Policy {
    /// In plain words. Empty if this is `old`, or only tighter. For a manifest that an app could
    /// have written, its settings count too.
    pub fn widenings(&self, old: &Self, is_suspect: bool) -> Vec<String> {
        let (now, before) = (self.terms(), old.terms());
        let settings = now.settings.difference(&before.settings).filter(|_| is_suspect);
        let differences = now
            .powers
            .difference(&before.powers)
            .chain(before.limits.difference(&now.limits))
            .chain(settings);
        let larger_tmpfs =
            old.tmpfs_size.is_some_and(|old| self.tmpfs_size.is_none_or(|new| new > old))
                || (old.tmpfs_size.is_none() && self.tmpfs_size.is_some());
        let larger_tmpfs = larger_tmpfs.then(|| "have another limit on each tmpfs".into());
        differences.cloned().chain(self.wider_hosts(old)).chain(larger_tmpfs).collect()
    }

    /// Differs when a box would, apart from its hosts, which a running one reads anew.
    pub fn fingerprint(&self) -> u64 {
        let Terms { powers, limits, settings } = self.terms();
        stable_hash(format!("{:?}", (powers, limits, settings)))
    }

    /// Its rules and its fallback, whichever secrets have a value today.
    fn standing_hosts(&self) -> (HostRules, Vec<ListedRule>) {
        let is_fixed = |layer: &&HostLayer| {
            !matches!(layer.origin, Origin::Secret(_) | Origin::Gateway(_) | Origin::Fallback)
        };
        (
            HostRules::from_layers(
                &self.hosts.iter().filter(is_fixed).cloned().collect::<Vec<_>>(),
            ),
            HostRules::from_layers(&[self.fallback_layer()]).allow,
        )
    }

    fn wider_hosts(&self, old: &Self) -> Vec<String> {
        let ((now, fallback), (before, old_fallback)) =
            (self.standing_hosts(), old.standing_hosts());
        let covers = |rules: &[ListedRule], rule: &HostRule| {
            rules.iter().any(|listed| listed.rule.allows_all_of(rule))
        };
        let mut lines = Vec::new();
        for ListedRule { rule, .. } in
            now.allow.iter().filter(|listed| !covers(&before.allow, &listed.rule))
        {
            lines.push(format!(
                "reach {rule}{}",
                if covers(&old_fallback, rule) { " whichever keys are set" } else { "" }
            ));
        }
        let is_new = |listed: &&ListedRule| {
            !covers(&before.allow, &listed.rule) && !covers(&old_fallback, &listed.rule)
        };
        lines.extend(
            fallback
                .iter()
                .filter(is_new)
                .map(|listed| format!("reach {} while no key is set", listed.rule)),
        );
        let is_lifted =
            |listed: &&ListedRule| !now.deny.iter().any(|deny| deny.rule.overrules(&listed.rule));
        lines.extend(
            before
                .deny
                .iter()
                .filter(is_lifted)
                .map(|listed| format!("no longer be denied {}", listed.rule)),
        );

        // A secret also closes doors: the fallback, and its hosts to other keys.
        for (name, secret) in &old.secrets {
            let kept = self.secrets.get(name);
            if secret.is_provider()
                && !kept.is_some_and(Secret::is_provider)
                && !fallback.is_empty()
            {
                lines.push(format!("keep its fallback hosts open though {name} is set"));
            }
            let is_open = |host: &HostRule| {
                now.allow
                    .iter()
                    .chain(&fallback)
                    .any(|listed| listed.rule.overrules(host) || host.overrules(&listed.rule))
            };
            let is_unguarded = |host: &&HostRule| {
                secret.exclusive
                    && is_open(host)
                    && !kept.is_some_and(|kept: &Secret| kept.hosts.contains(host))
            };
            lines.extend(
                secret
                    .hosts
                    .iter()
                    .filter(is_unguarded)
                    .map(|host| format!("use keys other than {name} at {host}")),
            );
        }
        lines
    }

    fn terms(&self) -> Terms {
        // Field by field, so that a new one cannot be forgotten here.
        let Self {
            app: _,
            summary: _,
            note: _,
            command,
            yolo,
            yolo_after,
            yolo_is_on: _,
            sources,
            needs,
            home,
            login,
            no_export,
            adopt,
            seeds,
            project,
            grants,
            env,
            chosen_variables: _,
            stop_if_set,
            // These three follow from the rest.
            gateways: _,
            unhonoured: _,
            withdrawn_secrets: _,
            network,
            // These three are compared by what they cover.
            hosts: _,
            fallback: _,
            tmpfs_size: _,
            secrets,
            secret_sources: _,
            host_ports,
            publish,
            desktop,
            nested,
            runtime,
            rootfs,
        } = self;
        let mut terms = Terms::default();
        let mut may = |text: String| terms.powers.extend([text]);

        may(format!("run {}", command.iter().map(shown_word).collect::<Vec<_>>().join(" ")));
        rootfs.iter().for_each(|name| may(format!("run on the root filesystem {name}")));
        for source in sources {
            may(match &source.place {
                // The next release's address differs only in its numbers.
                Place::Archive { url, .. } => {
                    let parts = url
                        .path
                        .split(|c: char| c.is_ascii_digit())
                        .filter(|part| !matches!(*part, "" | "."));
                    format!(
                        "be fetched from {}{}",
                        url.authority(),
                        parts.collect::<Vec<_>>().join("N")
                    )
                }
                place => format!("be fetched from {place}"),
            });
        }
        needs.iter().for_each(|name| may(format!("see your program {name}")));
        login.iter().for_each(|path| {
            may(format!("keep ~/{} through `reset --keep-login`", shown(path.to_string())))
        });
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
        desktop.powers().into_iter().for_each(&mut may);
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
            (runtime.support().host_kernel, "run on your own kernel"),
            (rootfs.is_none(), "read your system directories"),
            (*nested, "build sandboxes of its own"),
        ] {
            is_so.then(|| may(text.into()));
        }

        for (name, secret) in secrets {
            for host in &secret.hosts {
                may(format!("use your {name} at {host}"));
                (!secret.exclusive).then(|| may(format!("use keys other than {name} at {host}")));
            }
            for setting in secret.gateway_settings(name) {
                let setting = shown(setting.to_string());
                may(format!("use your {name} at a gateway that your {setting} names"));
            }
            for word in &secret.base_url_args {
                may(format!("get {} when it has a gateway", shown_word(word)));
            }
            secret
                .programs
                .iter()
                .for_each(|path| may(format!("have {name} given to {}", shown(path.to_string()))));
        }
        for part in login.iter().chain(no_export) {
            terms.limits.insert(format!("have ~/{} exported", shown(part.to_string())));
        }
        for setting in stop_if_set {
            terms
                .limits
                .insert(format!("start though your {} is dropped", shown(setting.to_string())));
        }
        let set = env.iter().filter_map(|(name, value)| match value {
            EnvValue::Set(text) => Some(format!("set {name}={}", shown_word(text))),
            EnvValue::Passed => None,
        });
        let seeded = seeds.iter().map(|(path, text)| {
            format!("start with ~/{} saying {}", shown(path), shown_word(text))
        });
        let yolo_words = yolo.iter().chain(yolo_after.values().flatten().map(|word| &word.0));
        terms.settings.extend(
            set.chain(seeded)
                .chain(yolo_words.map(|word| format!("get {} from --yolo", shown_word(word)))),
        );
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
