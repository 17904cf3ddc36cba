//! What a supervisor and its box say to each other.
//!
//! `appbox enter` may be of another release than the box that it enters. So [`ExecRequest`],
//! [`Order`] and the reports from [`Report::ExecReady`] on keep their names and fields.

use std::borrow::Cow;
use std::ffi::OsString;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use super::mount::masks::Handles;
use super::network::BoxFds;
use super::streams::{PtyRequest, Streams};
use crate::error::{Context, Error, Result};
use crate::ipc::channel::Channel;
use crate::ipc::{Fd, bytes};
use crate::manifest::Runtime;
use crate::plan::{Access, Content, Plan};

/// The exit status of a process of ours that could not do its job.
pub const FAILED: u8 = 125;
pub const NO_SUPERVISOR: &str = "cannot reach the supervisor";

/// Tells a box's first process what to build.
#[derive(Serialize, Deserialize)]
pub struct BuildRequest<'a> {
    pub plan: Cow<'a, Plan>,
    /// With this, the process goes on to start an OCI runtime, and does not become init.
    pub bundle: Option<Bundle>,
}

/// What an OCI runtime is given.
#[derive(Serialize, Deserialize)]
pub struct Bundle {
    /// The text of `config.json`.
    pub config: String,
    #[serde(with = "bytes")]
    pub command: Vec<OsString>,
    /// The runtime makes the terminal, and sends its master side to a console socket.
    pub has_console: bool,
    /// The file that takes all that the runtime prints.
    pub output: Fd,
}

/// Tells init what to run, once the box's mounts are there.
#[derive(Serialize, Deserialize)]
pub struct InitRequest {
    pub config: InitConfig,
    pub terminal: Option<PtyRequest>,
    pub streams: Streams,
    /// The uid and gid to take, where the runtime could only start init as 0.
    pub ids: Option<(u32, u32)>,
    /// Where to hand out sockets, if another process has set up the network.
    pub socket_source: Option<Fd>,
}

/// All that init needs to know of a plan.
#[derive(Clone, Serialize, Deserialize)]
pub struct InitConfig {
    #[serde(with = "bytes")]
    pub command: Vec<OsString>,
    /// Of two variables with one name, the later counts.
    #[serde(with = "bytes")]
    pub environment: Vec<(OsString, OsString)>,
    #[serde(with = "bytes")]
    pub working_directory: PathBuf,
    #[serde(with = "bytes")]
    pub shell: PathBuf,
    pub nested: bool,
    pub pretends_root: bool,
    pub runtime: Runtime,
    /// What Landlock allows beyond reading, which it allows everywhere in the box.
    pub rights: Vec<PathRight>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PathRight {
    #[serde(with = "bytes")]
    pub path: PathBuf,
    pub right: Right,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Right {
    All,
    /// Connecting to Unix sockets.
    Connect,
    /// Writing to existing files, and `ioctl`.
    Device,
}

impl InitConfig {
    pub fn of(plan: &Plan) -> Self {
        let mut rights = Vec::new();
        for mount in &plan.mounts {
            let right = match mount.content {
                Content::Host { access: Access::Write, .. }
                | Content::Layered { .. }
                | Content::Home { .. }
                | Content::Tmpfs { .. } => Right::All,
                Content::Host { access: Access::Read, .. } => Right::Connect,
                Content::Processes | Content::Terminals | Content::Device => Right::Device,
                _ => continue,
            };
            rights.push(PathRight { path: mount.path.clone(), right });
        }
        for mask in plan.masks.iter().filter(|mask| mask.how.is_copy()) {
            rights.push(PathRight { path: mask.path.clone(), right: Right::All });
        }
        Self {
            command: plan.command.clone(),
            environment: plan.environment.clone(),
            working_directory: plan.working_directory.clone(),
            shell: plan.shell.clone(),
            nested: plan.nested,
            pretends_root: plan.pretends_root,
            runtime: plan.runtime,
            rights,
        }
    }
}

/// One more command for a running box. The streams that are no terminals come with it, in order.
#[derive(Serialize, Deserialize)]
pub struct ExecRequest {
    pub command: Vec<OsString>,
    pub variables: Vec<(OsString, OsString)>,
    pub directory: Option<OsString>,
    pub terminal: Option<PtyRequest>,
}

/// From the supervisor to init.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Start the app.
    Start,
    Signal {
        number: i32,
        whole_job: bool,
    },
    /// Stop every process in the box.
    Freeze,
    Thaw,
    /// Make the app the foreground job of the box's terminal.
    GiveTerminal,
    /// Serve an [`ExecRequest`] on this channel.
    Exec {
        client: Fd,
        /// The box stays until that command has ended, even if the app exits first.
        is_awaited: bool,
    },
}

impl Order {
    pub fn signal(signal: Signal, whole_job: bool) -> Self {
        Self::Signal { number: signal as i32, whole_job }
    }
}

/// From the box to its supervisor. The first four come while the box is built.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// Another runtime has started init. A runtime with its own kernel lets no descriptor out.
    InitStarted(Option<InitHandles>),
    /// The network is set up.
    Listening(BoxFds),
    Mounted(Mounted),
    /// The checklist is done, and init waits for [`Order::Start`].
    Confined {
        /// The master side of the terminal, if init has made one.
        terminal: Option<Fd>,
    },
    /// Answers an [`ExecRequest`]. The terminal's master side comes with it, if there is one.
    #[serde(rename = "Built")]
    ExecReady {
        /// Always empty, but the first release requires it.
        notices: Vec<String>,
    },
    Failed(Error),
    /// The app was stopped by this signal.
    Stopped(i32),
    Frozen,
    /// The app has exited, and the box stays for the launches that joined it.
    Lingering,
    Exited {
        status: u8,
        by_signal: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub struct InitHandles {
    pub pidfd: Fd,
    pub mount_namespace: Fd,
    pub network_namespace: Fd,
}

/// The box's file tree is complete.
#[derive(Serialize, Deserialize)]
pub struct Mounted {
    pub handles: Handles,
    /// What the user should be told about it.
    pub notices: Vec<String>,
    /// From bubblewrap's helper, for [`InitRequest::socket_source`].
    pub socket_source: Option<Fd>,
    /// From an OCI runtime's holder: the channel to init.
    pub init: Option<Fd>,
    /// The master side of the terminal, if the runtime has made one.
    pub terminal: Option<Fd>,
}

impl Mounted {
    pub fn new(handles: Handles, notices: Vec<String>) -> Self {
        Self { handles, notices, socket_source: None, init: None, terminal: None }
    }
}

impl Report {
    /// Sends it, and closes our copies of its descriptors.
    pub(super) fn send(self, supervisor: &Channel) -> Result<()> {
        supervisor.send(&self).context(NO_SUPERVISOR)
    }
}

/// Turns a process's `outcome` into its exit status, and reports a failure on `supervisor`.
pub fn exit_status(outcome: Result<u8>, supervisor: &Channel) -> u8 {
    outcome.unwrap_or_else(|error| {
        let _ = supervisor.send(&Report::Failed(error));
        FAILED
    })
}
