//! The bubblewrap runtime.
//!
//! bubblewrap makes the namespaces, leaves the host's tree behind, and starts init without any
//! capability. It mounts the system directories in their places. All else it mounts in a staging
//! directory, since it would follow an app's symlinks on the way to the real mount point. A helper
//! process of ours then joins its namespaces, and finishes the tree through descriptors.

use std::ffi::{OsStr, OsString};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use rustix::thread::LinkNameSpaceType;

use super::interface::{Backend, Built, output_file};
use crate::error::{Context, Error, Result};
use crate::ipc::Fd;
use crate::ipc::channel::Channel;
use crate::manifest::NetworkMode;
use crate::plan::{Access, Content, Mount, Plan};
use crate::sandbox::handle::Sandbox;
use crate::sandbox::messages::{InitHandles, InitRequest, Mounted, Report, exit_status};
use crate::sandbox::mount::build::{self, STAGING, Started};
use crate::sandbox::network::{self, BoxFds};
use crate::text::shown;
use crate::{process, tree};

pub struct Bubblewrap {
    /// The helper reports as a box's first process does, so it is held in the same way.
    helper: Sandbox,
    sandbox: Sandbox,
    request: InitRequest,
}

impl Bubblewrap {
    /// bubblewrap is not tied to this process. Init ends when its channel closes, and bubblewrap follows.
    pub fn start(plan: &Plan, request: InitRequest) -> Result<Self> {
        let step = "cannot start bubblewrap";
        let (ours, theirs) = Channel::pair().context(step)?;
        let output = output_file()?;
        let exec = || {
            rustix::process::setsid()?;
            process::redirect_output(&output)?;
            process::replace_stream(0, &theirs)?;
            process::close_inherited(&[])?;
            process::become_program(&command_line(plan), &[])
        };
        let bubblewrap = process::fork(|| process::failed_to_start(exec())).context(step)?;
        drop(theirs);
        let mut sandbox = Sandbox::new(ours, Some(bubblewrap));
        sandbox.runtime_output = Some(output);
        let init = sandbox.wait_for_init()?.ok_or(Error::new("init cannot name its namespaces"))?;
        sandbox.init = Some(init.pidfd.clone());

        let step = "cannot start a helper";
        let (ours, theirs) = Channel::pair().context(step)?;
        let helper = process::fork_tied(|| exit_status(finish_box(plan, &init, &theirs), &theirs));
        let helper = Sandbox::new(ours, Some(helper.context(step)?));
        Ok(Self { helper, sandbox, request })
    }
}

impl Backend for Bubblewrap {
    fn listeners(&mut self) -> Result<BoxFds> {
        self.helper.wait_for_listeners()
    }

    fn finish(mut self: Box<Self>) -> Result<Built> {
        let mut mounted = self.helper.wait_for_mounts()?;
        drop(self.helper);
        self.request.socket_source = mounted.socket_source.take();
        self.sandbox.instruct(&self.request)?;
        Ok(Built::new(self.sandbox, mounted))
    }
}

/// Which of a plan's mounts bubblewrap makes in their places, and what it stages for the others.
struct Division<'a> {
    /// One for each of the plan's mounts.
    is_in_place: Vec<bool>,
    staged: Vec<Staged<'a>>,
}

struct Staged<'a> {
    source: &'a Path,
    /// bubblewrap's option for this kind of bind mount.
    option: &'static str,
    place: PathBuf,
}

impl<'a> Division<'a> {
    fn of(plan: &'a Plan) -> Self {
        let mut is_in_place = Vec::new();
        let mut left_to_helper: Vec<&Path> = Vec::new();
        let mut sources: Vec<(&Path, &str)> = Vec::new();
        for Mount { path, content, on_host, .. } in &plan.mounts {
            let is_system = matches!(
                content,
                Content::Host { access: Access::System, .. }
                    | Content::Symlink { .. }
                    | Content::Processes
            );
            if is_system && !on_host && !left_to_helper.iter().any(|above| path.starts_with(above))
            {
                is_in_place.push(true);
                continue;
            }
            is_in_place.push(false);
            left_to_helper.push(path);
            match content {
                Content::Host { source, access: Access::Write } | Content::Home { source } => {
                    sources.push((source, "--bind"));
                }
                Content::Host { source, .. } => sources.push((source, "--ro-bind")),
                Content::Layered { source, layer } => {
                    sources.push((source, "--ro-bind"));
                    sources.push((layer, "--bind"));
                }
                Content::Device => sources.push((path, "--dev-bind")),
                _ => {}
            }
        }
        // If a source is staged twice, the helper finds the first. A writable one can serve for both.
        sources.sort_by_key(|(_, option)| *option == "--ro-bind");
        let mut staged = Vec::new();
        for (at, (source, option)) in sources.into_iter().enumerate() {
            staged.push(Staged { source, option, place: Path::new(STAGING).join(at.to_string()) });
        }
        Self { is_in_place, staged }
    }

