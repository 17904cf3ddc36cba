//! What comes before and after an app's box: its home, its checkpoints, its review, its commits,
//! and the notices.

use std::io::IsTerminal;

use super::checkpointer::Checkpointer;
use super::home::ReadyHome;
use super::join::{self, Joined};
use super::limits::check_limits;
use super::prepared::Launch;
use super::supervise::{Held, supervise};
use super::{git, notices, private_files};
use crate::error::Result;
use crate::project::Project;
use crate::project::review::Review;
use crate::sandbox::FirstProcess;
use crate::store::RunningBox;

/// Returns the app's exit status. `notify` is for the few things that the user should know.
pub fn run(launch: &Launch, early: Option<FirstProcess>, notify: &dyn Fn(&str)) -> Result<u8> {
    let Launch { machine, policy, facts, plan, .. } = launch;
    check_limits(policy)?;
    for forwarded in &plan.forwarded_files {
        if forwarded.is_writable {
            machine.tainted.update(&forwarded.source, |_| {})?;
        }
    }
    let mut held = Held { early, ..Held::default() };
    match join::try_join(launch, &mut held.early, notify)? {
        Joined::Yes(status) => return Ok(status),
        Joined::No(turn) => held.turn = turn,
    }

    let checkpointer = Checkpointer::start(launch)?;
    let wait_for_checkpoint = || checkpointer.iter().try_for_each(|it| it.wait_for_first(notify));
    held.before_start = Some(&wait_for_checkpoint);

    held.home = ReadyHome::new(launch, notify)?;
    let warnings = facts.record_launch(machine)?;
    for notice in notices::before(launch).iter().chain(&warnings) {
        notify(notice);
    }
    facts.project.iter().for_each(Project::make_mount_points);
    let review = begin_review(launch)?;
    let git_layer = git::begin(launch, notify)?;
    let broker = git_layer.as_ref().map(|it| git::Broker::start(launch, it)).transpose()?;
    held.git_broker = broker.as_ref().map(|broker| &broker.channel);

    let outcome = supervise(launch, held, notify);

    // All this is done after a failure too, since the app may have run.
    checkpointer.iter().for_each(Checkpointer::end_run);
    let mut closing = Vec::new();
    let mut refused = &[][..];
    if let Ok(outcome) = &outcome {
        closing.clone_from(&outcome.exit.to_repeat);
        refused = &outcome.traffic.refused;
    }
    closing.extend(broker.map(git::Broker::stop).unwrap_or_default());
    let about_commits = git_layer.map(|it| git::finish(launch, it, false)).unwrap_or_default();
    let about_review = review.and_then(|review| notices::of_review(&policy.app, review.end()));
    let taken = private_files::take_new(launch);
    closing.extend(notices::after(launch, refused, &taken));
    closing.extend(about_commits);
    closing.extend(about_review);
    closing
        .extend(checkpointer.into_iter().flat_map(|it| it.finish(std::io::stderr().is_terminal())));
    if let Some(project) = facts.project.as_ref().filter(|it| !it.borrowed.is_empty()) {
        let here = join::listing(launch).project;
        if !RunningBox::all(&machine.dirs).iter().any(|other| other.listing.project == here) {
            project.remove_mount_points();
        }
    }
    for notice in &closing {
        notify(notice);
    }
    Ok(outcome?.exit.pass_on())
}

fn begin_review(launch: &Launch) -> Result<Option<Review>> {
    let Some((project, layer)) = launch.facts.project.as_ref().zip(launch.facts.review.as_ref())
    else {
        return Ok(None);
    };
    Review::begin(
        layer,
        &project.root,
        launch.plan.hidden_in(&project.root),
        (project.surveyed_at, &project.survey.names),
    )
    .map(Some)
}
