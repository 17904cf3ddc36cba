//! The native runtime: one process makes the namespaces and the tree, and stays as init.

use std::fs::File;
use std::os::fd::AsFd;

use rustix::process::{Pid, Signal};
use rustix::thread::UnshareFlags;

use super::inside::setup::{self, Kept};
use super::inside::{Charter, init};
use super::mounts::{self, Sources};
use super::{PtyRequest, Report, diagnose, network};
use crate::error::{Context, Result};
use crate::manifest::NetworkMode;
use crate::plan::{Identity, Plan};
use crate::sys::channel::Channel;
use crate::sys::process;

pub const LOST: &str = "cannot reach the supervisor";

pub fn begin(plan: &Plan, pty: Option<&PtyRequest>, supervisor: &Channel) -> Result<Pid> {
    let Identity { uid, gid, .. } = plan.identity;
    in_new_namespaces(plan, (uid, gid), None, supervisor, |socket_source| {
        setup::refuse_directory_streams()?;
        let (handles, notices) = mounts::build(plan, Sources::Host)?;
        mounts::enter(&handles.root)?;
        // This process is a copy of the supervisor, with the launching shell's variables in its memory.
        process::forget_command_line("appbox-init").context("cannot clear init's environment")?;
        let charter = Charter::of(plan);
        let (master, terminal) = setup::seal(&charter, pty)?;
        let fds: Vec<_> =
            handles.descriptors().into_iter().chain(master.as_ref().map(AsFd::as_fd)).collect();
        supervisor.send_with(&Report::Built { notices }, &fds).context(LOST)?;
        drop((handles, master));
        init::serve(&charter, true, Kept { terminal, socket_source }, supervisor)
    })
}

/// Runs `body` as the first process of a full set of namespaces, with these ids, once the doors are
/// with the supervisor. It gets the socket source, if there is one. With an `output`, it has none of
/// the app's streams.
pub fn in_new_namespaces(
    plan: &Plan,
    (uid, gid): (u32, u32),
    output: Option<&File>,
    supervisor: &Channel,
    body: impl FnOnce(Option<Channel>) -> Result<u8>,
) -> Result<Pid> {
    let mut namespaces = UnshareFlags::NEWUSER
        | UnshareFlags::NEWNS
        | UnshareFlags::NEWPID
        | UnshareFlags::NEWIPC
        | UnshareFlags::NEWUTS
        | UnshareFlags::NEWCGROUP;
    namespaces.set(UnshareFlags::NEWNET, plan.network != NetworkMode::Host);
    let run = || {
        // If the supervisor died before this, the first report finds its channel closed.
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
            .context("cannot tie the box to its supervisor")?;
        if let Some(output) = output {
            process::release_streams(false)
                .and_then(|()| {
                    (1..3).try_for_each(|number| process::replace_stream(number, output))
                })
                .context("cannot let go of the app's streams")?;
        }
        process::close_inherited(&[supervisor.as_fd()])
            .context("cannot close inherited descriptors")?;
        rustix::process::setsid().context("cannot leave the user's terminal session")?;
        process::map_identity((uid, plan.identity.host_uid), (gid, plan.identity.host_gid))
            .map_err(|error| diagnose::refused("cannot keep your identity in the box", error))?;
        rustix::system::sethostname(plan.hostname.as_bytes())
            .map_err(|error| diagnose::refused("cannot name the box", error.into()))?;
        // First, so that the daemon can take them while the mounts are being made.
        body(network::open_and_report(plan, supervisor)?)
    };
    process::fork_into(namespaces, || Report::outcome(run(), supervisor))
        .map_err(|error| diagnose::refused("cannot create the box's namespaces", error))
}
