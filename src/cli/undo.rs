//! `undo`. It removes or replaces only what it has just saved.

use std::path::PathBuf;

use super::change_list::Row;
use super::checkpoint_choice::Which;
use super::comparison::{Comparison, in_words};
use super::output;
use crate::dirs::Dirs;
use crate::error::{Error, Result, describe};
use crate::project::checkpoints::{Cause, Change, End, Omission, Store, chosen, compare, restore};
use crate::text::{counted, shown_briefly, shown_word, some_of};

const MAX_NAMED: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// Don't ask
    #[arg(short, long)]
    yes: bool,
}

/// An undo that was killed.
struct Unfinished {
    /// The checkpoint from before its first attempt.
    before: u64,
    /// The same for its last.
    last: u64,
    to: u64,
    paths: Vec<PathBuf>,
}

pub fn run(dirs: &Dirs, Args { which, yes }: &Args) -> Result<()> {
    let root = which.root(dirs)?;
    let (store, mut typed) = (Store::of(dirs, &root), which.paths.clone());
    let (mut to, mut paths) = (which.to, which.paths_in(&root)?);
    let unfinished = unfinished_undo(&store).filter(|it| {
        (to.is_none() && paths.is_empty()) || (to.is_none_or(|to| to == it.to) && paths == it.paths)
    });
    if let Some(unfinished) = &unfinished {
        output::say("The last undo was interrupted, and this finishes it.");
        (to, paths) = (Some(unfinished.to), unfinished.paths.clone());
        typed = paths.iter().map(|path| root.join(path)).collect();
    }
    let comparison = Comparison::new(dirs, &root, to, paths)?;
    let question = describe_plan(&comparison);

    let mut failures = hopeless(&comparison);
    let (mut before, last_attempt) = unfinished.map(|it| (it.before, it.last)).unzip();
    if let Some(question) = question {
        output::confirm(&question, *yes)?;
        let id = put_back(&comparison, &mut failures)?;
        before = before.or(Some(id));
    } else if let Some(id) = last_attempt {
        store.note_end(id, &End::now(Vec::new()))?;
    }

    warn_of_what_stays(&comparison);
    let words: String = typed.iter().map(|path| format!(" {}", shown_word(path))).collect();
    let command = |id: u64| format!("appbox undo{} --to {id}{words}", which.project_flag());
    output::say(&match before {
        Some(id) => format!("To undo this undo: {}", command(id)),
        None => "`appbox changes --list` shows the other checkpoints, for --to.".into(),
    });
    if failures.is_empty() {
        return Ok(());
    }
    Err(Error::new(format!("these were not put back: {}", some_of(&failures, MAX_NAMED)))
        .hint(format!("to try again: {}", command(comparison.target.id))))
}

fn unfinished_undo(store: &Store) -> Option<Unfinished> {
    let mut found: Option<Unfinished> = None;
    // A box that is still running may have added checkpoints since.
    let all = store.checkpoints().into_iter().rev().filter(|it| !it.is_during_run());
    for checkpoint in all {
        let Cause::Undo { to, paths } = checkpoint.record.cause else { break };
        let is_same = found.as_ref().is_none_or(|it| it.to == to && it.paths == paths);
        if !is_same || store.end_of(checkpoint.id).is_some() {
            break;
        }
        let last = found.map_or(checkpoint.id, |it| it.last);
        found = Some(Unfinished { before: checkpoint.id, last, to, paths });
    }
    found
}

/// Returns the question to ask, unless there is nothing to do.
fn describe_plan(comparison: &Comparison) -> Option<String> {
    let (listed, mut rows) = (comparison.listed(), Vec::new());
    for change in &listed {
        let (verb, side) = match (change.omission, change.old, change.new) {
            _ if change.moved_to.is_some() => ("move back", None),
            (Some(_), _, None) => ("lost", None),
            (Some(_), _, new) => ("leave", new),
            (None, None, _) => ("remove", None),
            (None, old, None) => ("restore", old),
            (None, old, _) => ("revert", old),
        };
        rows.push(Row { verb, ..comparison.row(change, side) });
    }
    let mut acts = Vec::new();
    for verb in ["restore", "revert", "move back", "remove"] {
        if let count @ 1.. = rows.iter().filter(|row| row.verb == verb).count() {
            acts.push(format!("{verb} {}", counted(count, "path")));
        }
    }
    acts.extend(comparison.index_differs().then(|| "put git's index back".into()));

    let (name, has_work) = (comparison.name(), !acts.is_empty());
    output::say(&if has_work {
        format!("Back to {name}:")
    } else {
        format!("There is nothing to put back from {name}.")
    });
    if !rows.is_empty() {
        output::say(&comparison.summary(&rows));
    }
    if comparison.index_differs() {
        output::say("git's index goes back too.");
    }
    comparison.remarks().iter().for_each(|remark| output::say(remark));
    let later = listed.iter().filter(|it| it.omission.is_none() && comparison.is_later(it)).count();
    if later > 0 {
        let later = counted(later, "change");
        output::notice(&format!(
            "this also takes back {later} made afterwards, marked above. To keep such a change, name only the other paths"
        ));
    }
    has_work.then(|| format!("Go ahead, and {}?", acts.join(", ")))
}

