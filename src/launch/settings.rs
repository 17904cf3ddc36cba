//! Reading an app's layers, in the order in which they apply.

use std::path::{Path, PathBuf};

use super::lookup::UserSettings;
use crate::dirs::Dirs;
use crate::error::{Error, Result};
use crate::facts::Facts;
use crate::machine::Machine;
use crate::manifest::{HomeMode, Layer, NetworkMode, Socket, Source, read_override};
use crate::names::AppName;
use crate::policy::{Origin, Policy};
use crate::project::Project;
use crate::store::{Fetched, Installed, Provenance};

/// Whose settings apply.
pub enum Subject {
    App(Box<Installed>),
    /// A box without a manifest.
    OneShot,
}

impl Subject {
    /// An installed app, or one-shot boxes by their reserved name.
    pub fn named(dirs: &Dirs, name: &AppName) -> Result<Self> {
        if *name == AppName::one_shot() { Ok(Self::OneShot) } else { Self::installed(dirs, name) }
    }

    pub fn installed(dirs: &Dirs, name: &AppName) -> Result<Self> {
        Installed::load(dirs, name).map(|installed| Self::App(installed.into()))
    }

    pub fn name(&self) -> AppName {
        match self {
            Self::App(installed) => installed.name.clone(),
            Self::OneShot => AppName::one_shot(),
        }
    }

    pub(super) fn fetched(&self) -> Option<&Fetched> {
        match self {
            Self::App(installed) => installed.record.fetched.as_ref(),
            Self::OneShot => None,
        }
    }

    pub(super) fn accepted_program(&self) -> Option<PathBuf> {
        match self {
            Self::App(installed) => installed.record.program.clone(),
            Self::OneShot => None,
        }
    }
}

/// Makes the patterns among `flags` mean what they do in the current directory.
pub fn anchor_patterns(machine: &Machine, subject: &Subject, flags: &mut Layer) -> Result<()> {
    if flags.project.hide.is_empty() && flags.project.protect.is_empty() {
        return Ok(());
    }
    if let Some(dir) =
        Project::current_directory(machine, &policy_of(machine, subject, flags.clone())?.project)
    {
        flags.read_patterns_from(&dir);
    }
    Ok(())
}

pub fn policy_of(machine: &Machine, subject: &Subject, flags: Layer) -> Result<Policy> {
    policy_with_override(machine, subject, flags, None)
}

/// `pending` stands in for the override at its path, which is about to be written.
pub fn policy_with_override(
    machine: &Machine,
    subject: &Subject,
    flags: Layer,
    pending: Option<(&Path, &Layer)>,
) -> Result<Policy> {
    let (app, expansions) = (subject.name(), machine.expansions());
    let mut policy = Policy::new(app.clone());
    if let Subject::App(installed) = subject {
        let mut safeguards = Layer::default();
        if let Some(Provenance::Catalogue(entry)) = &installed.record.provenance {
            safeguards = installed.manifest.safeguards(entry)?;
        }
        let layer = installed.manifest.layer_over(&safeguards);
        policy.apply(safeguards, &Origin::BuiltIn, &expansions);
        let origin = Origin::Manifest(installed.manifest_file.clone().into());
        policy.apply(layer, &origin, &expansions);
    }
    for file in [machine.dirs.override_file(None), machine.dirs.override_file(Some(&app))] {
        let layer = pending
            .filter(|(path, _)| *path == file)
            .map_or_else(|| read_override(&file), |(_, layer)| Ok(layer.clone()))?;
        policy.apply(layer, &Origin::Override(file.into()), &expansions);
    }
    policy.apply(flags, &Origin::Flags, &expansions);
    if matches!(subject, Subject::OneShot) {
        policy.home = HomeMode::Tmpfs;
    }
    settle_secrets(machine, &mut policy)?;
    Ok(policy)
}

pub fn settle_secrets(machine: &Machine, policy: &mut Policy) -> Result<()> {
    policy.settle_secrets(&UserSettings::new(machine, policy.app.clone()))
}

/// Whatever would stop every launch, for commands that store settings. Given the manifest's
/// `source`, an error in it gets its line.
pub fn check_policy(machine: &Machine, policy: &Policy, source: Option<&Source>) -> Result<()> {
    for grant in &policy.grants {
        let Err(error) = machine.check_grant(&Origin::BuiltIn.of(grant.value.clone())) else {
            continue;
        };
        return Err(match source.filter(|_| matches!(grant.origin, Origin::Manifest(_))) {
            Some(source) => source.error_at_text(&grant.value.path.to_string(), error),
            None => error.within(&grant.origin),
        });
    }
    crate::plan::check_ports(policy)
}

/// Only the proxy filters. A denial that was asked for along with the host's network, or that a
/// project insists on, must not be dropped in silence.
pub(super) fn check_network(policy: &Policy, facts: &Facts) -> Result<()> {
    let for_hosts = policy.secrets_with_values().find(|(_, secret, _)| secret.programs.is_empty());
    if let Some((name, ..)) = for_hosts.filter(|_| policy.network.value == NetworkMode::Host) {
        return Err(Error::new(format!("on the host's network there is no proxy to put the secret {name} in"))
            .hint(format!("use `--network proxy --allow-host '*'`, or let the app read it: --env '!{name}' --env {name}")));
    }
    if policy.network.value != NetworkMode::Host {
        return Ok(());
    }
    let flags =
        policy.hosts.iter().filter(|layer| layer.origin == Origin::Flags && !layer.deny.is_empty());
    let files = facts.projects().flat_map(|project| &project.files);
    let files = files.filter(|file| !file.value.network.deny.is_empty());
    match flags.map(|layer| &layer.origin).chain(files.map(|file| &file.origin)).next() {
        Some(origin) => Err(Error::new(format!(
            "{origin} denies hosts, but on the host's network nothing can be denied"
        ))
        .hint("use `--network proxy --allow-host '*'` instead")),
        None => Ok(()),
    }
}

/// Refuses settings that the chosen runtime or root filesystem cannot honour.
pub(super) fn check_runtime(policy: &Policy) -> Result<()> {
    let support = policy.runtime.support();
    let runtime = support.title;
    if policy.nested && !support.nesting {
        let why = format!("{runtime} cannot run a sandbox inside a box, which `nested` asks for");
        return Err(
            Error::new(why).hint("use another runtime, or set `nested = false` under [sandbox]")
        );
    }
    for socket in policy.desktop.sockets.iter().map(|socket| socket.value) {
        if matches!(socket, Socket::Wayland | Socket::Audio | Socket::Gpu)
            && !support.desktop_sockets
        {
            let why = format!(
                "{runtime} passes no memory, credentials or devices, which `{socket}` takes"
            );
            return Err(Error::new(why)
                .hint(format!("use another runtime, or go without: --socket '!{socket}'")));
        }
    }
    // A secret for programs needs the host's kernel to say who asks, and the host's programs to ask.
    let Some((name, ..)) =
        policy.secrets_with_values().find(|(_, secret, _)| !secret.programs.is_empty())
    else {
        return Ok(());
    };
    let why = if !support.peer_credentials {
        format!("{runtime} does not tell which program is asking")
    } else if policy.rootfs.is_some() {
        "a root filesystem has none of the host's programs".into()
    } else {
        return Ok(());
    };
    Err(Error::new(format!("the secret {name} is for certain programs, and {why}"))
        .hint(format!("use `--runtime native --rootfs host`, or go without it: --env '!{name}'")))
}
