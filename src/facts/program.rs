//! Finding the program that a launch is for, and a shell to go with it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::Facts;
use super::rootfs::RootTree;
use super::shares::{FetchedTree, Share};
use super::tool_settings::ToolSettings;
use super::tools::ToolFinder;
use crate::error::Result;
use crate::machine::{Machine, Program, is_runnable, resolve_existing};
use crate::manifest::ProgramName;
use crate::policy::Policy;

/// First on a box's `PATH`, when there is anything in it.
pub const BROUGHT_PROGRAMS: &str = "/.appbox/bin";
pub const DEFAULT_SHELL: &str = "/bin/sh";

/// What is to be run.
pub struct Wanted {
    /// Those that the app's own arguments name.
    pub directories: Vec<PathBuf>,
    pub tool_settings: ToolSettings,
    pub name: OsString,
    pub program: Program,
    pub fetched: Option<FetchedTree>,
    pub rootfs: Option<RootTree>,
}

impl Facts {
    pub(super) fn find_programs(
        &mut self,
        machine: &Machine,
        policy: &Policy,
        wanted: &Wanted,
        finder: &mut ToolFinder<'_>,
    ) -> Result<()> {
        let Wanted { name, program, fetched, .. } = wanted;
        let inside = fetched.as_ref().and_then(|fetched| fetched.path_of(name));
        let found = if inside.is_some() { None } else { machine.find_program(name, program)? };
        let users_shell = std::env::var_os("SHELL")
            .map(PathBuf::from)
            .filter(|path| path.is_absolute() && is_runnable(path));
        let is_shell = matches!(program, Program::Shell { .. });
        // A shell is how people look into a program that won't start.
        found
            .iter()
            .try_for_each(|found| finder.add_program(found))
            .or_else(|error| if is_shell { Ok(()) } else { Err(error) })?;
        users_shell.iter().filter(|_| is_shell).try_for_each(|shell| finder.add_program(shell))?;
        // If one of these is missing, the app is the one to say whether that matters.
        let interpreter = fetched.iter().filter_map(|fetched| fetched.interpreter.as_deref());
        for helper in policy.needs.iter().map(ProgramName::as_str).chain(interpreter) {
            let _ = machine.trusted_program(helper).and_then(|path| finder.add_program(&path));
        }

        let is_visible = |shell: &PathBuf| {
            resolve_existing(shell).is_some_and(|shell| finder.is_visible(&shell.real))
        };
        self.shell = users_shell.filter(is_visible).unwrap_or(DEFAULT_SHELL.into());
        if matches!(program, Program::OfApp { .. })
            && inside.is_none()
            && Path::new(name).iter().count() == 1
        {
            self.passed_over =
                machine.programs_named(name).next().filter(|first| Some(first) != found.as_ref());
        }
        let chosen = if is_shell { Some(self.shell.clone()) } else { inside.or(found) };
        self.program = chosen.map_or(name.clone(), Into::into);
        Ok(())
    }

    /// One that the root filesystem lacks comes from the host as one file, which will do if it is static.
    pub(super) fn find_program_in(
        &mut self,
        tree: &RootTree,
        machine: &Machine,
        wanted: &Wanted,
    ) -> Result<()> {
        let Wanted { name, program, fetched, .. } = wanted;
        let users_shell =
            std::env::var_os("SHELL").and_then(|shell| tree.find(Path::new(&shell).file_name()?));
        self.shell = users_shell.unwrap_or(DEFAULT_SHELL.into());
        let is_bare = !name.as_encoded_bytes().contains(&b'/');
        let inside =
            fetched.as_ref().and_then(|fetched| fetched.path_of(name)).or_else(|| tree.find(name));
        let on_host = if inside.is_none() { machine.find_program(name, program)? } else { None };
        let is_users = |real: &PathBuf| {
            is_bare && !machine.system.contains(real) && !machine.own.is_private(real)
        };
        let real = on_host
            .as_ref()
            .and_then(|path| machine.resolve_trusted(path).ok())
            .map(|resolved| resolved.real);
        self.shares.extend(
            real.filter(is_users)
                .map(|real| Share::readable(real, Path::new(BROUGHT_PROGRAMS).join(name))),
        );
        self.program = match program {
            Program::Shell { .. } => self.shell.clone().into(),
            _ => inside.or(on_host.filter(|_| !is_bare)).map_or(name.clone(), Into::into),
        };
        Ok(())
    }
}
