//! What a run left in the project that the user should look at before the host acts on it.

use std::path::PathBuf;

use super::{Project, identity_of};
use crate::error::Result;
use crate::machine::TaintedDirectories;
use crate::policy::Origin;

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
        let (after, _) = self.survey(&|hash| before.has_searched(hash), &|hash| {
            !before.dependency_trees.contains(&hash)
        })?;
        if !after.disbelieved.is_empty() {
            tainted.update(&self.root, |record| record.searched.extend(&after.disbelieved))?;
        }

        let mut exit_audit = ExitAudit::default();
        for (path, stamp) in after.runnable {
            match before.runnable.get(&path) {
                None => exit_audit.new_runnable.push(path),
                Some(old) if *old != stamp => exit_audit.changed_runnable.push(path),
                Some(_) => {}
            }
        }
        let work_trees =
            after.work_trees.difference(&before.work_trees).map(|dir| dir.join(".git"));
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
