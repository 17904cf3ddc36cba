//! `list`.

use serde_json::json;

use super::info::{Description, shim_state};
use super::output;
use super::usage::Usage;
use crate::dirs::Dirs;
use crate::error::Result;
use crate::launch::Waiting;
use crate::machine::Machine;
use crate::manifest::{HomeMode, Manifest};
use crate::names::AppName;
use crate::store::{Home, Installed};
use crate::text::shown;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// An app whose files are broken is listed as such, and hides none of the others.
pub fn run(dirs: &Dirs, args: &Args) -> Result<()> {
    let machine = Machine::survey(dirs)?;
    let names = Installed::names(dirs);
    let apps = names.iter().map(|name| (name, Description::of(&machine, name)));
    for waiting in Waiting::all(&machine) {
        let (what, cure) = waiting.in_words(dirs);
        output::notice(&format!("{what}. To get them, {cure}"));
    }
    if args.json {
        let describe = |(name, app): (_, Result<Description>)| {
            app.map_or_else(
                |error| json!({ "name": name, "error": error.message }),
                |app| app.json(&machine),
            )
        };
        return output::json(&apps.map(describe).collect::<Vec<_>>());
    }
    let left_behind: Vec<String> = Home::names(dirs)
        .iter()
        .filter(|name| !names.contains(name))
        .map(ToString::to_string)
        .collect();
    if !left_behind.is_empty() {
        output::say(&format!(
            "Uninstalled, but with data still kept: {}. `appbox uninstall APP --delete-data` deletes that.",
            left_behind.join(", ")
        ));
    }
    if names.is_empty() {
        let catalogue: Vec<&str> = Manifest::catalogue_names().collect();
        output::say(&format!(
            "No apps are installed. `appbox install` knows: {}",
            catalogue.join(", ")
        ));
        return Ok(());
    }
    let row = |(name, app): (&AppName, Result<Description>)| {
        let fetched = app.as_ref().ok().and_then(|app| app.fetched.as_ref());
        let usage = Usage::of(dirs, fetched, name);
        let [home, program, snapshots] = usage.sizes_in_words();
        let (version, home) = match &app {
            Ok(app) => (
                fetched.map_or("the host's".into(), |fetched| fetched.version.clone()),
                if app.policy.home == HomeMode::Tmpfs { app.policy.home.to_string() } else { home },
            ),
            Err(_) => (format!("broken; see `appbox info {name}`"), home),
        };
        let summary = shown(app.ok().and_then(|app| app.policy.summary).unwrap_or_default());
        vec![
            name.to_string(),
            version,
            program,
            home,
            snapshots,
            usage.last_use_in_words(),
            shim_state(&machine, name),
            summary,
        ]
    };
    output::line(&output::table(
        ["NAME", "VERSION", "PROGRAM", "HOME", "SNAPSHOTS", "LAST USED", "SHIM", "SUMMARY"],
        apps.map(row),
    ))?;
    for name in names.iter().filter(|name| Home::has_vanished(dirs, name)) {
        output::notice(&Home::vanished(dirs, name).to_string());
    }
    Ok(())
}
