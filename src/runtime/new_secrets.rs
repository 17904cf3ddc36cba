//! Secret files that turn up in the project during a run.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::error::{Error, Result};
use crate::host::Project;
use crate::plan::{Cover, Plan};
use crate::policy::Kind;
use crate::tree;

const MAX_NEW: usize = 10_000;
/// A directory's time can stand for several changes within this long.
const COARSEST_TICK_SECONDS: i64 = 2;

/// Is told each path, from the project's top, once it is covered.
pub type Witness<'a> = &'a dyn Fn(&[&Path]) -> Result<()>;

pub struct NewSecrets<'a> {
    plan: &'a Plan,
    project: &'a Project,
    witness: Witness<'a>,
    /// All that is hidden, from the project's top.
    hidden: BTreeSet<PathBuf>,
    covers: Vec<Cover>,
    /// What the witness has not heard of yet.
    untold: Vec<PathBuf>,
    /// Each directory's inode and change time, once no other change can get the same.
    listed: HashMap<PathBuf, (u64, i64, i64)>,
    /// Under review only. There no cover moves along with its file, so the files are followed.
    followed: Option<BTreeMap<PathBuf, OwnedFd>>,
    /// There, too, a box may still find a moved directory under its old name. The old name is first.
    moves: Vec<(PathBuf, PathBuf)>,
}

impl<'a> NewSecrets<'a> {
    pub fn new(
        plan: &'a Plan,
        project: &'a Project,
        is_under_review: bool,
        witness: Witness<'a>,
    ) -> Self {
        Self {
            plan,
            project,
            witness,
            hidden: plan.hidden_in(&project.root).map(Into::into).collect(),
            covers: Vec::new(),
            untold: Vec::new(),
            listed: HashMap::new(),
            followed: is_under_review.then(BTreeMap::new),
            moves: Vec::new(),
        }
    }

    pub(super) fn root(&self) -> &'a Path {
        &self.project.root
    }

    pub(super) fn covers(&self) -> &[Cover] {
        &self.covers
    }

    /// Looks into `directories`, and returns the covers that are new.
    pub(super) fn look<'d>(
        &mut self,
        directories: impl Iterator<Item = &'d PathBuf>,
        moves: Vec<(PathBuf, PathBuf)>,
    ) -> Result<&[Cover]> {
        let (root, known) = (self.root(), self.covers.len());
        let mut found = BTreeSet::new();
        for dir in directories.filter(|dir| dir.starts_with(root)) {
            found.extend(self.secrets_in(dir));
        }
        if let Some(followed) = &mut self.followed {
            followed.retain(|path, file| {
                let now = tree::place_of(file);
                found.extend(now.clone().filter(|now| now != path));
                now.as_ref() == Some(path)
            });
            self.moves.extend(moves);
            for (old, new) in self.moves.iter().rev() {
                let aliases: Vec<PathBuf> = found
                    .iter()
                    .filter_map(|path| Some(old.join(path.strip_prefix(new).ok()?)))
                    .collect();
                found.extend(aliases);
            }
        }

        let inside = found.iter().filter_map(|path| path.strip_prefix(root).ok());
        let new: Vec<&Path> = inside.filter(|path| !self.is_hidden(path)).collect();
        if known + new.len() > MAX_NEW {
            return Err(Error::new(format!("the box was stopped: more than {MAX_NEW} secret files turned up during this run"))
                .hint("hide their directory with `--hide DIR/`, or take their name off the list with `--hide '!NAME'`"));
        }
        for path in new {
            self.covers.extend(self.plan.cover_to_hide(root.join(path)));
            self.hidden.insert(path.into());
            self.untold.push(path.into());
        }
        self.follow_hidden_files()?;
        Ok(&self.covers[known..])
    }

    /// After the covers are laid, since it may wait for the disk.
    pub(super) fn tell_witness(&mut self) -> Result<()> {
        let untold = std::mem::take(&mut self.untold);
        if untold.is_empty() {
            return Ok(());
        }
        (self.witness)(&untold.iter().map(PathBuf::as_path).collect::<Vec<_>>())
    }

    fn is_hidden(&self, path: &Path) -> bool {
        path.ancestors().any(|path| self.hidden.contains(path))
    }

    /// Those that are not hidden yet, unless the directory has not changed.
    fn secrets_in(&mut self, dir: &Path) -> Vec<PathBuf> {
        let Ok(meta) = dir.symlink_metadata() else { return Vec::new() };
        let stamp = (meta.ino(), meta.ctime(), meta.ctime_nsec());
        if self.listed.get(dir) == Some(&stamp) {
            return Vec::new();
        }
        if meta.ctime() + COARSEST_TICK_SECONDS < jiff::Timestamp::now().as_second() {
            self.listed.insert(dir.into(), stamp);
        }
        let Ok(opened) = tree::open_real(dir, OFlags::DIRECTORY) else { return Vec::new() };
        let (inside, mut secrets) = (dir.strip_prefix(self.root()).unwrap_or(dir), Vec::new());
        for entry in std::fs::read_dir(tree::path_of(&opened)).into_iter().flatten().flatten() {
            let kind = match entry.file_type() {
                Ok(kind) if kind.is_dir() => Kind::Directory,
                Ok(kind) if kind.is_symlink() => Kind::Link,
                _ => Kind::File,
            };
            let path = inside.join(entry.file_name());
            if !self.hidden.contains(&path) && self.project.is_new_secret(&path, kind) {
                secrets.push(dir.join(entry.file_name()));
            }
        }
        secrets
    }

    fn follow_hidden_files(&mut self) -> Result<()> {
        let Some(followed) = &mut self.followed else { return Ok(()) };
        for path in self.hidden.iter().map(|path| self.project.root.join(path)) {
            if followed.contains_key(&path) {
                continue;
            }
            match tree::open_real(&path, OFlags::PATH) {
                Ok(file) => drop(followed.insert(path, file)),
                Err(Errno::MFILE) => {
                    return Err(Error::new("the box was stopped: --review takes a descriptor for each hidden file, and there are too few")
                        .hint("raise the hard limit that `ulimit -Hn` shows, or hide whole directories with `--hide DIR/`"));
                }
                Err(_) => {}
            }
        }
        Ok(())
    }
}
