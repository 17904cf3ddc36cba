//! What a running box wants of the user: a host, a port of the host's, or to be reached.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::manifest::{Entry, HostEntry, NetworkTable, Port};
use crate::names::{HostRule, Target};
use crate::text::shown_word;

/// For so long a refusal is offered to the user.
pub const RECENT: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Waiting,
    Refused,
    /// The box has a server on this port, which is not published.
    Listening,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Request {
    pub state: State,
    pub target: Target,
    /// When the box last tried it. A server has none.
    pub time: Option<Timestamp>,
}

impl State {
    pub fn word(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Refused => "refused",
            Self::Listening => "listening",
        }
    }
}

impl Request {
    pub fn is_for_host(&self) -> bool {
        !self.target.is_on_localhost()
    }

    /// The change that gives the box what it wants.
    pub fn grant(&self) -> NetworkTable {
        let (mut changes, port) = (NetworkTable::default(), Entry::Add(Port(self.target.port)));
        match self.state {
            State::Listening => changes.publish.push(port),
            _ if self.is_for_host() => changes.allow.push(self.host_entry()),
            _ => changes.host_ports.push(port),
        }
        changes
    }

    pub fn denial(&self) -> NetworkTable {
        NetworkTable { deny: vec![self.host_entry()], ..NetworkTable::default() }
    }

    fn host_entry(&self) -> Entry<HostEntry> {
        Entry::Add(HostEntry::Rule(HostRule::narrowest_for(&self.target)))
    }

    /// What to give `appbox allow APP` for the same.
    pub fn arguments(&self) -> String {
        match self.state {
            State::Listening => format!("--publish {}", self.target.port),
            _ => shown_word(self.target.as_rule()),
        }
    }
}
