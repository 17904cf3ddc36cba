//! The bubblewrap runtime.
//!
//! bubblewrap makes the namespaces, leaves the host's tree behind, and starts init without any
//! capability. It mounts the system directories in their places. All else it only brings along,
//! since it would follow an app's links to where that belongs. A helper from outside then arranges
//! it through descriptors.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use rustix::process::Pid;
use rustix::thread::LinkNameSpaceType;

use super::native::LOST;
use crate::error::{Context, Error, Result};
use crate::ipc::channel::Channel;
use crate::manifest::NetworkMode;
use crate::plan::{Access, Content, Mount, Plan};
use crate::sandbox::mount::build::{self, STAGING, Sources};
use crate::sandbox::{Report, network};
use crate::text::shown;
use crate::{process, tree};

/// Which of a plan's mounts bubblewrap makes itself, and the sources of the others.
struct Division<'a> {
    made: Vec<bool>,
    brought: Vec<(&'a Path, &'static str)>,
}

impl<'a> Division<'a> {
    fn of(plan: &'a Plan) -> Self {
        let (mut division, mut late) =
            (Self { made: Vec::new(), brought: Vec::new() }, Vec::<&Path>::new());
        for Mount { path, content, on_host, .. } in &plan.mounts {
            let is_plain = matches!(
                content,
                Content::Host { access: Access::System, .. }
                    | Content::Symlink { .. }
                    | Content::Processes
            );
            let is_made = is_plain && !on_host && !late.iter().any(|above| path.starts_with(above));
            division.made.push(is_made);
            late.extend((!is_made).then_some(path.as_path()));
            match content {
                _ if is_made => {}
                Content::Host { source, access: Access::Write } | Content::Home { source } => {
                    division.brought.push((source, "--bind"))
                }
                Content::Host { source, .. } => division.brought.push((source, "--ro-bind")),
                Content::Layered { source, layer } => {
                    division.brought.extend([(source.as_path(), "--ro-bind"), (layer, "--bind")])
                }
                Content::Device => division.brought.push((path, "--dev-bind")),
                _ => {}
            }
        }
        // Of a source that is brought twice, the writable one can serve for both.
        division.brought.sort_by_key(|(_, option)| *option == "--ro-bind");
        division
    }

    fn staged(&self) -> impl Iterator<Item = (&'a Path, &'static str, PathBuf)> {
        self.brought.iter().enumerate().map(|(at, (source, option))| {
            (*source, *option, Path::new(STAGING).join(at.to_string()))
        })
    }
}

pub fn command_line(plan: &Plan) -> Vec<OsString> {
    let mut words = vec![plan.runtime_program.clone().into_os_string()];
    let mut add = |more: &[&dyn AsRef<std::ffi::OsStr>]| {
        words.extend(more.iter().map(|word| word.as_ref().to_owned()))
    };
    add(&[
        &"--unshare-user",
        &"--unshare-pid",
        &"--unshare-ipc",
        &"--unshare-uts",
        &"--unshare-cgroup",
    ]);
    (plan.network != NetworkMode::Host).then(|| add(&[&"--unshare-net"]));
    add(&[
        &"--uid",
        &plan.identity.uid.to_string(),
        &"--gid",
        &plan.identity.gid.to_string(),
        &"--hostname",
        &plan.hostname,
    ]);
    add(&[&"--cap-drop", &"ALL", &"--new-session", &"--as-pid-1", &"--chdir", &"/"]);
    let division = Division::of(plan);
    for (Mount { path, content, .. }, _) in
        plan.mounts.iter().zip(&division.made).filter(|(_, is_made)| **is_made)
    {
        match content {
            Content::Host { source, .. } => add(&[&"--ro-bind", source, path]),
            Content::Symlink { target } => add(&[&"--symlink", target, path]),
            _ => add(&[&"--proc", path]),
        }
    }
    add(&[&"--tmpfs", &STAGING]);
    division.staged().for_each(|(source, option, place)| add(&[&option, &source, &place]));
    words.into_iter().chain(["--".into()]).chain(plan.init_command.iter().cloned()).collect()
}

/// It is not tied to this process. Init ends when its channel does, and bubblewrap then follows.
pub fn begin(plan: &Plan, init: &Channel, complaints: &File) -> Result<Pid> {
    let start = || {
        rustix::process::setsid()?;
        for (number, stream) in
            [init.as_fd(), complaints.as_fd(), complaints.as_fd()].iter().enumerate()
        {
            process::replace_stream(number, stream)?;
        }
        process::close_inherited(&[])?;
        process::become_program(&command_line(plan), &[])
    };
    process::fork(|| crate::sandbox::sandbox::complain(start())).context("cannot start bubblewrap")
}

/// Starts the helper, which reports on `supervisor` and exits. `namespaces` are init's mount and
/// network ones.
pub fn arrange(plan: &Plan, namespaces: [&OwnedFd; 2], supervisor: &Channel) -> Result<Pid> {
    let work = || {
        let division = Division::of(plan);
        let identity = |source: &Path| {
            let stat = tree::open_real(source, OFlags::PATH).and_then(rustix::fs::fstat);
            stat.map(|stat| tree::identity_of(&stat))
                .with_context(|| format!("cannot open {}", shown(source)))
        };
        let in_place = plan.mounts.iter().zip(&division.made).filter_map(|(mount, is_made)| {
            match &mount.content {
                Content::Host { source, .. } if *is_made => {
                    Some((source.as_path(), mount.path.clone()))
                }
                _ => None,
            }
        });
        let staged = || division.staged().map(|(source, _, place)| (source, place));
        let expected: Vec<_> = in_place
            .chain(staged())
            .map(|(source, place)| Ok((source, identity(source)?, place)))
            .collect::<Result<_>>()?;

        let [mount, net] = namespaces;
        let owner = crate::sys::fs::owner_of_namespace(mount.as_fd())
            .context("cannot find bubblewrap's user namespace")?;
        let join = |namespace: &OwnedFd, kind| {
            rustix::thread::move_into_link_name_space(namespace.as_fd(), Some(kind))
                .context("cannot join bubblewrap's namespaces")
        };
        join(&owner, LinkNameSpaceType::User)?;
        (plan.network != NetworkMode::Host)
            .then(|| join(net, LinkNameSpaceType::Network))
            .transpose()?;
        let socket_source = network::open_and_report(plan, supervisor)?;
        join(mount, LinkNameSpaceType::Mount)?;
        // bubblewrap goes by paths, on which an app could have swapped a link in.
        if let Some((source, ..)) =
            expected.iter().find(|(_, wanted, place)| identity(place).ok() != Some(*wanted))
        {
            return Err(Error::new(format!(
                "{} changed while the box was being built",
                shown(source)
            ))
            .hint("try again"));
        }
        let namespaces = [owner, mount.try_clone().context(LOST)?];
        let (handles, notices) = build::build(
            plan,
            Sources::Staged { namespaces, made: &division.made, places: staged().collect() },
        )?;
        let fds: Vec<_> = handles
            .descriptors()
            .into_iter()
            .chain(socket_source.as_ref().map(AsFd::as_fd))
            .collect();
        supervisor.send_with(&Report::Built { notices }, &fds).context(LOST).map(|()| 0)
    };
    process::fork_tied(|| Report::outcome(work(), supervisor)).context("cannot start a helper")
}
