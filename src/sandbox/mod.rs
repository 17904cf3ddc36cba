//! Building a box from a plan, and looking after it while it runs.
//!
//! Start with `child/checklist.rs`, which lists all that confines an app.

mod diagnose;
mod network;
mod mount;
mod live;
mod streams;
mod messages;
mod child;
mod handle;
pub mod backend;

pub use self::child::checklist::{build_after_exec, init_under_runtime};
pub use self::child::{landlock_has_scopes, landlock_version};
pub use self::handle::{FirstProcess, Sandbox};
pub use self::live::{
    NewSecrets, Process, Scope, Usage, WatchProcess, Watcher, check_machine, forward_files,
};
pub use self::messages::{ExecRequest, Order, Report};
pub use self::mount::masks::Handles;
pub use self::network::{BoxFds, listen_in_box, listening_ports, publish};
pub use self::streams::{PtyRequest, Streams};
