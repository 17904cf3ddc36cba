//! The shared daemon that is every box's only way out, and the means of talking to it.

pub mod log;
mod refusal;
mod routes;
mod wire;
mod protocol;
mod socket;
mod client;

mod helper;
mod state;
mod gate;
mod relay;
mod ingress;
pub mod daemon;

#[cfg(any(test, fuzzing))]
pub mod checks;

pub use self::client::{DaemonConnection, reload, status, stop};
pub use self::protocol::{Files, Registration, Status, Traffic, Wanted};
pub use self::refusal::cure_for_address;
pub use self::routes::{Route, Routes};
