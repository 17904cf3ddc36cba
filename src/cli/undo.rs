//! `undo`. It removes or replaces only what it has just saved.

use std::path::PathBuf;

use super::change_list::Row;
use super::comparison::{Comparison, Which, chosen};
use super::output;
use crate::dirs::Dirs;
use crate::error::{Error, Result, describe};
use crate::launch::Checkpoints;
use crate::project::checkpoints::{Cause, Change, End, Store, compare, restore};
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
    to: u64,
    paths: Vec<PathBuf>,
}

pub fn run(dirs: &Dirs, Args { which, yes }: &Args) -> Result<()> {
    let launch = which.look_around(dirs)?;
    let checkpoints = Checkpoints::new(&launch, launch.facts.needed_project()?);
    let (mut to, mut paths) = (which.to, which.paths_in(&checkpoints)?);
    let unfinished = unfinished_undo(&checkpoints.store).filter(|it| {
        (to.is_none() && paths.is_empty()) || (to.is_none_or(|to| to == it.to) && paths == it.paths)
    });
    if let Some(unfinished) = &unfinished {
        output::say("The last undo was interrupted, and this finishes it.");
        (to, paths) = (Some(unfinished.to), unfinished.paths.clone());
    }
    let comparison = Comparison::new(&checkpoints, to, paths)?;
    let has_work =
        comparison.changes.iter().any(|it| it.omission.is_none()) || comparison.index_differs();
    describe_plan(&comparison, has_work);

    let mut failures = Vec::new();
    for change in comparison.changes.iter().filter(|it| is_blocked(it)) {
        failures.push(format!("{} (first move away what is there)", shown_briefly(&change.path)));
    }
    let command = format!("appbox undo{} --to", which.project_flag());
    let mut before = unfinished.map(|it| it.before);
    if has_work {
        output::confirm("Put these back?", *yes)?;
        let id = put_back(&comparison, &mut failures)?;
        before = before.or(Some(id));
    } else if let Some(last) = checkpoints.store.ids().pop().filter(|_| before.is_some()) {
        checkpoints.store.note_end(last, &End::now(Vec::new()))?;
    }
    let words: String = which.paths.iter().map(|path| format!(" {}", shown_word(path))).collect();
    match before {
        Some(id) => output::say(&format!(
            "{}To undo this undo: {command} {id}{words}",
            if failures.is_empty() { "Done. " } else { "" }
        )),
        None => output::say("`appbox changes --list` shows the earlier checkpoints, for --to."),
    }
    if failures.is_empty() {
        return Ok(());
    }
    Err(Error::new(format!("these were not put back: {}", some_of(&failures, MAX_NAMED)))
        .hint(format!("mend that, and then: {command} {}{words}", comparison.target.id)))
}

/// The checkpoint has it, but what is in its place could not be saved.
fn is_blocked(change: &Change) -> bool {
    change.omission.is_some() && change.old.is_some_and(|old| old.omission.is_none())
}

fn unfinished_undo(store: &Store) -> Option<Unfinished> {
    let mut found: Option<Unfinished> = None;
    // A box that is still running may have added checkpoints since.
    let all = store.checkpoints().into_iter().rev().filter(|it| it.start() == it.id);
    for checkpoint in all {
        let Cause::Undo { to, paths } = checkpoint.record.cause else { break };
        let is_same = found.as_ref().is_none_or(|it| it.to == to && it.paths == paths);
        if !is_same || store.end_of(checkpoint.id).is_some() {
            break;
        }
        found = Some(Unfinished { before: checkpoint.id, to, paths });
    }
    found
}

fn describe_plan(comparison: &Comparison<'_>, has_work: bool) {
    let (listed, name) = (comparison.listed(), comparison.name());
    output::say(&if has_work {
        format!("Back to {name}:")
    } else {
        format!("There is nothing to put back from {name}.")
    });
    let mut rows = Vec::new();
    for change in &listed {
        let (verb, side) = match (change.omission, change.old, change.new) {
            (Some(_), _, None) => ("lost", None),
            (Some(_), _, new) => ("leave", new),
            (None, None, _) => ("remove", None),
            (None, old, None) => ("restore", old),
            (None, old, _) => ("revert", old),
        };
        rows.push(Row { verb, ..comparison.row(change, side) });
    }
    if !rows.is_empty() {
        output::say(&comparison.summary(&rows));
    }
    if comparison.index_differs() {
        output::say("git's index goes back too.");
    }
    comparison.remarks().iter().for_each(|remark| output::say(remark));
    let later = listed.iter().filter(|it| it.omission.is_none() && comparison.is_later(it)).count();
    if later > 0 {
        output::notice(&format!(
            "this takes back {} made afterwards too. Name paths to put back only those",
            counted(later, "change")
        ));
    }
}

/// Returns the checkpoint from just before.
fn put_back(comparison: &Comparison<'_>, failures: &mut Vec<String>) -> Result<u64> {
    let Comparison { checkpoints, target, old, paths, .. } = comparison;
    let cause = Cause::Undo { to: target.id, paths: paths.clone() };
    let taken = checkpoints.take_before_undo(cause, old);
    let taken = taken.map_err(|error| {
        error.within("nothing was changed, since the project could not be saved first")
    })?;

    // The user may have saved a file while the question was open.
    let (changes, mut agreed) = (chosen(compare(old, &taken.listing), paths), Vec::new());
    for change in changes.iter().filter(|it| it.omission.is_none()) {
        let essence = |it: &Change| it.new.map(|new| (new.kind, new.mode, new.content));
        let at = comparison.changes.binary_search_by_key(&&change.path, |it| &it.path);
        match at.is_ok_and(|at| essence(&comparison.changes[at]) == essence(change)) {
            true => agreed.push(change),
            false => {
                failures.push(format!("{} (it has just changed)", shown_briefly(&change.path)))
            }
        }
    }
    for (path, error) in restore(&checkpoints.project.open()?, &checkpoints.store.objects, &agreed)
    {
        failures.push(format!("{} ({})", shown_briefly(path), describe(&error)));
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
    checkpoints.prune().map(|()| taken.id)
}
