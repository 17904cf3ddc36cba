//! `allow` and `deny`.

use super::output;
use super::r#override::Override;
use crate::dirs::Dirs;
use crate::error::{Error, Result};
use crate::launch::{Subject, policy_of};
use crate::machine::Machine;
use crate::manifest::{Entry, HostEntry, Layer, NetworkMode, read_override};
use crate::names::{AppName, HostRule};
use crate::policy::{HostRules, ListedRule, Origin, Policy};
use crate::store::Installed;
use crate::text::shown_word;

#[derive(clap::Args)]
pub struct Args {
    /// An installed app, `global` for all, or `exec` for one-shot boxes
    app: AppName,
    /// example.com, *.example.com, example.com:22, 'GET example.com/docs/**', @llm or *; with ! in front, takes that rule away
    #[arg(required = true, value_name = "HOST")]
    hosts: Vec<Entry<HostEntry>>,
}

pub fn allow(dirs: &Dirs, args: &Args) -> Result<()> {
    let (machine, chosen) = (Machine::survey(dirs)?, Override::of(dirs, &args.app)?);
    let rules =
        HostRules::from_layers(&chosen.policy_with(&machine, &read_override(&chosen.file)?)?.hosts);
    let mut changes = Layer::default();
    changes.network.allow.clone_from(&args.hosts);

    // Deny beats allow. Naming the very rule that denies is taken to mean lifting it, but a wider
    // one is not lifted in passing.
    for entry in args.hosts.iter().filter(|entry| matches!(entry, Entry::Add(_))) {
        let wanted = entry.value().rules();
        let is_own =
            |denial: &ListedRule| denial.origin == Origin::Override(chosen.file.clone().into());
        let is_named = |denial: &&ListedRule| {
            wanted == [denial.rule.clone()]
                || (denial.group.is_some() && wanted.contains(&denial.rule))
        };
        let (named, others): (Vec<&ListedRule>, Vec<_>) = rules.deny.iter().partition(is_named);
        if let Some(denial) =
            others.iter().find(|denial| wanted.iter().all(|rule| denial.rule.overrules(rule)))
        {
            let lift = shown_word(format!("!{}", denial.rule));
            return Err(Error::new(format!(
                "{entry} would stay denied by `{denial}` in {}",
                denial.origin
            ))
            .hint(format!(
                "deny beats allow, so lift that rule first: appbox deny {} {lift}",
                args.app
            )));
        }
        let still_standing =
            named.into_iter().filter(|denial| !is_own(denial) || denial.group.is_some());
        changes.network.deny.extend(
            still_standing.map(|denial| Entry::Remove(HostEntry::Rule(denial.rule.clone()))),
        );
    }
    save(&machine, &chosen, &changes, args, true)
}

pub fn deny(dirs: &Dirs, args: &Args) -> Result<()> {
    let mut changes = Layer::default();
    changes.network.deny.clone_from(&args.hosts);
    save(&Machine::survey(dirs)?, &Override::of(dirs, &args.app)?, &changes, args, false)
}

fn save(
    machine: &Machine,
    chosen: &Override,
    changes: &Layer,
    args: &Args,
    allowing: bool,
) -> Result<()> {
    chosen.change(machine, changes, false)?;
    for entry in &args.hosts {
        let (done, list) = (
            if matches!(entry, Entry::Add(_)) { "added to" } else { "taken off" },
            if allowing { "allow" } else { "deny" },
        );
        output::say(&format!("{}: {} is {done} the {list} list.", args.app, entry.value()));
    }
    let affected = if args.app.as_str() == "global" {
        Installed::names(&machine.dirs)
    } else {
        vec![args.app.clone()]
    };
    for app in affected {
        match Subject::named(&machine.dirs, &app)
            .and_then(|subject| policy_of(machine, &subject, Layer::default()))
        {
            Ok(policy) => surprises(&policy, &args.hosts, allowing)
                .iter()
                .for_each(|surprise| output::notice(&format!("for {app}, {surprise}"))),
            Err(error) => output::notice(&error.message),
        }
    }
    Ok(())
}

/// The ways in which the outcome is not what the user has just asked for.
fn surprises(policy: &Policy, entries: &[Entry<HostEntry>], allowing: bool) -> Vec<String> {
    let network = &policy.network;
    if network.value != NetworkMode::Proxy {
        return vec![format!(
            "host rules have no effect: the network is `{}`, from {}",
            network.value, network.origin
        )];
    }
    let rules = HostRules::from_layers(&policy.hosts);
    let surprise = |entry: &Entry<HostEntry>, rule: &HostRule| {
        let target = rule.example()?;
        let verdict = rules.verdict(&target);
        if rule.is_about_requests() {
            // It may have been meant to narrow a rule for the whole host.
            let whole = rules.verdict_on_tunnel(&target);
            let listed = whole
                .rule()
                .filter(|_| whole.is_allowed() && allowing && matches!(entry, Entry::Add(_)))?;
            return Some(format!(
                "all of {} stays allowed by `{listed}`, from {}",
                rule.whole_host(),
                listed.origin
            ));
        }
        if !allowing
            && target.host.to_string() == "localhost"
            && policy.host_ports.contains(&target.port)
        {
            return Some(format!("{target} stays open through `host_ports`"));
        }
        let should_pass = allowing == matches!(entry, Entry::Add(_));
        let listed = verdict.rule().filter(|_| verdict.is_allowed() != should_pass)?;
        Some(format!(
            "{rule} stays {} by `{listed}`, from {}",
            if should_pass { "denied" } else { "allowed" },
            listed.origin
        ))
    };
    entries
        .iter()
        .flat_map(|entry| {
            entry.value().rules().iter().filter_map(move |rule| surprise(entry, rule))
        })
        .collect()
}
