//! Carrying a plan out.

mod anchors;
mod covers;
mod native;
mod watch;

use std::ffi::OsString;

pub use covers::Handles;
pub use native::{NativeBox, landlock_has_scopes, landlock_version};
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};
pub use watch::Watcher;

use crate::error::Error;
use crate::plan::Door;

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
    Admit,
}

impl Order {
    pub fn signal(signal: Signal, whole_job: bool) -> Self {
        Self::Signal { number: signal as i32, whole_job }
    }
}

/// From init to the supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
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
    Exited {
        status: u8,
        by_signal: bool,
    },
}
