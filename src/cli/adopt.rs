//! `adopt`, and what `install` offers of it.

use super::{homes, output};
use crate::dirs::Dirs;
use crate::error::{Error, Result};
use crate::launch::Override;
use crate::machine::Machine;
use crate::manifest::{HomeMode, Layer};
use crate::names::{AppName, HomeName};
use crate::policy::Policy;
use crate::store::{Extent, Settings, users_path};
use crate::text::{shown, some_of};

const MAX_BYTES: u64 = 1 << 30;
const MAX_NAMED: usize = 12;

#[derive(clap::Args)]
pub struct Args {
    /// The app
    app: AppName,
    /// Copy your login too, and the credentials among your settings, which the app can then read
    #[arg(long)]
    with_login: bool,
    /// Accepted for likeness with other commands; nothing is asked
    #[arg(short, long, hide = true)]
    yes: bool,
}

pub fn run(dirs: &Dirs, args: &Args) -> Result<()> {
    let app = &args.app;
    let (_, policy) = homes::installed_policy(dirs, app)?;
    if policy.home == HomeMode::Tmpfs {
        let error = homes::keeps_no_home(app);
        return Err(match policy.settings.is_empty() {
            true => error,
            false => error.hint(format!(
                "to start each run with them: appbox override {app} --with-settings"
            )),
        });
    }
    if policy.adopt.is_empty() && policy.settings.is_empty() {
        let why = format!("the manifest of {app} does not say where its settings are");
        return Err(Error::new(why).hint("name them under `home.settings`"));
    }
    let mut machine = Machine::survey(dirs)?;
    let extent = if args.with_login { Extent::WithLogin } else { Extent::Adopted };
    let settings = Settings::collect(&mut machine, &policy, extent, MAX_BYTES)?;
    if settings.found.is_empty() {
        output::say(&format!("There is nothing to adopt: your home has no settings of {app}."));
    } else {
        bring(&machine, &policy, &settings)?;
    }
    if settings.has_any_of(&policy.login) {
        output::notice(&format!(
            "your login now exists twice. Where its refresh token works only once, as many do, the side that renews it first logs the other out. To keep both, log in anew inside the box of {app}"
        ));
    } else if has_login(&machine, &policy) {
        output::say(&format!(
            "Your login is not copied. Log in inside the box, or: appbox adopt {app} --with-login"
        ));
    }
    Ok(())
}

/// After an app's first install. With `asks`, the user is at a terminal and has not said yes yet.
pub fn offer(dirs: &Dirs, policy: &Policy, is_wanted: bool, asks: bool) -> Result<()> {
    let (app, mut machine) = (&policy.app, Machine::survey(dirs)?);
    let settings = Settings::collect(&mut machine, policy, Extent::Settings, MAX_BYTES)?;
    if settings.found.is_empty() {
        return Ok(());
    }
    let question = format!(
        "Bring copies of your settings, without logins or history ({})?",
        listed(&settings)
    );
    if is_wanted || (asks && output::confirm(&question, false).is_ok()) {
        if policy.home != HomeMode::Tmpfs {
            return bring(&machine, policy, &settings);
        }
        let mut changes = Layer::default();
        changes.home.with_settings = Some(true);
        if !policy.with_settings {
            Override::of(dirs, app, None)?.save(&machine, &changes, false)?;
        }
        output::say(&format!("Each run of {app} now starts with copies of {}.", listed(&settings)));
        return Ok(());
    }
    let command = match policy.home {
        HomeMode::Persistent | HomeMode::Project => format!("adopt {app}"),
        HomeMode::Tmpfs => format!("override {app} --with-settings"),
    };
    output::say(&format!("It starts without your settings. To bring them: appbox {command}"));
    Ok(())
}

fn bring(machine: &Machine, policy: &Policy, settings: &Settings) -> Result<()> {
    let app = &policy.app;
    let kept = homes::lock_to_replace(&machine.dirs, &[HomeName::main(app)])?
        .main
        .adopt(settings, policy)?;
    output::say(&format!(
        "Copied {} into the home of {app}, which can read and change its copies. Yours are untouched.",
        listed(settings)
    ));
    if !settings.left_out.is_empty() {
        let mut left_out = settings.left_out.clone();
        left_out.dedup();
        output::say(&format!("Left out: {}.", some_of(&left_out, MAX_NAMED)));
    }
    if policy.home == HomeMode::Project && !policy.adopt.is_empty() {
        output::say("Its projects' homes get only what `home.settings` and `home.login` name.");
    }
    homes::say_how_to_undo(&machine.dirs, app, &kept, settings.has_any_of(&policy.login));
    homes::hide_login_if_wanted(&machine.dirs, app)
}

fn has_login(machine: &Machine, policy: &Policy) -> bool {
    let mut files = policy.login.iter().filter(|part| part.key().is_none());
    files.any(|part| users_path(machine, policy, part.file()).exists())
}

fn listed(settings: &Settings) -> String {
    let names: Vec<_> = settings.found.iter().map(|path| format!("~/{}", shown(path))).collect();
    some_of(&names, MAX_NAMED)
}
