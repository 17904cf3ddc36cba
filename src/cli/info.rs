//! `info`, and the description of an app that other commands share.

use crate::install::program_in_rootfs;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::output;
use super::usage::{ProjectHome, Usage};
use crate::desktop::{self, Reach};
use crate::dirs::Dirs;
use crate::error::Result;
use crate::launch::{Subject, Waiting, policy_here};
use crate::machine::{Machine, Program};
use crate::manifest::{Entry, HostEntry, Layer, Manifest, PathPattern};
use crate::names::AppName;
use crate::policy::{
    EnvValue, HostLayer, HostRules, ListedRule, Policy, Secret, Sourced, SummaryLine,
};
use crate::store::{Fetched, Installed};
use crate::text::{shown, shown_word};

#[derive(clap::Args)]
pub struct Args {
    /// An installed app, or one of the catalogue
    app: AppName,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub struct Description {
    pub policy: Policy,
    pub program: Option<PathBuf>,
    pub fetched: Option<Fetched>,
    pub manifest_file: Option<PathBuf>,
}

pub fn run(dirs: &Dirs, args: &Args) -> Result<()> {
    let machine = Machine::survey(dirs)?;
    let description = Description::of(&machine, &args.app)?;
    if args.json {
        return output::json(&description.json(&machine));
    }
    let Description { policy, program, fetched, manifest_file } = &description;
    let mut lines = program_in_words(dirs, policy, program.as_deref(), fetched.as_ref());
    if let Some(previous) = Installed::load_previous(dirs, &args.app).ok().flatten() {
        let version = previous
            .record
            .fetched
            .map_or("its previous manifest".into(), |fetched| fetched.version);
        lines.push((
            "Program",
            format!("`appbox update {} --rollback` goes back to {version}", args.app),
        ));
    }
    lines.extend(machine.permissions(policy));
    match manifest_file {
        Some(file) => lines
            .extend([("Manifest", dirs.short(file)), ("Shim", shim_state(&machine, &args.app))]),
        None => lines.push((
            "Manifest",
            format!("in the catalogue; not installed (appbox install {})", args.app),
        )),
    }
    if manifest_file.is_some() {
        let usage = Usage::of(dirs, description.fetched.as_ref(), &args.app);
        let [home, program, snapshots] = usage.sizes_in_words();
        lines.push(("Disk", format!("home {home}, program {program}, snapshots {snapshots}")));
        lines.push(("Last used", usage.last_use_in_words()));
    }
    let overrides = HostLayer::override_files(&policy.hosts).into_iter().map(PathBuf::from);
    lines
        .extend(overrides.filter(|file| file.exists()).map(|file| ("Override", dirs.short(&file))));
    output::line(&format!("{}\n{}", title(policy), output::topics(&lines)))
}

impl Description {
    pub fn of(machine: &Machine, name: &AppName) -> Result<Self> {
        let is_installed = Installed::exists(&machine.dirs, name);
        let app =
            match Manifest::from_catalogue(name.as_str()).filter(|_| !is_installed).transpose()? {
                Some(manifest) => Installed::candidate(name.clone(), manifest, None),
                None => Installed::load(&machine.dirs, name)?,
            };
        let (accepted, fetched) = (app.record.program.clone(), app.record.fetched.clone());
        let manifest_file = is_installed.then(|| app.manifest_file.clone());
        let policy = policy_here(machine, &Subject::App(app.into()), Layer::default())?;
        let name = policy.command.first().map_or("", String::as_str);
        let fetched = fetched.filter(|fetched| fetched.command.as_str() == name);
        let program = match &fetched {
            Some(fetched) => fetched.is_whole(&machine.dirs).then(|| fetched.tree(&machine.dirs)),
            None => {
                let on_host = machine.find_program(name.as_ref(), &Program::OfApp { accepted })?;
                program_in_rootfs(&machine.dirs, &policy)
                    .ok()
                    .flatten()
                    .or(on_host.filter(|path| path.exists()))
            }
        };
        Ok(Self { policy, program, fetched, manifest_file })
    }

