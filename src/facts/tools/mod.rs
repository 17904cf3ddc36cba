//! The parts of the host that a box needs in order to run its program and the user's toolchains.

pub mod executable;
mod table;
mod wish;
mod environments;
mod program;
mod secrets;
mod snaps;
mod path;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub use self::table::START_OF_WRAPPERS;
use self::table::{Table, Toolchain};
pub use self::wish::Wish;
use super::cache::Sources;
use crate::error::Result;
use crate::machine::{Machine, Resolved, Symlink, matching, resolve_existing};
use crate::names::UserPath;

/// With more versions than this, their directory is shown whole: each is a mount.
const MAX_VERSIONS: usize = 200;

#[derive(Debug, Default)]
pub struct Tools {
    /// Real paths to show read-only, each with its reason.
    pub shown: BTreeMap<PathBuf, String>,
    pub symlinks: Vec<Symlink>,
    pub hidden: Vec<PathBuf>,
    /// Those of the shown of which the box gets a private copy.
    pub private: BTreeSet<PathBuf>,
    /// Directories outside the home where a tool keeps its cache. The box has empty ones.
    pub scratch: Vec<PathBuf>,
    /// The host's download caches, by the name that they get inside.
    pub caches: BTreeMap<String, PathBuf>,
    /// Scripts that come first on `PATH`, by their names.
    pub wrappers: BTreeMap<String, String>,
    pub variables: BTreeMap<String, OsString>,
    /// The entries of `PATH` that lead somewhere inside.
    pub path: Vec<PathBuf>,
    /// Programs and settings of the user's that are not shown, each with its reason.
    pub left_out: BTreeMap<PathBuf, String>,
}

/// Which of the user's a box gets.
pub enum Toolchains<'a> {
    /// Whatever would run outside.
    All {
        wishes: Vec<Wish>,
        editors: &'a [&'a str],
        virtualenvs: Vec<PathBuf>,
        project: Option<&'a Path>,
    },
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
    linked: Vec<Wish>,
    /// Set while it follows what the user has not asked for by name. It then shows only what it has
    /// checked, and notes here all that it reads.
    checked: Option<Sources>,
}

impl<'a> ToolFinder<'a> {
    pub fn new(machine: &'a Machine, granted: Vec<&'a Path>) -> Self {
        Self {
            machine,
            granted,
            tools: Tools::default(),
            pieces: Vec::new(),
            environments: BTreeSet::new(),
            linked: Vec::new(),
            checked: None,
        }
    }

    pub fn is_visible(&self, real: &Path) -> bool {
        let home = &self.machine.home.real;
        let listed = self.machine.system.directories.iter().map(PathBuf::as_path);
        let shown = real.ancestors().filter(|dir| self.tools.shown.contains_key(*dir));
        let mut roots = listed.chain(shown).chain(self.granted.iter().copied());
        // The app's home is mounted over whatever holds the real one.
        roots.any(|root| {
            real.starts_with(root) && (root.starts_with(home) || !real.starts_with(home))
        }) && !self.machine.own.is_private(real)
    }

    fn is_granted(&self, path: &Path) -> bool {
        self.granted.iter().any(|root| path.starts_with(root))
    }

    /// Whether a box has been able to write it.
    fn is_written(&self, real: &Path) -> bool {
        self.machine.tainted.writable_root(real).is_some()
    }

