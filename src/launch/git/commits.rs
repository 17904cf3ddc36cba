//! A box's private repository: making it before the run, and bringing the rest across afterwards.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::settings;
use super::steps::{MAX_NAMED, Steps, take_turn};
use crate::error::{Error, Result};
use crate::facts::Share;
use crate::launch::prepared::Launch;
use crate::manifest::ProjectAccess;
use crate::project::commits::{GitLayer, Order, Step, git_paths, sweep_spare_links};
use crate::text::{shown_briefly, some_of};

/// Brings across what crashed runs have left for this project. Returns whether all of it came.
pub fn recover(launch: &Launch, notify: &dyn Fn(&str)) -> bool {
    let repository = launch.facts.project.as_ref().and_then(|project| project.repository.as_ref());
    let Some(repository) = repository else { return true };
    let mut all_came = true;
    for layer in GitLayer::abandoned(&launch.machine.dirs, Some(repository)) {
        let record = layer.record_file();
        for notice in finish(launch, layer, true) {
            notify(&notice);
        }
        all_came &= !record.exists();
    }
    all_came
}

/// Recovers what crashed runs left, and makes this run's layer, if it is to have one.
pub fn begin(launch: &Launch, notify: &dyn Fn(&str)) -> Result<Option<GitLayer>> {
    let Some(project) = &launch.facts.project else { return Ok(None) };
    recover(launch, notify);
    let Some(committing) = &project.committing else { return Ok(None) };
    let (repository, mut order) = (&committing.repository, Order::default());
    let in_project: Vec<&Path> = launch.plan.hidden_in(&project.root).collect();
    let mut hidden = BTreeSet::new();
    for worktree in committing.worktrees.iter().chain([repository]) {
        let top = worktree.work_tree.strip_prefix(&project.root).unwrap_or(&project.root);
        let own: BTreeSet<&Path> = in_project.iter().flat_map(|it| it.strip_prefix(top)).collect();
        let tracked = worktree.tracked(&own, &launch.machine.dirs.home);
        if !tracked.is_empty() {
            let id =
                worktree.git_dir.file_name().filter(|_| worktree.git_dir != repository.git_dir);
            let names = tracked.keys().flat_map(|it| [it.as_os_str().as_bytes(), b"\0"].concat());
            order
                .hidden_files
                .insert(id.unwrap_or_default().to_string_lossy().into(), names.collect());
        }
        hidden.extend(own.into_iter().filter(|path| path.file_name().is_some()));
    }
    let moves_branches = launch.policy.project.access != ProjectAccess::Review;
    let settings = settings::for_box(launch, project, repository, notify);
    // These are in the box even where the host has none, and git could not clean them away.
    let generated: Vec<PathBuf> =
        project.generated_hooks().iter().map(|(dir, it)| dir.join(it)).collect();
    let ignored: Vec<&Path> =
        generated.iter().flat_map(|it| it.strip_prefix(&project.root)).collect();
    let mut layer = GitLayer::create(
        committing,
        &launch.policy.app,
        &hidden,
        moves_branches,
        &settings,
        &ignored,
    )?;

    if !order.hidden_files.is_empty() {
        let config = Path::new(git_paths::LAYER).join("config");
        let shares = vec![
            Share::writable(layer.path("git"), git_paths::LAYER),
            Share::readable(layer.path("base/config"), config),
        ];
        Steps { launch, layer: &layer, repository, is_live: false }
            .perform(Step::Prepare, &order, shares)
            .map_err(|error| error.within("cannot keep hidden files out of commits"))?;
    }
    layer.keep();
    sweep_spare_links(&launch.machine.dirs);
    Ok(Some(layer))
}

/// Returns what the user should know.
pub fn finish(launch: &Launch, mut layer: GitLayer, is_recovery: bool) -> Vec<String> {
    let (app, place) = (layer.record.app.clone(), launch.machine.dirs.short(&layer.path("git")));
    let stay = |what: &str, error: Error| {
        format!(
            "{what} were NOT brought across: {}. They stay in {place}, and the next run here tries again. To drop them: appbox discard {app}",
            error.message
        )
    };
    let all = format!("the commits of {app}");
    let repository = (launch.facts.project.as_ref())
        .and_then(|project| project.repository.as_ref())
        .filter(|repository| repository.common_dir == layer.record.common_dir);
    let Some(repository) = repository else {
        return vec![stay(&all, Error::new("the repository is another one now"))];
    };
    // The last live delivery may not have ended yet.
    if layer.path("live-exchange.json").exists() {
        drop(take_turn(launch, repository));
    }
    let steps = Steps { launch, layer: &layer, repository, is_live: false };
    let mut order = steps.order();
    let mut notices = std::mem::take(&mut order.synced.untold);
    let brought =
        if layer.has_changed() { steps.bring_across(&mut order) } else { Ok(Default::default()) };
    let (mut outcome, failure) = match brought {
        Ok(brought) => brought,
        Err(error) => return [notices, vec![stay(&all, error)]].concat(),
    };

    let mut parts = steps.news_of(&outcome);
    if is_recovery && !outcome.moved.is_empty() {
        let moved = some_of(&outcome.moved, MAX_NAMED);
        parts.insert(0, format!("its commits from an earlier run are now on {moved}"));
    }
    if let Some(branch) = outcome.synced.switched.take() {
        parts.insert(0, format!("it switched to the branch {branch}, so you are on that too"));
    }
    let is_whole = failure.is_none();
    if let Some(error) = failure {
        let names: Vec<String> = outcome.unsound.iter().map(shown_briefly).collect();
        parts.push(stay(&format!("its commits on {}", some_of(&names, MAX_NAMED)), error));
    }
    notices.extend(steps.line(parts));
    let tidied = match is_whole {
        true => layer.remove(),
        false => layer.save(&outcome.synced).and_then(|()| layer.note_delivered(outcome.packed)),
    };
    notices.extend(tidied.err().map(|error| error.message));
    notices
}
