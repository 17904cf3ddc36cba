//! The runc and gVisor runtimes.
//!
//! Neither can be trusted with an app's links, or can set up its network without root. So a holder
//! first builds the tree and the doors in namespaces of its own, just as the native runtime does,
//! and runs the runtime there, on that tree. The covers that it lays later propagate to the copy.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::Path;

use rustix::event::{PollFd, PollFlags};
use rustix::mount::{MountFlags, MountPropagationFlags};
use rustix::net::SocketFlags;
use rustix::process::{Pid, PidfdFlags};
use serde_json::{Value, json};

use super::native::{Furnished, LOST, in_new_namespaces};
use crate::error::{Context, Error, Result};
use crate::ipc::channel::{self, Channel};
use crate::manifest::Runtime;
use crate::plan::{Identity, Plan};
use crate::sandbox::child::INIT_SOCKET;
use crate::sandbox::mount::build;
use crate::sandbox::mount::masks::attach;
use crate::sandbox::{Report, network};
use crate::{process, tree};

/// A tmpfs that only the holder and the runtime see.
const BUNDLE: &str = "/run";
const ROOT: &str = "/run/root";
const CONSOLE: &str = "/run/console";

/// Both want a uid 0, so init starts as that, and then takes the user's own.
pub fn ids_to_take(plan: &Plan) -> Option<(u32, u32)> {
    let Identity { uid, gid, .. } = plan.identity;
    ((uid, gid) != (0, 0)).then_some((uid, gid))
}

pub fn config(plan: &Plan, has_terminal: bool) -> Value {
    let is_gvisor = plan.runtime == Runtime::Gvisor;
    // What it takes to map an id, and to give up the rest.
    let capabilities = ["CAP_SETFCAP", "CAP_SETPCAP", "CAP_SETUID", "CAP_SETGID"];
    let mut mounts = vec![
        json!({ "destination": "/proc", "type": "proc", "source": "proc", "options": ["nosuid", "nodev", "noexec"] }),
    ];
    // gVisor has a /dev of its own.
    let devices = if is_gvisor { "/dev/shm" } else { "/dev" };
    mounts.push(json!({ "destination": devices, "type": "bind", "source": format!("{ROOT}{devices}"), "options": ["rbind"] }));
    let settings = std::fs::read_dir("/proc").into_iter().flatten().flatten().filter(|entry| {
        entry.file_type().is_ok_and(|kind| !kind.is_symlink())
            && !entry.file_name().as_encoded_bytes()[0].is_ascii_digit()
    });
    // The kernel lets the host's uid 0 write those without any capability.
    let read_only: Vec<_> = settings
        .filter(|_| plan.identity.host_uid == 0 && !is_gvisor)
        .map(|entry| entry.path())
        .collect();
    let namespaces = ["pid", "mount", "ipc", "uts"].map(|kind| json!({ "type": kind }));
    json!({
        "ociVersion": "1.0.2",
        "hostname": plan.hostname,
        "root": { "path": ROOT },
        "mounts": mounts,
        "process": {
            "args": plan.init_command.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>(),
            "cwd": "/",
            "env": [],
            "terminal": has_terminal && is_gvisor,
            "user": { "uid": 0, "gid": 0 },
            "noNewPrivileges": true,
            "capabilities": { "bounding": capabilities, "effective": capabilities, "permitted": capabilities },
        },
        "linux": { "namespaces": namespaces, "rootfsPropagation": "rslave", "readonlyPaths": read_only },
    })
}

pub fn command_line(plan: &Plan, has_terminal: bool) -> Vec<OsString> {
    let state = format!("--root={BUNDLE}/state");
    let words: &[&str] = match plan.runtime {
        // The network is the holder's, and the host and other boxes go on changing the files.
        Runtime::Gvisor => &[
            &state,
            "--network=host",
            "--ignore-cgroups",
            "--file-access=shared",
            "--host-uds=all",
            "--host-fifo=open",
            "run",
        ],
        _ => &[&state, "--rootless=true", "run", "--no-new-keyring"],
    };
    let console = (has_terminal && plan.runtime == Runtime::Gvisor)
        .then(|| format!("--console-socket={CONSOLE}"));
    // On the host's network, gVisor's control socket is named after this for all to see.
    let id = format!("appbox-{}", jiff::Timestamp::now().as_nanosecond());
    let words = words
        .iter()
        .map(|word| word.to_string())
        .chain(console)
        .chain([format!("--bundle={BUNDLE}"), id]);
    [plan.runtime_program.clone().into()].into_iter().chain(words.map(Into::into)).collect()
}

