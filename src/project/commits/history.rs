//! Saying what has become of the branches since a checkpoint. `undo` moves none, so each sentence
//! has the command that would.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::git::{BRANCHES, Git, Head, short};
use super::state::RepositoryState;
use crate::text::{counted, shown_briefly, shown_word, some_of};

const MAX_NAMED: usize = 5;

/// The sentences are ready for a terminal.
pub fn changes(
    git: &Git,
    old: &RepositoryState,
    new: &RepositoryState,
    ended: Option<Timestamp>,
) -> Vec<String> {
    let names: BTreeSet<&String> = old.branches.keys().chain(new.branches.keys()).collect();
    let mut moved = Vec::from_iter(names);
    moved.retain(|name| old.branches.get(*name) != new.branches.get(*name));
    moved.sort_by_key(|name| Some(*name) != new.head.branch.as_ref());
    let of_branch = |name: &&String| of_branch(git, name, old, new, ended);
    let mut lines: Vec<String> = moved.iter().take(MAX_NAMED).map(of_branch).collect();
    if moved.len() > MAX_NAMED {
        lines.push(format!("{} more branches have moved.", moved.len() - MAX_NAMED));
    }

    if !old.head.is_at(&new.head) {
        let (before, after) = (place_of(&old.head), place_of(&new.head));
        let command = match &old.head.branch {
            Some(branch) => format!("git symbolic-ref HEAD {}", shown_word(branch)),
            None => format!("git update-ref --no-deref HEAD {before}"),
        };
        lines.push(format!("You were on {before}, and stay on {after}. To switch back, with the files as they are: {command}"));
    }
    if let Some(other) = old.merging.as_ref().filter(|_| new.merging.is_none()) {
        lines.push(format!("You were in the middle of a merge. To take it up again: echo {other} > \"$(git rev-parse --git-path MERGE_HEAD)\""));
    }
    lines
}

fn of_branch(
    git: &Git,
    name: &str,
    old: &RepositoryState,
    new: &RepositoryState,
    ended: Option<Timestamp>,
) -> String {
    let (branch, word) = (short(name), shown_word(name.trim_start_matches(BRANCHES)));
    let before = old.branches.get(name).map(|it| abbreviated(it));
    let Some(after) = new.branches.get(name) else {
        let before = before.unwrap_or_default();
        return format!(
            "The branch {branch} was deleted. To have it again: git branch {word} {before}"
        );
    };

    let range = before
        .or(old.head.commit.as_deref())
        .map_or(after.clone(), |base| format!("{base}..{after}"));
    let log = git.lines(&["log", "--first-parent", "--format=%ct %h %s", &range, "--"]);
    let (mut subjects, mut later) = (Vec::new(), 0);
    for (time, subject) in log.iter().flatten().filter_map(|line| line.split_once(' ')) {
        later += usize::from(
            ended.is_some_and(|end| time.parse().is_ok_and(|it: i64| it > end.as_second())),
        );
        subjects.push(shown_briefly(subject));
    }
    let commits =
        format!("{} ({})", counted(subjects.len(), "new commit"), some_of(&subjects, MAX_NAMED));
    let what = match before {
        Some(before) if !git.is_ancestor(before, after) => {
            format!("{branch} was rewritten, and stays so")
        }
        Some(_) => format!("{branch} keeps {commits}"),
        None if subjects.is_empty() => format!("The new branch {branch} stays"),
        None => format!("The new branch {branch} stays, with {commits}"),
    };
    if later > 0 {
        return format!(
            "{what}. Moving it back would drop {} from after the run too.",
            counted(later, "commit")
        );
    }

    let is_current = new.head.branch.as_deref() == Some(name);
    let command = match before {
        // `git reset --soft` refuses an index with conflicts.
        Some(before) if is_current && old.merging.is_some() => {
            format!("git update-ref HEAD {before}")
        }
        Some(before) if is_current => format!("git reset --soft {before}"),
        Some(before) => format!("git branch -f {word} {before}"),
        None => return format!("{what}. To drop it: git update-ref -d {}", shown_word(name)),
    };
    format!("{what}. To move the branch back too: {command}")
}

fn place_of(head: &Head) -> String {
    match &head.branch {
        Some(branch) => short(branch),
        None => abbreviated(head.commit.as_deref().unwrap_or_default()).into(),
    }
}

fn abbreviated(commit: &str) -> &str {
    commit.get(..12).unwrap_or(commit)
}
