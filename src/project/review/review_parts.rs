//! The directories in a review layer.

/// overlayfs's upper directory, which takes the app's changes.
pub const UPPER: &str = "upper";
/// overlayfs's work directory.
pub const WORK: &str = "work";
/// A lower directory above the project, with an empty file in place of each hidden one.
pub const MASK: &str = "mask";
/// What `apply` calls a file in the project until it is whole. The name is always the same, so that
/// what an interruption leaves is used up by the next attempt.
pub const DRAFT: &str = ".appbox-applying";
