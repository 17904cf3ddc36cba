//! An app on its way to being installed, as `install`, `update` and `import` share it.

use std::path::{Path, PathBuf};

use super::progress::Meter;
use super::{info, output};
use crate::desktop::{self, Reach, Shell};
use crate::error::{Error, Result};
use crate::install::fetch::FetchRequest;
use crate::launch::{Subject, check_policy, policy_of};
use crate::machine::{Machine, Program, is_runnable};
use crate::manifest::{HomeMode, Layer, Package};
use crate::policy::Policy;
use crate::store::{self, Fetched, Home, Installed, NewProgram, Staged, Use};
use crate::text::shown;

pub struct Proposal<'a> {
    machine: &'a Machine,
    pub app: Installed,
    pub policy: Policy,
    new_program: Option<NewProgram>,
}

impl<'a> Proposal<'a> {
    /// Fails on whatever would stop the app, or its install. Changes nothing.
    pub fn new(machine: &'a Machine, app: Installed) -> Result<Self> {
        app.name.check_installable()?;
        let policy = policy_of(machine, &Subject::App(app.clone().into()), Layer::default())?;
        check_policy(machine, &policy, Some(&app.manifest.source))?;
        Home::check_free_or_ours(&machine.dirs, &app.name)?;
        desktop::check_free_or_ours(&machine.dirs, &app.name)?;
        Ok(Self { machine, app, policy, new_program: None })
    }

    fn command(&self) -> &str {
        self.policy.command.first().map_or("", String::as_str)
    }

    pub fn fits(&self, fetched: &Fetched) -> bool {
        fetched.command.as_str() == self.command() && fetched.is_whole(&self.machine.dirs)
    }

    /// Takes a program that is already here: the one that this app has, the host's, or another
    /// profile's. Without any, it is left to be fetched.
    pub fn find_program(&mut self) -> Result<()> {
        let dirs = &self.machine.dirs;
        let before = Installed::load(dirs, &self.app.name).ok().map(|app| app.record);
        let serves =
            |fetched: &Fetched| self.fits(fetched) && self.policy.sources.contains(&fetched.source);
        let others = Installed::names(dirs)
            .into_iter()
            .filter_map(|name| Installed::load(dirs, &name).ok()?.record.fetched);
        let (fetched, program) =
            match before.clone().and_then(|record| record.fetched).filter(serves) {
                Some(own) => (Some(own), None),
                None => match self.on_host(before.and_then(|record| record.program)) {
                    Ok(path) => (None, Some(path)),
                    Err(error) if self.policy.sources.is_empty() => return Err(error),
                    Err(_) => (others.into_iter().find(serves), None),
                },
            };
        (self.app.record.fetched, self.app.record.program) = (fetched, program);
        Ok(())
    }

    pub fn on_host(&self, accepted: Option<PathBuf>) -> Result<PathBuf> {
        let (machine, name) = (self.machine, self.command());
        if let Some(inside) = info::program_in_rootfs(&machine.dirs, &self.policy)? {
            return Ok(inside);
        }
        // The user is shown the outcome, so here one that a box could have written will do as well.
        let searches =
            [Program::OfApp { accepted: None }, Program::Named, Program::OfApp { accepted }];
        let found = searches
            .iter()
            .find_map(|search| machine.find_program(name.as_ref(), search).transpose())
            .transpose()?;
        let is_relative = name.contains('/') && !name.starts_with(['/', '~', '$']);
        match found.filter(|path| is_runnable(path) && !machine.is_own(path)) {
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
                .hint("install the program first, or say under [[source]] where to fetch it")),
        }
    }

    /// Shows what it may touch, and fails unless the user agrees.
    pub fn present(&self, question: &str, already_agreed: bool) -> Result<()> {
        let record = &self.app.record;
        let mut lines = info::program_in_words(
            &self.machine.dirs,
            &self.policy,
            record.program.as_deref(),
            record.fetched.as_ref(),
        );
        lines.extend(self.machine.permissions(&self.policy));
        output::say(&format!("{}\n{}", info::title(&self.policy), output::topics(&lines)));
        output::confirm(question, already_agreed)
    }

    pub fn fetch_if_missing(&mut self) -> Result<()> {
        match (&self.app.record.program, &self.app.record.fetched) {
            (None, None) => self.fetch(&self.policy.sources.clone(), None),
            _ => Ok(()),
        }
    }

    pub fn fetch(&mut self, sources: &[Package], current: Option<&Fetched>) -> Result<()> {
        let request = FetchRequest {
            machine: self.machine,
            runtime: self.policy.runtime,
            command: self.command().parse()?,
            sources,
            current,
            progress: &Meter::new(),
        };
        let (fetched, new_program) = request.fetch()?;
        (self.app.record.fetched, self.new_program) = (Some(fetched), new_program);
        Ok(())
    }

    pub fn commit(&mut self) -> Result<()> {
        self.commit_staged(self.app.stage(&self.machine.dirs)?)
    }

    pub fn commit_staged(&mut self, staged: Staged) -> Result<()> {
        let (dirs, name) = (&self.machine.dirs, &self.app.name);
        if self.policy.home == HomeMode::Persistent && !Home::was_made(dirs, name) {
            Home::open(dirs, name, Use::Shared)?;
        }
        staged.switch()?;
        self.new_program.take().into_iter().for_each(NewProgram::keep);
        store::tidy(dirs);
        desktop::install(self.machine, &self.policy)
    }

    /// What is left to do before typing its name works.
    pub fn say_what_remains(&self) {
        let (machine, name) = (self.machine, &self.app.name);
        for missing in self.policy.needs.iter().filter(|need| {
            self.policy.rootfs.is_none() && machine.trusted_program(need.as_str()).is_err()
        }) {
            output::say(&format!(
                "It also needs `{missing}`, which is not on PATH: install that too."
            ));
        }
        if Home::has_vanished(&machine.dirs, name) {
            output::notice(&Home::vanished(&machine.dirs, name).to_string());
        }
        if desktop::has_mime_types(&machine.dirs, name) {
            output::say(
                "Where you have chosen no default app for its kinds of file or link, your desktop may now use this one.",
            );
        }
        let cure = Shell::of_user().cure(machine);
        output::say(&match desktop::reach(machine, name) {
            Reach::Shim if machine.programs_named(name.as_str().as_ref()).next().is_some() => {
                format!(
                    "Typing `{name}` now runs it in its box. In a shell that has run it before, first: hash -r"
                )
            }
            Reach::Shim => format!("Typing `{name}` now runs it in its box."),
            Reach::Shadowed(first) => format!(
                "Typing `{name}` still runs {}, NOT in a box: it comes before the shim on PATH. To fix that:\n  {cure}",
                shown(first)
            ),
            Reach::Nothing => format!(
                "Typing `{name}` does not reach the shim yet: its directory is not on PATH. To fix that:\n  {cure}"
            ),
        });
    }
}
