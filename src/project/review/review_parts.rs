//! The directories in a review layer.

/// overlayfs's upper directory, which takes the app's changes.
pub const UPPER: &str = "upper";
/// overlayfs's work directory.
pub const WORK: &str = "work";
/// A lower directory above the project, with an empty file in place of each hidden one.
pub const MASK: &str = "mask";
