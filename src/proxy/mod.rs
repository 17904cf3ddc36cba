//! The shared daemon that is every box's only way out, and the means of talking to it.

pub mod log;
mod refusal;
mod routes;
mod wire;
mod protocol;
mod socket;
mod client;
#[cfg(any(test, fuzzing))]
pub mod checks;
pub mod daemon;
mod gate;
mod ingress;
mod relay;
mod state;

pub use self::client::{DaemonConnection, reload, status, stop};
pub use self::protocol::{Registration, Status};
pub use self::routes::{Route, Routes};
