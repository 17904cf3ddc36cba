//! Having git do its part of a checkpoint, in a helper box.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use rustix::fs::OFlags;

use super::steps::take_turn;
use super::tasks::{EXCHANGE, Tasks};
use crate::dirs::create_private;
use crate::error::{Context, Result};
use crate::project::checkpoints::{GitState, Store, Writer};
use crate::project::commits::{Job, SAVED_INDEX, SAVED_PACK, fingerprint};
use crate::project::git::INDEX_LIMIT;
use crate::text::hash_of_data;
use crate::tree::{self, LockedDir};

/// What has happened in a repository since a checkpoint.
#[derive(Default)]
pub struct GitChanges {
    pub index_differs: bool,
    /// Sentences about its branches.
    pub commits: Vec<String>,
}

impl Tasks<'_> {
    pub fn save_state(&self, store: &Store, writer: &Writer<'_>) -> Result<GitState> {
        let step = "cannot read the index";
        let git_dir = tree::open_real(&self.repository.common_dir, OFlags::DIRECTORY);
        let index = tree::open_real(&self.repository.git_dir.join("index"), OFlags::PATH);
        let index = index
            .and_then(rustix::fs::fstat)
            .ok()
            .map(|it| (it.st_ino, it.st_size, it.st_ctime, it.st_ctime_nsec));
        let fingerprint = hash_of_data(&(fingerprint(git_dir.context(step)?, |_| {})?, index));
        let earlier = writer.earlier.last().and_then(|it| it.record.git.as_ref());
        if let Some(earlier) = earlier.filter(|it| it.fingerprint == fingerprint) {
            return Ok(earlier.clone());
        }

        let ((scratch, exchange), room) =
            (exchange_in(store)?, self.launch.config.checkpoints.file_size.0);
        let outcome =
            self.perform_from(scratch.path(), Job::SaveIndex { room }, &self.project.root)?;
        let add = |name: &str| {
            let (file, stat) = tree::open_file_below(File::open(&exchange)?, name.as_ref())?;
            if stat.st_size as u64 > INDEX_LIMIT + room {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            writer.incoming.add(file, stat.st_size as u64)
        };
        let (index, pack) = (add(SAVED_INDEX).context(step)?, add(SAVED_PACK).context(step)?);
        Ok(GitState { fingerprint, repository: outcome.state, index, pack })
    }

    pub fn changes_since(
        &self,
        store: &Store,
        old: &GitState,
        ended: Option<jiff::Timestamp>,
    ) -> Result<GitChanges> {
        let job = Job::Compare { old: old.repository.clone(), ended };
        let outcome = self.perform_from(store.scratch()?.path(), job, &self.project.root)?;
        Ok(GitChanges {
            index_differs: outcome.state.staged != old.repository.staged,
            commits: outcome.remarks,
        })
    }

    pub fn restore_index(&self, store: &Store, old: &GitState) -> Result<()> {
        let (scratch, exchange) = exchange_in(store)?;
        for (name, id) in [(SAVED_INDEX, old.index), (SAVED_PACK, old.pack)] {
            let copy =
                || io::copy(&mut store.objects.open(id)?, &mut File::create(exchange.join(name))?);
            copy().context("cannot read the saved index")?;
        }
        let _turn = take_turn(self.launch, self.repository)?;
        self.perform_from(scratch.path(), Job::RestoreIndex, &self.project.root).map(drop)
    }
}

fn exchange_in(store: &Store) -> Result<(LockedDir, PathBuf)> {
    let scratch = store.scratch()?;
    let exchange = scratch.path().join(EXCHANGE);
    create_private(&exchange).map(|()| (scratch, exchange))
}
