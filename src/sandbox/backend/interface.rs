//! What every backend does.

use std::fs::File;

use rustix::fs::MemfdFlags;

use super::spool::Spool;
use crate::error::{Context, Result};
use crate::ipc::Fd;
use crate::sandbox::handle::Sandbox;
use crate::sandbox::messages::Mounted;
use crate::sandbox::mount::masks::Handles;
use crate::sandbox::network::BoxFds;

/// A box that is being built. Dropping it ends all that has been started.
pub trait Backend {
    /// Waits for the network. The caller can pass it to the proxy while the mounts are made.
    fn listeners(&mut self) -> Result<BoxFds>;

    /// Waits for the mounts, and sees that init is told what to run.
    fn finish(self: Box<Self>) -> Result<Built>;
}

/// A box whose mounts are complete, and whose init is taking the last steps of the checklist.
pub struct Built {
    pub sandbox: Sandbox,
    pub handles: Handles,
    /// The app's mount namespace. Under runc that is a copy of the one in `handles`.
    pub app_mounts: Fd,
    /// The master side of the terminal, if the runtime has made one.
    pub console: Option<Fd>,
    pub notices: Vec<String>,
    pub spool: Spool,
}

impl Built {
    pub(super) fn new(
        sandbox: Sandbox,
        Mounted { handles, notices, terminal, .. }: Mounted,
    ) -> Self {
        let app_mounts = handles.mount_namespace.clone();
        Self { sandbox, handles, app_mounts, console: terminal, notices, spool: Spool::default() }
    }
}

/// Makes the file that takes all that a runtime prints.
pub fn output_file() -> Result<File> {
    let file = rustix::fs::memfd_create("runtime", MemfdFlags::CLOEXEC);
    file.map(File::from).context("cannot make a file for the runtime's messages")
}
