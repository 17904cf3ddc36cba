//! The backends: each builds the same box from a plan, with another runtime.

pub mod native;
mod spool;
pub mod bwrap;
pub mod oci;

pub use self::spool::Spool;
