//! `appbox commits --take`: bringing what was kept aside to where it belongs.

use std::collections::BTreeSet;

use super::git::{BRANCHES, Git, TAGS, short};
use super::judge::{EMPTIES, empties_hidden_file, is_misleading};
use super::kept::{self, KEPT_REFS};
use super::messages::{History, KeptRef, Outcome};
use super::{files, index, merge};
use crate::error::{Error, Result};
use crate::text::{shown_briefly, shown_word, some_of};

const REASON: &str = "appbox commits --take";

/// The ref goes once its work is elsewhere. The remarks say what became of it.
pub fn run(git: &Git, name: &str, history: &History) -> Result<Outcome> {
    let kept = kept::list(git)?.into_iter().find(|kept| kept.name == name);
    let kept = kept.ok_or(Error::new("it is gone"))?;
    let is_branch = git.resolve(&format!("{BRANCHES}{}", kept.of)).is_some();
    let is_a = |kind: &str| {
        let number = kept.of.strip_prefix(kind).map(|rest| rest.trim_start_matches('-'));
        number.is_some_and(|it| it.bytes().all(|byte| byte.is_ascii_digit())) && !is_branch
    };
    let mut outcome = Outcome::default();
    if let Some(tag) = kept.of.strip_prefix("tags/") {
        let refs = git.refs()?;
        if is_misleading(git, &refs, tag) || refs.contains_key(&format!("{BRANCHES}{tag}")) {
            return Err(Error::new("you have a ref of that name, or it could be taken for one")
                .hint(format!("give it another: git tag NAME {}", shown_word(name))));
        }
        git.update_ref(REASON, &format!("{TAGS}{tag}"), None, Some(&kept.object))
            .map_err(|_| Error::new("you have another tag of that name"))?;
        outcome.remarks.push(format!("You have the tag {} now.", shown_briefly(tag)));
    } else if is_a("stash") {
        take_stash(git, &kept, &mut outcome)?;
    } else if ["notes/", "replace/"].iter().any(|start| kept.of.starts_with(start)) && !is_branch {
        return Err(Error::new("it is no branch, tag or stash"));
    } else if empties_hidden_file(
        git,
        &Vec::from_iter(history.hidden.iter().cloned()),
        &kept.object,
    )? {
        return Err(Error::new(EMPTIES).hint(format!("see `git log -p {}`", shown_word(name))));
    } else {
        let branch =
            if is_a("HEAD") { git.head().branch } else { Some(format!("{BRANCHES}{}", kept.of)) };
        let branch = branch.ok_or(Error::new("you are on no branch"))?;
        take_branch(git, &kept, &branch, history, &mut outcome)?;
    }
    git.update_ref(REASON, name, Some(&kept.object), None)?;
    Ok(outcome)
}

/// It joins the user's stashes, and is applied if none of its files has changed since.
fn take_stash(git: &Git, kept: &KeptRef, outcome: &mut Outcome) -> Result<()> {
    let stash = &kept.object;
    let mut parts = vec![(format!("{stash}^1"), stash.clone())];
    // The third parent has the untracked files.
    if let Some(untracked) = git.resolve(&format!("{stash}^3")) {
        parts.push((git.empty_tree()?, untracked));
    }
    let mut total = 0;
    for (from, to) in parts {
        total += files::changes(git, &from, &to)?.len();
        outcome.unwritten.extend(files::unmade(git, &from, &to)?);
    }
    git.bytes(&["update-ref", "--create-reflog", "-m", &kept.subject, "refs/stash", stash])?;
    outcome.remarks.push(if outcome.unwritten.len() == total {
        "Its stash is applied, and is your newest too: `git stash drop` once you are content.".into()
    } else {
        outcome.unwritten.clear();
        "Its stash is your newest now. Its files have changed since, so apply it with `git stash pop`.".into()
    });
    Ok(())
}

