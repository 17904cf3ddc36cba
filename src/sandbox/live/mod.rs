//! What is done to a box from outside while it runs.

mod forward;
mod home_mounts;
mod new_secrets;
mod watch;
mod watch_process;
mod processes;
mod cgroup;
mod usage;

pub use self::cgroup::{Scope, check_machine};
pub use self::forward::forward_files;
pub use self::new_secrets::NewSecrets;
pub use self::processes::Process;
pub use self::usage::Usage;
pub use self::watch::Watcher;
pub use self::watch_process::WatchProcess;
