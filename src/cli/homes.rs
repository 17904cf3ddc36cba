//! What the commands that work on a home share.

use std::path::PathBuf;

use super::output;
use crate::dirs::Dirs;
use crate::error::{Error, Result};
use crate::launch::{Subject, policy_of};
use crate::machine::Machine;
use crate::manifest::Layer;
use crate::names::AppName;
use crate::policy::Policy;
use crate::store::{Home, Installed, Replaced, RunningBox, Snapshot, Use};

pub fn installed_policy(dirs: &Dirs, app: &AppName) -> Result<(Installed, Policy)> {
    let installed = Installed::load(dirs, app)?;
    let policy = policy_of(
        &Machine::survey(dirs)?,
        &Subject::App(installed.clone().into()),
        Layer::default(),
    )?;
    Ok((installed, policy))
}

/// None, for a home that has outlived its manifest.
pub fn caches(dirs: &Dirs, app: &AppName) -> Vec<PathBuf> {
    installed_policy(dirs, app).map(|(_, policy)| policy.cache_paths()).unwrap_or_default()
}

/// A home outlives its app's install, and one that is installed may keep none.
pub fn require_home(dirs: &Dirs, app: &AppName) -> Result<()> {
    if Home::was_made(dirs, app) {
        return Ok(());
    }
    Installed::load(dirs, app)?;
    Err(keeps_no_home(app))
}

pub fn keeps_no_home(app: &AppName) -> Error {
    Error::new(format!("{app} keeps no home")).hint("its manifest says `mode = \"tmpfs\"`")
}

/// For copying it as it is.
pub fn lock_to_read(dirs: &Dirs, app: &AppName) -> Result<Home> {
    if Home::has_vanished(dirs, app) {
        return Err(Home::vanished(dirs, app));
    }
    let home = Home::open(dirs, app, Use::Shared)?;
    if RunningBox::any_of(dirs, app) {
        output::notice(&format!(
            "{app} is running, so a file that it is writing may be caught half-way"
        ));
    }
    Ok(home)
}

pub fn lock_to_replace(dirs: &Dirs, app: &AppName) -> Result<Home> {
    let home = Home::open(dirs, app, Use::Exclusive)?;
    if home.had_vanished {
        output::notice(&Home::vanished(dirs, app).to_string());
    }
    Ok(home)
}

/// That the app is running is said before the question.
pub fn agree(
    dirs: &Dirs,
    app: &AppName,
    question: &str,
    keeps_snapshot: bool,
    yes: bool,
) -> Result<()> {
    if !yes && !Home::has_vanished(dirs, app) {
        drop(Home::open(dirs, app, Use::Exclusive)?);
    }
    let oldest = Snapshot::next_to_expire(dirs, app).filter(|_| keeps_snapshot);
    let cost =
        oldest.map(|name| format!(" (Its oldest automatic snapshot, {name}, then expires.)"));
    output::confirm(&format!("{question}{}", cost.unwrap_or_default()), yes)
}

pub fn say_how_to_undo(app: &AppName, Replaced { kept, expired }: &Replaced, has_new_login: bool) {
    let flag = if has_new_login { " --with-login" } else { "" };
    if let Some(name) = kept {
        output::say(&format!(
            "Its home as it was is kept in a snapshot. To undo: appbox restore {app} {name}{flag}"
        ));
    }
    if let Some(name) = expired {
        output::say(&format!("Its oldest automatic snapshot, {name}, has expired."));
    }
}
