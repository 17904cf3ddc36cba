//! The name of one of an app's homes.

use std::fmt;
use std::path::{Path, PathBuf};

use super::app::AppName;
use crate::text::{project_key, shown_word};

/// It is displayed as the name of its directory, which must never change.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct HomeName {
    pub app: AppName,
    /// The project whose own home it is, by its main work tree. The app's main home has none.
    pub project: Option<PathBuf>,
}

impl HomeName {
    /// Stands for the project of runs that have none. It can never be one.
    pub const NO_PROJECT: &str = "/";

    pub fn main(app: &AppName) -> Self {
        Self::new(app, None)
    }

    pub fn new(app: &AppName, project: Option<&Path>) -> Self {
        Self { app: app.clone(), project: project.map(Into::into) }
    }

    /// What makes a command work on a project's home alone, from anywhere. It starts with a space.
    pub fn flag(&self) -> String {
        self.project.as_ref().map(|it| format!(" --project {}", shown_word(it))).unwrap_or_default()
    }
}

impl fmt::Display for HomeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.project {
            Some(project) => write!(f, "{}@{}", self.app, project_key(project)),
            None => self.app.fmt(f),
        }
    }
}
