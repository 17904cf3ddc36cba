//! All that confines an app: every step from `clone` to `exec`, in order.
//!
//! With the native runtime one process takes all the steps, and then stays as the box's init (PID 1).
//! With another runtime, that program takes some of the first eleven, and init takes the rest.
//! A step that fails ends the process, so no app starts in a box that is partly built. Limits on
//! memory, processes and CPUs are set from outside before step 19: see `sandbox/live/cgroup.rs`.
//!
//! The *supervisor* is the `appbox` that the user started, which stays outside. It sends the *plan*:
//! the whole box as data. Before that it sends the *base*: the identity, and the mounts that it
//! expects the plan to start with. A *mask* is a mount that hides a path or makes it read-only.
//!
//! Each function here ends by calling the next: [`spawn`], [`build`], [`confine`].

use rustix::process::{DumpableBehavior, Pid, Signal};
use rustix::thread::UnshareFlags;
use std::os::fd::AsFd;

use super::{app, capabilities, holder, init, landlock, runtime_init, seccomp};
use crate::error::{Context, Result};
use crate::ipc::channel::Channel;
use crate::plan::{Base, Identity};
use crate::process::{self, Namespace};
use crate::sandbox::messages::{
    BuildRequest, FAILED, InitRequest, Mounted, NO_SUPERVISOR, Report, exit_status,
};
use crate::sandbox::mount::build::{self as mounts};
use crate::sandbox::streams::Terminal;
use crate::sandbox::{diagnose, network};
use crate::text::shown;

/// What the calling process knows of the launching shell's variables, which may hold keys.
#[derive(PartialEq)]
pub enum Variables {
    /// It has only just started, so they are nowhere but in the block where the kernel put them.
    Unread,
    /// Copies of them may be anywhere in its memory.
    Read,
}

/// Starts a box's first process.
pub fn spawn(own_network: bool, variables: Variables, supervisor: &Channel) -> Result<Pid> {
    // 1. New namespaces. The app will see no process, mount, shared memory or cgroup of the host's.
    // The user namespace gives this process the capabilities for the steps below, and none outside.
    let namespaces = UnshareFlags::NEWUSER
        | UnshareFlags::NEWPID
        | UnshareFlags::NEWNS
        | UnshareFlags::NEWIPC
        | UnshareFlags::NEWUTS
        | UnshareFlags::NEWCGROUP;
    let child = || {
        // 2. Close inherited descriptors. Any of them could lead to a file or socket of the host's.
        process::close_inherited(&[supervisor.as_fd()])
            .context("cannot close inherited descriptors")?;

        // 3. Leave the user's session, so that `/dev/tty` is no longer the user's terminal.
        rustix::process::setsid().context("cannot leave the user's terminal session")?;

        // 4. A network namespace, with no interface but loopback. It takes the kernel longer than
        // all the others, so it is made here, where the parent does not wait for it. A box that the
        // user has put on the host's network has none.
        if own_network {
            process::unshare(Namespace::Network).map_err(diagnose::network_refused)?;
        }

        // 5. Forget the shell's variables. If they have been read, only `exec` wipes every copy;
        // the new program goes on in `build_after_exec`. Otherwise `build` overwrites the only one.
        if variables == Variables::Read {
            let step = "cannot start the box's init";
            capabilities::keep_across_exec().context(step)?;
            process::replace_stream(0, supervisor).context(step)?;
            process::become_program(&["/proc/self/exe".into(), "box-build".into()], &[])
                .context(step)?;
        }
        build(supervisor)
    };
    process::fork_into(namespaces, || exit_status(child(), supervisor))
        .map_err(|error| diagnose::refused("cannot create the box's namespaces", error))
}

/// The hidden command `box-build`.
pub fn build_after_exec() -> Result<u8> {
    let supervisor = runtime_init::channel_on_stdin()?;
    let restored = capabilities::stop_inheriting().context("cannot start the box's init");
    Ok(exit_status(restored.and_then(|()| build(&supervisor)), &supervisor))
}