    /// Adds the toolchains that apply, and settles `PATH`.
    pub fn finish(mut self, which: Toolchains<'_>) -> Result<Tools> {
        let entries: Vec<(&PathBuf, Resolved)> = self
            .machine
            .path
            .iter()
            .filter_map(|dir| Some((dir, resolve_existing(dir)?)))
            .collect();
        let table = Table::load()?;
        let takes_all = matches!(which, Toolchains::All { .. });
        for (name, toolchain) in &table.toolchains {
            let on_path = entries.iter().filter(|_| takes_all).map(|(_, dir)| &dir.real);
            let in_use: Vec<&Path> = on_path.chain(&self.pieces).map(PathBuf::as_path).collect();
            let is_on_path = |name: &String| self.machine.on_path(name.as_ref()).next().is_some();
            if self.holds_any(&table, toolchain, &in_use)
                || (takes_all && toolchain.commands.iter().any(is_on_path))
            {
                self.add_toolchain(&table, &format!("the {name} toolchain"), toolchain);
            }
        }
        if let Toolchains::All { mut wishes, editors, virtualenvs, project } = which {
            let own = entries.iter().filter(|(_, dir)| !self.machine.system.contains(&dir.real));
            wishes.extend(own.map(|(dir, _)| Wish::Programs(dir.into())));
            wishes.extend(self.wishes_of_variables(&table));
            self.linked.dedup();
            wishes.append(&mut self.linked);
            for path in editors.iter().flat_map(|editor| table.settings_of(editor)) {
                wishes.extend(table.expand(path, &self.machine.dirs.home).map(Wish::Settings));
            }
            self.grant(wishes, &table);
            virtualenvs.iter().for_each(|dir| self.add_base_interpreter(dir, &table));
            self.activate_environments(&table);
            self.make_room_for_store(project);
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

    /// pnpm keeps a store at the top of each other filesystem that has projects, and insists on it.
    fn make_room_for_store(&mut self, project: Option<&Path>) {
        let above = project.filter(|_| self.tools.wrappers.contains_key("pnpm")).into_iter();
        let stores = above.flat_map(Path::ancestors).map(|dir| dir.join(".pnpm-store"));
        let stores: Vec<PathBuf> = stores.filter(|dir| dir.is_dir()).collect();
        stores.iter().for_each(|dir| self.make_room(dir));
    }

    fn make_room(&mut self, dir: &Path) {
        let Ok(Resolved { real, symlinks, .. }) = self.machine.resolve_trusted(dir) else { return };
        if !real.starts_with(&self.machine.home.real)
            && !self.is_visible(&real)
            && self.may_show(&real)
        {
            self.tools.scratch.push(real);
            self.tools.symlinks.extend(symlinks);
        }
    }

    fn existing(&self, table: &Table, path: &UserPath) -> Option<Resolved> {
        self.trusted(&table.expand(path, &self.machine.dirs.home)?)
    }

    fn trusted(&self, path: &Path) -> Option<Resolved> {
        resolve_existing(path)
            .filter(|resolved| self.machine.tainted.planted_symlink(resolved).is_none())
    }

    fn holds_any(&self, table: &Table, toolchain: &Toolchain, in_use: &[&Path]) -> bool {
        let roots =
            toolchain.show.iter().filter_map(|path| table.expand(path, &self.machine.dirs.home));
        let mut roots = roots.filter_map(|path| self.trusted(&before_wildcard(&path)));
        roots.any(|root| in_use.iter().any(|used| used.starts_with(&root.real)))
    }

    /// Each is shown by itself, so that the app can put more beside them in its home.
    fn show_each(&mut self, pattern: &Path, why: &str) {
        let Some(root) = self.trusted(&before_wildcard(pattern)) else { return };
        let is_own = |path: &PathBuf| {
            path.iter()
                .skip(root.real.iter().count())
                .any(|name| name.as_encoded_bytes().starts_with(b"."))
        };
        let below = pattern.strip_prefix(before_wildcard(pattern)).unwrap_or(pattern);
        let mut found = matching(&root.real.join(below));
        found.retain(|path| !is_own(path));
        if found.len() > MAX_VERSIONS || self.is_written(&root.real) {
            return self.show_resolved(root, why);
        }
        for path in found {
            match path.read_link() {
                Ok(target) => {
                    // A version may be a link to an installation elsewhere.
                    if target.is_absolute() {
                        self.linked.push(Wish::Programs(target.join("bin")));
                    }
                    self.tools.symlinks.push(Symlink { path, target });
                }
                Err(_) => self.show_trusted(&path, why),
            }
        }
        self.pieces.push(root.real);
        self.tools.symlinks.extend(root.symlinks);
    }

    fn show_trusted(&mut self, path: &Path, why: &str) {
        if let Some(resolved) = self.trusted(path) {
            self.show_resolved(resolved, why);
        }
    }

    fn add_toolchain(&mut self, table: &Table, why: &str, toolchain: &Toolchain) {
        let home = &self.machine.dirs.home;
        let shown = toolchain.show.iter().chain(&toolchain.also_show).chain(&toolchain.private);
        for path in shown.filter_map(|path| table.expand(path, home)) {
            match before_wildcard(&path) == path {
                true => self.show_trusted(&path, why),
                false => self.show_each(&path, why),
            }
        }
        for path in toolchain.private.iter().filter_map(|path| table.expand(path, home)) {
            self.tools.private.extend(self.trusted(&path).map(|resolved| resolved.real));
        }
        for name in toolchain.commands.iter().chain(&toolchain.also_commands) {
            let is_the_systems = |path: &PathBuf| {
                path.canonicalize().is_ok_and(|real| self.machine.system.contains(&real))
            };
            if self.machine.on_path(name.as_ref()).next().as_ref().is_none_or(is_the_systems) {
                continue;
            }
            let found = self.machine.programs_named(name.as_ref()).next();
            // A broken toolchain is no reason to stop an app that may never use it.
            let _ = found.map(|found| self.follow(&found, why, 0));
        }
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

        let passed =
            toolchain.pass.iter().filter_map(|name| Some((name.clone(), std::env::var_os(name)?)));
        let set = toolchain
            .set
            .iter()
            .filter_map(|(name, path)| Some((name.clone(), table.expand(path, home)?.into())));
        let fixed = toolchain.fixed.iter().map(|(name, value)| (name.clone(), value.into()));
        self.tools.variables.extend(passed.chain(set).chain(fixed));

        let caches = toolchain
            .caches
            .iter()
            .filter_map(|(name, path)| Some((name.clone(), self.existing(table, path)?.real)));
        let caches: Vec<_> = caches.filter(|(_, real)| self.may_show(real)).collect();
        if !caches.is_empty() || toolchain.caches.is_empty() {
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

fn before_wildcard(pattern: &Path) -> PathBuf {
    pattern.iter().take_while(|name| !name.as_encoded_bytes().contains(&b'*')).collect()
}
