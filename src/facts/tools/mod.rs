//! The parts of the host that a box needs in order to run its program and the user's toolchains.

pub mod executable;
mod table;
mod program;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use self::table::{Table, Toolchain};
use crate::error::Result;
use crate::machine::{Machine, Resolved, Symlink, matching, resolve_existing};
use crate::names::UserPath;

#[derive(Debug, Default)]
pub struct Tools {
    /// Real paths to show read-only, each with its reason.
    pub shown: BTreeMap<PathBuf, String>,
    pub symlinks: Vec<Symlink>,
    pub hidden: Vec<PathBuf>,
    /// The host's download caches, by the name that they get inside.
    pub caches: BTreeMap<String, PathBuf>,
    pub wrappers: Vec<(&'static str, &'static str)>,
    /// Parts of the user's config files, by the variable that is to name each.
    pub excerpts: BTreeMap<String, String>,
    pub variables: BTreeMap<String, OsString>,
    /// The entries of `PATH` that lead somewhere inside.
    pub path: Vec<PathBuf>,
}

/// Which of the user's a box gets.
#[derive(Clone, Copy, PartialEq)]
pub enum Toolchains {
    OnPath,
    /// Only those that its programs are part of.
    OfPrograms,
}

pub struct ToolFinder<'a> {
    machine: &'a Machine,
    /// The project and the grants.
    granted: Vec<&'a Path>,
    tools: Tools,
    /// Real paths of the program and what it needs, and the directories that they were found in.
    pieces: Vec<PathBuf>,
    /// The virtualenvs, conda environments and the like that are in view.
    environments: BTreeSet<PathBuf>,
}

impl<'a> ToolFinder<'a> {
    pub fn new(machine: &'a Machine, granted: Vec<&'a Path>) -> Self {
        Self {
            machine,
            granted,
            tools: Tools::default(),
            pieces: Vec::new(),
            environments: BTreeSet::new(),
        }
    }

    pub fn is_visible(&self, real: &Path) -> bool {
        let home = &self.machine.home.real;
        let listed = self.machine.system.directories.iter().chain(self.tools.shown.keys());
        let mut roots = listed.map(PathBuf::as_path).chain(self.granted.iter().copied());
        // The app's home is mounted over whatever holds the real one.
        roots.any(|root| {
            real.starts_with(root) && (root.starts_with(home) || !real.starts_with(home))
        }) && !self.machine.own.is_private(real)
    }

    /// Adds the toolchains that apply, and settles `PATH`.
    pub fn finish(mut self, which: Toolchains) -> Result<Tools> {
        let entries: Vec<(&PathBuf, Resolved)> = self
            .machine
            .path
            .iter()
            .filter_map(|dir| Some((dir, resolve_existing(dir)?)))
            .collect();
        let table = Table::load()?;
        for (name, toolchain) in &table.toolchains {
            let on_path =
                entries.iter().filter(|_| which == Toolchains::OnPath).map(|(_, dir)| &dir.real);
            let in_use: Vec<&Path> = on_path.chain(&self.pieces).map(PathBuf::as_path).collect();
            let is_on_path =
                |name: &String| self.machine.programs_named(name.as_ref()).next().is_some();
            if self.holds_any(&table, toolchain, &in_use)
                || (which == Toolchains::OnPath && toolchain.commands.iter().any(is_on_path))
            {
                self.add_toolchain(&table, &format!("the {name} toolchain"), toolchain);
            }
        }
        for (written, resolved) in entries {
            if (self.is_visible(&resolved.real) || self.pieces.contains(&resolved.real))
                && !self.tools.path.contains(written)
            {
                self.tools.path.push(written.clone());
                self.tools.symlinks.extend(resolved.symlinks);
                // It may lie in a system directory, as /opt/conda does.
                let prefix = resolved.real.parent().filter(|dir| dir.join("conda-meta").exists());
                self.environments.extend(prefix.map(Into::into));
            }
        }
        self.hide_in_environments(&table);
        Ok(self.tools)
    }

