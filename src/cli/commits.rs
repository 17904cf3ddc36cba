//! `commits`.

use serde_json::json;

use super::output;
use super::recover::waiting_for;
use crate::dirs::Dirs;
use crate::error::{Error, Result};
use crate::launch::git::{self, Tasks};
use crate::launch::{self, Launch};
use crate::project::commits::KeptRef;
use crate::text::{shown, shown_briefly};

const MAX_OLD_TIPS: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// Bring in all that the latest run has left, or only REF. No commit of yours is dropped
    #[arg(long, value_name = "REF", num_args = 0..=1)]
    take: Option<Option<String>>,
    /// Print JSON
    #[arg(long, conflicts_with = "take")]
    json: bool,
}

pub fn run(dirs: &Dirs, args: &Args) -> Result<()> {
    let launch = launch::look_around(dirs, None, &output::notice)?;
    let tasks = Tasks::new(&launch)?;
    match &args.take {
        Some(name) => take(&launch, &tasks, name.as_deref()),
        None => list(&launch, &tasks, args.json),
    }
}

fn list(launch: &Launch, tasks: &Tasks<'_>, as_json: bool) -> Result<()> {
    let (mut kept, mut waiting) = (tasks.kept_refs()?, Vec::new());
    for left in waiting_for(&launch.machine, &launch.facts.needed_project()?.root)? {
        if left.kind() == "commits" {
            waiting.push((left.app, None, "its box was killed".into()));
        }
    }
    if waiting.is_empty() {
        waiting.extend(tasks.held_back().into_iter().map(|(app, it, why)| (app, Some(it), why)));
    }
    let state = |it: &KeptRef| if it.is_replaced { "replaced" } else { "kept" };
    if as_json {
        let of_kept = kept.iter().map(|it| {
            json!({ "state": state(it), "app": it.app, "ref": it.name, "of": it.of, "commit": it.object, "subject": it.subject })
        });
        let of_waiting = (waiting.iter())
            .map(|(app, branch, why)| json!({ "state": "waiting", "app": app, "of": branch, "reason": why }));
        return output::json(&of_kept.chain(of_waiting).collect::<Vec<_>>());
    }
    if kept.is_empty() && waiting.is_empty() {
        output::say("Nothing has been kept aside, and no commits wait.");
        return Ok(());
    }
    kept.sort_by_key(|it| !it.is_replaced);
    let unlisted = kept.partition_point(|it| it.is_replaced).saturating_sub(MAX_OLD_TIPS);
    if unlisted > 0 {
        output::say(&format!("{unlisted} earlier tips of branches are listed only with --json."));
    }
    let of_kept = (kept[unlisted..].iter())
        .map(|it| vec![state(it).into(), shown(&it.name), shown_briefly(&it.subject)]);
    let of_waiting = waiting.into_iter().map(|(app, branch, why)| {
        vec!["waiting".into(), branch.unwrap_or("-".into()), format!("commits of {app}: {why}")]
    });
    output::line(&output::table(["STATE", "REF", "SUBJECT"], of_kept.chain(of_waiting)))
}

fn take(launch: &Launch, tasks: &Tasks<'_>, name: Option<&str>) -> Result<()> {
    let mut all_came = git::recover(launch, &output::notice);
    let mut chosen = tasks.kept_refs()?;
    if let Some(name) = name {
        chosen.retain(|it| it.name == name || it.name.ends_with(&format!("/{name}")));
        let newest = chosen.into_iter().max_by_key(|it| !it.is_replaced);
        let missing = Error::new(format!("nothing has been kept as {}", shown(name)));
        chosen = vec![newest.ok_or(missing.hint("`appbox commits` lists what has"))?];
    } else {
        chosen.retain(|it| !it.is_replaced);
        chosen = tasks.of_latest_run(chosen);
        // A stash is of files as they were on top of the commits.
        chosen.sort_by_key(|it| it.of.starts_with("stash"));
    }
    for kept in &chosen {
        match tasks.take(kept) {
            Ok(remarks) => remarks.iter().for_each(|remark| output::say(remark)),
            Err(error) => {
                output::error(&error.within(format!("cannot take {}", shown(&kept.name))));
                all_came = false;
            }
        }
    }
    if !all_came {
        return Err(Error::new("some commits have not come in"));
    }
    match tasks.kept_refs()?.iter().filter(|it| !it.is_replaced).count() {
        0 if chosen.is_empty() => output::say("Nothing more has been kept aside."),
        0 => {}
        more => output::say(&format!("`appbox commits` lists {more} more.")),
    }
    Ok(())
}
