//! What a run left in the project that the user should look at before the host acts on it.

use std::path::{Path, PathBuf};

use super::git::Repository;
use super::{Project, identity_of};
use crate::error::Result;
use crate::machine::{TaintedDirectories, read_real};
use crate::policy::Origin;
use crate::tree::SETTINGS_LIMIT;

/// Paths relative to the project.
#[derive(Debug, Default)]
pub struct ExitAudit {
    pub new_runnable: Vec<PathBuf>,
    pub changed_runnable: Vec<PathBuf>,
    /// Those that the built-in list hides. Shells and agents load some of them.
    pub new_secrets: Vec<PathBuf>,
    pub new_repositories: Vec<PathBuf>,
    /// Directories that could not be checked, and were not there before.
    pub unsearched: Vec<PathBuf>,
    /// Hidden or protected paths that are no longer there, or are now another file.
    pub displaced: Vec<PathBuf>,
}

impl ExitAudit {
    pub fn lists(&mut self) -> [&mut Vec<PathBuf>; 6] {
        [
            &mut self.new_runnable,
            &mut self.changed_runnable,
            &mut self.new_secrets,
            &mut self.new_repositories,
            &mut self.unsearched,
            &mut self.displaced,
        ]
    }
}

impl Project {
    pub fn exit_audit(&self, tainted: &TaintedDirectories) -> Result<ExitAudit> {
        let before = &self.survey;
        let (after, repositories) = self.survey(&|hash| before.has_searched(hash), &|hash| {
            !before.dependency_trees.contains(&hash)
        })?;
        if !after.disbelieved.is_empty() {
            tainted.update(&self.root, |record| record.searched.extend(&after.disbelieved))?;
        }

        // A worktree that the app has added obeys the project's own hooks and config.
        let is_worktree = |it: &&Repository| {
            let common = self.committing.as_ref().map(|it| &it.repository.common_dir);
            Some(&it.common_dir) == common
                && Repository::work_tree_named_in(&it.git_dir).as_ref() == Some(&it.work_tree)
                && it.git_dir != it.common_dir
        };
        let tops =
            repositories.iter().filter(is_worktree).map(|it| it.work_tree.strip_prefix(&self.root));
        let worktrees: Vec<&Path> = tops.flatten().collect();
        let is_copy = |path: &Path| {
            let read = |path: &Path| read_real(&self.root.join(path), SETTINGS_LIMIT).ok();
            let mut originals = worktrees.iter().flat_map(|top| path.strip_prefix(top));
            originals.any(|it| {
                before.runnable.contains_key(it)
                    && read(it).is_some_and(|it| read(path) == Some(it))
            })
        };

        let mut exit_audit = ExitAudit::default();
        for (path, stamp) in after.runnable {
            match before.runnable.get(&path) {
                None if is_copy(&path) => {}
                None => exit_audit.new_runnable.push(path),
                Some(old) if *old != stamp => exit_audit.changed_runnable.push(path),
                Some(_) => {}
            }
        }
        let work_trees = (after.work_trees.difference(&before.work_trees))
            .filter(|dir| !worktrees.contains(&dir.as_path()))
            .map(|dir| dir.join(".git"));
        let bare = after.bare_repositories.difference(&before.bare_repositories).cloned();
        exit_audit.new_repositories = work_trees.chain(bare).collect();
        exit_audit
            .new_repositories
            .extend(after.other_repositories.difference(&before.other_repositories).cloned());
        for (path, rule) in after.hidden {
            let is_known = before.hidden.contains_key(&path)
                || after.unsearched.contains(&path)
                || exit_audit.new_runnable.contains(&path);
            if rule.origin == Origin::BuiltIn && !is_known {
                exit_audit.new_secrets.push(path);
            }
        }
        exit_audit.unsearched = after.unsearched.difference(&before.unsearched).cloned().collect();
        exit_audit.displaced = (self.identities.iter())
            .filter(|(path, identity)| identity_of(&self.root.join(path)) != Some(*identity))
            .map(|(path, _)| path.clone())
            .collect();
        for paths in exit_audit.lists() {
            paths.retain(|path| !self.has_ceded(path));
        }
        Ok(exit_audit)
    }
}
