//! What a supervisor and its git broker tell each other.

use serde::{Deserialize, Serialize};

use crate::ipc::Fd;

/// The supervisor's one message, once the box is built.
#[derive(Serialize, Deserialize)]
pub struct Start {
    /// For the box's requests, if it may make any.
    pub listener: Option<Fd>,
    pub has_terminal: bool,
}

#[derive(Serialize, Deserialize)]
pub enum FromBroker {
    Notice(String),
    /// A program of the user's has written to the terminal that has this master side.
    Prompt {
        title: String,
        master: Fd,
    },
    EndOfPrompt,
}