fn take_branch(
    git: &Git,
    kept: &KeptRef,
    branch: &str,
    history: &History,
    outcome: &mut Outcome,
) -> Result<()> {
    let (refs, name, theirs) = (git.refs_in_use()?, short(branch), kept.object.as_str());
    let is_current = git.head().branch.as_deref() == Some(branch);
    let ours = refs.get(branch).map(|known| known.object.as_str());
    if ours.is_none() && is_misleading(git, &refs, &kept.of) {
        return Err(Error::new("its name could be taken for something else")
            .hint(format!("give it another: git branch NAME {}", shown_word(&kept.name))));
    }
    if !is_current && refs.get(branch).is_some_and(|it| it.is_checked_out || it.is_symbolic) {
        return Err(
            Error::new(format!("{name} is checked out in another worktree")).hint("run this there")
        );
    }
    if git.is_unfinished() || git.resolve("MERGE_HEAD").is_some() {
        return Err(
            Error::new("you are in the middle of a merge or a rebase").hint("finish that first")
        );
    }

    let mut old_tip = None;
    let (tip, how) = match ours {
        Some(ours) if git.is_ancestor(ours, theirs) => (theirs.into(), "has its commits now"),
        Some(ours) => match rewritten(git, theirs, ours, history)? {
            Some(start) if start == ours => {
                old_tip = Some(ours);
                (theirs.into(), "is rewritten, and `appbox commits` has its old tip")
            }
            None if git.is_ancestor(theirs, ours) => (ours.into(), "has all its commits already"),
            start => {
                // The work tree's files say nothing of another branch.
                let mut git = git.clone();
                git.work_tree.take_if(|_| !is_current);
                let message = format!("Merge the commits of {} into {name}", kept.app);
                let merged = merge::commit(&git, ours, theirs, start, &message).map_err(|error| {
                    error.hint(format!(
                        "nothing has changed. Merge it yourself: git merge {}",
                        shown_word(&kept.name)
                    ))
                });
                let (merged, settled) = merged?;
                if !settled.is_empty() {
                    outcome.remarks.push(format!(
                        "Where both of you changed the same lines, it has those of the work tree: {}",
                        some_of(&settled, 20)
                    ));
                }
                (merged, "has its commits and yours now, in a merge that is not signed")
            }
        },
        None => (theirs.to_owned(), "is a branch now"),
    };
    if is_current {
        let from = ours.map_or_else(|| git.empty_tree(), |ours| Ok(ours.into()))?;
        outcome.unwritten = files::unmade(git, &from, &tip)?;
        let left = index::advance(git, ours, Some(&tip), false)?.left;
        outcome
            .remarks
            .extend(left.map(|paths| format!("What you had staged is still staged: {paths}")));
    }
    let place = format!("{KEPT_REFS}{}/{}", kept.app, kept.run);
    let moved = match old_tip {
        Some(old) => kept::replace(git, REASON, &place, branch, old, Some(&tip)),
        None => git.update_ref(REASON, branch, ours, Some(&tip)),
    };
    if let Err(error) = moved {
        if is_current {
            index::advance(git, Some(&tip), git.head().commit.as_deref(), false)?;
        }
        return Err(error);
    }
    outcome.remarks.insert(0, format!("{name} {how}."));
    Ok(())
}

/// The commit on the user's branch that `theirs` is a rewrite of, if it drops none of the user's.
fn rewritten<'a>(
    git: &Git,
    theirs: &str,
    ours: &str,
    history: &'a History,
) -> Result<Option<&'a str>> {
    let start =
        history.starts.iter().find(|(kept, _)| kept == theirs).and_then(|(_, it)| it.as_deref());
    let is_replaced =
        |start: &&str| git.is_ancestor(start, ours) && !git.is_ancestor(start, theirs);
    let Some(start) = start.filter(is_replaced) else { return Ok(None) };
    let of_apps: BTreeSet<&String> = history.commits.values().flatten().collect();
    let mut new = commits(git, theirs, start)?;
    for old in commits(git, start, theirs)?.iter().filter(|old| !of_apps.contains(&old.id)) {
        // An amendment or a rebase keeps the author, the time and the files.
        match new
            .iter()
            .position(|it| it.authored == old.authored && it.files.is_superset(&old.files))
        {
            Some(at) => drop(new.remove(at)),
            None => return Ok(None),
        }
    }
    Ok(Some(start))
}

struct Commit {
    id: String,
    authored: String,
    files: BTreeSet<String>,
}

fn commits(git: &Git, tip: &str, not: &str) -> Result<Vec<Commit>> {
    let args =
        ["log", "--no-renames", "--name-only", "--format=%x00%H %at %ae", tip, "--not", not, "--"];
    let parse = |text: &str| {
        let mut lines = text.lines().filter(|line| !line.is_empty());
        let (id, authored) = lines.next()?.split_once(' ')?;
        Some(Commit {
            id: id.into(),
            authored: authored.into(),
            files: lines.map(Into::into).collect(),
        })
    };
    Ok(git.text(&args)?.split('\0').filter_map(parse).collect())
}
