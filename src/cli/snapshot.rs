//! `snapshot` and `restore`.

use std::fs::File;

use serde_json::json;

use super::{homes, output};
use crate::dirs::Dirs;
use crate::error::{Context, Error, Result};
use crate::names::AppName;
use crate::store::{Home, Installed, Login, NewSnapshot, Snapshot, SnapshotName, Use};
use crate::text::{byte_size, local_time, some_of};
use crate::tree;

#[derive(clap::Args)]
pub struct SnapshotArgs {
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
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// The app, installed or not
    app: AppName,
    /// The snapshot; by default, the newest
    #[arg(value_name = "NAME")]
    snapshot: Option<SnapshotName>,
    /// Take the snapshot's login too, which may have expired, instead of keeping the current one
    #[arg(long)]
    with_login: bool,
    /// Don't ask
    #[arg(short, long)]
    yes: bool,
}

pub fn snapshot(dirs: &Dirs, args: &SnapshotArgs) -> Result<()> {
    let (app, name) = (&args.app, args.snapshot.as_ref());
    if Snapshot::all(dirs, app).is_empty() {
        homes::require_home(dirs, app)?;
    }
    if args.list {
        return list(dirs, app, args.json);
    }
    if args.delete {
        let snapshot = Snapshot::find(dirs, app, name)?;
        return snapshot
            .delete()
            .map(|()| output::say(&format!("Deleted the snapshot {} of {app}.", snapshot.name)));
    }
    let home = homes::lock_to_read(dirs, app)?;
    let name = NewSnapshot::manual(dirs, app, name)?.copy_in(
        home.root()?,
        &homes::caches(dirs, app),
        false,
    )?;
    output::say(&format!("Saved the home of {app}. To go back to it: appbox restore {app} {name}"));
    if args.json { output::json(&json!({ "app": app, "name": name })) } else { Ok(()) }
}

fn list(dirs: &Dirs, app: &AppName, as_json: bool) -> Result<()> {
    let all = Snapshot::all(dirs, app);
    let size = |snapshot: &Snapshot| tree::size_at(&snapshot.home());
    if as_json {
        let describe = |snapshot: &Snapshot| {
            let Snapshot { name, created, before, .. } = snapshot;
            json!({ "name": name, "created": created, "automatic": snapshot.is_automatic(), "before": before, "bytes": size(snapshot) })
        };
        return output::json(&all.iter().map(describe).collect::<Vec<_>>());
    }
    if all.is_empty() {
        output::say(&format!("{app} has no snapshots."));
        return Ok(());
    }
    let row = |snapshot: &Snapshot| {
        let made =
            snapshot.before.as_ref().map_or("by you".into(), |command| format!("before {command}"));
        vec![
            snapshot.name.clone(),
            local_time(snapshot.created),
            size(snapshot).map_or("?".into(), byte_size),
            made,
        ]
    };
    output::line(&output::table(["NAME", "TIME", "SIZE", "MADE"], all.iter().map(row)))
}

pub fn restore(dirs: &Dirs, args: &RestoreArgs) -> Result<()> {
    let app = &args.app;
    if Snapshot::all(dirs, app).is_empty() {
        homes::require_home(dirs, app)?;
    }
    let snapshot = Snapshot::find(dirs, app, args.snapshot.as_ref())?;
    let which = format!("{}, from {}", snapshot.name, local_time(snapshot.created));
    homes::agree(dirs, app, &format!("Replace the home of {app} with {which}?"), true, args.yes)?;
    let home = Home::open(dirs, app, Use::Exclusive)?;
    let keeps_login = !args.with_login && Installed::exists(dirs, app);
    let parts = if keeps_login { homes::installed_policy(dirs, app)?.1.login } else { Vec::new() };
    let current = Login::find(home.root()?, &dirs.home, &parts)?;
    let kept = home.replace(Some("restore"), &homes::caches(dirs, app), |new| {
        let _held = snapshot.hold()?;
        let source = File::open(snapshot.home()).context("cannot open the snapshot")?;
        if current.is_empty() {
            return tree::despite_modes(|| tree::copy_tree(source, new, |_| true))
                .map_err(|error| error.within("cannot copy the snapshot"));
        }
        let old = Login::find(&source, &dirs.home, &parts)?;
        tree::despite_modes(|| current.copy(home.root()?, Some((&source, &old)), new))
            .map_err(|error| error.within("cannot copy the snapshot"))?;
        if Login::find(new, &dirs.home, &parts)?.is_empty() {
            return Err(Error::new("the snapshot has something else where the current login is")
                .hint("take the snapshot whole with --with-login"));
        }
        Ok(())
    })?;
    output::say(&format!("Restored {app} to {which}."));
    if !current.is_empty() {
        output::say(&format!(
            "Its current login is kept, since an old one may no longer work: {}. --with-login takes the snapshot's.",
            some_of(&current.names(), 10)
        ));
    }
    homes::say_how_to_undo(app, &kept, args.with_login);
    Ok(())
}
