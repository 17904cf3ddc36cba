//! Reading an app's layers, in the order in which they apply.

use std::path::{Path, PathBuf};

use super::lookup::UserSettings;
use crate::dirs::Dirs;
use crate::error::{Error, Result};
use crate::facts::Facts;
use crate::machine::Machine;
use crate::manifest::{HomeMode, Layer, NetworkMode, ProjectAccess, Socket, Source, read_override};
use crate::names::AppName;
use crate::policy::{Origin, Policy, ProjectPolicy};
use crate::project::Project;
use crate::store::{Fetched, Installed, Provenance};
use crate::text::shown;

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

/// The policy that holds in any project.
pub fn policy_of(machine: &Machine, subject: &Subject, flags: Layer) -> Result<Policy> {
    Layers::read(machine, subject, flags, None)?.fold(None)
}

/// The policy of a launch from the current directory.
pub fn policy_here(machine: &Machine, subject: &Subject, flags: Layer) -> Result<Policy> {
    let layers = Layers::read(machine, subject, flags, None)?;
    let project = layers.project();
    layers.fold(project)
}

/// An app's layers, short of those that depend on the project.
pub struct Layers<'a> {
    machine: &'a Machine,
    subject: &'a Subject,
    /// It stands in for the override at its path, which is about to be written.
    pending: Option<(&'a Path, &'a Layer)>,
    saved: Vec<(Layer, Origin)>,
    flags: Layer,
}

impl<'a> Layers<'a> {
    pub fn read(
        machine: &'a Machine,
        subject: &'a Subject,
        flags: Layer,
        pending: Option<(&'a Path, &'a Layer)>,
    ) -> Result<Self> {
        let mut layers = Self { machine, subject, pending, saved: Vec::new(), flags };
        if let Subject::App(installed) = subject {
            let mut safeguards = Layer::default();
            if let Some(Provenance::Catalogue(entry)) = &installed.record.provenance {
                safeguards = installed.manifest.safeguards(entry)?;
            }
            let layer = installed.manifest.layer_over(&safeguards);
            let origin = Origin::Manifest(installed.manifest_file.clone().into());
            layers.saved = vec![(safeguards, Origin::BuiltIn), (layer, origin)];
        }
        for file in machine.dirs.override_files(&subject.name()) {
            layers.saved.push((layers.read_override(&file)?, Origin::Override(file.into())));
        }
        Ok(layers)
    }

    fn read_override(&self, file: &Path) -> Result<Layer> {
        let pending = self.pending.filter(|(path, _)| *path == file);
        pending.map_or_else(|| read_override(file), |(_, layer)| Ok(layer.clone()))
    }

    /// The project of a launch from the current directory, by its main work tree.
    pub fn project(&self) -> Option<PathBuf> {
        let mut chosen = ProjectPolicy::default();
        for layer in self.saved.iter().map(|(layer, _)| layer).chain([&self.flags]) {
            chosen.choose(layer);
        }
        if chosen.access == ProjectAccess::None {
            return None;
        }
        Project::main_work_tree(self.machine, &chosen)
    }

    /// With the overrides that the user has for `project` alone.
    pub fn fold(mut self, project: Option<PathBuf>) -> Result<Policy> {
        let (machine, app) = (self.machine, self.subject.name());
        let files = project.iter().flat_map(|it| machine.dirs.project_override_files(&app, it));
        for file in files {
            let layer = self.read_override(&file)?;
            if layer.project.dir.is_some() {
                let why = "an override for one project cannot choose another";
                return Err(Error::new(why)
                    .within(shown(&file))
                    .hint("remove `project.dir`, or `--project`"));
            }
            self.saved.push((layer, Origin::Override(file.into())));
        }
        let mut layers = self.saved;
        layers.push((self.flags, Origin::Flags));
        // Only the last preset to be named counts, and the layer that names it can differ from it.
        let mut named =
            layers.iter().enumerate().filter_map(|(at, (it, _))| Some((at, it.preset?)));
        if let Some((at, preset)) = named.next_back() {
            layers.insert(at, (preset.layer()?, Origin::Preset(preset)));
        }

        let mut policy = Policy::new(app);
        policy.here = project;
        for (layer, origin) in layers {
            policy.apply(layer, &origin, &machine.expansions());
        }
        if matches!(self.subject, Subject::OneShot) {
            policy.home = HomeMode::Tmpfs;
        }
        policy.settle_logins();
        settle_secrets(machine, &mut policy)?;
        Ok(policy)
    }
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
    check_hidden_login(policy)?;
    crate::plan::check_ports(policy)
}

fn check_hidden_login(policy: &Policy) -> Result<()> {
    if policy.hides_login() && policy.network.value == NetworkMode::Host {
        return Err(Error::new(
            "on the host's network there is no proxy to put the hidden login in",
        )
        .hint(
            "use `--network proxy --allow-host '*'`, or let the app read it: --hide-login=false",
        ));
    }
    Ok(())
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
    check_hidden_login(policy)?;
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
    if policy.limits.processes.is_some() && !support.host_kernel {
        let why = format!("{runtime} has a kernel of its own, whose processes no cgroup can count");
        return Err(Error::new(why).hint("use another runtime, or go without: --processes none"));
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