    pub fn json(&self, machine: &Machine) -> Value {
        let Self { policy, program, fetched, manifest_file } = self;
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let waiting = Waiting::all(machine).into_iter().filter(|waiting| waiting.app == policy.app).map(|waiting| {
            json!({ "kind": waiting.kind(), "project": text(&waiting.project), "project_is_gone": waiting.is_orphaned() })
        });
        json!({
            "name": policy.app,
            "summary": policy.summary,
            "installed": manifest_file.is_some(),
            "program": program.as_deref().map(text),
            "version": fetched.as_ref().map(|fetched| &fetched.version),
            "fetched_from": fetched.as_ref().map(|fetched| fetched.source.place.to_string()),
            "usage": Usage::of(&machine.dirs, fetched.as_ref(), &policy.app),
            "manifest": manifest_file.as_deref().map(text),
            "home": policy.home_name().map(|name| text(&machine.dirs.app_home(&name))),
            "project_homes": ProjectHome::all(&machine.dirs, &policy.app),
            "shim": manifest_file.as_ref().map(|_| text(&desktop::shim_file(&machine.dirs, &policy.app))),
            "shim_on_path": matches!(desktop::reach(machine, &policy.app), Reach::Shim),
            "waiting": waiting.collect::<Vec<_>>(),
            "policy": policy_json(policy),
        })
    }
}

pub fn policy_json(policy: &Policy) -> Value {
    let rules = HostRules::from_layers(&policy.hosts);
    let hosts = |rules: &[ListedRule], has_packages: bool| {
        let packages = has_packages.then(|| HostEntry::Packages.to_string());
        rules.iter().map(|listed| listed.rule.to_string()).chain(packages).collect::<Vec<_>>()
    };
    let patterns = |entries: &[Sourced<Entry<PathPattern>>]| {
        entries.iter().map(|entry| entry.value.to_string()).collect::<Vec<_>>()
    };
    let grants = |writable| {
        policy
            .grants
            .iter()
            .filter(|grant| grant.value.writable == writable)
            .map(|grant| &grant.value.path)
            .collect::<Vec<_>>()
    };
    let variables = |passed| {
        policy
            .env
            .iter()
            .filter(|(_, value)| matches!(value, EnvValue::Passed) == passed)
            .map(|(name, _)| name)
            .collect::<Vec<_>>()
    };
    let secret = |name, secret: &Secret| {
        let source = secret.source.as_ref().map(|source| source.describe(name));
        let gateway = policy.gateway_of(name).map(|gateway| gateway.url.target.to_string());
        json!({ "hosts": secret.hosts, "exclusive": secret.exclusive, "programs": secret.programs, "source": source,
            "provider": secret.is_provider(), "base_url": secret.gateway_settings(name), "gateway": gateway })
    };
    let secrets: BTreeMap<_, _> =
        policy.secrets.iter().map(|(name, each)| (name, secret(name, each))).collect();
    let Policy { project, desktop, limits, .. } = policy;
    json!({
        "preset": policy.preset,
        "command": policy.command,
        "yolo": policy.yolo,
        "always_yolo": policy.yolo_is_on,
        "acp": { "arguments": policy.acp.arguments, "aliases": policy.acp.aliases, "program": policy.acp.program, "always": policy.acp.always },
        "min_version": policy.min_version,
        "interpreter": policy.interpreter,
        "path_flags": policy.granted_path_flags(),
        "needs": policy.needs,
        "source": policy.sources.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "home": {
            "mode": policy.home,
            "login": policy.login,
            "hide_login": policy.hides_login(),
            "no_export": policy.no_export,
            "settings": policy.settings,
            "elsewhere": policy.elsewhere,
            "with_settings": policy.with_settings,
            "adopt": policy.adopt.iter().map(ToString::to_string).chain(policy.settings.iter().map(ToString::to_string)).collect::<Vec<_>>(),
            "cache": policy.cache,
        },
        "project": {
            "access": project.access,
            "git": project.git,
            "git_fetch": project.may_fetch(),
            "git_push": project.pushable_branches(),
            "git_sign": project.may_sign(),
            "dir": project.dir,
            "hide": patterns(&project.hide),
            "protect": patterns(&project.protect),
            "private": project.private,
            "add_dirs": project.add_dirs.iter().map(|dir| &dir.value).collect::<Vec<_>>(),
            "dotenv": project.dotenv,
            "reveal": project.reveal,
            "checkpoint": policy.has_checkpoints(),
        },
        "limits": {
            "memory": limits.memory.map(|size| size.0),
            "processes": limits.processes.map(|count| count.0),
            "cpus": limits.cpus.map(|cpus| cpus.count()),
            "time": limits.time.map(|time| time.0.as_secs_f64()),
        },
        "filesystem": { "read": grants(false), "write": grants(true) },
        "env": { "pass": variables(true), "set": variables(false), "stop_if_set": policy.stop_if_set },
        "network": {
            "mode": policy.network.value,
            "no_ask": policy.no_ask,
            "ask": policy.ask.value,
            "allow": hosts(&rules.allow, rules.allows_packages),
            "fallback": policy.fallback,
            "deny": hosts(&rules.deny, rules.denies_packages),
            "host_ports": policy.host_ports,
            "publish": policy.publish,
        },
        "desktop": {
            "sockets": desktop.sockets.iter().map(|socket| socket.value).collect::<Vec<_>>(),
            "talk": desktop.talk,
            "open_urls": desktop.open_urls,
            "callback_ports": desktop.callback_ports,
            "graphical": desktop.is_graphical,
            "files": desktop.files,
            "paste": desktop.paste,
            "paste_as": desktop.paste_as,
        },
        "secrets": secrets,
        "oauth": policy.oauth,
        "sandbox": { "nested": policy.nested, "user_tools": policy.user_tools, "runtime": policy.runtime, "rootfs": policy.rootfs.as_ref().map_or("host".into(), ToString::to_string) },
    })
}

pub fn title(policy: &Policy) -> String {
    policy
        .summary
        .as_ref()
        .map_or(policy.app.to_string(), |summary| format!("{}: {}", policy.app, shown(summary)))
}

pub fn program_in_words(
    dirs: &Dirs,
    policy: &Policy,
    program: Option<&Path>,
    fetched: Option<&Fetched>,
) -> Vec<SummaryLine> {
    let yolo = policy.yolo.iter().filter(|_| policy.yolo_is_on);
    let mut words: Vec<String> = policy.command.iter().chain(yolo).map(shown_word).collect();
    let sources: Vec<String> = policy.sources.iter().map(ToString::to_string).collect();
    let whence = match (fetched, program) {
        (Some(fetched), _) if !fetched.is_whole(dirs) => {
            Some(format!("fetched, but broken: appbox update {}", policy.app))
        }
        (Some(fetched), _) => {
            Some(format!("version {}, fetched from {}", fetched.version, fetched.source.place))
        }
        (None, Some(program)) => {
            words.splice(..1, [dirs.short(program)]);
            None
        }
        (None, None) if sources.is_empty() => Some("not found".into()),
        (None, None) => Some(format!("to be fetched from {}", sources.join(", or else "))),
    };
    let interpreter = policy.interpreter.as_ref().map(|needed| {
        let whose = match needed.package() {
            Some(_) if fetched.is_some_and(|it| it.own_interpreter.is_some()) => {
                ", of which it has its own".into()
            }
            Some(package) => format!(", fetched from {package} if yours is older"),
            None => String::new(),
        };
        format!("runs on {} {} or later{whose}", needed.name, needed.min_version)
    });
    let lowest =
        policy.min_version.as_ref().map(|lowest| format!("must be version {lowest} or later"));
    [words.join(" ")]
        .into_iter()
        .chain(whence)
        .chain(lowest)
        .chain(interpreter)
        .map(|line| ("Program", line))
        .collect()
}

pub fn shim_state(machine: &Machine, app: &AppName) -> String {
    match desktop::reach(machine, app) {
        Reach::Shim => "on PATH".into(),
        Reach::Shadowed(first) => format!("shadowed by {}", machine.dirs.short(&first)),
        Reach::Nothing => "not on PATH".into(),
    }
}
