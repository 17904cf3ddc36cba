//! Keeping an index in step with its branch.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use super::git::{Difference, Git, differences};
use crate::error::Result;
use crate::text::{shown_briefly, some_of};

/// An editor that runs `git status` holds the index for a moment.
const ATTEMPTS: u32 = 20;
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(100);
const MAX_ARGUMENTS: usize = 100;

pub struct Advanced {
    /// The files that it has now, and did not have in this form.
    pub added: Vec<Vec<u8>>,
    /// For a terminal: the paths where something else stays staged.
    pub left: Option<String>,
}

/// Makes to the index the changes between two commits, except where something else is staged. With
/// `overwrites`, the commit settles those too, as one does that concludes a merge.
pub fn advance(
    git: &Git,
    from: Option<&str>,
    to: Option<&str>,
    overwrites: bool,
) -> Result<Advanced> {
    let nothing = git.empty_tree()?;
    let (from, to) = (from.unwrap_or(&nothing), to.unwrap_or(&nothing));
    // With `git add -N` the user has staged no content.
    let staged_against = |commit| {
        git.bytes(&[
            "diff-index",
            "--cached",
            "--ita-invisible-in-index",
            "--raw",
            "--no-abbrev",
            "-z",
            commit,
            "--",
        ])
    };
    let (committed, staged, unlike) = (
        git.bytes(&["diff-tree", "-r", "--raw", "--no-abbrev", "-z", from, to])?,
        if overwrites { Vec::new() } else { staged_against(from)? },
        staged_against(to)?,
    );
    let (committed, staged, unlike) =
        (differences(&committed), differences(&staged), differences(&unlike));

    let unlike_paths: HashSet<&Path> = unlike.iter().map(path_of).collect();
    let users: BTreeSet<&Path> =
        staged.iter().map(path_of).filter(|path| unlike_paths.contains(path)).collect();
    // A file can also be in the way of a directory, and the other way round.
    let collides = |path: &Path| {
        path.ancestors().any(|above| users.contains(above))
            || users.range(path..).next().is_some_and(|below| below.starts_with(path))
    };
    let (left, due): (Vec<&Difference<'_>>, Vec<_>) = committed
        .iter()
        .filter(|change| unlike_paths.contains(path_of(change)))
        .partition(|change| collides(path_of(change)));

    let entry = |change: &&Difference<'_>| {
        [format!("{} {}\t", change.mode, change.object).as_bytes(), change.path, b"\0"].concat()
    };
    let entries: Vec<u8> = due.iter().flat_map(entry).collect();
    if !entries.is_empty() {
        let flagged = flagged(git, &due)?;
        change(git, &["update-index", "-z", "--index-info"], &entries)?;
        for (flag, paths) in flagged.iter().filter(|(_, paths)| !paths.is_empty()) {
            change(git, &["update-index", flag, "-z", "--stdin"], paths)?;
        }
    }
    // A conflict that was settled by keeping our side is no change between the two commits.
    let unmerged: Vec<&[u8]> = unlike
        .iter()
        .filter(|change| change.is_unmerged && overwrites)
        .map(|change| change.path)
        .collect();
    if !unmerged.is_empty() {
        change(
            git,
            &["reset", "--quiet", to, "--pathspec-from-file=-", "--pathspec-file-nul"],
            &unmerged.join(&0),
        )?;
    }
    let left: Vec<String> = left.iter().map(|change| shown_briefly(path_of(change))).collect();
    let added = due.iter().filter(|change| change.mode != "000000");
    Ok(Advanced {
        added: added.map(|change| change.path.into()).collect(),
        left: (!left.is_empty()).then(|| some_of(&left, 5)),
    })
}

/// The flags that a new entry would lose, each with its paths.
fn flagged(git: &Git, changes: &[&Difference<'_>]) -> Result<[(&'static str, Vec<u8>); 2]> {
    let paths: HashSet<&[u8]> =
        changes.iter().filter(|it| it.mode != "000000").map(|it| it.path).collect();
    let mut args = ["ls-files", "-v", "-z", "--"].map(OsStr::new).to_vec();
    if paths.len() <= MAX_ARGUMENTS {
        args.extend(paths.iter().map(|path| OsStr::from_bytes(path)));
    }
    let (mut skipped, mut assumed) = (Vec::new(), Vec::new());
    for line in git.bytes(&args)?.split(|&byte| byte == 0) {
        let [tag, b' ', path @ ..] = line else { continue };
        if paths.contains(path) && tag.eq_ignore_ascii_case(&b's') {
            skipped.extend([path, b"\0"].concat());
        }
        if paths.contains(path) && b"hs".contains(tag) {
            assumed.extend([path, b"\0"].concat());
        }
    }
    Ok([("--skip-worktree", skipped), ("--assume-unchanged", assumed)])
}

/// Has git take hidden files for unchanged. Each of `paths` ends in a NUL.
pub fn pass_over(git: &Git, paths: &[u8]) -> Result<()> {
    change(git, &["update-index", "--skip-worktree", "-z", "--stdin"], paths)?;
    // A sparse checkout sets and clears that flag as it likes.
    if git.dir.join("info/sparse-checkout").exists() {
        change(git, &["update-index", "--assume-unchanged", "-z", "--stdin"], paths)?;
    }
    Ok(())
}

/// Runs a command that writes the index, and keeps that file's time.
///
/// git reads a file again if it is no older than the index, since an edit within that second leaves
/// no other trace. This git cannot see the files, so with a newer index such an edit would be missed.
fn change(git: &Git, args: &[&str], input: &[u8]) -> Result<()> {
    let index = git.dir.join("index");
    let time = index.metadata().and_then(|meta| meta.modified());
    let mut outcome = git.feed(args, input);
    for _ in 1..ATTEMPTS {
        if outcome.is_err() {
            std::thread::sleep(BETWEEN_ATTEMPTS);
            outcome = git.feed(args, input);
        }
    }
    outcome?;
    let _ = time.and_then(|time| std::fs::File::open(index)?.set_modified(time));
    Ok(())
}

fn path_of<'a>(change: &Difference<'a>) -> &'a Path {
    OsStr::from_bytes(change.path).as_ref()
}
