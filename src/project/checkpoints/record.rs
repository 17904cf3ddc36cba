//! What is noted of each checkpoint.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::objects::ObjectId;
use crate::ipc::bytes;
use crate::manifest::Format;
use crate::names::AppName;
use crate::project::commits::RepositoryState;

pub struct Checkpoint {
    /// A project's count up from 1.
    pub id: u64,
    pub record: Record,
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub(super) format: Format,
    pub time: Timestamp,
    pub cause: Cause,
    pub listing: ObjectId,
    pub git: Option<GitState>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "kind")]
pub enum Cause {
    Start {
        app: AppName,
    },
    /// `start` is the checkpoint from the start of that run.
    During {
        app: AppName,
        start: u64,
    },
    /// Just before `undo` put back `paths`, or all if there are none, from the checkpoint `to`.
    Undo {
        to: u64,
        #[serde(with = "bytes")]
        paths: Vec<PathBuf>,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct GitState {
    /// While the git directory keeps it, git need not be asked again.
    pub fingerprint: u64,
    pub repository: RepositoryState,
    /// The index file, and a pack of what was staged, which `git gc` might drop.
    pub index: ObjectId,
    pub pack: ObjectId,
}

/// How a run or an undo ended. One that was killed has none.
#[derive(Serialize, Deserialize)]
pub struct End {
    pub time: Timestamp,
    /// The paths of its checkpoint that were gone by then.
    #[serde(with = "bytes")]
    pub deleted: Vec<PathBuf>,
}

impl End {
    pub fn now(deleted: Vec<PathBuf>) -> Self {
        Self { time: Timestamp::now(), deleted }
    }
}

impl Checkpoint {
    pub fn is_during_run(&self) -> bool {
        self.start() != self.id
    }

    /// The checkpoint that its run or undo began with.
    pub fn start(&self) -> u64 {
        match self.record.cause {
            Cause::During { start, .. } => start,
            _ => self.id,
        }
    }
}

impl Cause {
    pub fn app(&self) -> Option<&AppName> {
        match self {
            Self::Start { app } | Self::During { app, .. } => Some(app),
            Self::Undo { .. } => None,
        }
    }

    pub fn in_words(&self) -> String {
        match self {
            Self::Start { app } => format!("before {app} ran"),
            Self::During { app, .. } => format!("while {app} ran"),
            Self::Undo { to, .. } => format!("before an undo to {to}"),
        }
    }
}
