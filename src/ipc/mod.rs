//! Messages between processes.

pub mod bytes;
mod fd;
pub mod file_content;
mod sealed;
pub mod channel;

pub use self::fd::Fd;
pub use self::sealed::Sealed;
