//! A box as plain data. It is made from a policy and facts without touching the host.

mod arrange;
mod box_fds;
mod generated;
mod desktop;
mod environment;
mod layout;
mod services;
mod base;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use self::base::Base;
pub use self::box_fds::{
    BoxFd, OWN_ADDRESS, OWN_PORTS, PROXY_ADDRESS, RANGE_BITS, RESOLVER_ADDRESS,
    TRANSPARENT_ADDRESS, check_callback_port, check_ports,
};
pub use self::desktop::{ACTIVATION, FORWARDED_FILES};
pub use self::environment::TERMINAL_AND_LOCALE;
pub use self::generated::COMPAT_LIBRARY;
pub use self::layout::STANDARD_DEVICES;
pub use self::services::{Service, ServiceKind};
use crate::error::Result;
use crate::facts::Facts;
use crate::facts::PublicSecrets;
use crate::ipc::{bytes, file_content};
use crate::machine::{Certificates, JavaStore, Machine};
use crate::manifest::{NetworkMode, Runtime};
use crate::policy::HostLayer;
use crate::policy::Policy;
use crate::text::project_key;

/// appbox's own read-only corner of a box.
pub const STAGE: &str = "/.appbox";
/// What hidden files and directories are masked with.
pub const EMPTY_FILE: &str = "/.appbox/empty-file";
pub const EMPTY_DIRECTORY: &str = "/.appbox/empty-directory";

/// Where private copies are put together, before any app runs.
pub const WORK_DIRECTORY: &str = "/.appbox/work";

pub const BROKER_SOCKET: &str = "/run/appbox-secrets.sock";
pub const GIT_SOCKET: &str = "/run/appbox-git.sock";
pub const PASTE_SOCKET: &str = "/run/appbox-paste.sock";
pub const URL_SOCKET: &str = "/run/appbox-links.sock";

