//! `reset`.

use super::{homes, output};
use crate::dirs::Dirs;
use crate::error::{Error, Result};
use crate::names::AppName;
use crate::store::{Home, Installed, Login, Snapshot};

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
    homes::agree(dirs, app, &format!("Wipe the {what} of {app}{fate}?"), !args.purge, args.yes)?;
    let home = homes::lock_to_replace(dirs, app)?;
    let login = if args.keep_login {
        Login::find(home.root()?, &dirs.home, &login)?
    } else {
        Login::default()
    };
    let replaced =
        home.reset(&login, &homes::caches(dirs, app), !args.purge).map_err(
            |error| match error.hint {
                None if !args.purge => {
                    error.hint("with --purge and without --keep-login, it needs no room for a copy")
                }
                _ => error,
            },
        )?;
    output::say(&match (args.keep_login, login.is_empty()) {
        (true, true) => format!("Reset {app}. It had no login to keep."),
        (true, false) => format!("Reset {app}, all but its login."),
        (false, _) => format!("Reset {app}."),
    });
    homes::say_how_to_undo(app, &replaced, false);
    match replaced.kept {
        Some(name) => output::say(&format!(
            "To purge it, as `reset --purge` would have: appbox snapshot {app} {name} --delete"
        )),
        None if args.purge && !Snapshot::all(dirs, app).is_empty() => {
            output::say(&format!("Its earlier snapshots stay: appbox snapshot {app} --list"))
        }
        None => {}
    }
    Ok(())
}
