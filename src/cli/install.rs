//! `install`.

use std::ffi::OsString;

use super::progress::Meter;
use super::proposal::{present, present_with_presets, say_what_remains};
use super::{adopt, output, r#override};
use crate::dirs::Dirs;
use crate::error::{Error, ErrorKind, Result};
use crate::install::Proposal;
use crate::launch::{Change, Override, learn_registries};
use crate::machine::Machine;
use crate::manifest::{Layer, Manifest, NetworkMode, Preset, ProjectAccess};
use crate::names::{AppName, HomeName};
use crate::store::{Home, Installed, OverrideCopies, Provenance};
use crate::text::{nearest, shown, shown_word};

#[derive(clap::Args)]
pub struct Args {
    /// Apps of the catalogue, or manifests of your own
    #[arg(value_name = "APP|FILE.toml", required = true)]
    sources: Vec<OsString>,
    /// Install it under another name, with a home of its own
    #[arg(long = "as", value_name = "NAME")]
    name: Option<AppName>,
    /// Start that profile with copies of the overrides that you have for APP
    #[arg(long, value_name = "APP", requires = "name")]
    from: Option<AppName>,
    /// strict (only what the manifest asks for), or work (also packages, asking, commits, signing, pushes, checkpoints, pasting and your settings)
    #[arg(long, value_name = "NAME")]
    preset: Option<Preset>,
    /// Accept the permissions without being asked
    #[arg(short, long)]
    yes: bool,
    /// Bring copies of your settings for the app, without being asked
    #[arg(long)]
    with_settings: bool,
    /// Fetch the program even if this machine has one
    #[arg(long)]
    fetch: bool,
}

type Found = (Manifest, Option<Provenance>);

pub fn run(dirs: &Dirs, args: &Args) -> Result<()> {
    if args.sources.len() > 1 && args.name.is_some() {
        return Err(Error::new("--as names one app, and several are given").kind(ErrorKind::Usage));
    }
    // A mistake in the last name is found before the first app is installed.
    let mut found: Vec<(&OsString, Found)> = Vec::new();
    for source in &args.sources {
        let (manifest, provenance) = find_manifest(dirs, source)?;
        match found.iter().find(|(_, (earlier, _))| earlier.name == manifest.name) {
            None => found.push((source, (manifest, provenance))),
            Some((earlier, _)) if *earlier == source => {}
            Some((earlier, _)) => {
                let why = format!(
                    "{} and {} are both called {}",
                    shown(earlier),
                    shown(source),
                    manifest.name
                );
                return Err(Error::new(why).hint("install one of them by itself, with `--as NAME`"));
            }
        }
    }
    let (is_alone, mut failed) = (found.len() == 1, Vec::new());
    for (source, app) in found {
        let name = app.0.name.to_string();
        match install(dirs, args, source, app) {
            Err(error) if is_alone || error.kind == ErrorKind::Interrupted => return Err(error),
            Err(error) => {
                output::error(&error.within(&name));
                failed.push(name);
            }
            Ok(()) => {}
        }
    }
    if failed.is_empty() {
        Ok(())
    } else {
        Err(Error::new(format!("not installed: {}", failed.join(", "))))
    }
}

fn install(
    dirs: &Dirs,
    args: &Args,
    source: &OsString,
    (manifest, provenance): Found,
) -> Result<()> {
    let name = args.name.clone().unwrap_or(manifest.name.clone());
    let before = Installed::load(dirs, &name).ok();
    let mut candidate = Installed::candidate(name.clone(), manifest, provenance);
    // From its own installed manifest, it still comes from where that came from.
    let is_own = |before: &Installed| {
        before.manifest_file.canonicalize().ok() == std::fs::canonicalize(source).ok()
    };
    if let Some(before) = before.filter(is_own) {
        candidate.record.provenance = before.record.provenance;
    }
    let machine = Machine::survey(dirs)?;
    let copies =
        args.from.as_ref().map(|from| OverrideCopies::new(dirs, from, &name)).transpose()?;
    let mut proposal = Proposal::new(&machine, candidate)?;
    if let Some(copies) = &copies {
        proposal.start_from(copies.for_all_projects()?)?;
        for file in copies.for_single_projects() {
            output::say(&format!(
                "For one project alone, it also gets a copy of {}.",
                dirs.short(file)
            ));
        }
    }
    match args.fetch {
        false => proposal.find_program()?,
        true if proposal.policy.sources.is_empty() => {
            return Err(Error::new(format!(
                "the manifest of {name} has no [[source]] to fetch from"
            ))
            .hint("leave --fetch out"));
        }
        true => {}
    }
    let verb = if Installed::exists(dirs, &name) { "Reinstall" } else { "Install" };
    let is_first = !Installed::exists(dirs, &name) && !Home::was_made(dirs, &HomeName::main(&name));
    let had_work = proposal.policy.preset == Preset::Work;
    let preset = agree(&mut proposal, args, &format!("{verb} {name}?"), is_first)?;

    proposal.fetch_if_missing(&Meter::new())?;
    copies.iter().try_for_each(OverrideCopies::write)?;
    proposal.commit()?;
    let version =
        proposal.app.record.fetched.as_ref().map(|fetched| format!(" {}", fetched.version));
    output::say(&format!("Installed {name}{}.", version.unwrap_or_default()));
    if preset.is_some() {
        let (chosen, mut changes) = (Override::of(dirs, &name, None)?, Layer::default());
        changes.preset = preset;
        chosen.save(&machine, &changes, false)?;
        r#override::report(&chosen.tell_boxes(dirs, &Change::default()));
    }
    let has_work = proposal.policy.preset == Preset::Work;
    let wants_settings = args.with_settings || (has_work && (is_first || !had_work));
    let mut brought = Ok(());
    if is_first || wants_settings {
        brought = adopt::offer(dirs, &proposal.policy, wants_settings, !args.yes)
            .map_err(|error| error.within("your settings are not brought"));
    }
    if let Err(error) = learn_registries(dirs, &proposal.policy, false, &output::notice) {
        output::notice(&error.to_string());
    }
    say_what_remains(&proposal);
    match brought {
        Err(error) if !args.with_settings => output::notice(&error.to_string()),
        brought => brought?,
    }
    Ok(())
}

/// Fails unless the user agrees. Returns the preset that they have chosen, which `proposal` then has.
fn agree(
    proposal: &mut Proposal<'_>,
    args: &Args,
    question: &str,
    is_first: bool,
) -> Result<Option<Preset>> {
    let policy = &proposal.policy;
    let could_work = policy.preset == Preset::Strict
        && policy.project.access != ProjectAccess::None
        && policy.network.value == NetworkMode::Proxy
        && !policy.desktop.is_graphical;
    if args.preset.is_none() && is_first && could_work && !args.yes && output::can_ask() {
        if !present_with_presets(proposal, question)? {
            return Ok(None);
        }
        proposal.policy = proposal.policy_with(Preset::Work)?;
        return Ok(Some(Preset::Work));
    }
    if let Some(preset) = args.preset {
        proposal.policy = proposal.policy_with(preset)?;
    }
    present(proposal, question, args.yes).map(|()| args.preset)
}

/// A bare name is never a file, which a project could supply to pass for the catalogue's entry.
fn find_manifest(dirs: &Dirs, source: &OsString) -> Result<Found> {
    let Some(name) = source.to_str().filter(|text| !text.contains(['/', '.'])) else {
        // What /dev/stdin leads to is another file each time.
        let file = std::path::absolute(source)
            .ok()
            .filter(|file| !file.starts_with("/dev") && !file.starts_with("/proc"));
        return Ok((Manifest::read(source.as_ref())?, file.map(Provenance::File)));
    };
    let manifest = Manifest::from_catalogue(name).ok_or_else(|| {
        let names: Vec<&str> = Manifest::catalogue_names().collect();
        let installed = name.parse().and_then(|name| Installed::load(dirs, &name));
        let hint = match (installed, nearest(name, names.iter().copied())) {
            (Ok(app), _) => format!(
                "for the app that you have, name its manifest: {}",
                shown_word(app.manifest_file)
            ),
            (_, Some(near)) => format!("did you mean `{near}`?"),
            (_, None) => format!(
                "it has {}; for another program write a manifest, and install that file",
                names.join(", ")
            ),
        };
        Error::new(format!("the catalogue has no `{}`", shown(name))).hint(hint)
    })??;
    let provenance = Provenance::Catalogue(manifest.name.clone());
    Ok((manifest, Some(provenance)))
}