/// The kernel lets only a process with capabilities map uid 0 into a further user namespace.
const NESTED_ROOT_ID: u32 = 1000;
const MAX_HOSTNAME_BYTES: usize = 63;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Plan {
    pub runtime: Runtime,
    /// Unless that is the native one: its program, and how it is to start init.
    #[serde(with = "bytes")]
    pub runtime_program: PathBuf,
    #[serde(with = "bytes")]
    pub init_command: Vec<OsString>,
    /// It is there to change a root filesystem.
    pub pretends_root: bool,
    pub hostname: String,
    pub identity: Identity,
    /// In the order that they are made: each after those above it.
    pub mounts: Vec<Mount>,
    /// Applied over the mounts, in this order, and again whenever the host replaces one.
    pub masks: Vec<Mask>,
    /// Single files of the host's that the app was asked to open.
    pub forwarded_files: Vec<ForwardedFile>,
    /// The sockets in the box on which something outside answers.
    pub services: Vec<Service>,
    pub network: NetworkMode,
    pub hosts: Vec<HostLayer>,
    pub box_fds: Vec<BoxFd>,
    pub nested: bool,
    #[serde(with = "bytes")]
    pub environment: Vec<(OsString, OsString)>,
    #[serde(with = "bytes")]
    pub working_directory: PathBuf,
    #[serde(with = "bytes")]
    pub command: Vec<OsString>,
    #[serde(with = "bytes")]
    pub shell: PathBuf,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    pub host_uid: u32,
    pub host_gid: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    #[serde(with = "bytes")]
    pub path: PathBuf,
    pub content: Content,
    pub why: String,
    /// It lies in a directory of the host's, where nothing may be created for it.
    pub on_host: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Content {
    /// The host's own, from a path without symlinks.
    Host {
        #[serde(with = "bytes")]
        source: PathBuf,
        access: Access,
    },
    /// The host's own, with all changes going to a layer.
    Layered {
        #[serde(with = "bytes")]
        source: PathBuf,
        #[serde(with = "bytes")]
        layer: PathBuf,
    },
    /// The app's persistent home, in which mount points may be made.
    Home {
        #[serde(with = "bytes")]
        source: PathBuf,
    },
    Tmpfs {
        size: u64,
        mode: u32,
    },
    Processes,
    Terminals,
    /// A device node of the host's. `STANDARD_DEVICES` are in every box.
    Device,
    Directory,
    File {
        #[serde(with = "file_content")]
        content: Vec<u8>,
        executable: bool,
    },
    /// A file for the home, unless the app has anything there.
    Seed(String),
    Symlink {
        #[serde(with = "bytes")]
        target: PathBuf,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    /// Read-only, for what the user did not ask for by name.
    System,
    Read,
    Write,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Mask {
    #[serde(with = "bytes")]
    pub path: PathBuf,
    pub how: MaskKind,
    pub why: String,
    /// The mount that it lies in.
    #[serde(with = "bytes")]
    pub root: PathBuf,
    /// The directories between `root` and `path` could be renamed, and must be held in place.
    pub pinned: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum MaskKind {
    ReadOnly,
    /// By a copy that the app may change, and that lasts for one run. It lies on what is read-only.
    Private {
        /// The one entry of it that may be changed, which is made if need be.
        only: Option<String>,
        /// For the changes to all such copies.
        size: u64,
    },
    /// By this file of the app's home. It too lies on what is read-only.
    Kept(#[serde(with = "bytes")] PathBuf),
    Hidden,
    /// By a generated copy without its secrets.
    Redacted(#[serde(with = "bytes")] PathBuf),
    /// By a generated file.
    Replaced(#[serde(with = "bytes")] PathBuf),
    /// By a file with this content, made when the mask is applied. Only for what turns up during a run.
    Text(#[serde(with = "bytes")] Vec<u8>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ForwardedFile {
    /// Its real path on the host.
    #[serde(with = "bytes")]
    pub source: PathBuf,
    #[serde(with = "bytes")]
    pub inside: PathBuf,
    pub is_writable: bool,
}

/// What one run adds to its policy and facts.
#[derive(Clone, Copy, Default)]
pub struct Run<'a> {
    /// The manifest's arguments, in which `{state}` is filled in.
    pub fixed: &'a [String],
    /// The user's arguments, which stay untouched.
    pub typed: &'a [OsString],
    pub forwarded_files: &'a [ForwardedFile],
    /// What a tmpfs home starts with, by the paths in it.
    pub first_files: &'a [(PathBuf, Content)],
    pub secrets: Option<&'a PublicSecrets>,
    /// What the box trusts, if that is more than the system does.
    pub certificates: Option<&'a Certificates>,
    /// The same, as Java wants it.
    pub java_stores: &'a [JavaStore],
}

impl Plan {
    pub fn new(machine: &Machine, policy: &Policy, facts: &Facts, run: Run<'_>) -> Result<Self> {
        let (host_uid, host_gid) = (machine.user.uid, machine.user.gid);
        let pretends_root = facts.rootfs.as_ref().is_some_and(|parts| parts.tree.is_writable);
        let identity = match host_uid {
            _ if pretends_root => Identity { uid: 0, gid: 0, host_uid, host_gid },
            0 if policy.nested => {
                Identity { uid: NESTED_ROOT_ID, gid: NESTED_ROOT_ID, host_uid, host_gid }
            }
            _ => Identity { uid: host_uid, gid: host_gid, host_uid, host_gid },
        };
        let mut hostname = format!("appbox-{}", policy.app).replace('_', "-");
        hostname.truncate(MAX_HOSTNAME_BYTES);

        let root = facts.project.as_ref().map(|project| project.root.as_path());
        let cwd = machine.cwd.as_ref().map(|cwd| cwd.real.as_path());
        let working_directory: PathBuf = match root {
            Some(root) => cwd.filter(|cwd| cwd.starts_with(root)).unwrap_or(root).into(),
            None => machine.home.real.clone(),
        };

        let state = state_directory(root);
        let inputs = Inputs {
            machine,
            policy,
            facts,
            run,
            identity,
            hostname: &hostname,
            state: &machine.dirs.home.join(&state),
        };
        let desktop = desktop::Parts::of(&inputs);
        let environment = environment::build(&inputs, &working_directory, desktop.variables);
        let arguments =
            run.fixed.iter().map(|word| inputs.with_state(word)).chain(run.typed.iter().cloned());
        let command = [facts.program.clone()].into_iter().chain(arguments).collect();
        let (mounts, masks) = layout::build(&inputs, &state, desktop.mounts);
        let network = policy.network.value;
        let box_fds = box_fds::build(policy, facts)?;
        Ok(Self {
            runtime: policy.runtime,
            runtime_program: facts.runtime.program.clone(),
            init_command: [&facts.runtime.own_command[..], &["box-init".into()]].concat(),
            pretends_root,
            identity,
            mounts,
            masks,
            forwarded_files: run.forwarded_files.to_vec(),
            services: services::build(&inputs),
            network,
            hosts: facts.host_layers(policy),
            box_fds,
            nested: policy.nested,
            environment,
            working_directory,
            command,
            shell: facts.shell.clone(),
            hostname,
        })
    }

    /// Whether it gets the clipboard's images from appbox.
    pub fn needs_clipboard(&self) -> bool {
        self.services.iter().any(|service| matches!(service.kind, ServiceKind::Paste))
    }

    pub fn hides(&self, real: &Path) -> bool {
        self.masks.iter().any(|mask| mask.how == MaskKind::Hidden && real.starts_with(&mask.path))
    }

    /// The hidden paths below `root`, from there.
    pub fn hidden_in<'a>(&'a self, root: &'a Path) -> impl Iterator<Item = &'a Path> {
        let hidden = self
            .masks
            .iter()
            .filter(|mask| matches!(mask.how, MaskKind::Hidden | MaskKind::Redacted(_)));
        hidden
            .filter_map(move |mask| mask.path.strip_prefix(root).ok())
            .filter(|path| path.file_name().is_some())
    }

    /// The host's paths that are masked, and the directories on the way to them.
    pub fn masked_names(&self) -> impl Iterator<Item = &Path> {
        let below = self
            .masks
            .iter()
            .filter(|mask| mask.path != mask.root && !mask.how.is_copy())
            .filter(|mask| !matches!(mask.how, MaskKind::Replaced(_)));
        below.flat_map(|mask| mask.parents().into_iter().chain([mask.path.as_path()]))
    }

    /// For a secret that turns up during the run. `None` if the box cannot see it anyway.
    pub fn mask_for_new_secret(&self, path: PathBuf, how: MaskKind) -> Option<Mask> {
        arrange::placed((path, how, "a new secret file".into()), &self.mounts)
    }

    /// The mount points and symlinks that are made in the app's home, from there. A symlink has its target.
    pub fn made_in_home(&self) -> Vec<(&Path, Option<&Path>)> {
        let home = self.mounts.iter().find(|mount| matches!(mount.content, Content::Home { .. }));
        let mut made = Vec::new();
        for mount in self.mounts.iter().filter(|mount| !mount.on_host) {
            let Some(path) = home.and_then(|home| mount.path.strip_prefix(&home.path).ok()) else {
                continue;
            };
            match &mount.content {
                Content::Symlink { target } => made.push((path, Some(target.as_path()))),
                content if content.shows_the_hosts() => made.push((path, None)),
                _ => {}
            }
        }
        made
    }

    /// Whether the box has the host's `real` at that same path, be it masked.
    pub fn shows(&self, real: &Path) -> bool {
        self.mount_at(real).is_some_and(|mount| match &mount.content {
            Content::Host { source, .. } | Content::Layered { source, .. } => *source == mount.path,
            _ => false,
        })
    }

    /// The mount or generated file that `path` lies in, if any.
    pub fn mount_at(&self, path: &Path) -> Option<&Mount> {
        self.mounts
            .iter()
            .rfind(|mount| path.starts_with(&mount.path) && !mount.content.is_part_of_its_parent())
    }
}

impl Content {
    pub fn shows_the_hosts(&self) -> bool {
        matches!(self, Self::Host { .. } | Self::Layered { .. })
    }

    fn is_part_of_its_parent(&self) -> bool {
        matches!(self, Self::Directory | Self::Seed(_))
    }
}

impl MaskKind {
    /// Whether it only lets the app write, so that nothing shows or is at risk once it has gone.
    pub fn is_copy(&self) -> bool {
        matches!(self, Self::Private { .. } | Self::Kept(_))
    }
}

impl Mask {
    /// The directories from just below its root down to its parent.
    pub fn parents(&self) -> Vec<&Path> {
        let mut parents: Vec<&Path> = self
            .path
            .ancestors()
            .skip(1)
            .take_while(|dir| *dir != self.root && dir.starts_with(&self.root))
            .collect();
        parents.reverse();
        parents
    }
}

struct Inputs<'a> {
    machine: &'a Machine,
    policy: &'a Policy,
    facts: &'a Facts,
    run: Run<'a>,
    identity: Identity,
    hostname: &'a str,
    state: &'a Path,
}

impl Inputs<'_> {
    /// A box that has a display reads the clipboard itself.
    fn has_clipboard_stand_ins(&self) -> bool {
        self.policy.desktop.paste
            && self.facts.desktop.wayland.is_none()
            && self.facts.desktop.x11.is_none()
    }

    fn with_state(&self, text: &str) -> OsString {
        let mut pieces = text.split(crate::policy::STATE_PLACEHOLDER);
        let mut filled = OsString::from(pieces.next().unwrap_or_default());
        for piece in pieces {
            filled.extend([self.state.as_os_str(), piece.as_ref()]);
        }
        filled
    }
}

/// Where `{state}` is, relative to the home. Apps keep data there, so this must never change.
pub fn state_directory(project: Option<&Path>) -> PathBuf {
    Path::new(".appbox-state").join(project.map_or("no-project".into(), project_key))
}
