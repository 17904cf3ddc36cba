//! What tools must be able to write, though the host's copy is to stay as it is.

use std::path::{Path, PathBuf};

use super::Project;
use super::git::Repository;
use crate::machine::read_real;
use crate::manifest::RelativePath;
use crate::policy::Origin;
use crate::text::stable_hash;
use crate::tree::SETTINGS_LIMIT;

/// Each is a mount.
const MAX_TOOL_STATE: usize = 64;
/// Protected directories, each with the entry that its tool writes anew at every install.
const GENERATED_HOOKS: [(&str, &str); 1] = [(".husky", "_")];

/// A file that `project.private` names.
pub struct PrivateFile {
    /// From the project's top.
    pub path: PathBuf,
    /// `None` if the host has no such file yet.
    pub text: Option<String>,
}

impl PrivateFile {
    /// Of the app's copy, in its directory for this project. It starts afresh when the host's text changes.
    pub fn copy_name(&self, text: &str) -> PathBuf {
        let hash = stable_hash(self.path.join(format!("{:x}", stable_hash(text))));
        Path::new(&format!("private/{hash:016x}")).join(self.path.file_name().unwrap_or_default())
    }
}

impl Project {
    /// Apps look for such a file at the top, or where they `start`.
    pub(super) fn find_private_files(
        &self,
        named: &[RelativePath],
        start: &Path,
    ) -> Vec<PrivateFile> {
        let mut paths: Vec<PathBuf> = named
            .iter()
            .flat_map(|path| [path.as_path().into(), start.join(path.as_path())])
            .collect();
        paths.dedup();
        let examine = |path: PathBuf| match read_real(&self.root.join(&path), SETTINGS_LIMIT) {
            _ if self.hides(&path) => None,
            Ok(bytes) => Some(PrivateFile { path, text: Some(String::from_utf8(bytes).ok()?) }),
            Err(error) => {
                let is_missing = error.kind() == std::io::ErrorKind::NotFound;
                is_missing.then_some(PrivateFile { path, text: None })
            }
        };
        paths.into_iter().filter_map(examine).collect()
    }

    /// Any other git directory holds more than a repository, and the box has only parts of it.
    pub(super) fn has_all_of(&self, repository: &Repository) -> bool {
        let dir = &repository.common_dir;
        (dir.starts_with(&self.root) && *dir != self.root) || self.git_outside.contains(dir)
    }

    /// Real paths in the git directories that the box has read-only.
    pub(super) fn find_tool_state(&self) -> Vec<PathBuf> {
        let is_committing = |repository: &&Repository| {
            self.committing
                .as_ref()
                .is_some_and(|it| it.repository.common_dir == repository.common_dir)
        };
        let read_only =
            self.repositories.iter().filter(|it| !self.git_writable && !is_committing(it));
        let paths = read_only.filter(|it| self.has_all_of(it)).flat_map(|repository| {
            let parts = repository.state_of_tools().into_iter();
            parts.map(|(part, _)| repository.common_dir.join(part))
        });
        paths.take(MAX_TOOL_STATE).collect()
    }

    /// Real paths of directories, each with its one entry that the app may write.
    pub fn generated_hooks(&self) -> Vec<(PathBuf, &'static str)> {
        let mut found = Vec::new();
        for (path, rule) in &self.survey.protected {
            let known = GENERATED_HOOKS.iter().find(|(name, _)| path.ends_with(name));
            if let Some((_, entry)) = known
                && rule.origin == Origin::BuiltIn
                && (self.writable || self.is_under_review)
                && !self.root.join(path).is_symlink()
            {
                found.push((self.root.join(path), *entry));
            }
        }
        found.truncate(MAX_TOOL_STATE);
        found
    }
}
