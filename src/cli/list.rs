//! `list`.

use serde_json::json;

use super::info::{Description, shim_state};
use super::usage::{ProjectHome, Usage};
use super::{homes, output};
use crate::dirs::Dirs;
use crate::error::Result;
use crate::launch::Waiting;
use crate::machine::Machine;
use crate::manifest::{HomeMode, Manifest};
use crate::names::{AppName, HomeName};
use crate::store::{Home, Installed, markers};
use crate::text::shown;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    which: homes::Which,
}

/// An app whose files are broken is listed as such, and hides none of the others.
pub fn run(dirs: &Dirs, args: &Args) -> Result<()> {
    let machine = Machine::survey(dirs)?;
    let only = args.which.project(dirs, &AppName::one_shot())?;
    let mut names = Installed::names(dirs);
    let mut homes = markers::all(dirs);
    if only.is_some() {
        homes.retain(|home| home.project == only);
        names.retain(|name| homes.iter().any(|home| home.app == *name));
    }
    let of_projects = |app: &AppName| {
        let mut all = ProjectHome::all(dirs, app);
        all.retain(|home| homes.contains(&home.name));
        all
    };
    let apps = names.iter().map(|name| (name, Description::of(&machine, name)));
    for waiting in Waiting::all(&machine) {
        let (what, cure) = waiting.in_words(dirs);
        output::notice(&format!("{what}. To get them, {cure}"));
    }
    if args.json {
        let describe = |(name, app): (_, Result<Description>)| {
            app.map_or_else(
                |error| json!({ "name": name, "error": error.message }),
                |app| {
                    let mut described = app.json(&machine);
                    if only.is_some() {
                        described["project_homes"] = json!(of_projects(name));
                    }
                    described
                },
            )
        };
        return output::json(&apps.map(describe).collect::<Vec<_>>());
    }
    let mut with_homes: Vec<&AppName> = homes.iter().map(|home| &home.app).collect();
    with_homes.dedup();
    let project_homes: Vec<ProjectHome> =
        with_homes.iter().flat_map(|app| of_projects(app)).collect();
    if let Some(project) = only.as_ref() {
        if project_homes.is_empty() {
            output::say(&format!("No app has a home of its own for {}.", dirs.short(project)));
        }
        return list_project_homes(dirs, &project_homes);
    }
    let left_behind: Vec<String> =
        with_homes.iter().filter(|app| !names.contains(app)).map(ToString::to_string).collect();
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
    if !project_homes.is_empty() {
        output::line("")?;
    }
    list_project_homes(dirs, &project_homes)?;
    for home in homes.iter().filter(|it| names.contains(&it.app) && Home::has_vanished(dirs, it)) {
        output::notice(&Home::vanished(dirs, home).to_string());
    }
    Ok(())
}

fn list_project_homes(dirs: &Dirs, homes: &[ProjectHome]) -> Result<()> {
    if homes.is_empty() {
        return Ok(());
    }
    let row = |it: &ProjectHome| {
        let [home, _, snapshots] = it.usage.sizes_in_words();
        let project =
            it.name.project.as_ref().map(|project| dirs.short(project)).unwrap_or_default();
        let remark = match project.as_str() {
            HomeName::NO_PROJECT => " (runs without one)",
            _ if it.project_is_gone => " (gone)",
            _ => "",
        };
        vec![
            it.name.app.to_string(),
            project + remark,
            home,
            snapshots,
            dirs.short(&dirs.app_home(&it.name)),
        ]
    };
    output::line(&output::table(
        ["NAME", "PROJECT", "HOME", "SNAPSHOTS", "KEPT IN"],
        homes.iter().map(row),
    ))?;
    if homes.iter().any(|home| home.project_is_gone) {
        output::say(
            "Where a project has moved to, `appbox recover --from DIR` brings its homes. `appbox uninstall APP --delete-data --project DIR` deletes one.",
        );
    }
    Ok(())
}
