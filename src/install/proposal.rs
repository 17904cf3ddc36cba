//! An app on its way to being installed, as `install`, `update` and `import` share it.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use super::fetch::{FetchRequest, NewInterpreter, Progress};
use super::versions;
use crate::desktop;
use crate::dirs::Dirs;
use crate::error::{Error, Result};
use crate::launch::{Layers, Subject, check_policy, policy_of};
use crate::machine::{Machine, Program, is_runnable};
use crate::manifest::{HomeMode, Interpreter, Layer, Package, Preset, read_override};
use crate::names::HomeName;
use crate::policy::Policy;
use crate::store::{self, Fetched, Home, Installed, NewProgram, Staged, Use, roots};
use crate::text::shown;

pub struct Proposal<'a> {
    pub machine: &'a Machine,
    pub app: Installed,
    pub policy: Policy,
    new_program: Option<NewProgram>,
    /// The override that it is about to get.
    new_override: Option<Layer>,
    /// Why the host's own program is not taken.
    pub passed_over: Option<String>,
    /// Why the host's interpreter will not do, if so, once it has been asked.
    old_interpreter: OnceCell<Option<String>>,
}

impl<'a> Proposal<'a> {
    /// Fails on whatever would stop the app, or its install. Changes nothing.
    pub fn new(machine: &'a Machine, app: Installed) -> Result<Self> {
        app.name.check_installable()?;
        let policy = policy_of(machine, &Subject::App(app.clone().into()), Layer::default())?;
        check_policy(machine, &policy, Some(&app.manifest.source))?;
        Home::check_free_or_ours(&machine.dirs, &HomeName::main(&app.name))?;
        desktop::check_free_or_ours(&machine.dirs, &app.name)?;
        Ok(Self {
            machine,
            app,
            policy,
            new_program: None,
            new_override: None,
            passed_over: None,
            old_interpreter: OnceCell::new(),
        })
    }

    /// Has it show what it may do once `layer` is its override.
    pub fn start_from(&mut self, layer: Layer) -> Result<()> {
        self.policy = self.policy_with_override(&layer)?;
        self.new_override = Some(layer);
        check_policy(self.machine, &self.policy, Some(&self.app.manifest.source))
    }

    /// Its policy once `preset` is in its override.
    pub fn policy_with(&self, preset: Preset) -> Result<Policy> {
        let saved = || read_override(&self.machine.dirs.override_file(Some(&self.app.name)));
        let mut layer = self.new_override.clone().map_or_else(saved, Ok)?;
        layer.preset = Some(preset);
        self.policy_with_override(&layer)
    }

    fn policy_with_override(&self, layer: &Layer) -> Result<Policy> {
        let file = self.machine.dirs.override_file(Some(&self.app.name));
        let subject = Subject::App(self.app.clone().into());
        Layers::read(self.machine, &subject, Layer::default(), Some((&file, layer)))?.fold(None)
    }

    fn command(&self) -> &str {
        self.policy.command.first().map_or("", String::as_str)
    }

    fn old_interpreter(&self) -> Result<Option<String>> {
        if let Some(known) = self.old_interpreter.get() {
            return Ok(known.clone());
        }
        let shortfall = versions::shortfall_of_interpreter(self.machine, &self.policy)?;
        Ok(self.old_interpreter.get_or_init(|| shortfall).clone())
    }

    fn fits(&self, fetched: &Fetched) -> bool {
        let is_too_old = |needed: &Interpreter| match &fetched.own_interpreter {
            Some(own) => own.is_below(&needed.min_version),
            None => {
                fetched.interpreter.as_deref() == Some(needed.name.as_str())
                    && !matches!(self.old_interpreter(), Ok(None))
            }
        };
        fetched.command.as_str() == self.command()
            && fetched.is_whole(&self.machine.dirs)
            && !fetched.is_below(self.policy.min_version.as_ref())
            && !self.policy.interpreter.as_ref().is_some_and(is_too_old)
    }

    /// Takes a program that is already here: the one that this app has, the host's, or another
    /// profile's. Without any, it is left to be fetched.
    pub fn find_program(&mut self) -> Result<()> {
        let dirs = &self.machine.dirs;
        let before =
            Installed::load(dirs, &self.app.name).ok().map(|app| app.record).unwrap_or_default();
        let own = before.fetched.filter(|fetched| self.serves(fetched));
        let program = if own.is_some() { None } else { self.on_host_if_it_fits(before.program)? };
        let mut others = Installed::names(dirs)
            .into_iter()
            .filter_map(|name| Installed::load(dirs, &name).ok()?.record.fetched);
        let fetched = if program.is_some() {
            None
        } else {
            own.or_else(|| others.find(|it| self.serves(it)))
        };
        (self.app.record.fetched, self.app.record.program) = (fetched, program);
        Ok(())
    }

