//! `snapshot`.

use serde_json::json;

use super::{homes, output};
use crate::dirs::Dirs;
use crate::error::Result;
use crate::names::{AppName, HomeName};
use crate::store::{NewSnapshot, Snapshot, SnapshotName};
use crate::text::{byte_size, local_time};
use crate::tree;

#[derive(clap::Args)]
pub struct Args {
    /// The app, installed or not
    app: AppName,
    /// What to call it; by default, the time
    #[arg(value_name = "NAME")]
    snapshot: Option<SnapshotName>,
    /// List the app's snapshots instead, oldest first
    #[arg(long, conflicts_with_all = ["snapshot", "delete"])]
    list: bool,
    /// Delete that snapshot for good instead
    #[arg(long, requires = "snapshot")]
    delete: bool,
    /// Print JSON
    #[arg(long, conflicts_with = "delete")]
    json: bool,
    #[command(flatten)]
    which: homes::Which,
}

pub fn run(dirs: &Dirs, args: &Args) -> Result<()> {
    let (app, name) = (&args.app, args.snapshot.as_ref());
    let names = args.which.homes(dirs, app)?;
    if Snapshot::of(dirs, &names).is_empty() {
        homes::require_home(dirs, app)?;
    }
    if args.list {
        return list(dirs, &names, args.json);
    }
    if args.delete {
        for snapshot in Snapshot::find(dirs, &names, name)? {
            snapshot.delete()?;
            output::say(&format!(
                "Deleted the snapshot {} of {}.",
                snapshot.name,
                dirs.owner_of(&snapshot.of)
            ));
        }
        return Ok(());
    }
    homes::hide_login_if_wanted(dirs, app)?;
    let (homes, caches) = (homes::lock_to_read(dirs, &names)?, homes::caches(dirs, app));
    let mut made = String::new();
    for (snapshot, home) in NewSnapshot::manual(dirs, &names, name)?.into_iter().zip(homes.chosen())
    {
        made = snapshot.copy_in(home.root()?, &caches, false)?;
    }
    let (owner, flag) = (homes::owner_of(dirs, &names), names[0].flag());
    output::say(&format!(
        "Saved the home of {owner}. To go back to it: appbox restore {app} {made}{flag}"
    ));
    if args.json { output::json(&json!({ "app": app, "name": made })) } else { Ok(()) }
}

fn list(dirs: &Dirs, names: &[HomeName], as_json: bool) -> Result<()> {
    let all = Snapshot::of(dirs, names);
    let size = |snapshot: &Snapshot| tree::size_at(&snapshot.home());
    if as_json {
        let describe = |snapshot: &Snapshot| {
            let Snapshot { name, created, before, of, .. } = snapshot;
            let project = of.project.as_ref().map(|project| project.to_string_lossy());
            json!({ "name": name, "created": created, "automatic": snapshot.is_automatic(), "before": before, "bytes": size(snapshot), "project": project, "here": snapshot.is_alone })
        };
        return output::json(&all.iter().map(describe).collect::<Vec<_>>());
    }
    if all.is_empty() {
        output::say(&format!("{} has no snapshots.", dirs.owner_of(&names[0])));
        return Ok(());
    }
    let row = |snapshot: &Snapshot| {
        let made =
            snapshot.before.as_ref().map_or("by you".into(), |command| format!("before {command}"));
        vec![
            snapshot.name.clone(),
            local_time(snapshot.created),
            size(snapshot).map_or("?".into(), byte_size),
            made + if snapshot.is_alone { ", --here" } else { "" },
            snapshot.of.project.as_ref().map(|project| dirs.short(project)).unwrap_or_default(),
        ]
    };
    let last = if all.iter().any(|it| it.of.project.is_some()) { "PROJECT" } else { "" };
    output::line(&output::table(["NAME", "TIME", "SIZE", "MADE", last], all.iter().map(row)))
}
