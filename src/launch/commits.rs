//! The host's side of `git = "commit"`: a layer before the run, and its boxes afterwards.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::ValueEnum;

use super::helper_box::HelperBox;
use super::prepared::Launch;
use crate::dirs::create_private;
use crate::error::{Context, Error, Result};
use crate::facts::Share;
use crate::manifest::{ProjectAccess, Runtime};
use crate::project::commits::{GitLayer, Outcome, Step, git_paths};
use crate::project::git::Repository;
use crate::text::{shown, shown_briefly, some_of, stable_hash};
use crate::tree;

const MAX_NAMED: usize = 5;

/// Brings across what crashed runs have left for this project. Returns whether all of it came.
pub fn recover(launch: &Launch, notify: &dyn Fn(&str)) -> bool {
    let repository = launch.facts.project.as_ref().and_then(|project| project.repository.as_ref());
    let Some(repository) = repository else { return true };
    let mut all_came = true;
    for layer in GitLayer::abandoned(&launch.machine.dirs, Some(repository)) {
        let record = layer.record_file();
        if let Some(notice) = finish(launch, layer, true) {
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
    let repository = &committing.repository;
    let hidden: BTreeSet<&Path> = launch.plan.hidden_in(&project.root).collect();
    let moves_branches = launch.policy.project.access != ProjectAccess::Review;
    let mut layer = GitLayer::create(committing, &launch.policy.app, &hidden, moves_branches)?;

    let tracked = repository.tracked(&hidden, &launch.machine.dirs.home);
    if !tracked.is_empty() {
        let names: Vec<u8> =
            tracked.keys().flat_map(|path| [path.as_os_str().as_bytes(), b"\0"].concat()).collect();
        std::fs::write(layer.path("hidden"), names).context("cannot list the hidden files")?;
        let config = Path::new(git_paths::LAYER).join("config");
        let shares = vec![
            Share::writable(layer.path("git"), git_paths::LAYER),
            Share::readable(layer.path("base/config"), config),
            Share::readable(layer.path("hidden"), git_paths::EXCHANGE),
        ];
        perform(launch, Step::Prepare, &layer, repository, shares)
            .map_err(|error| error.within("cannot keep hidden files out of commits"))?;
    }
    layer.keep();
    Ok(Some(layer))
}

/// Returns what the user should know, in one line.
pub fn finish(launch: &Launch, mut layer: GitLayer, is_recovery: bool) -> Option<String> {
    let (app, place) = (layer.record.app.clone(), launch.machine.dirs.short(&layer.path("git")));
    let stay = |what: &str, error: Error| {
        format!(
            "{what} were NOT brought across: {}. They stay in {place}, and the next run here tries again. To drop them: appbox discard {app}",
            error.message
        )
    };
    let brought =
        if layer.has_changed() { bring_across(launch, &mut layer) } else { Ok(Default::default()) };
    let (outcome, failure) = match brought {
        Ok(outcome) => outcome,
        Err(error) => return Some(stay(&format!("the commits of {app}"), error)),
    };
    let Outcome { moved, kept, mut remarks, written, unsound, .. } = outcome;
    // A commit can hold what the work tree could not be made to, and a checkout would write it.
    let would_run = |(path, is_symlink): &&(String, bool)| {
        launch
            .facts
            .project
            .iter()
            .any(|project| project.host_would_run(path.as_ref(), *is_symlink))
    };
    let runnable: Vec<String> =
        written.iter().filter(would_run).map(|(path, _)| shown(path)).collect();
    if !runnable.is_empty() {
        remarks.push(format!(
            "look at these files in its commits, which programs outside the box would run: {}",
            some_of(&runnable, 4 * MAX_NAMED)
        ));
    }
    match failure {
        Some(error) => {
            let names: Vec<String> = unsound.iter().map(shown_briefly).collect();
            remarks.push(stay(&format!("its commits on {}", some_of(&names, MAX_NAMED)), error));
        }
        None => remarks.extend(layer.remove().err().map(|error| error.message)),
    }
    let recovered = (is_recovery && !moved.is_empty()).then(|| {
        format!("its commits from an earlier run are now on {}", some_of(&moved, MAX_NAMED))
    });
    let kept = (!kept.is_empty()).then(|| format!("kept as {}", some_of(&kept, MAX_NAMED)));
    let parts: Vec<String> = recovered.into_iter().chain(kept).chain(remarks).collect();
    (!parts.is_empty()).then(|| format!("{app} and git: {}", parts.join("; ")))
}

/// If some refs had to stay behind, it also returns why.
fn bring_across(launch: &Launch, layer: &mut GitLayer) -> Result<(Outcome, Option<Error>)> {
    let project = launch.facts.project.as_ref();
    let repository = project
        .and_then(|project| project.repository.as_ref())
        .filter(|repository| repository.common_dir == layer.record.common_dir);
    let repository = repository.ok_or(Error::new("the repository is another one now"))?;
    if !layer.record.is_in_place() {
        return Err(Error::new(
            "the project has been moved or removed; `appbox list` says how to get them",
        ));
    }
    let error = match collect(launch, Step::Collect, layer, repository)
        .and_then(|_| deliver(launch, layer, repository))
    {
        Ok(outcome) => return Ok((outcome, None)),
        Err(error) => error,
    };
    match collect(launch, Step::CollectSound, layer, repository) {
        Ok(Outcome { packed, unsound, .. }) if !packed.is_empty() && !unsound.is_empty() => {
            let outcome = deliver(launch, layer, repository)?;
            layer.note_delivered(packed)?;
            Ok((Outcome { unsound, ..outcome }, Some(error)))
        }
        _ => Err(error),
    }
}

fn collect(
    launch: &Launch,
    step: Step,
    layer: &GitLayer,
    repository: &Repository,
) -> Result<Outcome> {
    let exchange = layer.path("exchange");
    tree::remove_path(&exchange)?;
    create_private(&exchange)?;
    let shares = vec![
        Share::writable(layer.path("git"), git_paths::LAYER),
        Share::readable(layer.path("base"), git_paths::BASE),
        Share::writable(&exchange, git_paths::EXCHANGE),
    ];
    perform(launch, step, layer, repository, shares)
}

fn deliver(launch: &Launch, layer: &GitLayer, repository: &Repository) -> Result<Outcome> {
    // One box at a time, since each reads the branch and the index before it changes them.
    let name = format!("{:016x}", stable_hash(&repository.common_dir));
    let _turn = tree::lock_directory(&launch.machine.dirs.data.join("deliveries").join(name))?;

    // The repository's own config may name programs, and some earlier box may have written it.
    let common = &repository.common_dir;
    let configs = [
        common.join("config"),
        common.join("config.worktree"),
        repository.git_dir.join("config.worktree"),
    ];
    let configs: BTreeSet<PathBuf> =
        configs.into_iter().filter(|file| file.symlink_metadata().is_ok()).collect();
    let mut shares = vec![
        Share::writable(common, common),
        Share::readable(layer.path("git"), git_paths::LAYER),
        Share::readable(layer.path("exchange"), git_paths::EXCHANGE),
    ];
    shares.extend(configs.into_iter().map(|file| Share::readable(layer.path("base/config"), file)));
    perform(launch, Step::Deliver, layer, repository, shares)
}

fn perform(
    launch: &Launch,
    step: Step,
    layer: &GitLayer,
    repository: &Repository,
    own_shares: Vec<Share>,
) -> Result<Outcome> {
    let (appbox, git) = (&launch.machine.own.executable, launch.machine.trusted_program("git")?);
    // A repository may borrow objects from a directory that the user has granted.
    let grants = launch
        .facts
        .grants
        .iter()
        .map(|grant| &grant.resolved.real)
        .filter(|path| !path.starts_with(&repository.common_dir));
    let mut shares: Vec<Share> = grants.map(|path| Share::readable(path, path)).collect();
    shares.push(Share::readable(layer.record_file(), git_paths::RECORD));
    shares.push(Share::readable(repository.common_dir.join("objects"), git_paths::OBJECTS));
    // A layer of the first release has none.
    create_private(&layer.path("pinned"))?;
    shares.push(Share::readable(layer.path("pinned"), git_paths::PINNED));
    shares.extend(own_shares);
    let name =
        step.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
    let helper = HelperBox {
        programs: vec![appbox.clone(), git.clone()],
        command: vec![appbox.into(), "git-step".into(), name.into(), git.into()],
        shares,
        // The step reads what the app left with `openat2`.
        runtime: Some(if launch.policy.runtime.support().openat2 {
            launch.policy.runtime
        } else {
            Runtime::Native
        }),
        ..HelperBox::default()
    };
    let output = helper.prepare(&launch.machine.dirs)?.output()?;
    serde_json::from_slice(&output).unwrap_or_else(|_| {
        Err(Error::new(format!(
            "git was cut short {}",
            shown(String::from_utf8_lossy(&output).trim())
        )))
    })
}
