//! What runs in a box on any runtime: its init, which puts up the second walls and starts the app.

mod app;
mod arrival;
mod charter;
mod guest;
pub(super) mod init;
mod landlock;
mod seccomp;
pub(super) mod setup;

pub use arrival::{Arrival, INIT_SOCKET, arrive};
pub use charter::Charter;

pub use self::landlock::{landlock_has_scopes, landlock_version};
