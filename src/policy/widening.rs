//! What one policy allows that another did not.

use super::Policy;
use super::hosts::{HostLayer, HostRules, ListedRule};
use super::origin::Origin;
use super::permission::{Permission, Permissions};
use super::secret::Secret;
use crate::names::HostRule;
use crate::text::hash_of_data;

impl Policy {
    /// Lists in plain words what this allows and `old` did not. For a manifest that an app could have
    /// written, changed settings count too.
    pub fn widenings(&self, old: &Self, is_suspect: bool) -> Vec<String> {
        let (now, before) = (Permissions::of(self), Permissions::of(old));
        let mut lines: Vec<String> = Vec::new();
        lines.extend(now.granted.difference(&before.granted).map(ToString::to_string));
        // One that is always filtered, or never, has its line above or needs none.
        let is_said = |it: &&Permission| match it {
            Permission::SpeakAcpUnfiltered(_) => self.acp.always.is_some(),
            _ => false,
        };
        let no_longer = before.withheld.difference(&now.withheld).filter(|it| !is_said(it));
        lines.extend(no_longer.map(ToString::to_string));
        if is_suspect {
            lines.extend(now.settings.difference(&before.settings).map(ToString::to_string));
        }
        lines.extend(self.wider_hosts(old));
        lines.extend(self.limits.raised_from(&old.limits));
        let may_be_larger = match (old.tmpfs_size, self.tmpfs_size) {
            (Some(before), Some(now)) => now > before,
            // The default depends on the machine's memory.
            (before, now) => before != now,
        };
        if may_be_larger {
            lines.push("have another limit on each tmpfs".into());
        }
        lines
    }

    /// Differs when a box would, apart from its hosts and ports, which change while it runs.
    pub fn fingerprint(&self) -> u64 {
        let mut permissions = Permissions::of(self);
        permissions
            .granted
            .retain(|it| !matches!(it, Permission::ReachHostPort(_) | Permission::Publish(_)));
        let limits = self.limits.in_words();
        hash_of_data(&(permissions, self.runtime, self.tmpfs_size, self.yolo_is_on, limits))
    }

    /// Its rules and its fallback, whichever secrets have a value today.
    fn standing_hosts(&self) -> (HostRules, HostRules) {
        let is_fixed = |layer: &&HostLayer| {
            !matches!(layer.origin, Origin::Secret(_) | Origin::Gateway(_) | Origin::Fallback)
        };
        (
            HostRules::from_layers(
                &self.hosts.iter().filter(is_fixed).cloned().collect::<Vec<_>>(),
            ),
            HostRules::from_layers(&[self.fallback_layer()]),
        )
    }

    fn wider_hosts(&self, old: &Self) -> Vec<String> {
        let ((now, fallback), (before, old_fallback)) =
            (self.standing_hosts(), old.standing_hosts());
        let covers = |rules: &[ListedRule], rule: &HostRule| {
            rules.iter().any(|listed| listed.rule.allows_all_of(rule))
        };
        let mut lines = Vec::new();
        let gains_packages =
            now.allows_packages || (fallback.allows_packages && !old_fallback.allows_packages);
        if gains_packages && !before.allows_packages {
            lines
                .push("download from your package registries, with your logins (@packages)".into());
        }
        if before.denies_packages && !now.denies_packages {
            lines.push("no longer be denied @packages".into());
        }
        let (fallback, old_fallback) = (fallback.allow, old_fallback.allow);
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

        // A secret also takes things away: it closes the fallback hosts, and its own hosts to other keys.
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
}
