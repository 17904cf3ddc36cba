//! The worktrees that `--worktree` makes, and the stand-ins that they get of the project's dotenv files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags};

use super::Project;
use crate::tree;

/// Beside the project, so that no agent's box has another's files.
pub fn worktrees_of(main: &Path) -> PathBuf {
    let mut path = main.to_owned();
    path.as_mut_os_string().push(".worktrees");
    path
}

impl Project {
    /// If it is such a worktree.
    pub fn worktree_name(&self) -> Option<String> {
        let is_ours = self.root.parent() == Some(&worktrees_of(self.main.as_ref()?));
        self.root.file_name().filter(|_| is_ours).map(|name| name.to_string_lossy().into())
    }

    /// For each untracked dotenv file of `main` that this one lacks.
    pub(super) fn borrow_stand_ins(&mut self, main: Project) {
        let is_lacking = |path: &&Path| {
            let file = self.root.join(path);
            let is_empty = file.symlink_metadata().map_or(true, |it| it.is_file() && it.len() == 0);
            is_empty && file.parent().is_some_and(|dir| tree::open_without_symlinks(dir).is_ok())
        };
        let paths: BTreeSet<&Path> =
            main.stand_ins.keys().map(PathBuf::as_path).filter(is_lacking).collect();
        let tracked = self.repository.as_ref().map(|it| it.tracked(&paths, &self.user_git.home));
        let untracked =
            paths.into_iter().filter(|it| !tracked.iter().any(|all| all.contains_key(*it)));
        self.borrowed = untracked.map(Into::into).collect();
        for (path, stand_in) in
            main.stand_ins.into_iter().filter(|(it, _)| self.borrowed.contains(it))
        {
            self.survey.hidden.insert(path.clone(), main.survey.hidden[&path].clone());
            self.stand_ins.insert(path, stand_in);
        }
    }

    /// A stand-in is mounted, and so needs an empty file to lie on.
    pub fn make_mount_points(&self) {
        for (dir, name) in self.borrowed.iter().filter_map(|path| self.place_of(path)) {
            let _ =
                rustix::fs::mknodat(dir, name, FileType::RegularFile, Mode::RUSR | Mode::WUSR, 0);
        }
    }

    /// They could keep `git worktree remove` from working.
    pub fn remove_mount_points(&self) {
        for (dir, name) in self.borrowed.iter().filter_map(|path| self.place_of(path)) {
            if rustix::fs::statat(&dir, name, AtFlags::SYMLINK_NOFOLLOW)
                .is_ok_and(|it| it.st_size == 0)
            {
                let _ = rustix::fs::unlinkat(dir, name, AtFlags::empty());
            }
        }
    }

    fn place_of<'a>(&self, path: &'a Path) -> Option<(std::os::fd::OwnedFd, &'a std::ffi::OsStr)> {
        let dir = tree::open_real(self.root.join(path).parent()?, OFlags::PATH | OFlags::DIRECTORY);
        dir.ok().zip(path.file_name())
    }
}
