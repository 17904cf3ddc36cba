//! `reset`.

use super::output;
use crate::dirs::Dirs;
use crate::error::{ErrorKind, Result};
use crate::manifest::Unsupported;
use crate::names::AppName;
use crate::store::{Home, Installed, Use};

#[derive(clap::Args)]
pub struct Args {
    /// The app, installed or not
    app: AppName,
    /// Don't ask
    #[arg(short, long)]
    yes: bool,
    /// Delete the old home instead of keeping it as a snapshot
    #[arg(long)]
    purge: bool,
    #[arg(long, hide = true)]
    keep_login: bool,
}

pub fn run(dirs: &Dirs, args: &Args) -> Result<()> {
    let app = &args.app;
    if args.keep_login {
        return Err(Unsupported::error("--keep-login").kind(ErrorKind::Usage));
    }
    Home::check_free_or_ours(dirs, app)?;
    if !Home::was_made(dirs, app) {
        Installed::load(dirs, app)?;
        output::say(&format!("{app} keeps no home, so there is nothing to reset."));
        return Ok(());
    }
    // Before asking, so that a running app is the first thing said. The lock is not kept meanwhile.
    drop(Home::open(dirs, app, Use::Exclusive)?);
    let fate = if args.purge { " for good" } else { "" };
    output::confirm(&format!("Wipe the settings, logins and history of {app}{fate}?"), args.yes)?;

    let home = Home::open(dirs, app, Use::Exclusive)?;
    let kept = if args.purge { home.purge().map(|()| None)? } else { home.reset()? };
    output::say(&match kept {
        Some(kept) => format!("Reset {app}. Its old home is kept in {}.", dirs.short(&kept)),
        None => format!("Reset {app}."),
    });
    Ok(())
}
