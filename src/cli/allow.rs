//! `allow` and `deny`.

use super::output;
use super::r#override::report;
use crate::dirs::Dirs;
use crate::error::{Error, ErrorKind, Result};
use crate::launch::{Change, Override, Subject, policy_here};
use crate::machine::Machine;
use crate::manifest::{Entry, HostEntry, Layer, NetworkMode, Port, read_override};
use crate::names::{AppName, HostRule, is_method};
use crate::policy::{HostRules, ListedRule, Origin, Policy};
use crate::store::Installed;
use crate::text::shown_word;

#[derive(clap::Args)]
pub struct Args {
    /// An installed app, `global` for all, or `exec` for one-shot boxes
    app: AppName,
    /// example.com, *.example.com, example.com:22, 'GET example.com/docs/**', localhost:5432, @llm or *; with ! in front, takes that rule away
    #[arg(required_unless_present = "publish", value_name = "HOST")]
    hosts: Vec<Entry<HostEntry>>,
    /// A port of the box's, to be served on this machine's localhost
    #[arg(long, value_name = "PORT")]
    publish: Vec<Port>,
    /// Only for this project and its worktrees
    #[arg(long)]
    here: bool,
    /// Only for the boxes that are running now; nothing is saved
    #[arg(long)]
    once: bool,
}

impl Args {
    fn choose(&self, machine: &Machine) -> Result<Override> {
        let mut before_another = self.hosts.iter().rev().skip(1).map(Entry::to_string);
        if let Some(method) = before_another.find(|word| is_method(word)) {
            return Err(Error::new(format!(
                "`{}` is a method, and not a host",
                method.to_uppercase()
            ))
            .hint("put a rule in quotes, like 'GET example.com/docs/**'")
            .kind(ErrorKind::Usage));
        }
        let project = self.here.then(|| Override::here(machine, &self.app)).transpose()?;
        Override::of(&machine.dirs, &self.app, project)
    }
}

/// The port of this machine's that `entry` names, as `localhost:5432` does.
fn local_port(entry: &Entry<HostEntry>) -> Option<Port> {
    let [rule] = entry.value().rules() else { return None };
    let target =
        rule.example().filter(|target| target.is_on_localhost() && *rule == target.into())?;
    Some(Port(target.port))
}

pub fn allow(dirs: &Dirs, args: &Args) -> Result<()> {
    let machine = Machine::survey(dirs)?;
    let chosen = args.choose(&machine)?;
    let rules =
        HostRules::from_layers(&chosen.policy_with(&machine, &read_override(&chosen.file)?)?.hosts);
    let mut changes = Layer::default();
    changes.network.allow.clone_from(&args.hosts);
    changes.network.publish.extend(args.publish.iter().copied().map(Entry::Add));
    for entry in &args.hosts {
        let change = if matches!(entry, Entry::Add(_)) { Entry::Add } else { Entry::Remove };
        changes.network.host_ports.extend(local_port(entry).map(change));
    }

    // Deny beats allow. Naming the very rule that denies is taken to mean lifting it, but a wider
    // one is not lifted in passing.
    for entry in args.hosts.iter().filter(|entry| matches!(entry, Entry::Add(_))) {
        if *entry.value() == HostEntry::Packages {
            changes
                .network
                .deny
                .extend(rules.denies_packages.then_some(Entry::Remove(HostEntry::Packages)));
            continue;
        }
        let wanted = entry.value().rules();
        let is_own = |denial: &ListedRule| {
            !args.once && denial.origin == Origin::Override(chosen.file.clone().into())
        };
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
                "deny beats allow, so lift that rule first: appbox deny {} {lift}{}",
                args.app,
                if args.here { " --here" } else { "" }
            )));
        }
        let still_standing =
            named.into_iter().filter(|denial| !is_own(denial) || denial.group.is_some());
        changes.network.deny.extend(
            still_standing.map(|denial| Entry::Remove(HostEntry::Rule(denial.rule.clone()))),
        );
    }
    carry_out(&machine, &chosen, changes, args, true)
}

pub fn deny(dirs: &Dirs, args: &Args) -> Result<()> {
    let mut changes = Layer::default();
    changes.network.deny.clone_from(&args.hosts);
    changes.network.publish.extend(args.publish.iter().copied().map(Entry::Remove));
    let denied = args.hosts.iter().filter(|entry| matches!(entry, Entry::Add(_)));
    changes.network.host_ports.extend(denied.filter_map(local_port).map(Entry::Remove));
    let machine = Machine::survey(dirs)?;
    carry_out(&machine, &args.choose(&machine)?, changes, args, false)
}

fn carry_out(
    machine: &Machine,
    chosen: &Override,
    changes: Layer,
    args: &Args,
    allowing: bool,
) -> Result<()> {
    let dirs = &machine.dirs;
    let mut scope =
        chosen.project.as_ref().map(|it| format!(" in {}", dirs.short(it))).unwrap_or_default();
    if !args.once {
        chosen.save(machine, &changes, false)?;
    }
    let told = chosen.tell_boxes(dirs, &Change { network: changes.network, is_once: args.once });
    if args.once {
        if told.is_empty() {
            return Err(Error::new(format!("no box of {} is running{scope}", args.app))
                .hint("leave --once out, to save the change"));
        }
        if told.iter().all(|told| told.outcome.is_err()) {
            report(&told);
            return Err(Error::new("nothing was changed"));
        }
        scope += &match told.len() {
            1 => ", for this run".into(),
            count => format!(", for the {count} boxes that are running"),
        };
    }
    for entry in &args.hosts {
        let (done, list) = (
            if matches!(entry, Entry::Add(_)) { "added to" } else { "taken off" },
            if allowing { "allow" } else { "deny" },
        );
        output::say(&format!("{}: {} is {done} the {list} list{scope}.", args.app, entry.value()));
    }
    for port in &args.publish {
        let done = if allowing { "published" } else { "not published" };
        output::say(&format!("{}: port {port} is {done} on localhost{scope}.", args.app));
    }
    report(&told);
    if args.once {
        return Ok(());
    }

    let affected = if args.app.as_str() == "global" {
        Installed::names(&machine.dirs)
    } else {
        vec![args.app.clone()]
    };
    for app in affected {
        match Subject::named(&machine.dirs, &app)
            .and_then(|subject| policy_here(machine, &subject, Layer::default()))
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
        if !allowing && target.is_on_localhost() && policy.host_ports.contains(&target.port) {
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
