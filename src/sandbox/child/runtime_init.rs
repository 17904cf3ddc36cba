//! Init's first steps when another runtime has started it. It knows nothing until it is told.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, IntoRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::AtFlags;
use rustix::io::Errno;
use rustix::process::PidfdFlags;

use super::holder::INIT_SOCKET;
use crate::error::{Context, Result};
use crate::ipc::Fd;
use crate::ipc::channel::{self, Channel};
use crate::plan::COMPAT_LIBRARY;
use crate::process;
use crate::sandbox::messages::{InitHandles, InitRequest, NO_SUPERVISOR, Report};
use crate::sandbox::streams::Terminal;

const NOT_FOR_USERS: &str = "this is for appbox to run, as a box's first process";
/// Shells take lower numbers for their own redirections.
const TERMINAL_FD: i32 = 100;

pub struct Start {
    pub request: InitRequest,
    /// The terminal, if the runtime has made it.
    pub console: Option<Terminal>,
    pub socket_source: Option<Channel>,
}

/// Finds the channel to the supervisor.
pub fn connect() -> Result<Channel> {
    if Path::new(INIT_SOCKET).exists() {
        channel::connect(INIT_SOCKET.as_ref()).context(NOT_FOR_USERS)
    } else {
        channel_on_stdin()
    }
}

pub fn channel_on_stdin() -> Result<Channel> {
    let stdin = rustix::stdio::stdin();
    rustix::net::sockopt::socket_type(stdin).context(NOT_FOR_USERS)?;
    stdin.try_clone_to_owned().map(Channel::from).context(NOT_FOR_USERS)
}

/// Returns `None` if the supervisor has gone.
pub fn prepare(supervisor: &Channel) -> Result<Option<Start>> {
    process::close_inherited(&[supervisor.as_fd()])
        .context("cannot close inherited descriptors")?;
    if Report::InitStarted(own_handles().ok()).send(supervisor).is_err() {
        Report::InitStarted(None).send(supervisor)?;
    }
    let Some((mut request, _)) =
        supervisor.receive_bulky::<InitRequest>().context(NO_SUPERVISOR)?
    else {
        return Ok(None);
    };
    let support = request.config.runtime.support();

    let mut console = None;
    if let Some(pty) = request.terminal
        && !support.init_makes_terminals
    {
        let stdin = rustix::stdio::stdin().try_clone_to_owned();
        let device = stdin.context("cannot take the box's terminal")?;
        name_as_dev_tty(&device).context("cannot make /dev/tty")?;
        console = Some(Terminal { device, foreground: pty.foreground });
    }
    // It fails if the runtime has done it.
    let _ = nix::unistd::setsid();
    if let Some((uid, gid)) = request.ids {
        process::enter_user_namespace((uid, 0), (gid, 0))
            .context("cannot keep your identity in the box")?;
    }
    if support.compat_library.is_some() && lacks_no_automount() {
        request.config.environment.insert(0, ("LD_PRELOAD".into(), COMPAT_LIBRARY.into()));
    }
    let socket_source = request.socket_source.take().map(Channel::try_from).transpose();
    let socket_source = socket_source.context(NO_SUPERVISOR)?;
    Ok(Some(Start { request, console, socket_source }))
}

fn own_handles() -> io::Result<InitHandles> {
    let pidfd = rustix::process::pidfd_open(rustix::process::getpid(), PidfdFlags::empty())?;
    Ok(InitHandles {
        pidfd: Fd::new(pidfd),
        mount_namespace: Fd::new(File::open("/proc/self/ns/mnt")?),
        network_namespace: Fd::new(File::open("/proc/self/ns/net")?),
    })
}

/// This is one of the faults that the compatibility library makes up for.
fn lacks_no_automount() -> bool {
    rustix::fs::statat(rustix::fs::CWD, "/", AtFlags::NO_AUTOMOUNT).err() == Some(Errno::INVAL)
}

/// The runtime's own `/dev/tty` cannot be opened. So it becomes a symlink to a descriptor that stays
/// open for good, and that every process in the box inherits.
fn name_as_dev_tty(terminal: &OwnedFd) -> io::Result<()> {
    let inherited = rustix::io::fcntl_dupfd_cloexec(terminal, TERMINAL_FD)?;
    rustix::io::fcntl_setfd(&inherited, rustix::io::FdFlags::empty())?;
    std::fs::remove_file("/dev/tty")?;
    std::os::unix::fs::symlink(format!("/proc/self/fd/{}", inherited.into_raw_fd()), "/dev/tty")
}
