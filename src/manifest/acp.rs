//! The key `acp`.

use serde::{Deserialize, Serialize};

use super::values::Text;

/// When an app's standard input and output are an editor's Agent Client Protocol.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = "`acp` takes the app's arguments, like [\"--acp\"], or true or false"
)]
pub enum Acp {
    /// In every run, or in none.
    Always(bool),
    /// In a run that has these arguments.
    With(Vec<Text>),
}
