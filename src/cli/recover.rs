//! `recover`.

use std::path::{Path, PathBuf};

use super::{flags, homes, output};
use crate::dirs::Dirs;
use crate::error::{Error, Result};
use crate::launch::{self, Launch, Waiting};
use crate::machine::{Machine, resolve};
use crate::names::AppName;
use crate::project::checkpoints::Store;
use crate::store::{Homes, markers};
use crate::text::shown;

#[derive(clap::Args)]
pub struct Args {
    /// Where this project was before you moved or renamed it, as `list` shows it
    #[arg(long, value_name = "DIR")]
    from: Option<PathBuf>,
}

pub fn run(dirs: &Dirs, args: &Args) -> Result<()> {
    let launch = launch::look_around(dirs, None, &output::notice)?;
    let (machine, project) = (&launch.machine, launch.facts.needed_project()?);
    if let Some(old) = &args.from {
        let moved = waiting_for(machine, old)?;
        // A directory that is still there may be another project, with checkpoints of its own.
        let gone = resolve(&typed_path(machine, old)?).ok().filter(|it| !it.exists);
        if let Some(gone) = &gone {
            name_overrides_left_behind(dirs, &gone.real);
        }
        let store = Store::of(dirs, &project.root);
        let has_homes =
            gone.as_ref().map(|it| bring_homes(&launch, &it.real)).transpose()? == Some(true);
        if gone.map(|it| Store::of(dirs, &it.real).move_to(&store)).transpose()? == Some(true) {
            output::say("This project has its checkpoints again.");
        } else if moved.is_empty() && !has_homes {
            return Err(Error::new(format!("no work waits for {}", shown(old)))
                .hint("`appbox list` names all that does; homes and checkpoints come only from a directory that is gone"));
        }
        // By its record, `list` knows where a layer belongs.
        machine.tainted.update(&project.root, |_| {})?;
        for waiting in moved {
            if waiting.project != project.root || waiting.is_orphaned() {
                waiting.move_to(machine, project)?;
            }
        }
    }

    let earlier = Waiting::all(machine).len();
    if !launch::git::recover(&launch, &output::notice) {
        return Err(Error::new("some commits are still waiting"));
    }
    let left = waiting_for(machine, &project.root)?;
    for waiting in &left {
        let (what, cure) = waiting.in_words(dirs);
        output::say(&format!("The {what}; {cure}"));
    }
    if args.from.is_none() && left.is_empty() && Waiting::all(machine).len() == earlier {
        output::say("No work waits for this project. `appbox list` names what waits for others.");
    }
    Ok(())
}

/// They stay, since they may name the old path, and may clash with what is set here by now.
fn name_overrides_left_behind(dirs: &Dirs, old: &Path) {
    let files = std::fs::read_dir(dirs.overrides_in(old)).into_iter().flatten().flatten();
    for file in files {
        let file = dirs.short(&file.path());
        output::say(&format!("{file} applies only at the old path. Set it again with --here."));
    }
}

/// Gives this project each app's home for the project at `old`. Returns whether there was any.
fn bring_homes(launch: &Launch, old: &Path) -> Result<bool> {
    let (dirs, mut all) = (&launch.machine.dirs, markers::all(&launch.machine.dirs));
    all.retain(|home| home.project.as_deref() == Some(old));
    let Some(project) = &launch.policy.here else { return Ok(false) };
    for home in &all {
        let replaced = Homes::hand_over(dirs, home, project)?;
        output::say(&format!("This project has its home of {} again.", home.app));
        homes::say_how_to_undo(dirs, &home.app, &replaced, false);
    }
    Ok(!all.is_empty())
}

/// Returns whether `dir` is gone, and had work of the app's waiting for it.
pub fn discard_for_missing_project(
    dirs: &Dirs,
    app: &AppName,
    dir: &Path,
    yes: bool,
) -> Result<bool> {
    let mut orphans = waiting_for(&Machine::survey(dirs)?, dir)?;
    orphans.retain(|waiting| waiting.app == *app && waiting.is_orphaned());
    if orphans.is_empty() {
        return Ok(false);
    }
    output::confirm(&format!("Discard the work of {app} in {} for good?", shown(dir)), yes)?;
    orphans.into_iter().try_for_each(Waiting::discard)?;
    output::say("Discarded it.");
    Ok(true)
}

pub fn waiting_for(machine: &Machine, project: &Path) -> Result<Vec<Waiting>> {
    let typed = typed_path(machine, project)?;
    let real = resolve(&typed).map_or(typed.clone(), |resolved| resolved.real);
    let mut all = Waiting::all(machine);
    all.retain(|waiting| waiting.project == typed || waiting.project == real);
    Ok(all)
}

fn typed_path(machine: &Machine, path: &Path) -> Result<PathBuf> {
    machine.expansions().expand(&flags::path(&machine.dirs, path.as_ref())?)
}
