//! `uninstall`.

use super::{homes, output};
use crate::dirs::Dirs;
use crate::error::{Error, Result};
use crate::install;
use crate::launch::Waiting;
use crate::machine::Machine;
use crate::names::{AppName, HomeName};
use crate::store::{self, Home, Homes, Installed, Use, hidden_login, markers};
use crate::text::counted;

#[derive(clap::Args)]
pub struct Args {
    /// The app
    app: AppName,
    /// Don't ask
    #[arg(short, long)]
    yes: bool,
    /// Delete its homes, snapshots, hidden logins, unapplied changes and network log too
    #[arg(long)]
    delete_data: bool,
    #[command(flatten)]
    which: homes::Which,
}

pub fn run(dirs: &Dirs, args: &Args) -> Result<()> {
    let app = &args.app;
    if args.which.is_one_project() {
        return delete_home_of_project(dirs, args);
    }
    let main = HomeName::main(app);
    let has_home = Home::was_made(dirs, &main);
    if !(Installed::exists(dirs, app) || (args.delete_data && has_home)) {
        return Err(Installed::missing(dirs, app));
    }
    if args.delete_data {
        for waiting in Waiting::all(&Machine::survey(dirs)?).iter().filter(|it| it.app == *app) {
            output::notice(&format!("{}, and would be lost too", waiting.in_words(dirs).0));
        }
    }
    let (projects, is_hidden) =
        (markers::homes_of(dirs, app).len() - 1, hidden_login::is_hidden(dirs, app));
    let mut fate = String::new();
    if args.delete_data {
        fate += ", and delete its data for good";
        if projects > 0 {
            fate += &format!(", with its homes for {}", counted(projects, "project"));
        }
    }
    output::confirm(&format!("Uninstall {app}{fate}?"), args.yes)?;

    let was_fetched = Installed::load(dirs, app).is_ok_and(|app| app.record.fetched.is_some());
    install::uninstall(dirs, app, args.delete_data)?;

    output::say(&match was_fetched {
        true => format!("Uninstalled {app}."),
        false => format!(
            "Uninstalled {app}. Its program is untouched, and typing `{app}` no longer runs it in a box."
        ),
    });
    if has_home && !args.delete_data && !Home::has_vanished(dirs, &main) {
        let mut home = dirs.short(&dirs.app_home(&main));
        if projects > 0 {
            home += &format!(", with those for {} beside it", counted(projects, "project"));
        }
        if is_hidden {
            home += ", and so does its hidden login";
        }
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

fn delete_home_of_project(dirs: &Dirs, args: &Args) -> Result<()> {
    let names = args.which.homes(dirs, &args.app)?;
    let owner = homes::owner_of(dirs, &names);
    if !args.delete_data {
        return Err(Error::new(
            "an app is installed for all projects, and only its data is one project's",
        )
        .hint(format!("to delete the home of {owner}, add --delete-data")));
    }
    output::confirm(&format!("Delete the home of {owner} and its snapshots for good?"), args.yes)?;
    Homes::open(dirs, &names, Use::Exclusive)?.delete()?;
    output::say(&format!(
        "Deleted the home of {owner}. The login and settings that all its projects share stay."
    ));
    Ok(())
}
