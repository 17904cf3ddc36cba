//! Making a git directory from parts of another, and telling when those parts have changed.

use std::collections::BTreeSet;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use crate::dirs::create_private;
use crate::error::{Context, Result};
use crate::project::git::Repository;
use crate::text::shown;
use crate::tree::{self, Builder, Copier, Found};

/// What says which commits there are. None of it grows with the history.
pub const REF_PARTS: [&str; 6] =
    ["HEAD", "refs", "packed-refs", "reftable", "shallow", "logs/refs/stash"];
/// Where git notes commits that no ref has, and what it has not finished.
const TRACE_PARTS: [&str; 10] = [
    "logs/HEAD",
    "MERGE_HEAD",
    "MERGE_AUTOSTASH",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "rebase-merge",
    "rebase-apply",
    "sequencer",
    "BISECT_LOG",
    "gitdir",
];
pub const WORKING_PARTS: [&str; 10] = [
    "index",
    "config.worktree",
    "description",
    "hooks",
    "info",
    "FETCH_HEAD",
    "ORIG_HEAD",
    "MERGE_HEAD",
    "MERGE_MSG",
    "MERGE_MODE",
];

/// Makes `dir` a repository with a copy of the refs of `repository`, and no objects.
pub fn copy_of_refs(repository: &Repository, dir: &Path, config: &[u8]) -> Result<()> {
    let own = repository.own_part();
    let parts = Vec::from_iter(own.file_name().map(|_| own.to_owned()));
    let source = tree::open_real(&repository.common_dir, rustix::fs::OFlags::DIRECTORY)
        .context("cannot open the repository")?;
    let mut copy = Skeleton::new(dir, &parts, config, &[])?;
    copy.copy(source, &REF_PARTS)?;
    copy.finish()
}

/// Changes with the refs of the git directory `dir`, and with what git has under way there. `visit`
/// is shown each directory below it in which that can happen, before its entries are read.
pub fn fingerprint(dir: impl AsFd, mut visit: impl FnMut(&Found<'_>)) -> Result<u64> {
    let mut stamps = BTreeSet::new();
    tree::walk(dir, |found| {
        let is_wanted = is_part(found, &REF_PARTS) || is_part(found, &TRACE_PARTS);
        if is_wanted && found.kind() == FileType::Directory {
            visit(found);
        } else if is_wanted {
            let stat = &found.stat;
            stamps.insert((
                found.path.to_owned(),
                stat.st_ino,
                stat.st_size,
                stat.st_ctime,
                stat.st_ctime_nsec,
            ));
        }
        Ok(is_wanted)
    })?;
    // Should another release hash otherwise, the layer is merely looked into for nothing.
    let mut hasher = DefaultHasher::new();
    stamps.hash(&mut hasher);
    Ok(hasher.finish())
}

/// Whether it is, lies in or leads to one of `parts`, of the repository or of any worktree.
fn is_part(found: &Found<'_>, parts: &[&str]) -> bool {
    let is_directory = found.kind() == FileType::Directory;
    let skipped = if found.path.starts_with("worktrees") { 2 } else { 0 };
    let path: PathBuf = found.path.iter().skip(skipped).collect();
    let is_shared_index =
        parts.contains(&"index") && path.as_os_str().as_bytes().starts_with(b"sharedindex.");
    let is_named = parts
        .iter()
        .any(|part| path.starts_with(part) || (is_directory && Path::new(part).starts_with(&path)));
    (is_named || is_shared_index) && !found.name.as_bytes().ends_with(b".lock")
}

/// A git directory being made. What it is given first stays, whatever is copied in later.
pub struct Skeleton<'a> {
    copier: Copier,
    /// The linked worktrees that it has, each from the common directory.
    worktrees: &'a [PathBuf],
}

impl<'a> Skeleton<'a> {
    pub fn new(
        dir: &Path,
        worktrees: &'a [PathBuf],
        config: &[u8],
        borrowed: &[&str],
    ) -> Result<Self> {
        create_private(dir)?;
        let copier =
            Copier::new(File::open(dir).with_context(|| format!("cannot open {}", shown(dir)))?)?;
        let mut skeleton = Self { copier, worktrees };
        skeleton.file("config".as_ref(), config)?;
        skeleton
            .file("objects/info/alternates".as_ref(), (borrowed.join("\n") + "\n").as_bytes())?;
        ["refs", "objects/pack"]
            .into_iter()
            .try_for_each(|dir| skeleton.directory(dir.as_ref()).map(drop))
            .context("cannot make a repository")?;
        for part in worktrees {
            skeleton.file(&part.join("commondir"), b"../..\n")?;
        }
        Ok(skeleton)
    }

    pub fn directory(&mut self, path: &Path) -> io::Result<tree::Place> {
        path.iter()
            .try_fold(Builder::ROOT, |place, name| self.copier.builder.directory(place, name, None))
    }

    pub fn file(&mut self, path: &Path, content: &[u8]) -> Result<()> {
        let mut write = || {
            let place = self.directory(path.parent().unwrap_or(path))?;
            self.copier
                .builder
                .file(place, path.file_name().unwrap_or_default())?
                .write_all(content)
        };
        write().with_context(|| format!("cannot write the box's {}", shown(path)))
    }

    pub fn copy(&mut self, source: impl AsFd, parts: &[&str]) -> Result<()> {
        // Hooks are often symlinks. A symlink or a FIFO among the refs would only mislead or stall git.
        let is_plain = |found: &Found<'_>| {
            matches!(found.kind(), FileType::RegularFile | FileType::Directory)
                || found.path.starts_with("hooks")
        };
        let is_of_another = |path: &Path| {
            let is_related = |part: &PathBuf| path.starts_with(part) || part.starts_with(path);
            path.starts_with("worktrees") && !self.worktrees.iter().any(is_related)
        };
        let wanted = |found: &Found<'_>| {
            is_part(found, parts) && is_plain(found) && !is_of_another(found.path)
        };
        self.copier
            .tree(source, Builder::ROOT, wanted)
            .map_err(|error| error.within("cannot copy from the repository"))
    }

    pub fn finish(self) -> Result<()> {
        self.copier.finish()
    }
}
