//! `update`.

use super::output;
use super::progress::Meter;
use crate::dirs::Dirs;
use crate::error::{Error, ErrorKind, Result};
use crate::install::Proposal;
use crate::launch::{Subject, learn_registries, policy_here, policy_of};
use crate::machine::Machine;
use crate::manifest::{Layer, Manifest};
use crate::names::AppName;
use crate::store::{Installed, Provenance};

#[derive(clap::Args)]
pub struct Args {
    /// The app; without one, all of them
    app: Option<AppName>,
    /// Accept wider permissions without being asked
    #[arg(short, long)]
    yes: bool,
    /// Go back to the manifest and the program from before the last change
    #[arg(long, requires = "app")]
    rollback: bool,
}

pub fn run(dirs: &Dirs, args: &Args) -> Result<()> {
    let machine = Machine::survey(dirs)?;
    match &args.app {
        Some(app) if args.rollback => return roll_back(&machine, app, args.yes),
        Some(app) => {
            update(&machine, app, args.yes)?;
            return refresh_registries(&machine, std::slice::from_ref(app));
        }
        None => {}
    }
    let (names, mut failed) = (Installed::names(dirs), Vec::new());
    if names.is_empty() {
        output::say("No apps are installed.");
    }
    for app in &names {
        match update(&machine, app, args.yes) {
            Err(error) if error.kind == ErrorKind::Interrupted => return Err(error),
            Err(error) => {
                output::error(&error.within(app));
                failed.push(app.as_str());
            }
            Ok(()) => {}
        }
    }
    refresh_registries(&machine, &[names.clone(), vec![AppName::one_shot()]].concat())?;
    if failed.is_empty() {
        Ok(())
    } else {
        Err(Error::new(format!("not updated: {}", failed.join(", "))))
    }
}

/// Learns anew what `@packages` stands for, if one of `apps` has it here.
fn refresh_registries(machine: &Machine, apps: &[AppName]) -> Result<()> {
    for app in apps {
        let subject = Subject::named(&machine.dirs, app);
        if let Ok(policy) =
            subject.and_then(|subject| policy_here(machine, &subject, Layer::default()))
            && learn_registries(&machine.dirs, &policy, true, &output::notice)?
        {
            break;
        }
    }
    Ok(())
}

fn update(machine: &Machine, name: &AppName, yes: bool) -> Result<()> {
    let old = Installed::load(&machine.dirs, name)?;
    let candidate = Installed::candidate(
        name.clone(),
        newest_manifest(machine, &old)?,
        old.record.provenance.clone(),
    );
    let mut new = Proposal::new(machine, candidate)?;
    accept_widening(machine, &old, &new, yes)?;

    new.find_update(&old, &Meter::new())?;
    new.passed_over.iter().for_each(|why| output::notice(why));
    if !new.app.is_same_version(&old) {
        new.commit()?;
        output::say(&format!(
            "Updated {name}: {}. To go back: appbox update {name} --rollback",
            change(&old, &new.app)
        ));
    } else if let Some(fetched) = &old.record.fetched {
        output::say(&format!("{name} is up to date ({}).", fetched.version));
    } else {
        output::say(&format!(
            "{name} is up to date. Its program is the host's, which appbox leaves alone."
        ));
    }
    Ok(())
}

fn newest_manifest(machine: &Machine, app: &Installed) -> Result<Manifest> {
    let newest = match &app.record.provenance {
        Some(Provenance::Catalogue(entry)) => Manifest::from_catalogue(entry.as_str()),
        Some(Provenance::File(file)) if file.exists() => {
            Some(machine.resolve_trusted(file).and_then(|file| Manifest::read(&file.real)))
        }
        Some(Provenance::File(file)) => {
            output::say(&format!(
                "{} is gone, so {} keeps its manifest.",
                machine.dirs.short(file),
                app.name
            ));
            None
        }
        None => None,
    };
    newest.unwrap_or_else(|| Ok(app.manifest.clone()))
}

fn roll_back(machine: &Machine, name: &AppName, yes: bool) -> Result<()> {
    let current = Installed::load(&machine.dirs, name)?;
    let previous = Installed::load_previous(&machine.dirs, name)?
        .ok_or_else(|| Error::new(format!("{name} has no previous version")))?;
    let mut previous = Proposal::new(machine, previous)?;
    accept_widening(machine, &current, &previous, yes)?;
    let _held = previous
        .app
        .record
        .fetched
        .as_ref()
        .map(|fetched| fetched.hold(&machine.dirs))
        .transpose()?;
    previous.commit()?;
    output::say(&format!(
        "Rolled {name} back: {}. Its home is as it was.",
        change(&current, &previous.app)
    ));
    Ok(())
}

fn accept_widening(
    machine: &Machine,
    old: &Installed,
    new: &Proposal<'_>,
    yes: bool,
) -> Result<()> {
    let before = policy_of(machine, &Subject::App(old.clone().into()), Layer::default())?;
    let suspect = match &new.app.record.provenance {
        Some(Provenance::File(file)) => {
            Some(file).filter(|file| !machine.is_out_of_boxes_reach(file))
        }
        _ => None,
    };
    let widenings = new.policy.widenings(&before, suspect.is_some());
    if widenings.is_empty() {
        return Ok(());
    }
    output::say(&format!(
        "With this manifest, {} may newly:\n  {}",
        old.name,
        widenings.join("\n  ")
    ));
    if let Some(file) = suspect {
        output::notice(&format!(
            "{} is where a box has been able to write, so an app may have made this change",
            machine.dirs.short(file)
        ));
    }
    output::confirm(&format!("Allow {} that?", old.name), yes)
}

fn change(old: &Installed, new: &Installed) -> String {
    let version = |app: &Installed| {
        app.record.fetched.as_ref().map_or("the host's program".into(), |fetched| {
            match fetched.own_interpreter {
                Some(_) => format!("{} with its own interpreter", fetched.version),
                None => fetched.version.clone(),
            }
        })
    };
    let program = (old.record.fetched != new.record.fetched)
        .then(|| format!("from {} to {}", version(old), version(new)));
    let manifest =
        (old.manifest.source.text != new.manifest.source.text).then(|| "another manifest".into());
    program.into_iter().chain(manifest).collect::<Vec<_>>().join(", and ")
}
