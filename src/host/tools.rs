//! The parts of the host that a box needs in order to run its program and the user's toolchains.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Host;
use super::executable::needs_of;
use super::resolve::{Link, Resolved, resolve_existing};
use super::scan::Scanner;
use super::toolchains::{Table, Toolchain, matching};
use crate::error::{Error, ErrorKind, Result};
use crate::names::UserPath;
use crate::policy::PathRules;
use crate::text::{shown, shown_word};

/// A script, its `env`, its interpreter and that one's loader fit with room to spare.
const DEEPEST_CHAIN: usize = 6;
const MOST_LIBRARIES: usize = 256;

#[derive(Debug, Default)]
pub struct Tools {
    /// Real paths to show read-only, each with its reason.
    pub shown: BTreeMap<PathBuf, String>,
    pub links: Vec<Link>,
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

pub struct ToolFinder<'a> {
    host: &'a Host,
    /// The project and the grants.
    granted: Vec<&'a Path>,
    tools: Tools,
    /// Real paths of the program and what it needs, and the directories that they were found in.
    pieces: Vec<PathBuf>,
}

impl<'a> ToolFinder<'a> {
    pub fn new(host: &'a Host, granted: Vec<&'a Path>) -> Self {
        Self { host, granted, tools: Tools::default(), pieces: Vec::new() }
    }

    pub fn is_visible(&self, real: &Path) -> bool {
        let home = &self.host.home.real;
        let listed = self.host.system.directories.iter().chain(self.tools.shown.keys());
        let mut roots = listed.map(PathBuf::as_path).chain(self.granted.iter().copied());
        // The app's home is mounted over whatever holds the real one.
        roots.any(|root| {
            real.starts_with(root) && (root.starts_with(home) || !real.starts_with(home))
        }) && !self.host.own.is_private(real)
    }

    /// Makes `path` runnable inside, or names the piece that is missing.
    pub fn add_program(&mut self, path: &Path) -> Result<()> {
        self.follow(path, "the app's program", 0)
    }

    fn follow(&mut self, path: &Path, why: &str, depth: usize) -> Result<()> {
        let Some(resolved) = resolve_existing(path).filter(|_| depth < DEEPEST_CHAIN) else {
            return Ok(());
        };
        let real = resolved.real.clone();
        if self.pieces.contains(&real) && resolved.links.is_empty() {
            return Ok(());
        }
        // An app may have written this file or a link to it. It can then run what it sees anyway,
        // but must not name more of the host for us to show.
        let writable_root = |real: &Path| self.host.records.writable_root(real).map(Path::to_owned);
        let root = writable_root(&real);
        let is_planted =
            |link: &Link| writable_root(&link.path).is_some_and(|dir| Some(&dir) != root.as_ref());
        if resolved.links.iter().any(is_planted) || self.host.own.is_private(&real) {
            self.pieces.push(real);
            return Ok(());
        }
        let Some(needs) = needs_of(&real) else { return Ok(()) };

        let packages = [&real].into_iter().chain(resolved.links.iter().map(|link| &link.path));
        let packages: Vec<PathBuf> = packages.filter_map(|path| installed_package(path)).collect();
        let stays_inside =
            |dir: &PathBuf| root.as_ref().is_none_or(|root| dir.starts_with(root) && dir != root);
        for package in packages.into_iter().filter(stays_inside) {
            self.show(&package, why);
            if package.join("pyvenv.cfg").exists()
                && root.is_none()
                && !self.pieces.contains(&package)
            {
                self.pieces.push(package.clone());
                self.follow(&package.join("bin/python"), why, depth + 1)?;
            }
        }
        let interpreter = needs.from_path.as_ref().or(needs.interpreter.as_ref());
        if root.is_none() {
            self.show_companions(&real, interpreter.map(PathBuf::as_path), why)?;
            needs.libraries.iter().for_each(|dir| self.show_libraries(dir, why));
        }
        self.pieces.extend(path.parent().and_then(resolve_existing).map(|dir| dir.real));
        self.pieces.push(real.clone());
        self.show_resolved(resolved, why);

        let missing = |piece: &Path| {
            Error::new(format!("{} needs {}, which is not there", shown(path), shown(piece)))
                .hint(format!(
                    "install it, or reinstall {}",
                    shown_word(path.file_name().unwrap_or_default())
                ))
                .kind(ErrorKind::CommandMissing)
        };
        if let Some(interpreter) = needs.interpreter.as_deref().filter(|path| path.is_absolute()) {
            if !interpreter.exists() && root.is_none() {
                return Err(missing(interpreter));
            }
            if root.is_none() {
                self.follow(interpreter, why, depth + 1)?;
            }
        }
        // A bare name is safe to follow from anywhere: the user's PATH says where it leads.
        if let Some(name) =
            needs.from_path.as_deref().filter(|name| !name.as_os_str().as_bytes().contains(&b'/'))
        {
            let found = self.host.programs_named(name.as_os_str()).next();
            match found {
                Some(found) => self.follow(&found, why, depth + 1)?,
                None if root.is_none() => return Err(missing(name)),
                None => {}
            }
        }
        Ok(())
    }

