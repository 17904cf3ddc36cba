//! Comparing and writing a work tree's files by plumbing, which enters no repository inside it.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::git::{Git, differences};
use super::messages::FileChange;
use crate::error::Result;
use crate::tree;

const DELETED: &str = "000000";

pub fn changes(git: &Git, from: &str, to: &str) -> Result<Vec<FileChange>> {
    let raw = git.bytes(&[
        "diff-tree",
        "-r",
        "--raw",
        "--no-abbrev",
        "--ignore-submodules",
        "-z",
        from,
        to,
    ])?;
    let owned = differences(&raw).into_iter().map(|it| FileChange {
        path: OsStr::from_bytes(it.path).into(),
        mode: it.mode.into(),
        object: it.object.into(),
    });
    Ok(owned.collect())
}

/// The changes between two commits to those files that the work tree still has as in the first.
pub fn unmade(git: &Git, from: &str, to: &str) -> Result<Vec<FileChange>> {
    let (old, apart) = (changes(git, to, from)?, git.apart()?);
    stage(&apart, &old)?;
    apart.bytes(&["update-index", "-q", "--refresh"])?;
    let names = apart.bytes(&["diff-files", "--name-only", "-z"])?;
    let mut touched: HashSet<&Path> =
        names.split(|&byte| byte == 0).map(|name| OsStr::from_bytes(name).as_ref()).collect();
    let replaced: HashSet<&Path> = (old.iter().filter(|it| it.mode != DELETED))
        .map(|it| it.path.as_path())
        .filter(|path| !touched.contains(path))
        .collect();
    // git would remove a file that is where it needs a directory.
    let is_in_the_way = |above: &Path| {
        let found = in_work_tree(git, above).symlink_metadata();
        found.is_ok_and(|it| !it.is_dir()) && !replaced.contains(above)
    };
    let absent = old.iter().filter(|it| it.mode == DELETED).map(|it| it.path.as_path());
    touched.extend(absent.filter(|path| {
        in_work_tree(git, path).symlink_metadata().is_ok() || path.ancestors().any(is_in_the_way)
    }));
    let mut new = changes(git, from, to)?;
    new.retain(|change| !touched.contains(change.path.as_path()));
    Ok(new)
}

pub fn write(git: &Git, changes: &[FileChange]) -> Result<()> {
    // The old files go first, so that git needs no leave to remove anything.
    for change in changes {
        let file = in_work_tree(git, &change.path);
        // A symlink on the way could lead into the git directory.
        if tree::open_real(&file, rustix::fs::OFlags::PATH).is_ok() {
            tree::remove_if_present(&file)?;
        }
    }
    let apart = git.apart()?;
    stage(&apart, changes)?;
    apart.bytes(&["checkout-index", "--all"]).map(drop)
}

pub fn stage(git: &Git, changes: &[FileChange]) -> Result<()> {
    let entry = |FileChange { path, mode, object }: &FileChange| {
        [format!("{mode} {object}\t").as_bytes(), path.as_os_str().as_bytes(), b"\0"].concat()
    };
    let entries: Vec<u8> = changes.iter().flat_map(entry).collect();
    git.feed(&["update-index", "-z", "--index-info"], &entries).map(drop)
}

fn in_work_tree(git: &Git, path: &Path) -> std::path::PathBuf {
    git.work_tree.clone().unwrap_or_default().join(path)
}
