//! Messages between processes.

pub mod channel;
