//! `reset`.

use rustix::fs::FileType;

use super::{homes, output};
use crate::dirs::Dirs;
use crate::error::{Error, Result};
use crate::names::AppName;
use crate::store::{Home, Installed, Snapshot};
use crate::tree::{self, Found};

#[derive(clap::Args)]
pub struct Args {
    /// The app, installed or not
    app: AppName,
    /// Don't ask
    #[arg(short, long)]
    yes: bool,
    /// Keep the files that its manifest names as its login
    #[arg(long)]
    keep_login: bool,
    /// Delete the old home instead of keeping it as a snapshot
    #[arg(long)]
    purge: bool,
}

pub fn run(dirs: &Dirs, args: &Args) -> Result<()> {
    let app = &args.app;
    Home::check_free_or_ours(dirs, app)?;
    if !Home::was_made(dirs, app) {
        Installed::load(dirs, app)?;
        output::say(&format!("{app} keeps no home, so there is nothing to reset."));
        return Ok(());
    }
    let login =
        if args.keep_login { homes::installed_policy(dirs, app)?.1.login } else { Vec::new() };
    if args.keep_login && login.is_empty() {
        return Err(Error::new(format!("the manifest of {app} does not say where its login is"))
            .hint("name those files under `home.login`, or reset without --keep-login"));
    }
    let what =
        if args.keep_login { "settings and history" } else { "settings, logins and history" };
    let fate = if args.purge { " for good" } else { "" };
    let home =
        homes::lock_once_agreed(dirs, app, &format!("Wipe the {what} of {app}{fate}?"), args.yes)?;

    let is_login = |found: &Found<'_>| {
        let leads_there = |path: &std::path::Path| {
            path.starts_with(found.path) && found.kind() == FileType::Directory
        };
        login
            .iter()
            .map(|path| path.as_path())
            .any(|path| found.path.starts_with(path) || leads_there(path))
    };
    let kept = home.replace((!args.purge).then_some("reset"), |new| match args.keep_login {
        true => tree::despite_modes(|| tree::copy_tree(home.root()?, new, is_login))
            .map_err(|error| error.within("cannot keep the login")),
        false => Ok(()),
    })?;
    output::say(&format!(
        "Reset {app}{}.",
        if args.keep_login { ", all but its login" } else { "" }
    ));
    match kept {
        Some(name) => output::say(&format!(
            "Its old home is kept in a snapshot, which `reset --purge` would not have made.\n  \
             to undo:      appbox restore {app}\n  to purge it:  appbox snapshot {app} {name} --delete"
        )),
        None if args.purge && !Snapshot::all(dirs, app).is_empty() => {
            output::say(&format!("Its earlier snapshots stay: appbox snapshot {app} --list"))
        }
        None => {}
    }
    Ok(())
}
