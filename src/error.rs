//! The one error type: a cause, and a cure where one is known.

use std::fmt;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Serializable, so that a child process or the daemon can hand it to the user's side.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Error {
    pub message: String,
    pub hint: Option<String>,
    pub kind: ErrorKind,
}

/// The failures that are dealt with in a way of their own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    Failure,
    Usage,
    CommandCannotRun,
    CommandMissing,
    /// By the user, who wants all of the command to stop.
    Interrupted,
    NamespacesRefused,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None, kind: ErrorKind::Failure }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Says where the error arose, keeping its hint.
    pub fn within(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    pub fn io(step: impl fmt::Display, cause: impl Into<std::io::Error>) -> Self {
        Self::new(format!("{step}: {}", describe(&cause.into())))
    }
}

/// Message and hint as two lines, which is how they pass through serde and clap.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        match &self.hint {
            Some(hint) => write!(f, "{HINT_MARK}{hint}"),
            None => Ok(()),
        }
    }
}

pub const HINT_MARK: &str = "\n  hint: ";

impl std::error::Error for Error {}

/// An I/O error in words, without the number.
pub fn describe(error: &std::io::Error) -> String {
    let text = error.to_string();
    text.split(" (os error").next().unwrap_or(&text).to_owned()
}

/// Names the step that an I/O error stopped.
pub trait Context<T> {
    fn context(self, step: &str) -> Result<T>;
    fn with_context(self, step: impl FnOnce() -> String) -> Result<T>;
}

impl<T, E: Into<std::io::Error>> Context<T> for Result<T, E> {
    fn context(self, step: &str) -> Result<T> {
        self.map_err(|cause| Error::io(step, cause))
    }

    fn with_context(self, step: impl FnOnce() -> String) -> Result<T> {
        self.map_err(|cause| Error::io(step(), cause))
    }
}
