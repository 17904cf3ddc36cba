//! What runs in a box on any runtime: its init, which puts up the second walls and starts the app.

mod config;
mod landlock;
mod seccomp;
pub mod setup;
mod app;
mod arrival;
mod exec;
pub mod init;

pub use self::arrival::{INIT_SOCKET, InitRequest, arrive};
pub use self::config::InitConfig;
pub use self::landlock::{landlock_has_scopes, landlock_version};
