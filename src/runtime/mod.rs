//! Carrying a plan out.

mod covers;
mod native;
mod watch;

pub use covers::Handles;
pub use native::{NativeBox, landlock_has_scopes, landlock_version};
use nix::sys::signal::Signal;
use rustix::termios::{Termios, Winsize};
use serde::{Deserialize, Serialize};
pub use watch::Watcher;

use crate::error::Error;
use crate::plan::Door;

/// The private terminal that a box is to make for its app.
pub struct PtyRequest {
    /// Which of the app's standard streams go to it.
    pub streams: [bool; 3],
    pub modes: Option<Termios>,
    pub size: Option<Winsize>,
    /// If not, the app is stopped when it first wants the terminal, and the supervisor is told.
    pub foreground: bool,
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
