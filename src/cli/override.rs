//! `override`.

use std::path::PathBuf;

use super::flags::Flags;
use super::output;
use crate::dirs::Dirs;
use crate::error::{Error, ErrorKind, Result};
use crate::launch::{Subject, anchor_patterns, check_policy, policy_with_override};
use crate::machine::Machine;
use crate::manifest::{HostEntry, Layer, Source, parse_override};
use crate::names::AppName;
use crate::policy::{HostRules, ListedRule, Policy};
use crate::{proxy, store};

#[derive(clap::Args)]
pub struct Args {
    /// An installed app, `global` for all, or `exec` for one-shot boxes
    #[arg(value_name = "APP|global")]
    app: AppName,
    /// Print the override
    #[arg(long)]
    show: bool,
    /// Remove the override, before adding any flags
    #[arg(long)]
    reset: bool,
    /// Print it as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: Flags,
}

/// An override, and the app by which to judge it.
pub struct Override {
    pub file: PathBuf,
    pub subject: Subject,
}

impl Override {
    pub fn of(dirs: &Dirs, name: &AppName) -> Result<Self> {
        Ok(match name.as_str() {
            "global" => Self { file: dirs.override_file(None), subject: Subject::OneShot },
            _ => {
                Self { file: dirs.override_file(Some(name)), subject: Subject::named(dirs, name)? }
            }
        })
    }

    pub fn policy_with(&self, machine: &Machine, layer: &Layer) -> Result<Policy> {
        policy_with_override(machine, &self.subject, Layer::default(), Some((&self.file, layer)))
    }

    /// Stores `changes` unless no launch could follow, and has running boxes obey the host lists.
    pub fn change(&self, machine: &Machine, changes: &Layer, afresh: bool) -> Result<()> {
        let below = self.policy_with(machine, &Layer::default())?;
        if let Some(name) = changes.env.set.keys().find(|name| below.secrets.contains_key(name)) {
            return Err(Error::new(format!(
                "{name} is a secret, and an override is no place for its value"
            ))
            .hint(format!("appbox secret set {name}")));
        }
        let below = HostRules::from_layers(&below.hosts);
        let has = |rules: &[ListedRule], entry: &str| {
            entry
                .parse::<HostEntry>()
                .is_ok_and(|entry| rules.iter().any(|listed| entry.rules().contains(&listed.rule)))
        };
        let is_inherited = |key: &str, entry: &str| match key {
            "allow" => has(&below.allow, entry),
            "deny" => has(&below.deny, entry),
            _ => true,
        };
        store::change_override(&self.file, changes, afresh, &is_inherited, |merged| {
            check_policy(machine, &self.policy_with(machine, merged)?, None)
        })?;
        tell_running_boxes(&machine.dirs)
    }
}

fn tell_running_boxes(dirs: &Dirs) -> Result<()> {
    proxy::reload(dirs)
        .map_err(|error| error.within("the change is saved, but not all running boxes have it"))
}

pub fn run(dirs: &Dirs, args: Args) -> Result<()> {
    let has_flags = args.flags != Flags::default();
    // An override outlives its app, and must still be seen and removed.
    let file = dirs.override_file(Some(&args.app));
    if has_flags || !file.exists() {
        let chosen = Override::of(dirs, &args.app)?;
        if has_flags {
            let (machine, mut changes) = (Machine::survey(dirs)?, args.flags.into_layer(dirs)?);
            anchor_patterns(&machine, &chosen.subject, &mut changes)?;
            if changes.command.is_some() && matches!(chosen.subject, Subject::OneShot) {
                return Err(Error::new("--command is for one installed app").kind(ErrorKind::Usage));
            }
            chosen.change(&machine, &changes, args.reset)?;
            output::say(&format!("Saved in {}.", dirs.short(&file)));
        }
    }
    if args.reset && !has_flags {
        store::remove_override(&file)?;
        tell_running_boxes(dirs)?;
        output::say(&format!("{} has no override now.", args.app));
    }
    if !(args.show || args.json) && (has_flags || args.reset) {
        return Ok(());
    }

    let source = Source::read(&file)?;
    match source {
        Some(source) if args.json => {
            output::json(&parse_override(&source).and_then(|_| source.parse::<toml::Table>())?)
        }
        None if args.json => output::json(&toml::Table::new()),
        Some(source) => output::line(source.text.replace('\t', "    ").trim_end()),
        None => {
            output::say(&format!("{} has no override.", args.app));
            Ok(())
        }
    }
}
