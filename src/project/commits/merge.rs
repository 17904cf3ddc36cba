//! Merging an app's commits with the user's, without touching the work tree or the index.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::files;
use super::git::Git;
use super::messages::FileChange;
use crate::error::{Context, Error, Result};
use crate::text::{shown_briefly, some_of};

/// Returns the new commit, and the files in which one side's lines have won. With `base`, both sides count as changes to that commit.
pub fn commit(
    git: &Git,
    ours: &str,
    theirs: &str,
    base: Option<&str>,
    message: &str,
) -> Result<(String, Vec<String>)> {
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
    let mut settled = Vec::new();
    if !merged.status.success() {
        settled = settle(git, fields)?;
        let apart = git.apart()?;
        apart.bytes(&["read-tree", &tree])?;
        files::stage(&apart, &settled)?;
        tree = apart.text(&["write-tree"])?;
    }
    let commit = git.text(&["commit-tree", "-m", message, "-p", ours, "-p", theirs, &tree])?;
    Ok((commit, settled.iter().map(|change| shown_briefly(&change.path)).collect()))
}

/// Each of `stages` is `MODE OBJECT STAGE\tPATH`.
fn settle<'a>(git: &Git, stages: impl Iterator<Item = &'a [u8]>) -> Result<Vec<FileChange>> {
    let mut conflicts: BTreeMap<&OsStr, Vec<FileChange>> = BTreeMap::new();
    for line in stages {
        let tab = line.iter().position(|&byte| byte == b'\t').unwrap_or_default();
        let path = OsStr::from_bytes(&line[tab + 1..]);
        if let [mode, object, _] =
            String::from_utf8_lossy(&line[..tab]).split(' ').collect::<Vec<_>>()[..]
        {
            let version =
                FileChange { path: path.into(), mode: mode.into(), object: object.into() };
            conflicts.entry(path).or_default().push(version);
        }
    }
    let (mut settled, mut open) = (Vec::new(), Vec::new());
    for (path, versions) in conflicts {
        match as_in_work_tree(git, &versions) {
            Some(version) => settled.push(version),
            None => open.push(shown_briefly(path)),
        }
    }
    if open.is_empty() && !settled.is_empty() {
        return Ok(settled);
    }
    Err(Error::new(format!("it conflicts with your commits in {}", some_of(&open, 5))))
}

/// Both sides have worked in one directory. So the file there has the last word, if it has all the
/// changes of one side, and all those of the other that do not clash with them.
fn as_in_work_tree(git: &Git, versions: &[FileChange]) -> Option<FileChange> {
    let ([base, ours, theirs], top) = (versions.first_chunk()?, git.work_tree.as_ref()?);
    let files = ["/tmp/ours", "/tmp/base", "/tmp/theirs"];
    for (file, version) in files.into_iter().zip([ours, base, theirs]) {
        std::fs::write(file, git.bytes(&["cat-file", "blob", &version.object]).ok()?).ok()?;
    }
    let file = top.join(&ours.path);
    let present =
        git.bytes(&["hash-object".as_ref(), file.is_file().then_some(file.as_os_str())?]).ok()?;
    ["--ours", "--theirs"].into_iter().find_map(|side| {
        let merged = git.bytes(&[&["merge-file", "-p", side][..], &files].concat()).ok()?;
        let object = git.feed(&["hash-object", "-w", "--stdin"], &merged).ok()?;
        (object == present).then(|| FileChange {
            path: ours.path.clone(),
            mode: if ours.mode == base.mode { theirs } else { ours }.mode.clone(),
            object: String::from_utf8_lossy(&object).trim().into(),
        })
    })
}
