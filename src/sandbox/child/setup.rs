//! The last steps of a box's init, once its tree is there.

use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::{FileType, Mode, OFlags};
use rustix::process::DumpableBehavior;
use rustix::pty::OpenptFlags;
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::config::InitConfig;
use super::{landlock, seccomp};
use crate::error::{Context, Error, Result};
use crate::ipc::channel::Channel;
use crate::process;
use crate::sandbox::PtyRequest;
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

/// Puts up the second walls. Returns the terminal, if one is asked for, with its master side first.
pub fn seal(
    config: &InitConfig,
    pty: Option<&PtyRequest>,
) -> Result<(Option<OwnedFd>, Option<Terminal>)> {
    rustix::process::chdir(&config.working_directory)
        .with_context(|| format!("cannot enter {} in the box", shown(&config.working_directory)))?;
    let terminal = pty.map(open_terminal).transpose().context("cannot make the box's terminal")?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .context("cannot shield init")?;
    rustix::thread::set_no_new_privs(true).context("cannot give up privileges")?;
    // While every mount can still be opened, whatever modes the app has set in its home.
    landlock::restrict(config)?;
    drop_capabilities().context("cannot drop capabilities")?;
    seccomp::install(config)?;
    Ok(terminal.unzip())
}

fn passed_streams(pty: Option<&PtyRequest>) -> impl Iterator<Item = usize> {
    (0..3).filter(move |number| pty.is_none_or(|pty| !pty.streams[*number]))
}

/// Those of this process's that are no terminals.
pub fn streams_to_pass(pty: Option<&PtyRequest>) -> Vec<BorrowedFd<'static>> {
    let streams = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
    passed_streams(pty).map(|number| streams[number]).collect()
}

/// The other end of [`streams_to_pass`].
pub fn take_streams(
    pty: Option<&PtyRequest>,
    fds: &mut impl Iterator<Item = OwnedFd>,
) -> Result<()> {
    for (number, stream) in passed_streams(pty).zip(fds) {
        process::replace_stream(number, &stream).context("cannot take over the streams")?;
    }
    refuse_directory_streams()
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
    for capability in (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit)) {
        match rustix::thread::remove_capability_from_bounding_set(capability) {
            Err(rustix::io::Errno::INVAL) if capability.bits() > 1 => break,
            // bubblewrap has dropped them all, and with them the right to.
            Err(_) if rustix::thread::capability_is_in_bounding_set(capability) != Ok(true) => {}
            dropped => dropped?,
        }
    }
    let none = CapabilitySet::empty();
    rustix::thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )
}
