//! `changes`.

use std::io;

use serde_json::json;

use super::change_list::{self, Row};
use super::comparison::{Comparison, Which};
use super::output;
use crate::dirs::Dirs;
use crate::error::{Context, Result};
use crate::launch::Checkpoints;
use crate::project::checkpoints::{Cause, Change, Checkpoint, Node};
use crate::project::patch::{Side, write_patch};
use crate::text::{byte_size, local_time, shown};
use crate::tree;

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
    let launch = args.which.look_around(dirs)?;
    let checkpoints = Checkpoints::new(&launch, launch.facts.needed_project()?);
    if args.list {
        return list(dirs, &checkpoints, args.json);
    }
    let comparison =
        Comparison::new(&checkpoints, args.which.to, args.which.paths_in(&checkpoints)?)?;
    let listed = comparison.listed();
    if args.json {
        let describe = |change: &&Change| {
            json!({
                "path": change.path.to_string_lossy(),
                "change": change_list::verb(change.old.is_some(), change.new.is_some()),
                "kind": change.new.or(change.old).map(|node| node.kind),
                "host_would_run": comparison.would_run(change, change.new),
                "changed_since_run": comparison.is_later(change),
                "not_saved": change.omission,
            })
        };
        return output::json(&listed.iter().map(describe).collect::<Vec<_>>());
    }

    if listed.is_empty() {
        output::say(&format!("No file has changed since {}.", comparison.name()));
    } else if args.patch {
        listed.iter().try_for_each(|change| print_patch(&comparison, change))?;
    } else {
        output::say(&format!("Since {}:", comparison.name()));
        let rows: Vec<Row<'_>> = listed.iter().map(|it| comparison.row(it, it.new)).collect();
        output::line(&comparison.summary(&rows))?;
    }
    if comparison.index_differs() {
        output::say("git's index has changed.");
    }
    comparison.remarks().iter().for_each(|remark| output::say(remark));
    Ok(())
}

fn print_patch(comparison: &Comparison<'_>, change: &Change) -> Result<()> {
    let (Checkpoints { project, store, .. }, path) = (comparison.checkpoints, &change.path);
    let both = change.old.zip(change.new).filter(|(old, new)| old.kind == new.kind);
    let row = comparison.row(change, change.new);
    let mut patch = change_list::comments(&row, both.map(|(old, new)| (old.mode, new.mode)));
    let root = project.open()?;
    let mut write = || -> io::Result<()> {
        let content_of = |node: Option<Node>| node.and_then(|node| Some((node, node.content?)));
        let is_shown = !project.hides(path);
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

fn list(dirs: &Dirs, checkpoints: &Checkpoints<'_>, as_json: bool) -> Result<()> {
    let (store, all) = (&checkpoints.store, checkpoints.store.checkpoints());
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
        output::say(&format!("{} has no checkpoints.", dirs.short(&checkpoints.project.root)));
        return Ok(());
    }
    let row = |Checkpoint { id, record }: &Checkpoint| {
        vec![id.to_string(), local_time(record.time), record.cause.in_words()]
    };
    output::line(&output::table(["ID", "TIME", "TAKEN"], all.iter().map(row)))?;
    output::say(&format!("They take {} in {}.", byte_size(store.size()), dirs.short(&store.dir)));
    Ok(())
}