    fn in_place(&self, plan: &'a Plan) -> impl Iterator<Item = &'a Mount> {
        let marked = plan.mounts.iter().zip(&self.is_in_place);
        marked.filter(|(_, is_in_place)| **is_in_place).map(|(mount, _)| mount)
    }
}

pub fn command_line(plan: &Plan) -> Vec<OsString> {
    let mut words = vec![plan.runtime_program.clone().into_os_string()];
    let mut add =
        |more: &[&dyn AsRef<OsStr>]| words.extend(more.iter().map(|word| word.as_ref().to_owned()));
    add(&[&"--unshare-user", &"--unshare-pid", &"--unshare-ipc"]);
    add(&[&"--unshare-uts", &"--unshare-cgroup"]);
    if plan.network != NetworkMode::Host {
        add(&[&"--unshare-net"]);
    }
    add(&[&"--uid", &plan.identity.uid.to_string(), &"--gid", &plan.identity.gid.to_string()]);
    add(&[&"--hostname", &plan.hostname]);
    add(&[&"--cap-drop", &"ALL", &"--new-session", &"--as-pid-1", &"--chdir", &"/"]);
    let division = Division::of(plan);
    for Mount { path, content, .. } in division.in_place(plan) {
        match content {
            Content::Host { source, .. } => add(&[&"--ro-bind", source, path]),
            Content::Symlink { target } => add(&[&"--symlink", target, path]),
            _ => add(&[&"--proc", path]),
        }
    }
    add(&[&"--tmpfs", &STAGING]);
    for Staged { source, option, place } in &division.staged {
        add(&[option, source, place]);
    }
    add(&[&"--"]);
    words.extend_from_slice(&plan.init_command);
    words
}

/// The helper's work: steps 9 and 10 of the checklist, in bubblewrap's namespaces.
fn finish_box(plan: &Plan, init: &InitHandles, supervisor: &Channel) -> Result<u8> {
    // Note which file each source is, while the host's tree is still in view.
    let division = Division::of(plan);
    let mut expected = Vec::new();
    for mount in division.in_place(plan) {
        if let Content::Host { source, .. } = &mount.content {
            expected.push((source.as_path(), identity_of(source)?, &mount.path));
        }
    }
    for Staged { source, place, .. } in &division.staged {
        expected.push((source, identity_of(source)?, place));
    }

    let user_namespace = crate::sys::fs::owner_of_namespace(init.mount_namespace.as_fd())
        .map(Fd::new)
        .context("cannot find bubblewrap's user namespace")?;
    join(&user_namespace, LinkNameSpaceType::User)?;
    if plan.network != NetworkMode::Host {
        join(&init.network_namespace, LinkNameSpaceType::Network)?;
        network::raise_loopback()?;
    }
    let (box_fds, socket_source) = network::set_up(plan)?;
    Report::Listening(box_fds).send(supervisor)?;

    // bubblewrap goes by paths, and an app could have swapped a symlink into one of them.
    join(&init.mount_namespace, LinkNameSpaceType::Mount)?;
    for (source, identity, place) in expected {
        if identity_of(place).ok() != Some(identity) {
            let why = format!("{} changed while the box was being built", shown(source));
            return Err(Error::new(why).hint("try again"));
        }
    }
    let staged = division.staged.iter().map(|staged| (staged.source, staged.place.clone()));
    let started = Started {
        namespaces: [user_namespace, init.mount_namespace.clone()],
        root: crate::tree::open_real("/".as_ref(), rustix::fs::OFlags::PATH)
            .context("cannot open the box's root")?,
        staged: Some(staged.collect()),
        has_own_proc: true,
    };
    let (handles, notices) = build::finish(plan, started, &division.is_in_place)?;
    let mounted =
        Mounted { socket_source: socket_source.map(Fd::new), ..Mounted::new(handles, notices) };
    Report::Mounted(mounted).send(supervisor)?;
    Ok(0)
}

fn identity_of(path: &Path) -> Result<(u64, u64)> {
    let stat = tree::open_real(path, OFlags::PATH).and_then(rustix::fs::fstat);
    stat.map(|stat| tree::identity_of(&stat))
        .with_context(|| format!("cannot open {}", shown(path)))
}

fn join(namespace: &Fd, kind: LinkNameSpaceType) -> Result<()> {
    rustix::thread::move_into_link_name_space(namespace.as_fd(), Some(kind))
        .context("cannot join bubblewrap's namespaces")
}
