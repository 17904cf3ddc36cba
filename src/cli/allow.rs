//! `allow` and `deny`.

use super::output;
use super::r#override::Override;
use crate::dirs::Dirs;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::manifest::{Entry, HostEntry, Layer, NetworkMode, read_override};
use crate::names::AppName;
use crate::policy::{HostRules, ListedRule, Origin};
use crate::text::shown_word;

#[derive(clap::Args)]
pub struct Args {
    /// An installed app, `global` for all, or `exec` for one-shot boxes
    app: AppName,
    /// example.com, *.example.com, example.com:22, @llm or *; with ! in front, takes that rule away
    #[arg(required = true, value_name = "HOST")]
    hosts: Vec<Entry<HostEntry>>,
}

pub fn allow(dirs: &Dirs, args: &Args) -> Result<()> {
    let (host, chosen) = (Host::survey(dirs)?, Override::of(dirs, &args.app)?);
    let rules =
        HostRules::from_layers(&chosen.policy_with(&host, &read_override(&chosen.file)?)?.hosts);
    let mut changes = Layer::default();
    changes.network.allow.clone_from(&args.hosts);

    // Deny beats allow. Naming the very rule that denies is taken as a wish to lift it, but a wider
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
    save(&host, &chosen, &changes, args, "allowed")
}

pub fn deny(dirs: &Dirs, args: &Args) -> Result<()> {
    let mut changes = Layer::default();
    changes.network.deny.clone_from(&args.hosts);
    save(&Host::survey(dirs)?, &Override::of(dirs, &args.app)?, &changes, args, "denied")
}

fn save(host: &Host, chosen: &Override, changes: &Layer, args: &Args, verb: &str) -> Result<()> {
    chosen.change(host, changes, false)?;
    for entry in &args.hosts {
        let no_longer = if matches!(entry, Entry::Remove(_)) { "no longer " } else { "" };
        output::say(&format!("{}: {} is {no_longer}{verb}.", args.app, entry.value()));
    }
    let network = chosen.policy_with(host, &read_override(&chosen.file)?)?.network;
    if network.value != NetworkMode::Proxy {
        output::notice(&format!(
            "host rules have no effect while the network is `{}`, as {} has it",
            network.value, network.origin
        ));
    }
    Ok(())
}
