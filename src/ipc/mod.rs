//! Messages between processes.

pub mod bytes;
mod fd;
pub mod channel;

pub use self::fd::Fd;
