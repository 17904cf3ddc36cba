//! A policy in plain words, for the user to accept.

use std::collections::BTreeSet;

use super::hosts::{HostRules, ListedRule};
use super::origin::Sourced;
use super::{EnvValue, Policy};
use crate::manifest::{
    DotenvMode, Entry, GitAccess, HomeMode, HomePart, HostEntry, NetworkMode, PathPattern, Preset,
    ProjectAccess, Runtime, SettingsPart,
};
use crate::text::shown;

/// A topic, and one line about it.
pub type SummaryLine = (&'static str, String);

impl Policy {
    /// `confines`: the user's compositor has Wayland's security-context protocol.
    pub fn permissions(&self, confines: bool) -> Vec<SummaryLine> {
        let mut lines = Vec::from_iter(
            listed("also runs your ", self.needs.iter().map(ToString::to_string))
                .map(|line| ("Program", line)),
        );
        lines.extend((self.preset != Preset::Strict).then(|| ("Preset", self.preset.to_string())));
        lines.push(("Home", self.home_in_words()));
        let settings = self.settings.iter().map(|entry| match entry {
            SettingsPart::Part(part) => part_in_words(part),
            files => format!("~/{}", shown(files.to_string())),
        });
        let adopted = self.adopt.iter().map(|path| format!("~/{}", shown(path)));
        let when = match self.home {
            HomeMode::Persistent | HomeMode::Project => {
                "if you bring your settings, gets copies of your "
            }
            HomeMode::Tmpfs if self.with_settings => "starts with copies of your ",
            HomeMode::Tmpfs => "with --with-settings, starts with copies of your ",
        };
        let of_home = [
            listed("its login: ", self.login.iter().map(part_in_words)),
            listed(when, settings.chain(adopted)),
        ];
        lines.extend(of_home.into_iter().flatten().map(|line| ("Home", line)));
        lines.extend(self.logins_in_words().into_iter().map(|line| ("Login", line)));
        let of_project =
            self.project_in_words().into_iter().chain(self.more_directories_in_words());
        lines.extend(of_project.map(|line| ("Project", line)));
        for Sourced { value: grant, .. } in &self.grants {
            let verb = if grant.writable { "read and write" } else { "read" };
            lines.push(("Files", format!("{verb} {}", shown(grant.path.to_string()))));
        }
        lines.extend(self.network_in_words().into_iter().map(|line| ("Network", line)));
        lines.extend(self.desktop.in_words(confines).into_iter().map(|line| ("Desktop", line)));
        lines.extend(self.acp.in_words().map(|line| ("Editors", line.into())));
        lines.extend(self.variables_in_words().into_iter().map(|line| ("Variables", line)));
        lines.extend(self.secrets_in_words().into_iter().map(|line| ("Secrets", line)));
        lines.extend(self.rootfs.iter().map(|name| {
            ("Sandbox", format!("the root filesystem {name}, and none of your system directories"))
        }));
        lines.extend(
            (self.runtime != Runtime::Native)
                .then(|| ("Sandbox", format!("runs on {}", self.runtime))),
        );
        if !self.user_tools {
            lines.push(("Sandbox", "none of your toolchains or their settings".into()));
        }
        if self.nested {
            let line = "may build sandboxes of its own, which opens more of the kernel to it";
            lines.push(("Sandbox", line.into()));
        }
        lines.extend(self.limits.in_words().map(|line| ("Limits", line)));
        lines.extend(self.note.iter().map(|note| ("Note", shown(note.trim()))));
        lines
    }

    fn home_in_words(&self) -> String {
        match self.home {
            HomeMode::Persistent => format!("its own, kept in ~/.var/app/{}; not yours", self.app),
            HomeMode::Project => format!(
                "one for each project, kept in ~/.var/app/{}@…, which share its login and settings; not yours",
                self.app
            ),
            HomeMode::Tmpfs => "an empty one each time, gone when it exits; not yours".into(),
        }
    }

    fn project_in_words(&self) -> Vec<String> {
        let project = &self.project;
        let which = project
            .dir
            .as_ref()
            .map_or("the one you start it in".into(), |dir| shown(dir.to_string()));
        let mut lines = match (project.access, project.git) {
            (ProjectAccess::None, _) => return vec!["none".into()],
            (ProjectAccess::Read, _) => vec![format!("read {which}")],
            (ProjectAccess::Write, GitAccess::Read) => vec![
                format!("read and write {which}"),
                ".git, hooks and editor tasks are read-only".into(),
            ],
            (ProjectAccess::Write, GitAccess::Commit) => vec![
                format!("read and write {which}"),
                "commit to its branches; git's hooks and config, and editor tasks, stay as they are".into(),
            ],
            (ProjectAccess::Review, git) => vec![
                format!("read {which}; what it changes waits for `appbox apply {}`", self.app),
                match git {
                    GitAccess::Read => ".git, hooks and editor tasks are read-only".into(),
                    GitAccess::Commit | GitAccess::Write => "its commits move no branch, and are kept under refs/appbox/".into(),
                },
            ],
            (ProjectAccess::Write, GitAccess::Write) => vec![
                format!("read and write {which}"),
                "write .git: it can destroy history, and plant hooks and config that your own git would run, outside any box".into(),
            ],
        };
        lines.extend(self.git_acts_in_words());
        if self.has_checkpoints() {
            lines.push("checkpoints are saved before and during a run, for `appbox undo`".into());
        } else if project.checkpoint == Some(false) && project.access == ProjectAccess::Write {
            lines.push("NO checkpoints, even in yolo mode".into());
        }
        lines.push("secret files (.env, keys and the like) are hidden".into());
        if project.dotenv == DotenvMode::StandIn {
            lines.push("dotenv files show their names, with stand-in values".into());
            let names = project.reveal.iter().map(ToString::to_string);
            lines.extend(listed("can read the real value there of ", names));
        }
        let private = project.private.iter().map(shown);
        lines.extend(listed("has a copy of its own of ", private));
        let mut add = |label: &str, entries: &[Sourced<Entry<PathPattern>>], added: bool| {
            let chosen =
                entries.iter().filter(|entry| matches!(entry.value, Entry::Add(_)) == added);
            lines.extend(listed(label, chosen.map(|entry| shown(entry.value.value().as_str()))));
        };
        add("also hidden: ", &project.hide, true);
        add("NOT hidden: ", &project.hide, false);
        add("also read-only: ", &project.protect, true);
        add("NOT read-only: ", &project.protect, false);
        lines
    }

    /// What the user's git does for it.
    pub fn git_acts_in_words(&self) -> Vec<String> {
        let (project, mut lines) = (&self.project, Vec::new());
        if project.may_fetch() {
            lines.push("have your git fetch from its remotes".into());
        }
        let branches = project.pushable_branches().iter().map(|it| shown(it.to_string()));
        lines.extend(listed("have your git push, never by force, to the branches ", branches));
        if project.may_sign() {
            lines
                .push("have its commits and tags signed with your key, which stays outside".into());
        }
        lines
    }

    fn more_directories_in_words(&self) -> impl Iterator<Item = String> {
        let dirs = self.project.add_dirs.iter().map(|dir| shown(dir.value.to_string()));
        let flags = self.granted_path_flags().iter().map(|flag| flag.name().to_owned());
        let named = listed("also, under the same rules, directories that you name with ", flags);
        listed("also, under the same rules: ", dirs).into_iter().chain(named)
    }

    fn network_in_words(&self) -> Vec<String> {
        match self.network.value {
            NetworkMode::None => vec!["none".into()],
            NetworkMode::Host => {
                vec!["ALL of it, unfiltered: the internet, your local network and this machine's own services".into()]
            }
            NetworkMode::Proxy => {
                let rules = HostRules::from_layers(&self.hosts);
                let named = |listed: &ListedRule| match listed.rule.to_string() {
                    rule if listed.rule.is_catch_all() => format!("ANY public host ({rule})"),
                    rule => rule,
                };
                let packages = |is_listed: bool| is_listed.then(|| HostEntry::Packages.to_string());
                let allowed = listed(
                    "only ",
                    rules.allow.iter().map(named).chain(packages(rules.allows_packages)),
                );
                let denied = rules.deny.iter().map(|listed| listed.rule.to_string());
                let denied = listed("never ", denied.chain(packages(rules.denies_packages)));
                let downloads = rules.allows_packages.then(|| {
                    "@packages: downloads from your own registries, and no publishing; the path of a request still reaches them".into()
                });
                let reached = listed(
                    "this machine's localhost, on port ",
                    self.host_ports.iter().map(u16::to_string),
                );
                let served = listed(
                    "serves this machine's localhost, on port ",
                    self.publish.iter().map(u16::to_string),
                );
                let asks = self.ask.value.then(|| "asks you about any other host".into());
                [allowed.or(Some("no hosts".into())), downloads, denied, asks, reached, served]
                    .into_iter()
                    .flatten()
                    .collect()
            }
        }
    }

    fn secrets_in_words(&self) -> Vec<String> {
        let (mut lines, mut unset) = (Vec::new(), Vec::new());
        for (name, secret) in &self.secrets {
            let hosts = self.hosts_of_secret(name);
            let places = hosts
                .iter()
                .map(ToString::to_string)
                .chain(secret.programs.iter().map(|path| shown(path.to_string())));
            let places = places.collect::<Vec<_>>().join(", ");
            let Some(source) = &secret.source else {
                unset.push(format!("{name} (for {places})"));
                continue;
            };
            let usage = match (secret.programs.is_empty(), secret.exclusive) {
                (true, true) => {
                    format!("can use it at {places}, but not read it; no other key works there")
                }
                (true, false) => format!(
                    "can use it at {places}, but not read it; other keys and logins work there too"
                ),
                (false, _) => {
                    format!("is given to {places} on request, and the app may get it out of them")
                }
            };
            lines.push(format!("{name} (from {}): {usage}", source.describe(name)));
        }
        if !self.fallback.is_empty() {
            lines.push(match self.providers().next().is_none() {
                true if !lines.is_empty() => "none of these is a provider's key, so its fallback hosts stay open".into(),
                true => "none is set, so all its fallback hosts are open, with any key; set one to close the others".into(),
                false => "one is set, so its fallback hosts are closed".into(),
            });
        }
        lines.extend(listed("not set: ", unset.into_iter()));
        let in_use = self.gateways.iter().filter(|gateway| gateway.is_elsewhere).map(|gateway| {
            let plain = if gateway.url.is_secure { "" } else { ", without TLS" };
            format!(
                "{} (from your {}{plain})",
                gateway.url.authority(),
                shown(gateway.named_by.to_string())
            )
        });
        lines.extend(listed("uses the gateway ", in_use.collect::<BTreeSet<_>>().into_iter()));
        if self.gateways.is_empty()
            && self.secrets.values().any(|secret| !secret.base_url.is_empty())
        {
            lines.push("if your environment or its own settings name a gateway, the key goes there instead".into());
        }
        lines
    }

    fn variables_in_words(&self) -> Vec<String> {
        let passed = self.env.iter().filter(|(_, value)| matches!(value, EnvValue::Passed));
        let set = self.env.iter().filter(|(_, value)| matches!(value, EnvValue::Set(_)));
        let passed = listed("can read your ", passed.map(|(name, _)| name.to_string()));
        let set = listed("sets ", set.map(|(name, _)| name.to_string()));
        passed.into_iter().chain(set).collect()
    }
}

/// A file is named once, however many of its keys are meant.
fn listed(label: &str, items: impl Iterator<Item = String>) -> Option<String> {
    let mut items: Vec<String> = items.collect();
    items.dedup();
    (!items.is_empty()).then(|| format!("{label}{}", items.join(", ")))
}

fn part_in_words(part: &HomePart) -> String {
    let how_much = if part.key().is_some() { "a part of " } else { "" };
    format!("{how_much}~/{}", shown(part.file()))
}
