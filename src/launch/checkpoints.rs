//! A project's checkpoints, as a launch and the user's commands take and compare them.

use std::fs::File;

use jiff::Timestamp;

use super::git::{GitChanges, Tasks};
use super::prepared::Launch;
use crate::error::{Error, Result};
use crate::project::Project;
use crate::project::checkpoints::{
    Capture, Cause, Checkpoint, GitState, Listing, Store, Writer, compare,
};

/// Call [`crate::process::override_modes`] first, since an app chooses the modes of its files.
pub struct Checkpoints<'a> {
    launch: &'a Launch,
    pub project: &'a Project,
    pub store: Store,
}

pub struct Taken {
    pub id: u64,
    pub listing: Listing,
    /// The files are saved all the same.
    pub why_no_index: Option<Error>,
    pub _hold: File,
}

impl<'a> Checkpoints<'a> {
    pub fn new(launch: &'a Launch, project: &'a Project) -> Self {
        Self { launch, project, store: Store::of(&launch.machine.dirs, &project.root) }
    }

    fn capture(&self) -> Capture<'a> {
        let (project, config) = (self.project, &self.launch.config.checkpoints);
        Capture { project, config, survey: None, previous: None, target: None, incoming: None }
    }

    pub fn git(&self) -> Option<Tasks<'a>> {
        Tasks::in_project(self.launch, self.project).ok()
    }

    /// During a run, none is taken unless something has changed since the last.
    pub fn take(&self, cause: Cause) -> Result<Option<Taken>> {
        let is_during = matches!(cause, Cause::During { .. });
        let survey = is_during.then(|| self.project.survey_again()).transpose()?;
        let mut writer = self.store.writer()?;
        let last = writer.earlier.last();
        let last = last.and_then(|it| Some((&it.record, self.store.listing_of(it).ok()?)));
        let (previous, incoming) = (last.as_ref().map(|it| &it.1), Some(&writer.incoming));
        let listing =
            Capture { survey: survey.as_ref(), previous, incoming, ..self.capture() }.run()?;
        let (git, why_no_index) = self.save_git(&writer);

        let mut listing_id = None;
        if let Some((record, previous)) = &last {
            let staged =
                |git: &Option<GitState>| git.as_ref().map(|it| it.repository.staged.clone());
            let has_same_files =
                || compare(previous, &listing).iter().all(|it| it.omission.is_some());
            if is_during && staged(&git) == staged(&record.git) && has_same_files() {
                return Ok(None);
            }
            listing_id = (*previous == listing).then_some(record.listing);
        }
        let listing_id = listing_id.map_or_else(|| writer.add_listing(&listing), Ok)?;
        let (id, _hold) = writer.finish(cause, listing_id, git)?;
        Ok(Some(Taken { id, listing, why_no_index, _hold }))
    }

    /// The project as it is, to be compared with `target`. Every file is read, since an app can
    /// write one and leave its times as they were.
    pub fn look(&self, target: &Listing) -> Result<Listing> {
        Capture { target: Some(target), ..self.capture() }.run()
    }

    /// As [`Self::look`], and saves it.
    pub fn take_before_undo(&self, cause: Cause, target: &Listing) -> Result<Taken> {
        let mut writer = self.store.writer()?;
        let (target, incoming) = (Some(target), Some(&writer.incoming));
        let listing = Capture { target, incoming, ..self.capture() }.run()?;
        let (git, why_no_index) = self.save_git(&writer);
        let listing_id = writer.add_listing(&listing)?;
        let (id, _hold) = writer.finish(cause, listing_id, git)?;
        Ok(Taken { id, listing, why_no_index, _hold })
    }

    fn save_git(&self, writer: &Writer<'_>) -> (Option<GitState>, Option<Error>) {
        match self.git().map(|git| git.save_state(&self.store, writer)).transpose() {
            Ok(state) => (state, None),
            Err(error) => (None, Some(error)),
        }
    }

    /// `ended` is when its run did.
    pub fn git_changes_since(
        &self,
        checkpoint: &Checkpoint,
        ended: Option<Timestamp>,
    ) -> Result<GitChanges> {
        let Some(old) = &checkpoint.record.git else { return Ok(GitChanges::default()) };
        let gone = Error::new("its repository is gone, and a checkpoint does not hold the history");
        self.git().ok_or(gone)?.changes_since(&self.store, old, ended)
    }

    pub fn prune(&self) -> Result<()> {
        self.store.prune(&self.launch.config.checkpoints)
    }
}
