//! Keeping the host's index in step with its branch.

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

/// Makes to the index the changes between two commits, except where the user has staged something
/// else. Returns those paths. In a merge, what is staged is git's doing, and the commit settles it.
pub fn advance(
    git: &Git,
    from: Option<&str>,
    to: Option<&str>,
    is_merging: bool,
) -> Result<Option<String>> {
    let nothing = git.text(&["hash-object", "-t", "tree", "--stdin"])?;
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
        staged_against(from)?,
        staged_against(to)?,
    );
    let (committed, staged, unlike) =
        (differences(&committed), differences(&staged), differences(&unlike));

    let unlike_paths: HashSet<&Path> = unlike.iter().map(path_of).collect();
    let users: BTreeSet<&Path> = staged
        .iter()
        .map(path_of)
        .filter(|path| !is_merging && unlike_paths.contains(path))
        .collect();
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
    let update = || git.feed(&["update-index", "-z", "--index-info"], &entries);
    (1..ATTEMPTS).fold(update(), |outcome, _| {
        outcome.or_else(|_| {
            std::thread::sleep(BETWEEN_ATTEMPTS);
            update()
        })
    })?;
    // A conflict that was settled by keeping our side is no change between the two commits.
    let unmerged: Vec<&[u8]> = unlike
        .iter()
        .filter(|change| change.is_unmerged && is_merging)
        .map(|change| change.path)
        .collect();
    if !unmerged.is_empty() {
        git.feed(
            &["reset", "--quiet", to, "--pathspec-from-file=-", "--pathspec-file-nul"],
            &unmerged.join(&0),
        )?;
    }
    let left: Vec<String> = left.iter().map(|change| shown_briefly(path_of(change))).collect();
    Ok((!left.is_empty()).then(|| some_of(&left, 5)))
}

fn path_of<'a>(change: &Difference<'a>) -> &'a Path {
    OsStr::from_bytes(change.path).as_ref()
}
