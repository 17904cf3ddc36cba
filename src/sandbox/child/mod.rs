//! The code that runs between `clone` and `exec`, and then as a box's init.

mod capabilities;
mod landlock;
mod seccomp;
mod app;
mod exec;
mod init;
pub mod holder;
mod runtime_init;
pub mod checklist;

pub use self::landlock::{landlock_has_scopes, landlock_version};
