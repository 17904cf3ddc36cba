//! `install`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::output;
use crate::desktop::{self, Reach, Shell};
use crate::dirs::Dirs;
use crate::error::{Error, Result};
use crate::host::{Host, Program, is_runnable};
use crate::launch::{Subject, check_policy, policy_of};
use crate::manifest::{HomeMode, Layer, Manifest};
use crate::names::AppName;
use crate::policy::Policy;
use crate::store::{Home, Installed, Use};
use crate::text::{nearest, shown};

#[derive(clap::Args)]
pub struct Args {
    /// An app of the catalogue, or a manifest of your own
    #[arg(value_name = "APP|FILE.toml")]
    source: OsString,
    /// Install it under another name, with a home of its own
    #[arg(long = "as", value_name = "NAME")]
    name: Option<AppName>,
    /// Accept the permissions without being asked
    #[arg(short, long)]
    yes: bool,
}

pub fn run(dirs: &Dirs, args: &Args) -> Result<()> {
    let (manifest, manifest_file) = find_manifest(&args.source)?;
    let name = args.name.clone().unwrap_or(manifest.name.clone());
    name.check_installable()?;
    let host = Host::survey(dirs)?;
    let previous = Installed::load(dirs, &name).ok();
    let candidate = Installed { name: name.clone(), manifest, manifest_file, program: None };
    let policy = policy_of(&host, &Subject::App(candidate.clone().into()), Layer::default())?;
    check_policy(&host, &policy, Some(&candidate.manifest.source))?;
    let program = find_program(&host, &policy, previous.as_ref())?;
    Home::check_free_or_ours(dirs, &name)?;
    desktop::check_free_or_ours(dirs, &name)?;

    let mut lines = vec![("Program", super::info::command_line(dirs, &program, &policy))];
    lines.extend(policy.permissions());
    output::say(&format!("{}\n{}", super::info::title(&policy), output::topics(&lines)));
    let verb = if Installed::exists(dirs, &name) { "Reinstall" } else { "Install" };
    output::confirm(&format!("{verb} {name}?"), args.yes)?;

    if policy.home == HomeMode::Persistent {
        Home::open(dirs, &name, Use::Shared)?;
    }
    Installed::save(dirs, &name, &candidate.manifest, program)?;
    desktop::install(&host, &name, policy.summary.as_deref())?;
    output::say(&format!("Installed {name}."));
    output::say(&outcome_of_typing(&host, &name));
    Ok(())
}

/// A bare name is never a file, which a project could supply to pass for the catalogue's entry.
fn find_manifest(source: &OsString) -> Result<(Manifest, PathBuf)> {
    let Some(name) = source.to_str().filter(|text| !text.contains(['/', '.'])) else {
        return Ok((Manifest::read(source.as_ref())?, source.into()));
    };
    let manifest = Manifest::from_catalogue(name).ok_or_else(|| {
        let names: Vec<&str> = Manifest::catalogue_names().collect();
        let hint = match nearest(name, names.iter().copied()) {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!(
                "it has {}; for another program write a manifest, and install that file",
                names.join(", ")
            ),
        };
        Error::new(format!("the catalogue has no `{}`", shown(name))).hint(hint)
    })??;
    let file = manifest.source.name.clone().into();
    Ok((manifest, file))
}

fn find_program(host: &Host, policy: &Policy, previous: Option<&Installed>) -> Result<PathBuf> {
    let name = policy.command.first().map_or("", String::as_str);
    let accepted = previous.and_then(|previous| previous.program.clone());
    // The user is shown the outcome, so here one that a box could have written will do as well.
    let searches = [Program::OfApp { accepted: None }, Program::Named, Program::OfApp { accepted }];
    let found = searches
        .iter()
        .find_map(|search| host.find_program(name.as_ref(), search).transpose())
        .transpose()?;
    let is_relative = name.contains('/') && !name.starts_with(['/', '~', '$']);
    match found.filter(|path| is_runnable(path) && !host.is_own(path)) {
        _ if is_relative => Err(Error::new(format!(
            "the command `{}` would be another file in each directory",
            shown(name)
        ))
        .hint("start it with `/` or `~/`, or give just the name of a program on PATH")),
        Some(path) => Ok(path),
        None if name.contains(' ') => {
            Err(Error::new(format!("there is no program called `{}`", shown(name)))
                .hint("give each argument a string of its own: [\"demo\", \"--flag\"]"))
        }
        None if Path::new(name).iter().count() > 1 => {
            Err(Error::new(format!("{} is not a program that appbox can run", shown(name)))
                .hint("check the path, and that the file is executable"))
        }
        None => Err(Error::new(format!("`{}` is not on PATH", shown(name)))
            .hint("install the program first; appbox wraps the one that it finds")),
    }
}

fn outcome_of_typing(host: &Host, name: &AppName) -> String {
    let cure = Shell::of_user().cure(host);
    match desktop::reach(host, name) {
        Reach::Shim if host.programs_named(name.as_str().as_ref()).next().is_some() => {
            format!(
                "Typing `{name}` now runs it in its box. In a shell that has run it before, first: hash -r"
            )
        }
        Reach::Shim => format!("Typing `{name}` now runs it in its box."),
        Reach::Shadowed(first) => {
            format!(
                "Typing `{name}` still runs {}, NOT in a box: it comes before the shim on PATH. To fix that:\n  {cure}",
                shown(first)
            )
        }
        Reach::Nothing => format!(
            "Typing `{name}` does not reach the shim yet: its directory is not on PATH. To fix that:\n  {cure}"
        ),
    }
}
