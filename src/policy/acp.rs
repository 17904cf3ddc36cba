//! In which runs an app speaks the Agent Client Protocol to an editor.

use std::ffi::{OsStr, OsString};

use super::replace;
use crate::manifest::{Acp, Layer, ProgramName, Text};

#[derive(Debug, Clone, Default)]
pub struct AcpPolicy {
    /// Those that make the app speak it.
    pub arguments: Vec<String>,
    /// Single arguments that do the same.
    pub aliases: Vec<String>,
    /// Another program of its package, which speaks it in the app's place.
    pub program: Option<ProgramName>,
    /// Where no layer says, the arguments decide.
    pub always: Option<bool>,
}

impl AcpPolicy {
    pub(super) fn apply(&mut self, layer: &Layer) {
        let words = |texts: Vec<Text>| texts.into_iter().map(|text| text.0).collect();
        match layer.acp.clone() {
            Some(Acp::Always(always)) => self.always = Some(always),
            Some(Acp::With(arguments)) => self.arguments = words(arguments),
            None => {}
        }
        replace(&mut self.aliases, layer.acp_aliases.clone().map(words));
        replace(&mut self.program, layer.acp_program.clone().map(Some));
    }

    /// Whether `--acp` is known to work.
    pub fn is_spoken(&self) -> bool {
        !self.arguments.is_empty() || self.program.is_some() || self.always == Some(true)
    }

    /// Whether `given` has its arguments, in any order, or an alias.
    pub fn is_asked_by(&self, given: &[OsString]) -> bool {
        let is_given = |word: &String| given.iter().any(|it| is_spelling_of(word, it));
        (!self.arguments.is_empty() && self.arguments.iter().all(is_given))
            || self.aliases.iter().any(is_given)
    }

    /// Whether a run with these arguments has the filter.
    pub fn filters(&self, given: &[OsString]) -> bool {
        self.always.unwrap_or_else(|| self.is_asked_by(given))
    }

    pub fn in_words(&self) -> Option<&'static str> {
        match self.always {
            Some(false) => {
                Some("ACP is NOT filtered: an editor would run its commands outside the box")
            }
            None if !self.is_spoken() => None,
            _ => {
                Some("speaks ACP through a filter, so that an editor runs and reads nothing for it")
            }
        }
    }
}

/// A flag may have a value, as in `--acp=true`.
fn is_spelling_of(word: &str, given: &OsStr) -> bool {
    let rest = given.as_encoded_bytes().strip_prefix(word.as_bytes());
    rest.is_some_and(|rest| rest.is_empty() || (word.starts_with('-') && rest.starts_with(b"=")))
}
