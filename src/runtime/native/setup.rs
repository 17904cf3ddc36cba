//! From a fresh set of namespaces to a finished box, in the order that it has to happen.

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{FileType, Mode, OFlags};
use rustix::process::{DumpableBehavior, Signal};
use rustix::pty::OpenptFlags;
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::{diagnose, landlock, mounts, network, seccomp};
use crate::error::{Context, Error, Result};
use crate::plan::{Identity, Plan};
use crate::runtime::{PtyRequest, Report};
use crate::sys::channel::Channel;
use crate::sys::process;
use crate::text::shown;

/// The box's own terminal, as init keeps it.
pub struct Terminal {
    pub device: OwnedFd,
    pub foreground: bool,
}

/// What init holds on to.
pub struct Kept {
    pub terminal: Option<Terminal>,
    pub socket_source: Option<Channel>,
}

pub fn build(plan: &Plan, pty: Option<&PtyRequest>, supervisor: &Channel) -> Result<Kept> {
    let lost = "cannot reach the supervisor";
    // If the supervisor died before this, the first report finds its channel closed.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
        .context("cannot tie the box to its supervisor")?;
    process::close_inherited(&[supervisor.as_fd()])
        .context("cannot close inherited descriptors")?;
    refuse_directory_streams()?;
    rustix::process::setsid().context("cannot leave the user's terminal session")?;
    let Identity { uid, gid, host_uid, host_gid } = plan.identity;
    process::map_identity((uid, host_uid), (gid, host_gid))
        .map_err(|error| diagnose::refused("cannot keep your identity in the box", error))?;
    rustix::system::sethostname(plan.hostname.as_bytes())
        .map_err(|error| diagnose::refused("cannot name the box", error.into()))?;

    // First, so that the daemon can take them while the mounts are being made.
    let (doors, socket_source) = network::open_doors(plan)?;
    let (names, fds): (_, Vec<_>) = doors.iter().map(|(door, fd)| (*door, fd.as_fd())).unzip();
    supervisor.send_with(&Report::Listening(names), &fds).context(lost)?;
    drop(doors);

    let (handles, notices) = mounts::build(plan)?;
    rustix::process::chdir(&plan.working_directory)
        .with_context(|| format!("cannot enter {} in the box", shown(&plan.working_directory)))?;
    let (master, terminal) =
        pty.map(open_terminal).transpose().context("cannot make the box's terminal")?.unzip();

    // This process is a copy of the supervisor, with the launching shell's variables in its memory.
    process::forget_command_line("appbox-init").context("cannot clear init's environment")?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .context("cannot shield init")?;
    // While every mount can still be opened, whatever modes the app has set in its home.
    landlock::restrict(plan)?;
    drop_capabilities().context("cannot drop capabilities")?;
    seccomp::install(plan.nested)?;

    let fds: Vec<_> =
        handles.descriptors().into_iter().chain(master.as_ref().map(AsFd::as_fd)).collect();
    supervisor.send_with(&Report::Built { notices }, &fds).context(lost)?;
    Ok(Kept { terminal, socket_source })
}

/// Through a directory, `..` would lead to the whole host.
pub fn refuse_directory_streams() -> Result<()> {
    let streams = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
    if streams.into_iter().any(|fd| crate::tree::type_of(fd) == Ok(FileType::Directory)) {
        return Err(Error::new(
            "a standard stream is a directory, which would let the app out of its box",
        )
        .hint("redirect it from a file or /dev/null"));
    }
    Ok(())
}

/// Returns the master side too.
pub fn open_terminal(request: &PtyRequest) -> std::io::Result<(OwnedFd, Terminal)> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let master = rustix::fs::open("/dev/pts/ptmx", flags, Mode::empty())?;
    rustix::pty::unlockpt(&master)?;
    let device = rustix::pty::ioctl_tiocgptpeer(
        &master,
        OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC,
    )?;
    rustix::process::ioctl_tiocsctty(&device)?;
    for number in (0..3).filter(|number| request.streams[*number]) {
        process::replace_stream(number, &device)?;
    }
    Ok((master, Terminal { device, foreground: request.foreground }))
}

/// The bounding set too, or uid 0 would get them all back at `exec`.
fn drop_capabilities() -> rustix::io::Result<()> {
    for bit in 0..u64::BITS {
        match rustix::thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(
            1 << bit,
        )) {
            Err(rustix::io::Errno::INVAL) if bit > 0 => break,
            dropped => dropped?,
        }
    }
    let none = CapabilitySet::empty();
    rustix::thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?;
    rustix::thread::set_no_new_privs(true)
}
