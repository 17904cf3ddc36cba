//! Following a program to all that it needs in order to start.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::ToolFinder;
use super::environments::{is_environment, prefix_of};
use super::executable::needs_of;
use crate::error::{Error, ErrorKind, Result};
use crate::machine::{Symlink, read_real, resolve_existing};
use crate::policy::PathRules;
use crate::project::{Scanner, holds_secret};
use crate::text::{shown, shown_word};
use crate::tree::SETTINGS_LIMIT;

/// A script, its `env`, its interpreter and that one's loader fit with room to spare.
const DEEPEST_CHAIN: usize = 6;
const MAX_LIBRARIES: usize = 256;

impl ToolFinder<'_> {
    /// Makes `path` runnable inside, or names the piece that is missing.
    pub fn add_program(&mut self, path: &Path) -> Result<()> {
        self.follow(path, "the app's program", 0)
    }

    pub(super) fn follow(&mut self, path: &Path, why: &str, depth: usize) -> Result<()> {
        let Some(resolved) = resolve_existing(path).filter(|_| depth < DEEPEST_CHAIN) else {
            return Ok(());
        };
        let real = resolved.real.clone();
        if self.pieces.contains(&real) && resolved.symlinks.is_empty() {
            return Ok(());
        }
        // An app may have written this file or a symlink to it. It can then run what it sees anyway,
        // but must not name more of the host for us to show.
        let writable_root =
            |real: &Path| self.machine.tainted.writable_root(real).map(Path::to_owned);
        let root = writable_root(&real);
        let is_planted = |symlink: &Symlink| {
            writable_root(&symlink.path).is_some_and(|dir| Some(&dir) != root.as_ref())
        };
        if resolved.symlinks.iter().any(is_planted) || self.machine.own.is_private(&real) {
            self.pieces.push(real);
            return Ok(());
        }
        let Some(needs) = needs_of(&real) else { return Ok(()) };

        let packages =
            [&real].into_iter().chain(resolved.symlinks.iter().map(|symlink| &symlink.path));
        let packages: Vec<PathBuf> = packages.filter_map(|path| installed_package(path)).collect();
        let stays_inside =
            |dir: &PathBuf| root.as_ref().is_none_or(|root| dir.starts_with(root) && dir != root);
        // Only the app's own program is worth the rest of a project that another app has had.
        let is_wanted = |dir: &PathBuf| {
            self.checked.is_none()
                || root.is_none()
                || dir.ends_with("node_modules")
                || self.is_believable_environment(dir)
        };
        let packages: Vec<PathBuf> =
            packages.into_iter().filter(stays_inside).filter(is_wanted).collect();
        for package in packages {
            if self.checked.is_some() && !self.is_visible(&package) {
                self.show_environment(&package, why);
            } else {
                self.show(&package, why);
                self.environments.insert(package.clone());
            }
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
            let found = self.machine.programs_named(name.as_os_str()).next();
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
        for library in entries.filter(is_library).take(MAX_LIBRARIES) {
            self.show_trusted(&library, why);
        }
    }

    /// The directory of its own that a script was unpacked into, in one of the usual places.
    fn unpacked_at<'p>(&self, real: &'p Path) -> Option<&'p Path> {
        let dir = real.parent()?;
        let dir = if dir.ends_with("bin") { dir.parent()? } else { dir };
        let places = [".local/share", ".local/lib", ".local/opt", "opt"]
            .map(|place| self.machine.home.real.join(place));
        // Programs keep their data and logins at the top of that one.
        let may_hold_data = self.checked.is_some() && dir.parent() == Some(&places[0]);
        (places.iter().any(|place| dir.starts_with(place) && dir != place) && !may_hold_data)
            .then_some(dir)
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
                self.show_trusted(&entry.path(), why);
            }
        }
        let package =
            real.ancestors().skip(1).take(3).find(|dir| dir.join("package.json").exists());
        let package = package.filter(|_| interpreter.is_some_and(|path| is("node", path)));
        let is_checkout = |dir: &Path| dir.ancestors().take(3).any(|dir| dir.join(".git").exists());
        let names_it = |dir: &Path| {
            let text = read_real(&dir.join("package.json"), SETTINGS_LIMIT).unwrap_or_default();
            let package: serde_json::Value = serde_json::from_slice(&text).unwrap_or_default();
            package["bin"]
                .to_string()
                .contains(&*real.file_name().unwrap_or_default().to_string_lossy())
        };
        let package =
            package.filter(|dir| self.checked.is_none() || (!is_checkout(dir) && names_it(dir)));
        let is_script = interpreter.is_some_and(|path| !is("ld-", path));
        if let Some(package) = package.or(self.unpacked_at(real).filter(|_| is_script))
            && self.show(package, why)
            && self.checked.is_none()
        {
            // It may be somebody's checkout, with whatever they keep in it.
            let (hide, protect) = (PathRules::hidden(&[], &[])?, PathRules::protected(&[], &[])?);
            let survey = Scanner {
                root: package,
                hide: &hide,
                protect: &protect,
                is_ordinary: &|_| false,
                is_new_tree: &|_| false,
                lists_names: false,
                listings: None,
            }
            .survey()?;
            let histories = survey.work_trees.iter().map(|dir| dir.join(".git"));
            let suspects = survey
                .suspects
                .iter()
                .filter(|(path, (_, condition))| holds_secret(*condition, &package.join(path)));
            let hidden = survey.hidden.keys().chain(suspects.map(|(path, _)| path)).cloned();
            self.tools.hidden.extend(hidden.chain(histories).map(|path| package.join(path)));
        }
        Ok(())
    }
}

/// The virtualenv, conda environment or `node_modules` that a program was installed into.
fn installed_package(path: &Path) -> Option<PathBuf> {
    let modules =
        path.ancestors().filter(|dir| dir.file_name() == Some(OsStr::new("node_modules"))).last();
    modules.or(prefix_of(path).filter(|dir| is_environment(dir))).map(Path::to_owned)
}
