//! Where a box's private git directory goes, for `git = "commit"`.

use std::path::PathBuf;

use super::Project;
use super::git::Repository;
use crate::error::{Context, Result};
use crate::machine::{Machine, resolve};

pub struct Committing {
    pub repository: Repository,
    /// On the host. It is made only once the box is about to start.
    pub layer: PathBuf,
    /// It takes the place of a git directory in the project. Otherwise `.git` is made to name it.
    pub is_in_project: bool,
    /// Other repositories' directories within that one, such as submodules'.
    pub kept_read_only: Vec<PathBuf>,
    /// What other tools keep in it, but for git-lfs, whose new objects come across.
    pub tool_directories: Vec<PathBuf>,
    pub tool_files: Vec<PathBuf>,
    pub has_lfs: bool,
}

impl Project {
    pub(super) fn plan_commits(&mut self, machine: &Machine) -> Result<Option<Committing>> {
        let is_hidden = |repository: &Repository| {
            let paths =
                [repository.common_dir.strip_prefix(&self.root).ok(), Some(".git".as_ref())];
            paths.into_iter().flatten().any(|path| self.survey.hidden.contains_key(path))
        };
        let is_whole = |repository: &Repository| {
            repository.common_dir.join("objects").symlink_metadata().is_ok_and(|meta| meta.is_dir())
        };
        let Some(repository) = self
            .repository
            .clone()
            .filter(|repository| !is_hidden(repository) && is_whole(repository))
        else {
            return Ok(None);
        };
        machine
            .trusted_program("git")
            .map_err(|error| error.within("`git = \"commit\"` needs git"))?;
        let common = &repository.common_dir;
        let in_project =
            common.strip_prefix(&self.root).ok().filter(|path| path.file_name().is_some());
        let mut kept_read_only = Vec::new();
        if let Some(inside) = in_project {
            self.survey.protected.retain(|path, _| !path.starts_with(inside));
            let others =
                self.repositories.iter().filter(|other| other.git_dir != repository.git_dir);
            let parts = others.filter_map(|other| other.git_dir.strip_prefix(common).ok());
            kept_read_only.extend(
                parts
                    .filter(|part| part.starts_with("modules") || part.starts_with("worktrees"))
                    .map(PathBuf::from),
            );
        }
        let name = format!(
            "{}{}-{}",
            repository.layer_prefix(),
            jiff::Timestamp::now().as_microsecond(),
            std::process::id()
        );
        let (mut tool_directories, mut tool_files) = (Vec::new(), Vec::new());
        if self.has_all_of(&repository) {
            for (part, is_dir) in
                repository.state_of_tools().into_iter().filter(|(it, _)| it != "lfs")
            {
                if is_dir { &mut tool_directories } else { &mut tool_files }.push(part);
            }
        }
        let lfs = common.join("lfs/objects");
        Ok(Some(Committing {
            layer: resolve(&machine.dirs.git_layers())
                .context("cannot locate appbox's data")?
                .real
                .join(name),
            is_in_project: in_project.is_some(),
            has_lfs: resolve(&lfs)
                .is_ok_and(|resolved| resolved.exists && resolved.symlinks.is_empty()),
            kept_read_only,
            tool_directories,
            tool_files,
            repository,
        }))
    }
}
