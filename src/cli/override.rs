//! `override`.

use super::boxes::id_of;
use super::flags::Flags;
use super::output;
use crate::dirs::Dirs;
use crate::error::{Error, ErrorKind, Result};
use crate::launch::{Change, Override, Subject, Told, anchor_patterns};
use crate::machine::Machine;
use crate::manifest::{HomeMode, Layer, Preset, Source, parse_override};
use crate::names::AppName;
use crate::store::{self, hidden_login, markers};
use crate::text::shown;

#[derive(clap::Args)]
pub struct Args {
    /// An installed app, `global` for all, or `exec` for one-shot boxes
    #[arg(value_name = "APP|global")]
    app: AppName,
    /// Only for this project and its worktrees
    #[arg(long)]
    here: bool,
    /// Print the override
    #[arg(long)]
    show: bool,
    /// Remove the override, before adding any flags
    #[arg(long)]
    reset: bool,
    /// Print it as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: Flags,
}

/// Says what each running box has made of a change.
pub fn report(told: &[Told]) {
    for Told { running, outcome } in told {
        let id = id_of(running).map(|id| format!(" {id}")).unwrap_or_default();
        let place = running
            .listing
            .project
            .as_ref()
            .map(|it| format!(" in {}", shown(it)))
            .unwrap_or_default();
        for line in outcome.clone().unwrap_or_else(|error| vec![error.to_string()]) {
            output::notice(&format!(
                "the running box{id} of {}{place}: {line}",
                running.listing.app
            ));
        }
    }
}

pub fn run(dirs: &Dirs, args: Args) -> Result<()> {
    let has_flags = args.flags != Flags::default();
    let project =
        args.here.then(|| Override::here(&Machine::survey(dirs)?, &args.app)).transpose()?;
    let file = Override::file_of(dirs, &args.app, project.as_ref());
    let place = project.as_ref().map(|it| format!(" for {}", dirs.short(it))).unwrap_or_default();
    // An override outlives its app, and must still be seen and removed.
    let chosen = match Override::of(dirs, &args.app, project) {
        Err(_) if !has_flags && file.exists() => None,
        chosen => Some(chosen?),
    };
    if let Some(chosen) = chosen.as_ref().filter(|_| has_flags) {
        save(dirs, chosen, args.flags.into_layer(dirs)?, args.reset, &place)?;
    } else if args.reset {
        match &chosen {
            Some(chosen) => {
                chosen.remove(dirs)?;
                report(&chosen.tell_boxes(dirs, &Change::default()));
            }
            None => store::remove_override(&file)?,
        }
        output::say(&format!("{} has no override{place} now.", args.app));
    }
    if !args.here && !has_flags && !args.json {
        let others = store::project_overrides_of(dirs, &args.app);
        for file in others {
            output::say(&format!("For one project alone, it has {}.", dirs.short(&file)));
        }
    }
    if !(args.show || args.json) && (has_flags || args.reset) {
        return Ok(());
    }

    let source = Source::read(&file)?;
    match source {
        Some(source) if args.json => {
            output::json(&parse_override(&source).and_then(|_| source.parse::<toml::Table>())?)
        }
        None if args.json => output::json(&toml::Table::new()),
        Some(source) => output::line(source.text.replace('\t', "    ").trim_end()),
        None => {
            output::say(&format!("{} has no override{place}.", args.app));
            Ok(())
        }
    }
}

fn save(
    dirs: &Dirs,
    chosen: &Override,
    mut changes: Layer,
    afresh: bool,
    place: &str,
) -> Result<()> {
    let machine = Machine::survey(dirs)?;
    anchor_patterns(&machine, &chosen.subject, &mut changes)?;
    if changes.command.is_some() && matches!(chosen.subject, Subject::OneShot) {
        return Err(Error::new("--command is for one installed app").kind(ErrorKind::Usage));
    }
    let is_for_app = matches!(chosen.subject, Subject::App(_));
    if changes.home.hide_login == Some(true) && is_for_app {
        chosen.policy_as_saved(&machine)?.check_can_hide_login()?;
    }
    chosen.save(&machine, &changes, afresh)?;
    output::say(&format!("Saved{place} in {}.", dirs.short(&chosen.file)));
    if changes.home.hide_login.is_some() {
        switch_login(&machine, chosen)?;
    }
    match changes.home.mode.filter(|_| is_for_app) {
        Some(HomeMode::Project) => output::say(
            "A project's home starts with the app's login and settings. Its history so far stays in its main home, for `--home persistent`.",
        ),
        Some(HomeMode::Persistent) if markers::homes_of(dirs, &chosen.subject.name()).len() > 1 => {
            output::say(
                "The homes of its projects stay, with their history. `appbox list` shows them.",
            )
        }
        _ => {}
    }
    if changes.preset == Some(Preset::Work) {
        let policy = chosen.policy_with(&machine, &changes)?;
        if policy.home != HomeMode::Tmpfs && !policy.settings.is_empty() {
            output::say(&format!(
                "Its home stays as it is. To bring your settings: appbox adopt {}",
                policy.app
            ));
        }
    }
    report(&chosen.tell_boxes(dirs, &Change { network: changes.network, is_once: false }));
    Ok(())
}

/// For one app in all projects, this does not wait for its next launch.
fn switch_login(machine: &Machine, chosen: &Override) -> Result<()> {
    let policy = chosen.policy_as_saved(machine)?;
    if policy.hide_login {
        output::say(
            "Hiding a login has been tried only against a mock. Check that your provider's terms allow it.",
        );
    }
    let Subject::App(_) = chosen.subject else {
        output::say(
            "It holds from each app's next launch, where `appbox info APP` has a hidden login.",
        );
        return Ok(());
    };
    if chosen.project.is_some() {
        output::say(
            "All projects share the login, so a run with the other setting moves it, and cannot go beside one with this.",
        );
    }
    if chosen.project.is_some() || policy.home == HomeMode::Tmpfs {
        return Ok(());
    }
    match hidden_login::switch(&machine.dirs, &policy) {
        Ok(notices) => notices.iter().for_each(|notice| output::notice(notice)),
        Err(error) => {
            output::notice(&error.to_string());
            output::say("Its next launch tries again, and does not start unless that works.");
        }
    }
    Ok(())
}
