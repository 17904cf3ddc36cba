//! The settings that change while a box runs: the user's answers for this run, and its ports.
//!
//! The supervisor keeps them, so that they outlive a daemon.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::prepared::Launch;
use super::requests::{RECENT, Request, State};
use super::settings::Layers;
use crate::error::{Error, Result};
use crate::manifest::{Entry, HostEntry, HostLists, NetworkMode, NetworkTable, Port};
use crate::names::Target;
use crate::plan::{BoxFd, OWN_PORTS, check_ports};
use crate::policy::{HostLayer, HostRules, Policy};
use crate::proxy::DaemonConnection;
use crate::sandbox::{self, BoxFds};
use crate::secrets::ca;

/// They travel in one message.
const MAX_ANSWERS: usize = 256;
const ONLY_AT_A_START: &str =
    "it needs a restart for this; only whole hosts and ports change while it runs";

/// What the user has just changed.
#[derive(Default, Serialize, Deserialize)]
pub struct Change {
    pub network: NetworkTable,
    /// If not, it is in an override already.
    pub is_once: bool,
}

pub struct LiveSettings<'a> {
    pub launch: &'a Launch,
    /// Only a box on the proxy has one.
    pub daemon: Option<DaemonConnection>,
    once: NetworkTable,
    /// What was last found to need a restart, which is not said twice in a row.
    last_unmet: Option<u64>,
}

/// Listens for the ports that a launch publishes. One that its own flags name must be had.
pub fn publish_at_launch(launch: &Launch, notices: &mut Vec<String>) -> Result<BoxFds> {
    let mut box_fds = Vec::new();
    for role in &launch.plan.box_fds {
        let BoxFd::Published { port, ipv6: false } = *role else { continue };
        match sandbox::publish(port) {
            Ok(listeners) => box_fds.extend(listeners),
            Err(error) if launch.flags.network.publish.contains(&Entry::Add(Port(port))) => {
                return Err(error);
            }
            Err(error) => notices.push(format!(
                "{}. Once it is free: appbox allow {} --publish {port} --once",
                error.message, launch.policy.app
            )),
        }
    }
    Ok(box_fds)
}

impl<'a> LiveSettings<'a> {
    pub fn new(launch: &'a Launch, daemon: Option<DaemonConnection>) -> Self {
        Self { launch, daemon, once: NetworkTable::default(), last_unmet: None }
    }

    /// Brings the box in line with its overrides and with `change`. Returns what the user should know.
    pub fn apply(&mut self, change: &Change) -> Result<Vec<String>> {
        let Launch { machine, subject, flags, policy: at_launch, .. } = self.launch;
        let mut once = self.once.clone();
        note_answers(&mut once, change)?;
        let mut policy =
            Layers::read(machine, subject, flags.clone(), None)?.fold(at_launch.here.clone())?;
        // A gateway's port is served with its key, which is chosen at the launch.
        let gateway_ports = |policy: &Policy| -> BTreeSet<u16> {
            let local = policy.gateways.iter().filter(|it| it.is_elsewhere && it.is_on_loopback());
            local.map(|gateway| gateway.url.target.port).collect()
        };
        policy.host_ports =
            &(&policy.host_ports - &gateway_ports(&policy)) | &gateway_ports(at_launch);
        policy.change_ports(&once);
        check_ports(&policy)?;

        let Some(daemon) = &mut self.daemon else {
            if change.is_once {
                return Err(Error::new(format!("its network is `{}`", at_launch.network.value)));
            }
            return Ok(self.need_for_restart(&policy).into_iter().collect());
        };
        let answer = [HostLayer::of_once(host_lists(&change.network))];
        if change.is_once && !unprepared_for(self.launch, &answer).is_empty() {
            return Err(Error::new(ONLY_AT_A_START).hint("leave --once out, and start it again"));
        }
        let mut notices = Vec::new();
        for (port, error) in settle_ports(daemon, &policy)? {
            // One that was taken at the launch is tried again, but that is no news.
            let mut named = change.network.publish.iter().chain(&change.network.host_ports);
            if !named.any(|entry| entry.value().0 == port) {
                continue;
            }
            if change.is_once {
                // This closes the answer's other ports again.
                self.apply(&Change::default())?;
                return Err(error);
            }
            notices.push(error.message);
        }
        daemon.set_once(host_lists(&once))?;
        self.once = once;
        notices.extend(self.need_for_restart(&policy));
        Ok(notices)
    }

