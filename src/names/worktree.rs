//! The name of a worktree that appbox makes for an agent.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result};
use crate::text::shown;

const MAX_LENGTH: usize = 64;

/// It is a directory's name, and the end of a branch's.
#[derive(Debug, Clone)]
pub struct WorktreeName(String);

impl WorktreeName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn branch(&self) -> String {
        format!("agent/{self}")
    }
}

impl FromStr for WorktreeName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_plain = |part: &str| {
            !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || "-_".contains(c))
        };
        let is_fit = text.len() <= MAX_LENGTH && !text.starts_with('-') && !text.ends_with(".lock");
        if is_fit && text.split('.').all(is_plain) {
            return Ok(Self(text.into()));
        }
        Err(Error::new(format!("`{}` is no name for a worktree", shown(text)))
            .hint(format!("use up to {MAX_LENGTH} letters, digits, - and _")))
    }
}

impl fmt::Display for WorktreeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