    /// A directory that isn't called `lib` may be a whole project, so only its libraries are shown.
    fn show_libraries(&mut self, dir: &Path, why: &str) {
        let Some(resolved) = self.trusted(dir).filter(|resolved| !self.is_visible(&resolved.real))
        else {
            return;
        };
        if resolved.real.ends_with("lib") || resolved.real.ends_with("lib64") {
            return self.show_resolved(resolved, why);
        }
        let is_library = |path: &PathBuf| {
            path.file_name().is_some_and(|name| {
                name.to_string_lossy().split('.').skip(1).any(|part| part == "so")
            })
        };
        let entries =
            std::fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
        for library in entries.filter(is_library).take(MOST_LIBRARIES) {
            if let Some(resolved) = self.trusted(&library) {
                self.show_resolved(resolved, why);
            }
        }
    }

    /// The directory of its own that a script was unpacked into, in one of the usual places.
    fn unpacked_at<'p>(&self, real: &'p Path) -> Option<&'p Path> {
        let dir = real.parent()?;
        let dir = if dir.ends_with("bin") { dir.parent()? } else { dir };
        let places = [".local/share", ".local/lib", ".local/opt", "opt"]
            .map(|place| self.host.home.real.join(place));
        places.iter().any(|place| dir.starts_with(place) && dir != place).then_some(dir)
    }

    /// Python keeps its libraries beside `bin`, and a Node program in the package around it.
    fn show_companions(
        &mut self,
        real: &Path,
        interpreter: Option<&Path>,
        why: &str,
    ) -> Result<()> {
        if self.is_visible(real) {
            return Ok(());
        }
        let is = |prefix: &str, path: &Path| {
            path.file_name().is_some_and(|name| name.as_bytes().starts_with(prefix.as_bytes()))
        };
        if is("python", real) || interpreter.is_some_and(|path| is("python", path)) {
            let lib = real
                .ancestors()
                .nth(2)
                .and_then(|prefix| std::fs::read_dir(prefix.join("lib")).ok());
            for entry in
                lib.into_iter().flatten().flatten().filter(|entry| is("python", &entry.path()))
            {
                if let Some(resolved) = self.trusted(&entry.path()) {
                    self.show_resolved(resolved, why);
                }
            }
        }
        let package =
            real.ancestors().skip(1).take(3).find(|dir| dir.join("package.json").exists());
        let package = package.filter(|_| interpreter.is_some_and(|path| is("node", path)));
        let is_script = interpreter.is_some_and(|path| !is("ld-", path));
        if let Some(package) = package.or(self.unpacked_at(real).filter(|_| is_script))
            && self.show(package, why)
        {
            // It may be somebody's checkout, with whatever they keep in it.
            let (hide, protect) = (PathRules::hidden(&[], &[])?, PathRules::protected(&[], &[])?);
            let survey = Scanner {
                root: package,
                hide: &hide,
                protect: &protect,
                is_ordinary: &|_| false,
                is_new_tree: &|_| false,
            }
            .survey()?;
            let histories = survey.work_trees.iter().map(|dir| dir.join(".git"));
            self.tools
                .hidden
                .extend(survey.hidden.into_keys().chain(histories).map(|path| package.join(path)));
        }
        Ok(())
    }

    /// Adds the toolchains that apply, and settles `PATH`.
    pub fn finish(mut self) -> Result<Tools> {
        let entries: Vec<(&PathBuf, Resolved)> =
            self.host.path.iter().filter_map(|dir| Some((dir, resolve_existing(dir)?))).collect();
        let table = Table::load()?;
        for (name, toolchain) in &table.toolchains {
            let in_use: Vec<&Path> = entries
                .iter()
                .map(|(_, dir)| dir.real.as_path())
                .chain(self.pieces.iter().map(PathBuf::as_path))
                .collect();
            if self.applies(&table, toolchain, &in_use) {
                self.add_toolchain(&table, &format!("the {name} toolchain"), toolchain);
            }
        }
        for (written, resolved) in entries {
            if (self.is_visible(&resolved.real) || self.pieces.contains(&resolved.real))
                && !self.tools.path.contains(written)
            {
                self.tools.path.push(written.clone());
                self.tools.links.extend(resolved.links);
            }
        }
        Ok(self.tools)
    }

    fn existing(&self, table: &Table, path: &UserPath) -> Option<Resolved> {
        self.trusted(&table.expand(path, &self.host.dirs.home)?)
    }

    fn trusted(&self, path: &Path) -> Option<Resolved> {
        resolve_existing(path).filter(|resolved| self.host.records.planted_link(resolved).is_none())
    }

    fn applies(&self, table: &Table, toolchain: &Toolchain, in_use: &[&Path]) -> bool {
        let shown: Vec<Resolved> =
            toolchain.show.iter().filter_map(|path| self.existing(table, path)).collect();
        let is_on_path = |name: &String| self.host.programs_named(name.as_ref()).next().is_some();
        shown.iter().any(|root| in_use.iter().any(|used| used.starts_with(&root.real)))
            || toolchain.commands.iter().any(is_on_path)
    }

    fn add_toolchain(&mut self, table: &Table, why: &str, toolchain: &Toolchain) {
        for path in toolchain.show.iter().chain(&toolchain.also_show) {
            if let Some(resolved) = self.existing(table, path) {
                self.show_resolved(resolved, why);
            }
        }
        for name in toolchain.commands.iter().chain(&toolchain.also_commands) {
            let found = self.host.programs_named(name.as_ref()).next();
            // A broken toolchain is no reason to stop an app that may never use it.
            let _ = found.map(|found| self.follow(&found, why, 0));
        }
        let home = &self.host.dirs.home;
        let hidden = toolchain
            .hide
            .iter()
            .filter_map(|path| table.expand(path, home))
            .flat_map(|path| matching(&path));
        self.tools.hidden.extend(
            hidden.filter_map(|path| resolve_existing(&path)).map(|resolved| resolved.real),
        );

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
        self.tools.links.extend(resolved.links);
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
        let holds_own_files = self.host.own.private.iter().any(|own| own.starts_with(real));
        let too_wide = self.host.home.real.starts_with(real) || real.iter().count() <= 2;
        !(holds_own_files || self.host.own.is_private(real) || (too_wide && real.is_dir()))
    }
}

/// The virtualenv, conda environment or `node_modules` that a program was installed into.
fn installed_package(path: &Path) -> Option<PathBuf> {
    let modules =
        path.ancestors().filter(|dir| dir.file_name() == Some(OsStr::new("node_modules"))).last();
    let prefix = path.parent().filter(|dir| dir.ends_with("bin")).and_then(Path::parent);
    let is_environment =
        |dir: &&Path| dir.join("pyvenv.cfg").is_file() || dir.join("conda-meta").is_dir();
    modules.or(prefix.filter(is_environment)).map(Path::to_owned)
}
