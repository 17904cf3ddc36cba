//! `info`, and the description of an app that other commands share.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::output;
use crate::desktop::{self, Reach};
use crate::dirs::Dirs;
use crate::error::Result;
use crate::host::{Host, Program};
use crate::launch::{Subject, policy_of};
use crate::manifest::{Entry, HomeMode, Layer, Manifest, PathPattern};
use crate::names::AppName;
use crate::policy::{EnvValue, HostRules, ListedRule, Policy, Secret, Sourced};
use crate::store::Installed;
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
    pub manifest_file: Option<PathBuf>,
}

pub fn run(dirs: &Dirs, args: &Args) -> Result<()> {
    let host = Host::survey(dirs)?;
    let description = Description::of(&host, &args.app)?;
    if args.json {
        return output::json(&description.json(&host));
    }
    let Description { policy, program, manifest_file } = &description;
    let program = program.as_ref().map_or_else(
        || format!("{} (not found)", shown(policy.command.join(" "))),
        |program| command_line(dirs, program, policy),
    );
    let mut lines = vec![("Program", program)];
    lines.extend(policy.permissions());
    match manifest_file {
        Some(file) => {
            lines.extend([("Manifest", dirs.short(file)), ("Shim", shim_state(&host, &args.app))])
        }
        None => lines.push((
            "Manifest",
            format!("in the catalogue; not installed (appbox install {})", args.app),
        )),
    }
    let overrides = [dirs.override_file(None), dirs.override_file(Some(&args.app))];
    lines.extend(
        overrides.iter().filter(|file| file.exists()).map(|file| ("Override", dirs.short(file))),
    );
    output::line(&format!("{}\n{}", title(policy), output::topics(&lines)))
}

impl Description {
    pub fn of(host: &Host, name: &AppName) -> Result<Self> {
        let is_installed = Installed::exists(&host.dirs, name);
        let app =
            match Manifest::from_catalogue(name.as_str()).filter(|_| !is_installed).transpose()? {
                Some(manifest) => Installed {
                    name: name.clone(),
                    manifest_file: manifest.source.name.clone().into(),
                    manifest,
                    program: None,
                },
                None => Installed::load(&host.dirs, name)?,
            };
        let (accepted, manifest_file) =
            (app.program.clone(), is_installed.then(|| app.manifest_file.clone()));
        let policy = policy_of(host, &Subject::App(app.into()), Layer::default())?;
        let name = policy.command.first().map_or("", String::as_str);
        let program = host
            .find_program(name.as_ref(), &Program::OfApp { accepted })?
            .filter(|path| path.exists());
        Ok(Self { policy, program, manifest_file })
    }

    pub fn json(&self, host: &Host) -> Value {
        let Self { policy, program, manifest_file } = self;
        let text = |path: &Path| path.to_string_lossy().into_owned();
        json!({
            "name": policy.app,
            "summary": policy.summary,
            "installed": manifest_file.is_some(),
            "program": program.as_deref().map(text),
            "manifest": manifest_file.as_deref().map(text),
            "home": (policy.home == HomeMode::Persistent).then(|| text(&host.dirs.app_home(&policy.app))),
            "shim": manifest_file.as_ref().map(|_| text(&desktop::shim_file(&host.dirs, &policy.app))),
            "shim_on_path": matches!(desktop::reach(host, &policy.app), Reach::Shim),
            "policy": policy_json(policy),
        })
    }
}

pub fn policy_json(policy: &Policy) -> Value {
    let rules = HostRules::from_layers(&policy.hosts);
    let hosts = |rules: &[ListedRule]| {
        rules.iter().map(|listed| listed.rule.to_string()).collect::<Vec<_>>()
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
        json!({ "hosts": secret.hosts, "exclusive": secret.exclusive, "programs": secret.programs, "source": source })
    };
    let secrets: BTreeMap<_, _> =
        policy.secrets.iter().map(|(name, each)| (name, secret(name, each))).collect();
    let project = &policy.project;
    json!({
        "command": policy.command,
        "yolo": policy.yolo,
        "always_yolo": policy.yolo_is_on,
        "home": { "mode": policy.home },
        "project": {
            "access": project.access,
            "git": project.git,
            "dir": project.dir,
            "hide": patterns(&project.hide),
            "protect": patterns(&project.protect),
        },
        "filesystem": { "read": grants(false), "write": grants(true) },
        "env": { "pass": variables(true), "set": variables(false) },
        "network": {
            "mode": policy.network.value,
            "allow": hosts(&rules.allow),
            "fallback": policy.fallback,
            "deny": hosts(&rules.deny),
            "host_ports": policy.host_ports,
            "publish": policy.publish,
        },
        "secrets": secrets,
        "sandbox": { "nested": policy.nested },
    })
}

pub fn title(policy: &Policy) -> String {
    policy
        .summary
        .as_ref()
        .map_or(policy.app.to_string(), |summary| format!("{}: {}", policy.app, shown(summary)))
}

pub fn command_line(dirs: &Dirs, program: &Path, policy: &Policy) -> String {
    let yolo = policy.yolo.iter().filter(|_| policy.yolo_is_on);
    let arguments = policy.command.iter().skip(1).chain(yolo).map(shown_word);
    [dirs.short(program)].into_iter().chain(arguments).collect::<Vec<_>>().join(" ")
}

pub fn shim_state(host: &Host, app: &AppName) -> String {
    match desktop::reach(host, app) {
        Reach::Shim => "on PATH".into(),
        Reach::Shadowed(first) => format!("shadowed by {}", host.dirs.short(&first)),
        Reach::Nothing => "not on PATH".into(),
    }
}
