//! Carrying a plan out.

mod diagnose;
mod mount;
mod live;
pub mod backend;
mod child;
mod network;
mod sandbox;

use std::ffi::OsString;

use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

pub use self::child::{arrive, landlock_has_scopes, landlock_version};
pub use self::live::{ForwardedFile, NewSecrets, WatchProcess, Watcher, forward_files};
pub use self::mount::masks::Handles;
pub use self::sandbox::{Built, Sandbox};
use crate::error::{Error, Result};
use crate::ipc::channel::Channel;
use crate::plan::BoxFd;

/// The private terminal that a box is to make for its app.
#[derive(Serialize, Deserialize)]
pub struct PtyRequest {
    /// Which of the app's standard streams go to it.
    pub streams: [bool; 3],
    /// If not, the app is stopped when it first wants the terminal, and the supervisor is told.
    pub foreground: bool,
}

/// One more command for a running box. It comes with the standard streams that are no terminals.
#[derive(Serialize, Deserialize)]
pub struct ExecRequest {
    pub command: Vec<OsString>,
    pub variables: Vec<(OsString, OsString)>,
    pub directory: Option<OsString>,
    pub terminal: Option<PtyRequest>,
}

/// From the supervisor to init.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    Start,
    Signal {
        number: i32,
        whole_job: bool,
    },
    /// Stop every process in the box.
    Freeze,
    Thaw,
    GiveTerminal,
    /// With a channel, on which a [`ExecRequest`] is to come.
    Admit {
        /// The box stays for it when the app has exited.
        is_awaited: bool,
    },
}

impl Order {
    pub fn signal(signal: Signal, whole_job: bool) -> Self {
        Self::Signal { number: signal as i32, whole_job }
    }
}

/// From init to the supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// Another runtime has started init. With its pidfd, and its mount and network namespaces.
    Arrived,
    /// With a descriptor for each.
    Listening(Vec<BoxFd>),
    /// With the descriptors of [`masks::Handles`], and then the terminal's master side if any.
    Built {
        notices: Vec<String>,
    },
    Failed(Error),
    /// The app was stopped by this signal.
    Stopped(i32),
    Frozen,
    /// The app has exited, and the box stays for the launches that joined it.
    Lingering,
    Exited {
        status: u8,
        by_signal: bool,
    },
}

impl Report {
    /// The exit status of a process that reports its failure on `channel`.
    fn outcome(outcome: Result<u8>, channel: &Channel) -> u8 {
        outcome.unwrap_or_else(|error| {
            let _ = channel.send(&Self::Failed(error));
            125
        })
    }
}
