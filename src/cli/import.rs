//! `import`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::progress::Meter;
use super::proposal::{present, say_what_remains};
use super::{homes, output};
use crate::archive::Limits;
use crate::dirs::Dirs;
use crate::error::{Context, Error, Result};
use crate::install::Proposal;
use crate::launch::Override;
use crate::machine::Machine;
use crate::manifest::{HomeMode, Size};
use crate::names::{AppName, HomeName};
use crate::policy::Policy;
use crate::store::shared::{Pair, Parts};
use crate::store::{Automatic, Export, Home, Installed, Replaced, RunningBox};
use crate::text::shown;
use crate::tree;

#[derive(clap::Args)]
pub struct Args {
    /// What `export` wrote; or - for standard input
    file: PathBuf,
    /// Install it under another name, with a home of its own
    #[arg(long = "as", value_name = "NAME")]
    name: Option<AppName>,
    /// Make its home this project's own, and not the app's main one
    #[arg(long)]
    here: bool,
    /// Accept the permissions without being asked
    #[arg(short, long)]
    yes: bool,
    /// Refuse an archive that unpacks to more than this [default: 16G]
    #[arg(long, value_name = "SIZE")]
    max_size: Option<Size>,
}

pub fn run(dirs: &Dirs, args: &Args) -> Result<()> {
    let in_file = |error: Error| error.within(format!("cannot import {}", shown(&args.file)));
    let export = open(&args.file).and_then(Export::open).map_err(in_file)?;
    let name = args.name.clone().unwrap_or(export.name.clone());
    let machine = Machine::survey(dirs)?;
    let candidate =
        Installed::candidate(name.clone(), export.manifest.clone(), export.provenance.clone());
    let mut proposal = Proposal::new(&machine, candidate)?;
    proposal.find_program()?;
    RunningBox::refuse_any_of(dirs, &name)?;
    let names =
        homes_to_replace(&machine, &proposal.policy, &export, args.here).map_err(in_file)?;
    let owner = homes::owner_of(dirs, &names);
    let exists = Home::was_made(dirs, &HomeName::main(&name)) || Installed::exists(dirs, &name);
    let question = match exists {
        true => format!(
            "Replace the manifest and home of your {owner}? (`--as NAME` would put this beside it.)"
        ),
        false => format!("Import {owner}?"),
    };
    present(&proposal, &question, args.yes)?;
    proposal.fetch_if_missing(&Meter::new())?;

    let before = Installed::load(dirs, &name).ok();
    // Before the home changes, since this is what a full disk could stop.
    let staged = proposal.app.stage(dirs)?;
    let mut replaced = Replaced::default();
    if proposal.policy.home != HomeMode::Tmpfs {
        let limits = Limits {
            bytes: args.max_size.map_or(Limits::USUAL.bytes, |size| size.0),
            ..Limits::USUAL
        };
        replaced = replace_homes(dirs, &proposal.policy, &names, export, limits, &in_file)?;
    } else if export.has_home() {
        output::notice(&format!(
            "{name} keeps no home here, so the one in the archive is not unpacked"
        ));
    }
    let committed = proposal.commit_staged(staged);
    if committed.is_ok() {
        output::say(&format!("Imported {owner}."));
    }
    homes::say_how_to_undo(dirs, &name, &replaced, false);
    committed?;
    if names.iter().any(|it| it.project.is_some()) && proposal.policy.home == HomeMode::Persistent {
        output::say(&format!(
            "For a project to use its own home: appbox override {name} --home project"
        ));
    }
    if before.is_some_and(|before| !before.is_same_version(&proposal.app)) {
        output::say(&format!("To get your manifest back: appbox update {name} --rollback"));
    }
    say_what_remains(&proposal);
    Ok(())
}

/// The first is for the archive's `home/`.
fn homes_to_replace(
    machine: &Machine,
    policy: &Policy,
    export: &Export,
    is_here: bool,
) -> Result<Vec<HomeName>> {
    let app = &policy.app;
    if is_here && !export.projects.is_empty() {
        return Err(Error::new("it has several homes").hint("leave --here out"));
    } else if is_here {
        return Ok(vec![HomeName::new(app, Some(&Override::here(machine, app)?))]);
    } else if export.is_of_project && policy.home == HomeMode::Project {
        return Err(
            Error::new("it has one project's home").hint("import it in that project, with --here")
        );
    }
    let mut names = vec![HomeName::main(app)];
    for project in &export.projects {
        let name = HomeName::new(app, Some(&machine.home.real.join(project)));
        if names.contains(&name) {
            return Err(Error::new("it has two homes for one project"));
        }
        names.push(name);
    }
    Ok(names)
}

/// All of the archive is unpacked before any home changes.
fn replace_homes(
    dirs: &Dirs,
    policy: &Policy,
    names: &[HomeName],
    export: Export,
    limits: Limits,
    in_file: &dyn Fn(Error) -> Error,
) -> Result<Replaced> {
    let (app, homes) = (&policy.app, homes::lock_to_replace(dirs, names)?);
    // By the manifest that is there: the archive has no say in what is lost.
    let (why, caches) = (Automatic::new(dirs, names, "import"), homes::caches(dirs, app));
    let (aside, mut replaced) =
        (format!(".appbox-projects-{}", Timestamp::now()), Replaced::default());
    let mut is_unpacked = false;
    let chosen: Vec<&Home> = homes.chosen().collect();
    let outcome = chosen[0].replace(Some(&why), &caches, |new| {
        tree::despite_modes(|| export.unpack_home(new, aside.as_ref(), limits)).map_err(in_file)?;
        is_unpacked = true;
        for (number, home) in chosen[1..].iter().enumerate() {
            let place = Path::new(&aside).join(number.to_string());
            let copy = |own: &File| match tree::open_below(new, &place, OFlags::DIRECTORY) {
                // An empty home has no member.
                Err(Errno::NOENT) => Ok(()),
                opened => tree::copy_tree(opened.context("it is damaged")?, own, |_| true),
            };
            replaced
                .add(home.replace(Some(&why), &caches, |own| tree::despite_modes(|| copy(own)))?);
        }
        tree::remove_path(&tree::path_of(new).join(&aside))
    });
    if outcome.is_err() && (!is_unpacked || homes.main.is_new) {
        for home in homes.of_projects.into_iter().chain([homes.main]).filter(|home| home.is_new) {
            home.delete_leaving_snapshots()?;
        }
    } else if outcome.is_ok() && homes.main.is_new && names[0].project.is_some() {
        // The app has no settings yet but these.
        tree::despite_modes(|| Pair::lock(&homes.main, chosen[0])?.unite(&Parts::of(policy)))?;
    }
    replaced.add(outcome?);
    Ok(replaced)
}

/// An archive, or for `-` standard input.
pub fn open(path: &Path) -> Result<Box<dyn Read>> {
    if path.as_os_str() == "-" {
        return Ok(Box::new(std::io::stdin()));
    }
    // Without waiting for a FIFO that has no writer.
    let flags = OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file =
        rustix::fs::open(path, flags, rustix::fs::Mode::empty()).context("cannot open it")?;
    rustix::fs::fcntl_setfl(&file, OFlags::empty()).context("cannot open it")?;
    if tree::type_of(&file) == Ok(rustix::fs::FileType::Directory) {
        return Err(Error::new("it is a directory").hint("name the file that `export` wrote"));
    }
    Ok(Box::new(File::from(file)))
}
