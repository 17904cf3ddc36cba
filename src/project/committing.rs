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
    pub spare_links: PathBuf,
    /// It takes the place of the real git directory. Otherwise `.git` is made to name it.
    pub is_in_place: bool,
    /// The repository's other worktrees that lie in the project.
    pub worktrees: Vec<Repository>,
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
        let is_in_place = self.has_all_of(&repository);
        if let Some(inside) = common.strip_prefix(&self.root).ok().filter(|_| is_in_place) {
            self.survey.protected.retain(|path, _| !path.starts_with(inside));
        }
        let (mut worktrees, mut kept_read_only) = (Vec::new(), Vec::new());
        for other in self.repositories.iter().filter(|it| it.git_dir != repository.git_dir) {
            match other.git_dir.strip_prefix(common).ok().filter(|_| is_in_place) {
                Some(part) if part.iter().any(|name| name == "modules") => {
                    kept_read_only.push(part.into())
                }
                Some(part) if part.starts_with("worktrees") => worktrees.push(other.clone()),
                _ => {}
            }
        }
        let name = format!(
            "{}{}-{}",
            repository.layer_prefix(),
            jiff::Timestamp::now().as_microsecond(),
            std::process::id()
        );
        let (mut tool_directories, mut tool_files) = (Vec::new(), Vec::new());
        if is_in_place {
            for (part, is_dir) in
                repository.state_of_tools().into_iter().filter(|(it, _)| it != "lfs")
            {
                if is_dir { &mut tool_directories } else { &mut tool_files }.push(part);
            }
        }
        let lfs = common.join("lfs/objects");
        Ok(Some(Committing {
            spare_links: machine.dirs.spare_links().join(repository.layer_prefix()),
            layer: resolve(&machine.dirs.git_layers())
                .context("cannot locate appbox's data")?
                .real
                .join(name),
            is_in_place,
            worktrees,
            has_lfs: resolve(&lfs)
                .is_ok_and(|resolved| resolved.exists && resolved.symlinks.is_empty()),
            kept_read_only,
            tool_directories,
            tool_files,
            repository,
        }))
    }
}
