//! Which paths git would ignore. A file of patterns that cannot be read ignores nothing, so that
//! more is saved.

use std::fs::File;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use rustix::fs::OFlags;

use crate::project::Project;
use crate::project::git::config;
use crate::tree;

pub const IGNORE_FILE: &str = ".gitignore";
/// For a whole project, since an app could otherwise keep every scan busy with them.
const MAX_PATTERN_BYTES: u64 = 512 << 10;

/// The patterns that apply in one directory, outermost first.
#[derive(Clone, Default)]
pub struct Ignores {
    /// Each with its directory in the project.
    files: Vec<Arc<(PathBuf, Gitignore)>>,
    /// A directory above is ignored.
    pub covers_all: bool,
    /// How many bytes of patterns have been read, in all directories.
    bytes_read: Arc<AtomicU64>,
}

impl Ignores {
    /// The user's own patterns, and the repository's. Those from above a work tree do not reach in.
    pub fn enter_work_tree(&mut self, project: &Project, top: &Path) {
        (self.files, self.covers_all) = (Vec::new(), false);
        let user = &project.user_git;
        let named = user.config.get("core.excludesfile");
        let users = named.map_or(user.config_dir.join("ignore"), |it| {
            config::expand(it, &user.home, &user.home)
        });
        self.add(top, tree::open_trusted(&users).ok());
        if let Some(repository) = project.repository_at(top) {
            let file = tree::open_real(&repository.common_dir.join("info/exclude"), OFlags::PATH);
            self.add(top, file.ok().map(Into::into));
        }
    }

    /// `dir` is open at `path`.
    pub fn read_file_in(&mut self, dir: BorrowedFd<'_>, path: &Path) {
        let file = tree::open_below(dir, IGNORE_FILE.as_ref(), OFlags::PATH);
        self.add(path, file.ok().map(Into::into));
    }

    fn add(&mut self, dir: &Path, file: Option<File>) {
        let Some((file, meta)) =
            file.and_then(|file| file.metadata().ok().map(|meta| (file, meta)))
        else {
            return;
        };
        let size = meta.len().min(MAX_PATTERN_BYTES + 1);
        if !meta.is_file()
            || self.bytes_read.fetch_add(size, Ordering::Relaxed) + size > MAX_PATTERN_BYTES
        {
            return;
        }
        let mut builder = GitignoreBuilder::new(".");
        builder.add(tree::path_of(&file));
        if let Ok(patterns) = builder.build()
            && !patterns.is_empty()
        {
            self.files.push(Arc::new((dir.into(), patterns)));
        }
    }

    pub fn has(&self, path: &Path, is_directory: bool) -> bool {
        if self.covers_all {
            return true;
        }
        for (dir, patterns) in self.files.iter().rev().map(|it| &**it) {
            let found = patterns.matched(path.strip_prefix(dir).unwrap_or(path), is_directory);
            if !found.is_none() {
                return found.is_ignore();
            }
        }
        false
    }
}
