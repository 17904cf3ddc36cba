//! What launchers and commands say to the daemon.
//!
//! A daemon's socket is named after [`VERSION`], so that after an upgrade old boxes keep theirs
//! while new boxes start another. Raise it whenever a message changes. `Reload`, `Status` and `Stop`
//! go to daemons of every version, so they and their replies must stay as they are.

use std::collections::BTreeMap;
use std::ffi::OsString;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::routes::Routes;
use crate::error::Error;
use crate::ipc::{Fd, Sealed};
use crate::manifest::{HostLists, OAuthTable};
use crate::names::{AppName, HostRule, LoginName, Target};
use crate::plan::BoxFd;
use crate::policy::{ClosedHost, HostLayer};
use crate::secrets::HostSecrets;
use crate::secrets::oauth::TokenRequest;

pub const VERSION: u32 = 8;
/// The first release's. Such a daemon cuts a box off if its override has a key that it doesn't know.
pub const STRICT_VERSION: u32 = 2;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// A [`Registration`] follows as a bulky message, with a descriptor for each [`BoxFd`]. The box is
    /// served until this connection closes.
    Register(Vec<BoxFd>),
    /// On a box's connection: lead this port of the host's to the box's for a while.
    Callback(u16),
    /// On a box's connection: the user's answers for this run are now these.
    Once(HostLists),
    /// On a box's connection: serve these listeners of ports too.
    Listen(Vec<(BoxFd, Fd)>),
    /// On a box's connection: stop serving these, and cut their connections.
    Close([BoxFd; 2]),
    /// On a box's connection: hand over a socket of the box's namespace for each family.
    Sockets,
    /// On a box's connection: what does it want that no rule decides?
    Wanted,
    /// On a box's connection: it has ended.
    Finish,
    /// [`Overrides`] follow as a bulky message, in answer to [`Event::ReadOverrides`].
    Overrides,
    /// The overrides have changed, and the asker will read them for each box.
    Refresh,
    /// The same from an appbox of another version. Each box's supervisor is asked to read them.
    Reload,
    Status,
    Stop,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    /// With those of the box's callback ports that something else has.
    Registered {
        taken: Vec<u16>,
    },
    Failed(Error),
    Sockets(Vec<Fd>),
    Wanted(Vec<Wanted>),
    Finished(Traffic),
    Status(Status),
    /// This is no reply, and can come at any time: also between a request and its reply.
    Event(Event),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// The daemon can open no file, so it asks for the host lists in a box's overrides.
    ReadOverrides { serial: u64, files: Sealed<Files> },
    /// A connection to this target has begun to wait for the user.
    Waiting(Target),
}

/// Where a box that has ended has tried to go.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    /// The first of those that it was allowed.
    pub reached: Vec<Target>,
    /// What it was refused for want of a rule.
    pub refused: Vec<Wanted>,
}

/// A target that a box has tried to reach, and that no rule decides.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Wanted {
    pub target: Target,
    /// How many connections wait for an answer. The others have been refused.
    pub waiting: usize,
    /// When it was last tried.
    pub time: Timestamp,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Overrides {
    /// That of the event. An answer to a later event wins, whichever arrives first.
    pub serial: u64,
    /// `None` if a file cannot be read.
    pub lists: Option<Vec<HostLists>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Registration {
    pub app: AppName,
    pub hosts: Vec<HostLayer>,
    pub closed_hosts: Vec<ClosedHost>,
    pub routes: Routes,
    pub callback_ports: Vec<u16>,
    /// How long a connection that no rule decides waits for the user, if it does.
    pub ask_seconds: Option<u32>,
    pub no_ask: Vec<HostRule>,
    pub files: Sealed<Files>,
    pub secrets: Option<Sealed<HostSecrets>>,
    pub hidden_logins: BTreeMap<LoginName, OAuthTable>,
    pub connections_per_app: u32,
    pub idle_seconds: u32,
}

/// The files that others open for the daemon on a box's behalf. The daemon never names one itself:
/// it passes on this list, which the box's supervisor has sealed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Files {
    pub log: OsString,
    pub overrides: Vec<OsString>,
    pub ca_files: Vec<OsString>,
    /// The directory with the tokens of its hidden logins.
    pub tokens: Option<OsString>,
}

/// What the daemon asks of a login writer, which answers with a `Result<TokenAnswer>`.
#[derive(Serialize, Deserialize)]
pub struct TokenJob {
    pub files: Sealed<Files>,
    pub name: LoginName,
    pub login: OAuthTable,
    pub headers: Vec<(String, String)>,
    pub request: TokenRequest,
    /// When the app asked.
    pub asked: Timestamp,
    /// A connection to the token endpoint, which the gate has allowed.
    pub server: Fd,
}

/// For the app. Its body is JSON, with no real token.
#[derive(Serialize, Deserialize)]
pub struct TokenAnswer {
    pub status: u16,
    pub body: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub pid: u32,
    pub version: String,
    /// The app of each box.
    pub boxes: Vec<AppName>,
    pub connections: usize,
}
