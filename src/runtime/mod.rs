//! Carrying a plan out.

mod anchors;
mod bwrap;
mod covers;
mod diagnose;
mod filesystems;
mod inside;
mod lend;
mod mounts;
mod native;
mod network;
mod new_secrets;
mod oci;
mod places;
mod sandbox;
mod spool;
mod watch;
mod watch_process;

use std::ffi::OsString;

pub use bwrap::command_line as bwrap_command_line;
pub use covers::Handles;
pub use inside::{arrive, landlock_has_scopes, landlock_version};
pub use lend::{Loan, lend};
pub use new_secrets::NewSecrets;
use nix::sys::signal::Signal;
pub use oci::{command_line as oci_command_line, config as oci_config};
pub use sandbox::{Built, Sandbox};
use serde::{Deserialize, Serialize};
pub use watch::Watcher;
pub use watch_process::WatchProcess;

use crate::error::{Error, Result};
use crate::plan::Door;
use crate::sys::channel::Channel;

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
pub struct Visit {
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
    /// With a channel, on which a [`Visit`] is to come.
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
    Listening(Vec<Door>),
    /// With the descriptors of [`covers::Handles`], and then the terminal's master side if any.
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
