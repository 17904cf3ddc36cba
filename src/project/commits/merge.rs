//! Merging an app's commits with the user's, without touching the work tree or the index.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::files;
use super::git::Git;
use super::messages::FileChange;
use crate::error::{Context, Error, Result};
use crate::text::{shown_briefly, some_of};

/// Returns the new commit. With `base`, both sides count as changes to that commit.
pub fn commit(
    git: &Git,
    ours: &str,
    theirs: &str,
    base: Option<&str>,
    message: &str,
) -> Result<String> {
    let on_base = |commit: &str| match base {
        Some(base) => {
            git.text(&["commit-tree", "-m", "", "-p", base, &format!("{commit}^{{tree}}")])
        }
        None => Ok(commit.into()),
    };
    let args =
        ["merge-tree", "--write-tree", "--no-messages", "-z", &on_base(ours)?, &on_base(theirs)?];
    let merged = git.command(&args).output().context("cannot run git")?;
    let mut fields = merged.stdout.split(|&byte| byte == 0).filter(|field| !field.is_empty());
    let tree = fields.next().filter(|_| matches!(merged.status.code(), Some(0 | 1)));
    let tree =
        tree.ok_or(Error::new("git cannot merge them; that takes git 2.38 and a common history"))?;
    let mut tree = String::from_utf8_lossy(tree).into_owned();
    if !merged.status.success() {
        let apart = git.apart()?;
        apart.bytes(&["read-tree", &tree])?;
        files::stage(&apart, &settle(git, fields)?)?;
        tree = apart.text(&["write-tree"])?;
    }
    git.text(&["commit-tree", "-m", message, "-p", ours, "-p", theirs, &tree])
}

/// Both sides have worked in one directory, so a file there has the last word if it is either's.
/// Each of `stages` is `MODE OBJECT STAGE\tPATH`.
fn settle<'a>(git: &Git, stages: impl Iterator<Item = &'a [u8]>) -> Result<Vec<FileChange>> {
    let (mut settled, mut open) = (Vec::new(), BTreeSet::new());
    for line in stages {
        let tab = line.iter().position(|&byte| byte == b'\t').unwrap_or_default();
        let (words, path) =
            (String::from_utf8_lossy(&line[..tab]), OsStr::from_bytes(&line[tab + 1..]));
        open.insert(path);
        if let [mode, object, "2" | "3"] = words.split(' ').collect::<Vec<_>>()[..]
            && git.work_tree.is_some()
            && let Ok(present) = git.bytes(&["hash-object".as_ref(), "--".as_ref(), path])
            && present.trim_ascii() == object.as_bytes()
        {
            settled.push(FileChange {
                path: path.into(),
                mode: mode.into(),
                object: object.into(),
            });
        }
    }
    open.retain(|path| !settled.iter().any(|change| change.path == *path));
    if open.is_empty() && !settled.is_empty() {
        return Ok(settled);
    }
    let names: Vec<String> = open.iter().map(shown_briefly).collect();
    Err(Error::new(format!("it conflicts with your commits in {}", some_of(&names, 5))))
}