    fn need_for_restart(&mut self, policy: &Policy) -> Option<String> {
        let new_hosts = unprepared_for(self.launch, &policy.hosts);
        if new_hosts.is_empty() && policy.fingerprint() == self.launch.policy.fingerprint() {
            self.last_unmet = None;
            return None;
        }
        let unmet = Some(crate::text::hash_of_data(&(policy.fingerprint(), &new_hosts)));
        (std::mem::replace(&mut self.last_unmet, unmet) != unmet).then(|| ONLY_AT_A_START.into())
    }

    /// Those that wait come first. `inside` is a process in the box's network namespace.
    pub fn requests(&mut self, inside: Option<Pid>) -> Vec<Request> {
        let Some(daemon) = &mut self.daemon else { return Vec::new() };
        let listening = inside.map(sandbox::listening_ports).unwrap_or_default();
        let mut requests = Vec::new();
        for wanted in daemon.wanted().into_iter().rev() {
            let state = if wanted.waiting > 0 { State::Waiting } else { State::Refused };
            let is_served =
                wanted.target.is_on_localhost() && listening.contains(&wanted.target.port);
            if state == State::Waiting || (wanted.time + RECENT > Timestamp::now() && !is_served) {
                requests.push(Request { state, target: wanted.target, time: Some(wanted.time) });
            }
        }
        let mut taken = &daemon.ports(false) | &daemon.ports(true);
        taken.extend(daemon.registry_ports().into_iter().chain(OWN_PORTS));
        for &port in listening.difference(&taken) {
            requests.push(Request {
                state: State::Listening,
                target: Target::on_localhost(port),
                time: None,
            });
        }
        requests.sort_by_key(|request| request.state);
        requests
    }
}

/// What `layers` name that the box's CA cannot vouch for, and `@packages` if it was not looked for.
fn unprepared_for(Launch { facts, policy, .. }: &Launch, layers: &[HostLayer]) -> Vec<HostEntry> {
    if policy.network.value != NetworkMode::Proxy {
        return Vec::new();
    }
    let (vouched_for, mut hosts) =
        (facts.hosts_to_intercept(policy), HostRules::from_layers(layers).hosts_to_intercept());
    hosts.retain(|host| !ca::can_vouch(&vouched_for, host));
    let lacks_registries = facts.registries.is_none() && HostRules::need_registries(layers);
    hosts
        .into_iter()
        .map(HostEntry::Rule)
        .chain(lacks_registries.then_some(HostEntry::Packages))
        .collect()
}

fn host_lists(network: &NetworkTable) -> HostLists {
    HostLists { allow: network.allow.clone(), deny: network.deny.clone() }
}

/// The user's newest word on a host or a port replaces any answer that they gave for this run.
fn note_answers(once: &mut NetworkTable, Change { network, is_once }: &Change) -> Result<()> {
    let hosts: Vec<_> = network.allow.iter().chain(&network.deny).map(Entry::value).collect();
    let ports: Vec<_> =
        network.publish.iter().chain(&network.host_ports).map(Entry::value).collect();
    for (answers, new) in [(&mut once.allow, &network.allow), (&mut once.deny, &network.deny)] {
        answers.retain(|answer| !hosts.contains(&answer.value()));
        answers.extend(new.iter().filter(|_| *is_once).cloned());
    }
    for (answers, new) in
        [(&mut once.publish, &network.publish), (&mut once.host_ports, &network.host_ports)]
    {
        answers.retain(|answer| !ports.contains(&answer.value()));
        // A port that is closed stays so, even if the launch's own flags name it.
        answers.extend(new.iter().filter(|it| *is_once || matches!(it, Entry::Remove(_))).cloned());
    }
    if once.allow.len() + once.deny.len() > MAX_ANSWERS {
        return Err(Error::new(format!("a box keeps at most {MAX_ANSWERS} answers for one run"))
            .hint("save them"));
    }
    Ok(())
}

/// Opens and closes ports until they are those of `policy`. Returns those that cannot be opened.
fn settle_ports(daemon: &mut DaemonConnection, policy: &Policy) -> Result<Vec<(u16, Error)>> {
    let both = [(false, &policy.host_ports), (true, &policy.publish)];
    for (is_published, wanted) in both {
        for &port in daemon.ports(is_published).difference(wanted) {
            daemon.close(BoxFd::of_port(port, is_published))?;
        }
    }
    let mut failures = Vec::new();
    for (is_published, wanted) in both {
        for &port in wanted.difference(&daemon.ports(is_published)) {
            if daemon.registry_ports().contains(&port) {
                daemon.close(BoxFd::of_registry(port))?;
            }
            let opened = if is_published {
                sandbox::publish(port)
            } else {
                sandbox::listen_in_box(port, daemon.sockets()?)
            };
            match opened {
                Ok(listeners) => daemon.listen(listeners)?,
                Err(error) => failures.push((port, error)),
            }
        }
    }
    Ok(failures)
}
