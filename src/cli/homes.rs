//! What the commands that work on a home share.

use std::path::PathBuf;

use super::{flags, output};
use crate::dirs::Dirs;
use crate::error::{Error, Result};
use crate::launch::{Override, Subject, policy_here, policy_of};
use crate::machine::{Machine, resolve};
use crate::manifest::{HomeMode, Layer};
use crate::names::{AppName, HomeName};
use crate::policy::{Policy, ProjectPolicy};
use crate::project::Project;
use crate::store::{
    Home, Homes, Installed, Replaced, RunningBox, Snapshot, Use, hidden_login, markers,
};
use crate::text::{counted, some_of};

pub const MAX_NAMED: usize = 10;

/// Which of an app's homes a command is for.
#[derive(clap::Args)]
pub struct Which {
    /// Only this project's own home, of an app that has one for each
    #[arg(long)]
    here: bool,
    /// The same for the project at DIR, which may be gone
    #[arg(long, value_name = "DIR", conflicts_with = "here")]
    project: Option<PathBuf>,
}

impl Which {
    pub fn is_one_project(&self) -> bool {
        self.here || self.project.is_some()
    }

    /// By its main work tree.
    pub fn project(&self, dirs: &Dirs, app: &AppName) -> Result<Option<PathBuf>> {
        if !self.is_one_project() {
            return Ok(None);
        }
        let machine = Machine::survey(dirs)?;
        let Some(dir) = &self.project else { return Override::here(&machine, app).map(Some) };
        let dir = flags::path(dirs, dir.as_ref())?;
        let typed = machine.expansions().expand(&dir)?;
        let named = ProjectPolicy { dir: Some(dir), ..ProjectPolicy::default() };
        let real = || resolve(&typed).map_or(typed.clone(), |resolved| resolved.real);
        Ok(Some(Project::main_work_tree(&machine, &named).unwrap_or_else(real)))
    }

    /// There is at least one, and the main home comes first if it is among them.
    pub fn homes(&self, dirs: &Dirs, app: &AppName) -> Result<Vec<HomeName>> {
        let Some(project) = self.project(dirs, app)? else {
            return Ok(markers::homes_of(dirs, app));
        };
        let name = HomeName::new(app, Some(&project));
        if !Home::was_made(dirs, &name) {
            require_home(dirs, app)?;
            return Err(Error::new(format!(
                "{app} has no home of its own for {}",
                dirs.short(&project)
            ))
            .hint("`appbox list` shows those that it has; a run with `--home project` makes one"));
        }
        if self.here
            && policy_in_use(dirs, app).is_ok_and(|policy| policy.home != HomeMode::Project)
        {
            output::notice(&format!(
                "this is about the project's own home, which {app} uses only with `--home project`"
            ));
        }
        Ok(vec![name])
    }
}

pub fn installed_policy(dirs: &Dirs, app: &AppName) -> Result<(Installed, Policy)> {
    let installed = Installed::load(dirs, app)?;
    let policy = policy_of(
        &Machine::survey(dirs)?,
        &Subject::App(installed.clone().into()),
        Layer::default(),
    )?;
    Ok((installed, policy))
}

/// That of a launch from here.
fn policy_in_use(dirs: &Dirs, app: &AppName) -> Result<Policy> {
    policy_here(&Machine::survey(dirs)?, &Subject::installed(dirs, app)?, Layer::default())
}

/// None, for a home that has outlived its manifest.
pub fn caches(dirs: &Dirs, app: &AppName) -> Vec<PathBuf> {
    installed_policy(dirs, app).map(|(_, policy)| policy.cache_paths()).unwrap_or_default()
}

/// A home outlives its app's install, and one that is installed may keep none.
pub fn require_home(dirs: &Dirs, app: &AppName) -> Result<()> {
    if Home::was_made(dirs, &HomeName::main(app)) {
        return Ok(());
    }
    Installed::load(dirs, app)?;
    Err(keeps_no_home(app))
}

pub fn keeps_no_home(app: &AppName) -> Error {
    Error::new(format!("{app} keeps no home")).hint("its manifest says `mode = \"tmpfs\"`")
}