fn build(supervisor: &Channel) -> Result<u8> {
    // The rest of step 5: overwrite the block in which the kernel put the variables.
    process::forget_command_line("appbox-init").context("cannot clear init's environment")?;

    // 6. Die with the supervisor. The kernel then kills all else in the pid namespace. If the
    // supervisor has died already, the channel is closed and nothing more comes. Under bubblewrap
    // there is no such signal, and init ends when the channel closes.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
        .context("cannot tie the box to its supervisor")?;
    let Some((base, _)) = supervisor.receive_bulky::<Base>().context(NO_SUPERVISOR)? else {
        return Ok(FAILED);
    };

    // 7. Map one user and one group: the user's own. Any other owner shows as `nobody`. For an OCI
    // runtime they are mapped to 0 here, and that runtime maps them back for the app.
    let Identity { uid, gid, host_uid, host_gid } = base.identity;
    process::map_identity((uid, host_uid), (gid, host_gid))
        .map_err(|error| diagnose::refused("cannot keep your identity in the box", error))?;

    // 8. Start the file tree on an empty tmpfs: the system's directories read-only, a new `/proc`, a
    // few devices, and empty places for temporary files. The supervisor makes the plan meanwhile. It
    // sends that here only if the plan has these very mounts. Otherwise it starts another process,
    // whose base has no mounts, so that all are made at step 10.
    let mut tree = mounts::start(&base.mounts)?;
    if base.own_network {
        network::raise_loopback()?;
    }
    let Some((BuildRequest { plan, bundle }, _)) =
        supervisor.receive_bulky().context(NO_SUPERVISOR)?
    else {
        return Ok(FAILED);
    };
    rustix::system::sethostname(plan.hostname.as_bytes())
        .map_err(|error| diagnose::refused("cannot name the box", error.into()))?;

    // 9. Listen on the box's loopback, and hand the listeners to the supervisor for the proxy. They
    // are the only network that leads out. Unix sockets lead out only where the plan mounts one: the
    // URL opener, the secret broker, the bus filter, and any that the user has granted.
    let (box_fds, socket_source) = network::set_up(&plan)?;
    Report::Listening(box_fds).send(supervisor)?;

    // 10. Finish the tree: the app's home, the project, toolchains and grants, and then masks over
    // hidden and read-only paths. No symlink is followed on the way. A `bundle` is for an OCI runtime,
    // which mounts `/proc` and takes step 11 itself. `made_of` tells which mounts step 8 has made.
    tree.has_own_proc = bundle.is_none();
    let (handles, notices) = mounts::finish(&plan, tree, &base.made_of(&plan))?;
    let root = handles.root.clone();
    let mounted = Mounted::new(handles, notices);
    if let Some(bundle) = bundle {
        return holder::run_runtime(bundle, mounted, socket_source, supervisor);
    }
    Report::Mounted(mounted).send(supervisor)?;

    // 11. Make that tree the root, and unmount the host's.
    mounts::pivot_into(root)?;
    let Some((request, _)) = supervisor.receive_bulky().context(NO_SUPERVISOR)? else {
        return Ok(FAILED);
    };
    confine(request, None, socket_source, supervisor)
}

/// The hidden command `box-init`, which another runtime starts in a box that is built up to here.
pub fn init_under_runtime() -> Result<u8> {
    let supervisor = runtime_init::connect()?;
    let run = || {
        let Some(start) = runtime_init::prepare(&supervisor)? else { return Ok(FAILED) };
        confine(start.request, start.console, start.socket_source, &supervisor)
    };
    Ok(exit_status(run(), &supervisor))
}

/// `console` is the terminal, if the runtime has made one already.
fn confine(
    InitRequest { config, terminal: pty, streams, .. }: InitRequest,
    console: Option<Terminal>,
    socket_source: Option<Channel>,
    supervisor: &Channel,
) -> Result<u8> {
    // 12. Take the user's pipes and files as standard streams. In place of the user's terminal,
    // make a new one, so that the app cannot type into the user's shell.
    streams.install()?;
    let (mut terminal, mut master) = (console, None);
    if let Some(pty) = pty
        && terminal.is_none()
    {
        let opened = Terminal::open(&pty).context("cannot make the box's terminal")?;
        (terminal, master) = (Some(opened.0), Some(opened.1));
    }

    // 13. Enter the working directory, so that the old one cannot lead back to the host's tree.
    rustix::process::chdir(&config.working_directory)
        .with_context(|| format!("cannot enter {} in the box", shown(&config.working_directory)))?;

    // 14. Become non-dumpable, so that the app can neither trace init nor open its descriptors.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .context("cannot shield init")?;

    // 15. Set `no_new_privs`: setuid bits and file capabilities do nothing from here on.
    rustix::thread::set_no_new_privs(true).context("cannot give up privileges")?;

    // 16. Landlock allows only the box's own tree, in case a descriptor ever leads out of it. This
    // comes before the capabilities go, while every mount can be opened whatever its mode. There is
    // no such step before Linux 5.19, and a `nested` box gets no file rules, since they forbid mounts.
    landlock::restrict(&config)?;

    // 17. Drop every capability. Nothing in the box can change a mount or the network after this.
    capabilities::drop_all().context("cannot drop capabilities")?;

    // 18. seccomp refuses keyrings, io_uring, unusual sockets and more, and new namespaces unless the
    // box is `nested`. It comes last, since it also refuses calls that the steps above use.
    seccomp::install(&config)?;
    Report::Confined { terminal: master }.send(supervisor)?;

    // 19. Wait until the supervisor has the proxy and the watcher of masks running. Then fork, and
    // `exec` the app with the plan's variables and none of the shell's. It inherits all of the above.
    let Some(app) = app::start(&config, terminal.as_ref(), supervisor)? else { return Ok(FAILED) };
    init::serve(&config, app, terminal, socket_source, supervisor)
}
