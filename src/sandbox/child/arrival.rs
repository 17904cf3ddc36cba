//! Init, when another runtime has started it. It knows nothing until the supervisor tells it.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::AtFlags;
use rustix::io::Errno;
use rustix::process::PidfdFlags;
use serde::{Deserialize, Serialize};

use super::config::InitConfig;
use super::init;
use super::setup::{self, Kept, Terminal};
use crate::error::{Context, Result};
use crate::ipc::channel::{self, Channel};
use crate::manifest::Runtime;
use crate::plan::OLD_GVISOR_LIBRARY;
use crate::process;
use crate::sandbox::{PtyRequest, Report};

/// Where a runtime passes no descriptor on, the supervisor's channel is found here.
pub const INIT_SOCKET: &str = "/.appbox/init/socket";

const ABOVE_THOSE_OF_SHELLS: i32 = 100;

/// It comes with the standard streams that are no terminals, and then perhaps a socket source.
#[derive(Serialize, Deserialize)]
pub struct InitRequest {
    pub config: InitConfig,
    pub terminal: Option<PtyRequest>,
    /// The uid and gid to take, where the runtime could only start init as 0.
    pub ids: Option<(u32, u32)>,
}

pub fn arrive() -> Result<u8> {
    let supervisor = connect().context("this is for appbox to run, as a box's first process")?;
    Ok(Report::outcome(serve(&supervisor), &supervisor))
}

fn connect() -> std::io::Result<Channel> {
    if !Path::new(INIT_SOCKET).exists() {
        rustix::net::sockopt::socket_type(rustix::stdio::stdin())?;
        return Ok(rustix::stdio::stdin().try_clone_to_owned()?.into());
    }
    channel::connect(INIT_SOCKET.as_ref())
}

fn serve(supervisor: &Channel) -> Result<u8> {
    let lost = "cannot reach the supervisor";
    process::close_inherited(&[supervisor.as_fd()])
        .context("cannot close inherited descriptors")?;
    // gVisor's are not the host's, and none can leave it.
    let own = |kind| File::open(format!("/proc/self/ns/{kind}")).ok().map(OwnedFd::from);
    let handles = [
        rustix::process::pidfd_open(rustix::process::getpid(), PidfdFlags::empty()).ok(),
        own("mnt"),
        own("net"),
    ];
    let handles: Vec<OwnedFd> = handles.into_iter().map_while(|handle| handle).collect();
    let sent = supervisor
        .send_with(&Report::Arrived, &handles.iter().map(AsFd::as_fd).collect::<Vec<_>>());
    sent.or_else(|_| supervisor.send(&Report::Arrived)).context(lost)?;
    drop(handles);

    let Some((InitRequest { mut config, terminal, ids }, fds)) =
        supervisor.receive_bulky().context(lost)?
    else {
        return Ok(125);
    };
    let mut fds = fds.into_iter();
    // gVisor has made a terminal already, and only that one is a terminal to it.
    let console = terminal.as_ref().filter(|_| config.runtime == Runtime::Gvisor).map(|request| {
        rustix::stdio::stdin()
            .try_clone_to_owned()
            .map(|device| Terminal { device, foreground: request.foreground })
    });
    let console = console.transpose().context("cannot take the box's terminal")?;
    let named = console.as_ref().map(|console| name_as_dev_tty(&console.device)).transpose();
    let _inherited = named.context("cannot make /dev/tty")?;
    setup::take_streams(terminal.as_ref(), &mut fds)?;
    let socket_source = fds.next().map(Channel::from);
    let _ = nix::unistd::setsid();
    if let Some((uid, gid)) = ids {
        process::enter_user_namespace((uid, 0), (gid, 0))
            .context("cannot keep your identity in the box")?;
    }
    if rustix::fs::statat(rustix::fs::CWD, "/", AtFlags::NO_AUTOMOUNT).err() == Some(Errno::INVAL) {
        config.environment.insert(0, ("LD_PRELOAD".into(), OLD_GVISOR_LIBRARY.into()));
    }
    let (master, made) = setup::seal(&config, terminal.as_ref().filter(|_| console.is_none()))?;
    let master_side = Vec::from_iter(master.as_ref().map(AsFd::as_fd));
    supervisor.send_with(&Report::Built { notices: Vec::new() }, &master_side).context(lost)?;
    drop(master);
    init::serve(&config, true, Kept { terminal: made.or(console), socket_source }, supervisor)
}

/// gVisor's own /dev/tty cannot be opened, so it becomes a link to a descriptor that all inherit.
fn name_as_dev_tty(terminal: &OwnedFd) -> std::io::Result<OwnedFd> {
    let inherited = rustix::io::fcntl_dupfd_cloexec(terminal, ABOVE_THOSE_OF_SHELLS)?;
    rustix::io::fcntl_setfd(&inherited, rustix::io::FdFlags::empty())?;
    std::fs::remove_file("/dev/tty")?;
    std::os::unix::fs::symlink(format!("/proc/self/fd/{}", inherited.as_raw_fd()), "/dev/tty")?;
    Ok(inherited)
}
