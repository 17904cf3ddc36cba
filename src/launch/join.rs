//! A second launch of a graphical app runs in the box of the first.
//!
//! Such apps find their running instance through /tmp or a process id, which only works within one
//! box, and would otherwise both write the same profile.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use super::exec::{call, exec};
use super::prepared::Launch;
use crate::error::{Context, Result};
use crate::facts::Facts;
use crate::machine::Wayland;
use crate::manifest::Layer;
use crate::plan::Plan;
use crate::policy::{Origin, Policy};
use crate::sandbox::FirstProcess;
use crate::sandbox::forward_files;
use crate::store::Listing;
use crate::store::{Call, Joining, RunningBox, Turn};
use crate::text::hash_of_data;

pub enum Joined {
    /// With the exit status.
    Yes(u8),
    /// The turn is to be kept until this launch's own box is listed.
    No(Option<Turn>),
}

/// A box of an earlier session has lost its display, and is no use to this one.
pub fn terms(policy: &Policy, facts: &Facts, plan: &Plan, flags: &Layer) -> Joining {
    let desktop = &facts.desktop;
    let wayland =
        desktop.wayland.iter().map(|(Wayland::Shared(path) | Wayland::Confined(path))| path);
    let sockets = wayland.chain(desktop.x11.iter().map(|display| &display.socket));
    let displays: Vec<_> = sockets
        .filter_map(|path| path.metadata().ok())
        .map(|meta| (meta.ino(), meta.mtime()))
        .collect();
    let denied = plan.hosts.iter().filter(|layer| !matches!(layer.origin, Origin::Override(_)));
    let denied: Vec<_> = denied.flat_map(|layer| &layer.deny).collect();
    let hidden: Vec<_> = facts
        .projects()
        .flat_map(|project| project.survey.hidden.keys())
        .map(|path| path.as_os_str())
        .collect();
    let roots: Vec<_> = facts.projects().map(|project| project.root.as_os_str()).collect();
    Joining {
        circumstances: hash_of_data(&(roots, displays, flags)),
        settings: hash_of_data(&(policy.fingerprint(), denied, hidden)),
    }
}

/// If it joins a box, `early` is not needed, and is ended.
pub fn try_join(
    launch: &Launch,
    early: &mut Option<FirstProcess>,
    notify: &dyn Fn(&str),
) -> Result<Joined> {
    let Some(ours) = launch.joining else { return Ok(Joined::No(None)) };
    let (dirs, app) = (&launch.machine.dirs, &launch.policy.app);
    let mut ended = Vec::new();
    loop {
        let turn = RunningBox::take_turn(dirs, app)?;
        let mut boxes = RunningBox::all(dirs);
        boxes.retain(|running| {
            running.listing.app == *app && !ended.contains(&running.listing.started)
        });
        let theirs = |running: &RunningBox| {
            running.listing.joining.filter(|theirs| theirs.circumstances == ours.circumstances)
        };
        let Some((running, theirs)) =
            boxes.iter().find_map(|running| Some((running, theirs(running)?)))
        else {
            let project = listing(launch).project;
            if boxes
                .iter()
                .any(|other| other.listing.joining.is_some() && other.listing.project == project)
            {
                notify(&format!(
                    "{app} is running with other flags or another display, so this is a second box on the same home"
                ));
            }
            return Ok(Joined::No(Some(turn)));
        };
        drop(turn);
        if theirs.settings != ours.settings {
            notify(&format!(
                "the permissions of {app}, or its hidden files, have changed since its box started. That applies once you have quit all of it"
            ));
        }
        *early = None;
        match run_in(launch, running)? {
            Some(status) => return Ok(Joined::Yes(status)),
            None => ended.push(running.listing.started),
        }
    }
}

/// `None` if that box has just ended.
fn run_in(launch: &Launch, running: &RunningBox) -> Result<Option<u8>> {
    if !launch.plan.forwarded_files.is_empty() {
        let answer = call(running, &Call::ForwardFiles)?.map(|channel| channel.receive::<()>());
        let answer = answer.transpose().context("cannot hear from the box")?.flatten();
        let Some(handles) = answer.and_then(|((), fds)| <[OwnedFd; 3]>::try_from(fds).ok()) else {
            return Ok(None);
        };
        forward_files(&launch.plan.forwarded_files, handles.each_ref().map(AsFd::as_fd))?;
    }
    exec(running, &Call::Join, launch.plan.command.clone())
}

/// What `ps` and other launches are told of this box.
pub fn listing(launch: &Launch) -> Listing {
    Listing {
        app: launch.policy.app.clone(),
        started: jiff::Timestamp::now(),
        project: launch.facts.project.as_ref().map(|project| project.root.to_string_lossy().into()),
        command: launch.plan.command.iter().map(|word| word.to_string_lossy().into()).collect(),
        joining: launch.joining,
        lists_mount_points: true,
        worktree: launch.facts.project.as_ref().and_then(|project| project.worktree_name()),
        here: launch.policy.here.as_ref().map(|project| project.to_string_lossy().into()),
    }
}