/// For copying them as they are.
pub fn lock_to_read(dirs: &Dirs, names: &[HomeName]) -> Result<Homes> {
    if let Some(name) = names.iter().find(|name| Home::has_vanished(dirs, name)) {
        return Err(Home::vanished(dirs, name));
    }
    let (homes, app) = (Homes::open(dirs, names, Use::Shared)?, &names[0].app);
    if RunningBox::any_of(dirs, app) {
        output::notice(&format!(
            "{app} is running, so a file that it is writing may be caught half-way"
        ));
    }
    Ok(homes)
}

pub fn lock_to_replace(dirs: &Dirs, names: &[HomeName]) -> Result<Homes> {
    try_to_hide_login(dirs, &names[0].app);
    let homes = Homes::open(dirs, names, Use::Exclusive)?;
    homes.about_vanished().for_each(|notice| output::notice(&notice));
    Ok(homes)
}

/// Does what the app's next launch would, so that no copy of a home gets a token that is to be hidden.
pub fn hide_login_if_wanted(dirs: &Dirs, app: &AppName) -> Result<()> {
    let Ok(policy) = policy_in_use(dirs, app) else { return Ok(()) };
    let mut names = markers::homes_of(dirs, app);
    names.retain(|name| Home::was_made(dirs, name) && !Home::has_vanished(dirs, name));
    if names.first() != Some(&HomeName::main(app)) {
        return Ok(());
    }
    let mut notices = Vec::new();
    if hidden_login::is_hidden(dirs, app) {
        let homes = Homes::open(dirs, &names, Use::Shared)?;
        homes.sync(&policy)?;
        notices = hidden_login::move_out(&policy, &homes)?;
    } else if policy.hides_login() {
        notices = hidden_login::switch(dirs, &policy)?;
    }
    notices.iter().for_each(|notice| output::notice(notice));
    Ok(())
}

/// The same before homes become a snapshot. One that cannot be read must still be replaced.
pub fn try_to_hide_login(dirs: &Dirs, app: &AppName) {
    if let Err(error) = hide_login_if_wanted(dirs, app) {
        output::notice(&error.within("a token may stay in the home's snapshot").message);
    }
}

/// That the app is running is said before the question.
pub fn agree(
    dirs: &Dirs,
    names: &[HomeName],
    question: &str,
    keeps_snapshot: bool,
    yes: bool,
) -> Result<()> {
    if !yes && !Home::has_vanished(dirs, &names[0]) {
        drop(Home::open(dirs, &names[0], Use::Exclusive)?);
    }
    let oldest = names.iter().filter_map(|name| Snapshot::next_to_expire(dirs, name));
    let oldest: Vec<String> = oldest.map(|snapshot| name_of(dirs, &snapshot)).collect();
    let cost = (keeps_snapshot && !oldest.is_empty()).then(|| {
        format!(" (Its oldest automatic snapshot, {}, then expires.)", some_of(&oldest, MAX_NAMED))
    });
    output::confirm(&format!("{question}{}", cost.unwrap_or_default()), yes)
}

fn name_of(dirs: &Dirs, snapshot: &Snapshot) -> String {
    let place = snapshot.of.project.as_ref().map(|project| format!(" for {}", dirs.short(project)));
    format!("{}{}", snapshot.name, place.unwrap_or_default())
}

/// As in "the history of …".
pub fn owner_of(dirs: &Dirs, names: &[HomeName]) -> String {
    let projects = names.iter().filter(|name| name.project.is_some()).count();
    match names {
        [name] => dirs.owner_of(name),
        _ => format!("{} and its homes for {}", names[0].app, counted(projects, "project")),
    }
}

pub fn say_how_to_undo(
    dirs: &Dirs,
    app: &AppName,
    Replaced { kept, expired }: &Replaced,
    has_new_login: bool,
) {
    let flag = if has_new_login { " --with-login" } else { "" };
    if let Some(name) = kept {
        output::say(&format!(
            "Its home as it was is kept in a snapshot. To undo: appbox restore {app} {name}{flag}"
        ));
    }
    for snapshot in expired {
        let name = name_of(dirs, snapshot);
        output::say(&format!("Its oldest automatic snapshot, {name}, has expired."));
    }
}