/// Returns the holder, with which all else ends. After the tree, it reports init's channel.
pub fn begin(
    plan: &Plan,
    has_terminal: bool,
    supervisor: &Channel,
    complaints: &File,
) -> Result<Pid> {
    in_new_namespaces(plan, (0, 0), Some(complaints), supervisor, |furnished| {
        let Furnished { handles, notices, socket_source } = furnished;
        let step = "cannot hand the box's tree to its runtime";
        let role = channel::listen(&tree::path_of(&handles.root).join(&INIT_SOCKET[1..]), 1)
            .context(step)?;
        make_bundle(&handles.root, &config(plan, has_terminal)).context(step)?;
        let console = (has_terminal && plan.runtime == Runtime::Gvisor)
            .then(|| UnixListener::bind(CONSOLE).map(OwnedFd::from))
            .transpose()
            .context(step)?;
        let runtime = process::fork(|| {
            crate::sandbox::sandbox::complain(process::become_program(
                &command_line(plan, has_terminal),
                &[],
            ))
        })
        .context(step)?;
        let exit = rustix::process::pidfd_open(runtime, PidfdFlags::empty()).context(step)?;

        let master = console
            .map(|console| {
                accept(&console, &exit)?
                    .receive_descriptor()
                    .context("cannot take the box's terminal")
            })
            .transpose()?;
        master
            .iter()
            .try_for_each(|master| rustix::io::ioctl_fionbio(master, true))
            .context(step)?;
        let init = accept(&role, &exit)?;
        let fds: Vec<_> = handles
            .descriptors()
            .into_iter()
            .chain([init.as_fd()])
            .chain(master.as_ref().map(AsFd::as_fd))
            .collect();
        supervisor.send_with(&Report::Built { notices }, &fds).context(LOST)?;
        drop((role, init, master, handles));
        while let Some(source) = socket_source.as_ref().filter(|source| is_first(source, &exit)) {
            if !network::hand_out_sockets(source) {
                break;
            }
        }
        process::wait_for(runtime).map(|_| 0).context("cannot wait for the runtime")
    })
}

fn make_bundle(root: &OwnedFd, config: &Value) -> io::Result<()> {
    build::finish_root(root)?;
    let plain = MountFlags::NOSUID | MountFlags::NODEV;
    rustix::mount::mount("tmpfs", BUNDLE, "tmpfs", plain, c"mode=700")?;
    std::fs::create_dir(ROOT)?;
    attach(root, File::open(ROOT)?)?;
    rustix::mount::mount_change(ROOT, MountPropagationFlags::SHARED | MountPropagationFlags::REC)?;
    // The runtime goes by the process ids that it is given.
    rustix::mount::mount("proc", "/proc", "proc", plain | MountFlags::NOEXEC, None)?;
    std::fs::write(Path::new(BUNDLE).join("config.json"), config.to_string())
}

/// Whether `wanted` is readable before the runtime has exited.
fn is_first(wanted: &impl AsFd, exit: &OwnedFd) -> bool {
    let mut fds = [PollFd::new(wanted, PollFlags::IN), PollFd::new(exit, PollFlags::IN)];
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, None)).is_ok()
        && fds[1].revents().is_empty()
}

fn accept(listener: &OwnedFd, exit: &OwnedFd) -> Result<Channel> {
    if !is_first(listener, exit) {
        return Err(Error::new("the runtime ended before the box was ready"));
    }
    rustix::net::accept_with(listener, SocketFlags::CLOEXEC)
        .map(Into::into)
        .context("cannot hear from the runtime")
}
