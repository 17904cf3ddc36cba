//! `uninstall`.

use super::output;
use crate::dirs::Dirs;
use crate::error::Result;
use crate::install;
use crate::launch::Waiting;
use crate::machine::Machine;
use crate::names::AppName;
use crate::store::{self, Home, Installed};

#[derive(clap::Args)]
pub struct Args {
    /// The app
    app: AppName,
    /// Don't ask
    #[arg(short, long)]
    yes: bool,
    /// Delete its home, snapshots, unapplied changes and network log too
    #[arg(long)]
    delete_data: bool,
}

pub fn run(dirs: &Dirs, args: &Args) -> Result<()> {
    let app = &args.app;
    let has_home = Home::was_made(dirs, app);
    if !(Installed::exists(dirs, app) || (args.delete_data && has_home)) {
        return Err(Installed::missing(dirs, app));
    }
    if args.delete_data {
        for waiting in Waiting::all(&Machine::survey(dirs)?).iter().filter(|it| it.app == *app) {
            output::notice(&format!("{}, and would be lost too", waiting.in_words(dirs).0));
        }
    }
    let fate = if args.delete_data { ", and delete its data for good" } else { "" };
    output::confirm(&format!("Uninstall {app}{fate}?"), args.yes)?;

    let was_fetched = Installed::load(dirs, app).is_ok_and(|app| app.record.fetched.is_some());
    install::uninstall(dirs, app, args.delete_data)?;

    output::say(&match was_fetched {
        true => format!("Uninstalled {app}."),
        false => format!(
            "Uninstalled {app}. Its program is untouched, and typing `{app}` no longer runs it in a box."
        ),
    });
    if has_home && !args.delete_data && !Home::has_vanished(dirs, app) {
        let home = dirs.short(&dirs.app_home(app));
        output::say(&format!(
            "Its home stays in {home}. To delete that: appbox uninstall {app} --delete-data"
        ));
    }
    if dirs.override_file(Some(app)).exists() {
        output::say(&format!("Your override stays. To remove that: appbox override {app} --reset"));
    }
    for file in store::project_overrides_of(dirs, app) {
        output::say(&format!("Your override for one project stays, in {}.", dirs.short(&file)));
    }
    Ok(())
}