/// What the user can expect back, and is not going to get.
fn hopeless(comparison: &Comparison) -> Vec<String> {
    let mut failures = Vec::new();
    for change in comparison.changes.iter().filter(|it| it.omission.is_some()) {
        if change.old.is_some_and(|old| old.omission.is_none()) {
            let path = shown_briefly(&change.path);
            failures.push(format!("{path} (what is there cannot be saved, so move it away)"));
        }
    }
    for path in &comparison.paths {
        let is_moved =
            comparison.changes.iter().any(|it| it.path == *path && it.moved_to.is_some());
        if let Some(why) = comparison.old.get(path).and_then(|it| it.omission).filter(|_| !is_moved)
        {
            failures.push(format!("{} ({})", shown_briefly(path), in_words(why)));
        }
    }
    failures
}

fn warn_of_what_stays(comparison: &Comparison) {
    let (mut lost, mut runnable) = (Vec::new(), Vec::new());
    for change in comparison.listed().into_iter().filter(|it| it.omission.is_some()) {
        if change.old.is_some_and(|old| old.omission.is_some_and(|why| why != Omission::Built)) {
            lost.push(shown_briefly(&change.path));
        } else if change.old.is_none() && comparison.would_run(change, change.new) {
            runnable.push(shown_briefly(&change.path));
        }
    }
    for (paths, what) in [
        (lost, "these are not as they were, since no checkpoint has them"),
        (
            runnable,
            "these are new, and programs outside the box would run them. Remove any that are not yours",
        ),
    ] {
        if !paths.is_empty() {
            output::notice(&format!("{what}: {}", some_of(&paths, MAX_NAMED)));
        }
    }
}

/// Returns the checkpoint from just before.
fn put_back(comparison: &Comparison, failures: &mut Vec<String>) -> Result<u64> {
    let (Comparison { project, target, old, paths, .. }, checkpoints) =
        (comparison, comparison.checkpoints());
    let cause = Cause::Undo { to: target.id, paths: paths.clone() };
    let taken = checkpoints.take_before_undo(cause, old).map_err(|error| {
        error.within("nothing was changed, since the project could not be saved first")
    })?;

    // The user may have saved a file while the question was open.
    let was_agreed = |change: &Change| {
        let at = comparison.changes.binary_search_by_key(&&change.path, |it| &it.path);
        at.map(|at| &comparison.changes[at]).is_ok_and(|shown| match (shown.new, change.new) {
            (Some(shown), Some(now)) => shown.is_like(&now),
            (shown, now) => shown == now,
        })
    };
    let (changes, mut agreed) = (chosen(compare(old, &taken.listing), paths), Vec::new());
    for change in changes.iter().filter(|it| it.omission.is_none()) {
        if was_agreed(change) {
            agreed.push(change);
        } else {
            failures.push(format!("{} (it has just changed)", shown_briefly(&change.path)));
        }
    }

    // No app knows this time, so none can put something in the way.
    let draft = format!(".appbox-undo-{}", target.record.time.as_nanosecond());
    for (change, error) in restore(&project.open()?, &checkpoints.store.objects, &agreed, &draft) {
        failures.push(format!("{} ({})", shown_briefly(&change.path), describe(&error)));
    }
    if comparison.index_differs()
        && let Some((git, state)) = checkpoints.git().zip(target.record.git.as_ref())
        && let Err(error) =
            taken.why_no_index.map_or_else(|| git.restore_index(&checkpoints.store, state), Err)
    {
        failures.push(format!("git's index ({})", error.message));
    }

    let removed = agreed.iter().filter(|it| it.old.is_none()).map(|it| it.path.clone());
    checkpoints.store.note_end(taken.id, &End::now(removed.collect()))?;
    if let Err(error) = checkpoints.prune() {
        output::notice(&error.to_string());
    }
    Ok(taken.id)
}
