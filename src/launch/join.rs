//! A second launch of a graphical app runs in the box of the first.
//!
//! Such apps find their running instance through /tmp or a process id, which only works within one
//! box, and would otherwise both write the same profile.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use super::Launch;
use super::exec::{call, visit};
use crate::error::{Context, Result};
use crate::facts::Facts;
use crate::machine::Wayland;
use crate::policy::{Origin, Policy};
use crate::sandbox::forward_files;
use crate::store::{Call, Joining, RunningBox, Turn};
use crate::text::stable_hash;

pub enum Joined {
    /// With the exit status.
    Yes(u8),
    /// The turn is to be kept until this launch's own box is listed.
    No(Option<Turn>),
}

/// A box of an earlier session has lost its display, and is no use to this one.
pub fn terms(policy: &Policy, facts: &Facts, flags: &str) -> Joining {
    let (project, desktop) = (facts.project.as_ref(), &facts.desktop);
    let wayland =
        desktop.wayland.iter().map(|(Wayland::Shared(path) | Wayland::Confined(path))| path);
    let sockets = wayland.chain(desktop.x11.iter().map(|display| &display.socket));
    let displays: Vec<_> = sockets
        .filter_map(|path| path.metadata().ok())
        .map(|meta| (meta.ino(), meta.mtime()))
        .collect();
    let denied = policy.hosts.iter().filter(|layer| !matches!(layer.origin, Origin::Override(_)));
    let denied: Vec<_> = denied.flat_map(|layer| &layer.deny).collect();
    let hidden: Vec<_> = project.iter().flat_map(|project| project.survey.hidden.keys()).collect();
    let root = project.map(|project| &project.root);
    Joining {
        circumstances: stable_hash(format!("{root:?} {displays:?} {flags}")),
        settings: stable_hash(format!("{} {denied:?} {hidden:?}", policy.fingerprint())),
    }
}

impl Launch {
    pub(super) fn join(&self, notify: &dyn Fn(&str)) -> Result<Joined> {
        let Some(ours) = self.joining else { return Ok(Joined::No(None)) };
        let (dirs, app) = (&self.machine.dirs, &self.policy.app);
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
                let project = self.listing().project;
                if boxes.iter().any(|other| {
                    other.listing.joining.is_some() && other.listing.project == project
                }) {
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
            match self.run_in(running)? {
                Some(status) => return Ok(Joined::Yes(status)),
                None => ended.push(running.listing.started),
            }
        }
    }

    /// `None` if that box has just ended.
    fn run_in(&self, running: &RunningBox) -> Result<Option<u8>> {
        if !self.forwarded_files.is_empty() {
            let answer = call(running, &Call::Lend)?.map(|channel| channel.receive::<()>());
            let answer = answer.transpose().context("cannot hear from the box")?.flatten();
            let Some(handles) = answer.and_then(|((), fds)| <[OwnedFd; 3]>::try_from(fds).ok())
            else {
                return Ok(None);
            };
            forward_files(&self.forwarded_files, handles.each_ref().map(AsFd::as_fd))?;
        }
        visit(running, &Call::Join, self.plan.command.clone())
    }
}