    /// conda keeps further environments in its first, which each of those shows in turn.
    fn hide_in_environments(&mut self, table: &Table) {
        let mut all = self.environments.clone();
        for prefix in &self.environments {
            let base = prefix
                .parent()
                .filter(|dir| dir.ends_with("envs"))
                .and_then(Path::parent)
                .unwrap_or(prefix);
            all.extend(matching(&base.join("envs/*")).into_iter().chain([base.into()]));
        }
        let paths = all.iter().flat_map(|prefix| {
            table.hide_in_environments.iter().flat_map(|path| matching(&prefix.join(path)))
        });
        // An app can write its project's, and must not have other files hidden by a symlink there.
        let hidden: Vec<PathBuf> =
            paths.filter_map(|path| self.trusted(&path)).map(|resolved| resolved.real).collect();
        self.tools.hidden.extend(hidden);
    }

    fn existing(&self, table: &Table, path: &UserPath) -> Option<Resolved> {
        self.trusted(&table.expand(path, &self.machine.dirs.home)?)
    }

    fn trusted(&self, path: &Path) -> Option<Resolved> {
        resolve_existing(path)
            .filter(|resolved| self.machine.tainted.planted_symlink(resolved).is_none())
    }

    fn holds_any(&self, table: &Table, toolchain: &Toolchain, in_use: &[&Path]) -> bool {
        let mut shown = toolchain.show.iter().filter_map(|path| self.existing(table, path));
        shown.any(|root| in_use.iter().any(|used| used.starts_with(&root.real)))
    }

    fn add_toolchain(&mut self, table: &Table, why: &str, toolchain: &Toolchain) {
        for path in toolchain.show.iter().chain(&toolchain.also_show) {
            if let Some(resolved) = self.existing(table, path) {
                self.show_resolved(resolved, why);
            }
        }
        for name in toolchain.commands.iter().chain(&toolchain.also_commands) {
            let found = self.machine.programs_named(name.as_ref()).next();
            // A broken toolchain is no reason to stop an app that may never use it.
            let _ = found.map(|found| self.follow(&found, why, 0));
        }
        let home = &self.machine.dirs.home;
        let hidden = toolchain
            .hide
            .iter()
            .filter_map(|path| table.expand(path, home))
            .flat_map(|path| matching(&path));
        self.tools.hidden.extend(
            hidden.filter_map(|path| resolve_existing(&path)).map(|resolved| resolved.real),
        );

        let environments =
            toolchain.environments.iter().filter_map(|path| table.expand(path, home));
        self.environments
            .extend(environments.flat_map(|path| matching(&path)).filter(|path| path.is_dir()));

        for (variable, excerpt) in &toolchain.excerpts {
            let text = self.existing(table, &excerpt.file).and_then(|file| excerpt.of(&file.real));
            self.tools.excerpts.extend(text.map(|text| (variable.clone(), text)));
        }
        let passed =
            toolchain.pass.iter().filter_map(|name| Some((name.clone(), std::env::var_os(name)?)));
        let set = toolchain
            .set
            .iter()
            .filter_map(|(name, path)| Some((name.clone(), table.expand(path, home)?.into())));
        self.tools.variables.extend(passed.chain(set));

        let caches = toolchain
            .caches
            .iter()
            .filter_map(|(name, path)| Some((name.clone(), self.existing(table, path)?.real)));
        let caches: Vec<_> = caches.filter(|(_, real)| self.may_show(real)).collect();
        if !caches.is_empty() {
            self.tools.caches.extend(caches);
            self.tools.wrappers.extend(toolchain.wrapper());
        }
    }

    fn show_resolved(&mut self, resolved: Resolved, why: &str) {
        self.show(&resolved.real, why);
        self.tools.symlinks.extend(resolved.symlinks);
    }

    /// True if that made something visible.
    fn show(&mut self, real: &Path, why: &str) -> bool {
        let new = !self.is_visible(real) && self.may_show(real);
        if new {
            self.tools.shown.retain(|shown, _| !shown.starts_with(real));
            self.tools.shown.insert(real.into(), why.into());
        }
        new
    }

    fn may_show(&self, real: &Path) -> bool {
        let holds_own_files = self.machine.own.private.iter().any(|own| own.starts_with(real));
        let too_wide = self.machine.home.real.starts_with(real) || real.iter().count() <= 2;
        !(holds_own_files || self.machine.own.is_private(real) || (too_wide && real.is_dir()))
    }
}
