//! The holder: a box's first process, when runc or gVisor is to run the app.
//!
//! It has built the file tree and the network as for a native box. It now starts the runtime on that
//! tree, and holds the namespaces for as long as that runs. Later masks propagate to the runtime's copy.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::Path;

use rustix::event::{PollFd, PollFlags};
use rustix::mount::{MountFlags, MountPropagationFlags};
use rustix::net::SocketFlags;
use rustix::process::PidfdFlags;

use crate::error::{Context, Error, Result};
use crate::ipc::Fd;
use crate::ipc::channel::{self, Channel};
use crate::sandbox::messages::{Bundle, Mounted, Report};
use crate::sandbox::mount::masks::attach;
use crate::sandbox::mount::{build, proc};
use crate::sandbox::network;
use crate::{process, tree};

/// A tmpfs that only the holder and the runtime see.
pub const BUNDLE: &str = "/run";
pub const ROOT: &str = "/run/root";
pub const CONSOLE: &str = "/run/console";
/// An OCI runtime passes no descriptor on, so init connects to this socket in the box.
pub const INIT_SOCKET: &str = "/.appbox/init/socket";

pub fn run_runtime(
    bundle: Bundle,
    mut mounted: Mounted,
    socket_source: Option<Channel>,
    supervisor: &Channel,
) -> Result<u8> {
    let step = "cannot hand the box's tree to its runtime";
    process::redirect_output(&bundle.output).context(step)?;
    let root = &mounted.handles.root;
    let init_listener =
        channel::listen(&tree::path_of(root).join(&INIT_SOCKET[1..]), 1).context(step)?;
    write_bundle(root, &bundle.config).context(step)?;
    let mut console_listener = None;
    if bundle.has_console {
        console_listener = Some(OwnedFd::from(UnixListener::bind(CONSOLE).context(step)?));
    }
    let runtime =
        process::fork(|| process::failed_to_start(process::become_program(&bundle.command, &[])))
            .context(step)?;
    let exit = rustix::process::pidfd_open(runtime, PidfdFlags::empty()).context(step)?;

    if let Some(listener) = console_listener {
        let master = accept(listener, &exit)?.receive_descriptor();
        let master = master.context("cannot take the box's terminal")?;
        rustix::io::ioctl_fionbio(&master, true).context(step)?;
        mounted.terminal = Some(Fd::new(master));
    }
    mounted.init = Some(Fd::new(accept(init_listener, &exit)?));
    Report::Mounted(mounted).send(supervisor)?;

    if let Some(source) = socket_source {
        while is_first(&source, &exit) && network::hand_out_sockets(&source) {}
    }
    process::wait_for(runtime).context("cannot wait for the runtime")?;
    Ok(0)
}

fn write_bundle(root: &OwnedFd, config: &str) -> io::Result<()> {
    build::finish_root(root)?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    rustix::mount::mount("tmpfs", BUNDLE, "tmpfs", flags, c"mode=700")?;
    std::fs::create_dir(ROOT)?;
    attach(root, File::open(ROOT)?)?;
    rustix::mount::mount_change(ROOT, MountPropagationFlags::SHARED | MountPropagationFlags::REC)?;
    // The runtime goes by the process ids that it is given.
    attach(&proc()?, File::open("/proc")?)?;
    std::fs::write(Path::new(BUNDLE).join("config.json"), config)
}

/// Whether `wanted` is readable before the runtime has exited.
fn is_first(wanted: &impl AsFd, exit: &OwnedFd) -> bool {
    let mut fds = [PollFd::new(wanted, PollFlags::IN), PollFd::new(exit, PollFlags::IN)];
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, None)).is_ok()
        && fds[1].revents().is_empty()
}

fn accept(listener: OwnedFd, exit: &OwnedFd) -> Result<Channel> {
    if !is_first(&listener, exit) {
        return Err(Error::new("the runtime ended before the box was ready"));
    }
    rustix::net::accept_with(listener, SocketFlags::CLOEXEC)
        .map(Into::into)
        .context("cannot hear from the runtime")
}
