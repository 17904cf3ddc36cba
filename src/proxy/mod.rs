//! The shared daemon that is every box's only way out, and the means of talking to it.

mod client;
pub mod daemon;
pub mod log;
mod protocol;
mod routes;
mod socket;

pub use client::{Link, reload, status, stop};
pub use protocol::{Registration, Status};
pub use routes::{Route, Routes};