    fn serves(&self, fetched: &Fetched) -> bool {
        self.policy.sources.contains(&fetched.source) && self.fits(fetched)
    }

    /// `None` if one is to be fetched instead.
    fn on_host_if_it_fits(&mut self, accepted: Option<PathBuf>) -> Result<Option<PathBuf>> {
        let can_fetch = !self.policy.sources.is_empty();
        let path = match self.on_host(accepted) {
            Err(_) if can_fetch => return Ok(None),
            found => found?,
        };
        match versions::shortfall_of_app(self.machine, &self.policy, &path, None)? {
            None => return Ok(Some(path)),
            Some(why) if can_fetch => self.passed_over = Some(why),
            Some(why) => {
                return Err(Error::new(why)
                    .hint("install a newer one, or say under [[source]] where to fetch the app"));
            }
        }
        Ok(None)
    }

    fn on_host(&self, accepted: Option<PathBuf>) -> Result<PathBuf> {
        let (machine, name) = (self.machine, self.command());
        if let Some(inside) = program_in_rootfs(&machine.dirs, &self.policy)? {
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

    pub fn fetch_if_missing(&mut self, progress: &dyn Progress) -> Result<()> {
        match (&self.app.record.program, &self.app.record.fetched) {
            (None, None) => self.fetch(&self.policy.sources.clone(), None, progress),
            _ => Ok(()),
        }
    }

    fn fetch(
        &mut self,
        sources: &[Package],
        current: Option<&Fetched>,
        progress: &dyn Progress,
    ) -> Result<()> {
        let mut interpreter = None;
        if let (Some(why), Some(needed)) = (self.old_interpreter()?, &self.policy.interpreter) {
            let package = needed.package().ok_or_else(|| {
                Error::new(&why).hint(format!("put a newer {} first on PATH", needed.name))
            })?;
            interpreter = Some(NewInterpreter { needed, package, why });
        }
        let request = FetchRequest {
            min_version: self.policy.min_version.as_ref(),
            interpreter,
            machine: self.machine,
            runtime: self.policy.runtime,
            command: self.command().parse()?,
            sources,
            current,
            progress,
        };
        let (fetched, new_program) = request.fetch()?;
        (self.app.record.fetched, self.new_program) = (Some(fetched), new_program);
        Ok(())
    }

    pub fn commit(&mut self) -> Result<()> {
        self.commit_staged(self.app.stage(&self.machine.dirs)?)
    }

    pub fn commit_staged(&mut self, staged: Staged) -> Result<()> {
        let (dirs, name) = (&self.machine.dirs, &HomeName::main(&self.app.name));
        if self.policy.home != HomeMode::Tmpfs && !Home::was_made(dirs, name) {
            Home::open(dirs, name, Use::Shared)?;
        }
        staged.switch()?;
        if let Some(program) = self.new_program.take() {
            program.keep();
        }
        store::tidy(dirs);
        desktop::install(self.machine, &self.policy)
    }

    /// Finds the program that is to follow `old`'s: a newer release, or still the host's.
    pub fn find_update(&mut self, old: &Installed, progress: &dyn Progress) -> Result<()> {
        let mut sources = self.policy.sources.clone();
        if let Some(current) = &old.record.fetched
            && !sources.is_empty()
        {
            // Another source, tried because this one is down, may well have an older version.
            if sources.iter().any(|source| source.place == current.source.place) {
                sources.retain(|source| source.place == current.source.place);
            }
            if let Some(at) = sources.iter().position(|source| *source == current.source) {
                sources.truncate(at + 1);
            }
            return self.fetch(
                &sources,
                Some(current).filter(|current| self.fits(current)),
                progress,
            );
        }
        match self.on_host_if_it_fits(old.record.program.clone())? {
            Some(path) if self.machine.is_out_of_boxes_reach(&path) => {
                self.app.record.program = Some(path)
            }
            // The user is not shown this one, so the program that they accepted stays.
            Some(_) => self.app.record.program.clone_from(&old.record.program),
            None => self.fetch(&sources, None, progress)?,
        }
        Ok(())
    }
}

pub fn program_in_rootfs(dirs: &Dirs, policy: &Policy) -> Result<Option<PathBuf>> {
    let held = policy.rootfs.as_ref().map(|name| roots::hold(dirs, name)).transpose()?;
    Ok(held.and_then(|(tree, _)| tree.find(policy.command.first()?.as_ref())))
}
