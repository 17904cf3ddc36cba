//! `changes`.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use serde_json::json;

use super::change_list::{self, Row};
use super::checkpoint_choice::Which;
use super::comparison::{Comparison, verb};
use super::output;
use crate::dirs::Dirs;
use crate::error::{Context, Result};
use crate::launch::Checkpoints;
use crate::project::checkpoints::{
    Cause, Change, Checkpoint, Listing, Node, Omission, Store, compare,
};
use crate::project::patch::{Side, write_patch};
use crate::text::{byte_size, local_time, shown, some_of};
use crate::tree;

const MAX_NAMED: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// List the project's checkpoints instead
    #[arg(long, conflicts_with_all = ["to", "paths", "patch"])]
    list: bool,
    /// Print a patch
    #[arg(short, long, conflicts_with = "json")]
    patch: bool,
    /// List the paths, as is the default
    #[arg(long, alias = "stat", conflicts_with = "patch")]
    summary: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(dirs: &Dirs, args: &Args) -> Result<()> {
    let root = args.which.root(dirs)?;
    if args.list {
        return list(dirs, &root, args.json);
    }
    let comparison = Comparison::new(dirs, &root, args.which.to, args.which.paths_in(&root)?)?;
    let listed = comparison.listed();
    if args.json {
        let describe = |change: &&Change| {
            json!({
                "path": change.path.to_string_lossy(),
                "change": verb(change),
                "moved_to": change.moved_to.as_deref().map(Path::to_string_lossy),
                "kind": change.new.or(change.old).map(|node| node.kind),
                "host_would_run": comparison.would_run(change, change.new),
                "changed_since_run": comparison.is_later(change),
                "not_saved": change.omission,
            })
        };
        return output::json(&listed.iter().map(describe).collect::<Vec<_>>());
    }

    if listed.is_empty() {
        output::say(&format!(
            "No file has changed since {}. --list shows the others.",
            comparison.name()
        ));
    } else if args.patch {
        listed.iter().try_for_each(|change| print_patch(&comparison, change))?;
    } else {
        output::say(&format!("Since {}:", comparison.name()));
        let rows: Vec<Row<'_>> = listed.iter().map(|it| comparison.row(it, it.new)).collect();
        output::line(&comparison.summary(&rows))?;
    }
    let is_unseen = |it: &Node| {
        it.is_directory() && matches!(it.omission, Some(Omission::Built | Omission::TooLarge))
    };
    let unseen: Vec<String> =
        comparison.old.select(is_unseen).iter().map(|it| shown(&it.0) + "/").collect();
    if !unseen.is_empty() && comparison.paths.is_empty() {
        output::say(&format!(
            "Changes within these would not show: {}",
            some_of(&unseen, MAX_NAMED)
        ));
    }
    if comparison.index_differs() {
        output::say("git's index has changed.");
    }
    comparison.remarks().iter().for_each(|remark| output::say(remark));
    Ok(())
}

fn print_patch(comparison: &Comparison, change: &Change) -> Result<()> {
    let (Checkpoints { project, store, .. }, path) = (comparison.checkpoints(), &change.path);
    let both = change.old.zip(change.new).filter(|(old, new)| old.kind == new.kind);
    let (mut row, is_shown) = (comparison.row(change, change.new), !project.hides(path));
    row.marks
        .extend((!is_shown && change.omission.is_none()).then(|| "hidden, so not shown".into()));
    let mut patch = change_list::comments(&row, both.map(|(old, new)| (old.mode, new.mode)));
    let root = project.open()?;
    let mut write = || -> io::Result<()> {
        let content_of = |node: Option<Node>| node.and_then(|node| Some((node, node.content?)));
        let (mut old, mut new) = (None, None);
        if let Some((node, id)) = content_of(change.old) {
            let content = is_shown.then(|| store.objects.open(id)).transpose()?;
            old = Some(Side::read(node.kind, node.mode, content)?);
        }
        if let Some((node, _)) = content_of(change.new) {
            let content = is_shown.then(|| tree::content_below(&root, path)).transpose()?;
            new = Some(Side::read(node.kind, node.mode, content)?);
        }
        let is_same = || Ok(both.is_some_and(|(old, new)| old.content == new.content));
        write_patch(path, (old, new), &is_same, &mut patch)
    };
    if change.omission.is_none() {
        write().with_context(|| format!("cannot read {}", shown(path)))?;
    }
    change_list::print_patch(&patch)
}

fn list(dirs: &Dirs, root: &Path, as_json: bool) -> Result<()> {
    let store = Store::of(dirs, root);
    let all = store.checkpoints();
    if as_json {
        let describe = |Checkpoint { id, record }: &Checkpoint| {
            let kind = match record.cause {
                Cause::Start { .. } => "start",
                Cause::During { .. } => "during",
                Cause::Undo { .. } => "undo",
            };
            json!({ "id": id, "time": record.time, "kind": kind, "app": record.cause.app() })
        };
        return output::json(&all.iter().map(describe).collect::<Vec<_>>());
    }
    if all.is_empty() {
        output::say(&format!("{} has no checkpoints.", dirs.short(root)));
        return Ok(());
    }
    let (mut rows, mut next) = (Vec::new(), None);
    for checkpoint @ Checkpoint { id, record } in all.iter().rev() {
        let listing = store.listing_of(checkpoint).ok();
        let then =
            listing.as_ref().zip(next.as_ref()).map_or("-".into(), |(old, new)| tally(old, new));
        rows.push(vec![id.to_string(), local_time(record.time), record.cause.in_words(), then]);
        next = listing;
    }
    output::line(&output::table(
        ["ID", "TIME", "TAKEN", "FILES UNTIL THE NEXT"],
        rows.into_iter().rev(),
    ))?;
    output::say(&format!("They take {} in {}.", byte_size(store.size()), dirs.short(&store.dir)));
    Ok(())
}

/// Such as "2 changed, 30 deleted".
fn tally(old: &Listing, new: &Listing) -> String {
    let mut counts = BTreeMap::new();
    for change in compare(old, new) {
        if change.old.iter().chain(&change.new).any(|node| node.content.is_some()) {
            *counts.entry(verb(&change)).or_insert(0) += 1;
        }
    }
    let parts: Vec<String> = counts.iter().map(|(verb, count)| format!("{count} {verb}")).collect();
    if parts.is_empty() { "no change".into() } else { parts.join(", ") }
}
