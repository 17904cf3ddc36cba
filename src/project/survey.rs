//! From what a walk found to all that must be masked: symlinks' targets, and git's own files.

use std::path::{Path, PathBuf};

use super::Project;
use super::findings::{Caught, Survey, stamp};
use super::git::Repository;
use super::scan::{Question, Scanner};
use crate::error::Result;
use crate::machine::resolve;
use crate::policy::{Kind, Origin, Sourced};
use crate::text::shown;

impl Project {
    /// As [`Self::survey`], for a time after the launch.
    pub fn survey_again(&self) -> Result<Survey> {
        Ok(self.survey(&|hash| self.survey.has_searched(hash), &|_| false)?.0)
    }

    /// Searches the project as it is now.
    pub(super) fn survey(
        &self,
        is_ordinary: Question<'_>,
        is_new_tree: Question<'_>,
    ) -> Result<(Survey, Vec<Repository>)> {
        let scanner = Scanner {
            root: &self.root,
            hide: &self.hide,
            protect: &self.protect,
            is_ordinary,
            is_new_tree,
            lists_names: self.is_under_review,
            listings: Some(&self.listings),
        };
        let mut survey = scanner.survey()?;
        self.judge_suspects(&mut survey);

        for symlink in std::mem::take(&mut survey.symlinks) {
            let path = self.root.join(&symlink);
            let rule = Origin::BuiltIn.of(format!("the target of {}", shown(&symlink)));
            let mut caught = Caught::new();
            self.mask_route(&path, &rule, &mut caught);
            if survey.hidden.contains_key(&symlink) {
                // Otherwise `ln -s src .env` would hide the sources from the next run.
                let may_be_directory =
                    self.hide.matched(&symlink, Kind::Directory, false).is_some();
                survey.hidden.extend(caught.into_iter().filter(|(path, _)| {
                    *path != symlink && (may_be_directory || !self.root.join(path).is_dir())
                }));
            } else {
                survey.obeyed.extend(resolve(&path).map(|resolved| resolved.real));
                self.protect_runnable(caught, &mut survey);
            }
        }
        for bare in survey.bare_repositories.clone().iter().filter(|_| !self.git_writable) {
            for part in ["hooks", "config"] {
                let rule = Origin::BuiltIn.of("git's hooks and config".into());
                self.mask_route(&self.root.join(bare).join(part), &rule, &mut survey.protected);
            }
        }

        let mut repositories = Vec::new();
        for work_tree in survey.work_trees.clone() {
            let work_tree = self.root.join(work_tree).components().collect::<PathBuf>();
            let repository = Repository::at(&work_tree, &self.root);
            let rule = Origin::BuiltIn.of(".git".into());
            if !self.git_writable {
                let dirs = repository
                    .iter()
                    .flat_map(|repo| [repo.git_dir.clone(), repo.common_dir.clone()]);
                for path in dirs.chain([work_tree.join(".git")]) {
                    self.mask_route(&path, &rule, &mut survey.protected);
                }
            }
            let Some(repository) = repository else { continue };
            let mut caught = Caught::new();
            for path in repository.controlling_paths(&self.user_git) {
                survey.obeyed.extend(resolve(&path).map(|resolved| resolved.real));
                self.mask_route(
                    &path,
                    &Origin::BuiltIn.of("git's hooks and config".into()),
                    &mut caught,
                );
            }
            let (in_git_dir, in_work_tree): (Caught, Caught) = caught
                .into_iter()
                .partition(|(path, _)| self.root.join(path).starts_with(&repository.common_dir));
            self.protect_runnable(in_work_tree, &mut survey);
            if self.git_writable {
                self.stamp_all(&in_git_dir, &mut survey);
            }
            repositories.push(repository);
        }
        Ok((survey, repositories))
    }

    fn protect_runnable(&self, caught: Caught, survey: &mut Survey) {
        self.stamp_all(&caught, survey);
        for (path, rule) in caught {
            survey.protected.entry(path).or_insert(rule);
        }
    }

    fn stamp_all(&self, caught: &Caught, survey: &mut Survey) {
        let files = caught
            .keys()
            .map(|path| (path, self.root.join(path)))
            .filter(|(_, absolute)| !absolute.is_dir());
        survey.runnable.extend(files.filter_map(|(path, absolute)| {
            Some((path.clone(), stamp(rustix::fs::CWD, &absolute)?))
        }));
    }

    /// Catches `path` and each symlink on the way to it, as far as they lie in the project.
    fn mask_route(&self, path: &Path, rule: &Sourced<String>, caught: &mut Caught) {
        let Ok(resolved) = resolve(path) else { return };
        let symlinks = resolved.symlinks.into_iter().map(|symlink| symlink.path);
        for path in symlinks.chain(resolved.exists.then_some(resolved.real)) {
            if let Some(inside) =
                path.strip_prefix(&self.root).ok().filter(|rest| rest.file_name().is_some())
            {
                caught.entry(inside.into()).or_insert_with(|| rule.clone());
            }
        }
    }
}
