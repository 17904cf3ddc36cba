//! The native runtime: one process makes the namespaces and the tree, and stays as init.

use std::fs::File;
use std::os::fd::AsFd;

use rustix::process::{Pid, Signal};
use rustix::thread::{LinkNameSpaceType, UnshareFlags};

use crate::error::{Context, Error, Result};
use crate::ipc::channel::Channel;
use crate::manifest::{NetworkMode, Runtime};
use crate::plan::{Identity, Plan};
use crate::sandbox::child::setup::{self, Kept};
use crate::sandbox::child::{InitConfig, init};
use crate::sandbox::mount::build::{self, Sources};
use crate::sandbox::mount::masks::Handles;
use crate::sandbox::{PtyRequest, Report, diagnose, network};
use crate::{process, threads};

pub const LOST: &str = "cannot reach the supervisor";

pub fn begin(plan: &Plan, pty: Option<&PtyRequest>, supervisor: &Channel) -> Result<Pid> {
    let Identity { uid, gid, .. } = plan.identity;
    in_new_namespaces(
        plan,
        (uid, gid),
        None,
        supervisor,
        |Furnished { handles, notices, socket_source }| {
            build::enter(&handles.root)?;
            // This process is a copy of the supervisor, with the launching shell's variables in its memory.
            process::forget_command_line("appbox-init")
                .context("cannot clear init's environment")?;
            let config = InitConfig::of(plan);
            let (master, terminal) = setup::seal(&config, pty)?;
            let fds: Vec<_> =
                handles.descriptors().into_iter().chain(master.as_ref().map(AsFd::as_fd)).collect();
            supervisor.send_with(&Report::Built { notices }, &fds).context(LOST)?;
            drop((handles, master));
            init::serve(&config, true, Kept { terminal, socket_source }, supervisor)
        },
    )
}

/// A box's tree, which is not yet its root, and the other end of its socket source.
pub struct Furnished {
    pub handles: Handles,
    pub notices: Vec<String>,
    pub socket_source: Option<Channel>,
}

/// Runs `body` as the first process of a full set of namespaces, with these ids, once the doors are
/// with the supervisor. With an `output`, it has none of the app's streams.
pub fn in_new_namespaces(
    plan: &Plan,
    (uid, gid): (u32, u32),
    output: Option<&File>,
    supervisor: &Channel,
    body: impl FnOnce(Furnished) -> Result<u8>,
) -> Result<Pid> {
    let namespaces = UnshareFlags::NEWUSER
        | UnshareFlags::NEWNS
        | UnshareFlags::NEWPID
        | UnshareFlags::NEWIPC
        | UnshareFlags::NEWUTS
        | UnshareFlags::NEWCGROUP;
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
        body(furnish(plan, supervisor)?)
    };
    process::fork_into(namespaces, || Report::outcome(run(), supervisor))
        .map_err(|error| diagnose::refused("cannot create the box's namespaces", error))
}

/// The network takes the kernel nearly as long to make as the tree, so the two are made at once.
fn furnish(plan: &Plan, supervisor: &Channel) -> Result<Furnished> {
    let make_network = || {
        let own = (plan.network != NetworkMode::Host).then(process::new_network_namespace);
        let own = own.transpose().map_err(diagnose::network_refused)?;
        Ok::<_, Error>((own, network::open_and_report(plan, supervisor)?))
    };
    let sources = if plan.runtime == Runtime::Native { Sources::Host } else { Sources::ForRuntime };
    let ((handles, notices), (own, socket_source)) = std::thread::scope(|scope| {
        let network =
            threads::spawn_elsewhere(scope, make_network).context("cannot start a thread")?;
        let tree = build::build(plan, sources);
        let network = threads::outcome_of(network);
        Ok::<_, Error>((tree?, network?))
    })?;
    if let Some(own) = own {
        rustix::thread::move_into_link_name_space(own.as_fd(), Some(LinkNameSpaceType::Network))
            .context("cannot leave the host's network")?;
    }
    Ok(Furnished { handles, notices, socket_source })
}
