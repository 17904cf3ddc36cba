//! Checkpoints: copies of a project's files, kept among appbox's own, and putting them back.
//!
//! `scan` lists the project, short of the `omissions`, and `capture` reads it into `objects`. The
//! `store` has a record for each checkpoint.
//! `compare` sets two listings side by side, and `restore` turns one into the other.
//!
//! Committed files are copied too, since git may not have them later: a rebase and `git gc` drop
//! objects, and filters change the bytes.

mod objects;
mod listing;
mod tracked;
mod ignored;
mod omissions;
mod scan;
mod capture;
mod compare;
mod restore;
mod record;
mod store;
mod prune;

pub use self::capture::Capture;
pub use self::compare::{Change, chosen, compare, deleted_since};
pub use self::listing::{Listing, Node, Omission};
pub use self::prune::sweep;
pub use self::record::{Cause, Checkpoint, End, GitState};
pub use self::restore::restore;
pub use self::store::{Store, Writer};
