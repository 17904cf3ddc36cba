//! Virtualenvs, conda environments and the installations that variables name.

use std::path::{Path, PathBuf};

use super::ToolFinder;
use super::executable::needs_of;
use super::table::Table;
use super::wish::Wish;
use crate::machine::{Resolved, Symlink, matching, resolve_existing};
use crate::project::{VIRTUALENV_PARTS, is_plain_virtualenv};
use crate::text::stable_hash;

/// What Python itself looks for to find its library.
const LANDMARKS: [&str; 2] = ["lib/python*/os.py", "lib/pypy*/os.py"];

pub(super) fn is_environment(dir: &Path) -> bool {
    dir.join("pyvenv.cfg").is_file() || dir.join("conda-meta").is_dir()
}

/// The directory that holds the `bin` that `program` is in.
pub(super) fn prefix_of(program: &Path) -> Option<&Path> {
    program.parent().filter(|dir| dir.ends_with("bin"))?.parent()
}

impl ToolFinder<'_> {
    /// An app can dress any directory of its project up as one, to have its hidden files shown.
    pub(super) fn is_believable_environment(&self, dir: &Path) -> bool {
        let tainted = &self.machine.tainted;
        let Some(root) = tainted.writable_root(dir) else { return is_environment(dir) };
        let has_masks_in = |project: &Path| {
            let hash = stable_hash(dir.strip_prefix(project).unwrap_or(dir));
            tainted
                .load(project)
                .map_or(true, |record| record.is_some_and(|it| it.searched.contains(&hash)))
        };
        root != dir && is_plain_virtualenv(dir) && !dir.ancestors().skip(1).any(has_masks_in)
    }

    /// People also make a virtualenv at the top of a project, whose other directories stay out.
    pub(super) fn show_environment(&mut self, dir: &Path, why: &str) {
        self.environments.insert(dir.into());
        self.note(dir);
        let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
        let (parts, others): (Vec<PathBuf>, Vec<PathBuf>) = entries
            .map(|entry| entry.path())
            .partition(|path| VIRTUALENV_PARTS.iter().any(|it| path.ends_with(it)));
        let is_project = match dir.join("pyvenv.cfg").exists() {
            true => others.iter().any(|path| path.is_dir() && !path.ends_with("src")),
            false => dir.join("conda-meta").exists() && dir.join(".git").exists(),
        };
        if !is_project {
            self.show(dir, why);
            return;
        }
        for part in parts {
            match part.read_link() {
                Ok(target) => self.tools.symlinks.push(Symlink { path: part, target }),
                Err(_) => self.show_trusted(&part, why),
            }
        }
    }

    /// Passes each variable that names an installation in view.
    pub(super) fn activate_environments(&mut self, table: &Table) {
        for (name, is_written) in &table.installations {
            let Some(dir) =
                std::env::var_os(name).map(PathBuf::from).filter(|dir| dir.is_absolute())
            else {
                continue;
            };
            let Some(resolved) = self.trusted(&dir).filter(|it| self.is_visible(&it.real)) else {
                continue;
            };
            if *is_written && !self.is_granted(&resolved.real) && is_environment(&resolved.real) {
                self.tools.private.insert(resolved.real);
            }
            self.tools.symlinks.extend(resolved.symlinks);
            self.tools.variables.insert(name.clone(), dir.into());
        }
    }

    /// For a virtualenv of the project's. An app can make its symlinks lead anywhere, so they are
    /// followed only to a Python installation that no box has been able to write.
    pub(super) fn add_base_interpreter(&mut self, virtualenv: &Path, table: &Table) {
        let python = virtualenv.join("bin/python");
        let Some(Resolved { real, mut symlinks, .. }) = resolve_existing(&python) else { return };
        let in_view = || self.granted.iter().copied().chain([virtualenv]);
        symlinks.retain(|symlink| !in_view().any(|root| symlink.path.starts_with(root)));
        let is_trusted = !self.is_written(&real)
            && !symlinks.iter().any(|symlink| self.is_written(&symlink.path));
        let has_python_name = |path: &Path| {
            path.iter()
                .any(|name| ["python", "pypy"].iter().any(|it| name.to_string_lossy().contains(it)))
        };
        if self.is_visible(&real) {
            if is_trusted && has_python_name(&real) {
                self.tools.symlinks.extend(symlinks);
            }
            return;
        }
        let prefix = prefix_of(&real);
        let has_library = |prefix: &&Path| {
            LANDMARKS
                .iter()
                .flat_map(|landmark| matching(&prefix.join(landmark)))
                .any(|file| file.is_file())
        };
        if is_trusted
            && prefix.filter(has_library).is_some()
            && real.file_name().is_some_and(|name| has_python_name(name.as_ref()))
            && needs_of(&real).is_some()
        {
            match self.checked {
                Some(_) => self.add_checked(&real, table, 0),
                None => self.grant(vec![Wish::Program(real)], table),
            }
            self.tools.symlinks.extend(symlinks);
        } else {
            self.tools
                .left_out
                .insert(python, "it leads to no Python installation of yours".into());
        }
    }

    /// conda keeps further environments in its first, which each of those shows in turn.
    pub(super) fn hide_in_environments(&mut self, table: &Table) {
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
}
