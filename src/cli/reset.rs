//! `reset`.

use super::{homes, output};
use crate::dirs::Dirs;
use crate::error::{Error, Result};
use crate::manifest::HomePart;
use crate::names::{AppName, HomeName};
use crate::store::{Automatic, Home, Installed, Login, Replaced, Snapshot, hidden_login};

#[derive(clap::Args)]
pub struct Args {
    /// The app, installed or not
    app: AppName,
    /// Don't ask
    #[arg(short, long)]
    yes: bool,
    /// Keep its login: the files that its manifest names, and any hidden tokens
    #[arg(long)]
    keep_login: bool,
    /// Delete the old home instead of keeping it as a snapshot
    #[arg(long)]
    purge: bool,
    #[command(flatten)]
    which: homes::Which,
}

pub fn run(dirs: &Dirs, args: &Args) -> Result<()> {
    let (app, main) = (&args.app, HomeName::main(&args.app));
    Home::check_free_or_ours(dirs, &main)?;
    if !Home::was_made(dirs, &main) {
        Installed::load(dirs, app)?;
        output::say(&format!("{app} keeps no home, so there is nothing to reset."));
        return Ok(());
    }
    let (names, is_here) = (args.which.homes(dirs, app)?, args.which.is_one_project());
    let parts = if args.keep_login && !is_here { login_parts(dirs, app)? } else { Vec::new() };
    let what = match (is_here, args.keep_login) {
        (true, _) => "history",
        (false, true) => "settings and history",
        (false, false) => "settings, logins and history",
    };
    let (owner, fate) = (homes::owner_of(dirs, &names), if args.purge { " for good" } else { "" });
    homes::agree(
        dirs,
        &names,
        &format!("Wipe the {what} of {owner}{fate}?"),
        !args.purge,
        args.yes,
    )?;

    let homes = homes::lock_to_replace(dirs, &names)?;
    let mut login = Login::default();
    if !parts.is_empty() {
        login = Login::find(homes.main.root()?, &dirs.home, &parts)?;
    }
    let why = (!args.purge).then(|| Automatic::new(dirs, &names, "reset"));
    let (caches, none, mut replaced) =
        (homes::caches(dirs, app), Login::default(), Replaced::default());
    for home in homes.chosen() {
        // A project's home gets the login from the main one.
        let kept = if home.name == main { &login } else { &none };
        replaced.add(home.reset(kept, &caches, why.as_ref()).map_err(
            |error| match error.hint {
                None if !args.purge => {
                    error.hint("with --purge and without --keep-login, it needs no room for a copy")
                }
                _ => error,
            },
        )?);
    }
    output::say(&match (is_here, args.keep_login, login.is_empty()) {
        (true, ..) => {
            format!("Reset {owner}. The login and settings that all its projects share stay.")
        }
        (_, true, true) => format!("Reset {owner}. It had no login to keep."),
        (_, true, false) => format!("Reset {owner}, all but its login."),
        (_, false, _) => format!("Reset {owner}."),
    });
    if !is_here && !args.keep_login && hidden_login::end(dirs, app, None)? {
        output::say("Its hidden login has ended, and no snapshot brings that back.");
    }
    homes::say_how_to_undo(dirs, app, &replaced, false);
    match replaced.kept {
        Some(name) => output::say(&format!(
            "To purge it, as `reset --purge` would have: appbox snapshot {app} {name} --delete"
        )),
        None if args.purge && !Snapshot::of(dirs, &names).is_empty() => {
            output::say(&format!("Its earlier snapshots stay: appbox snapshot {app} --list"))
        }
        None => {}
    }
    Ok(())
}

fn login_parts(dirs: &Dirs, app: &AppName) -> Result<Vec<HomePart>> {
    let parts = homes::installed_policy(dirs, app)?.1.login;
    if parts.is_empty() {
        return Err(Error::new(format!("the manifest of {app} does not say where its login is"))
            .hint("name those files under `home.login`, or reset without --keep-login"));
    }
    Ok(parts)
}
