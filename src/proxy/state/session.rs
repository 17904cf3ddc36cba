//! One box, as the daemon knows it.

use std::cell::{Cell, RefCell};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::fake_ips::FakeIps;
use super::injector::Injector;
use super::quota::Quota;
use super::socket_source::SocketSource;
use super::tls::Tls;
use crate::error::{Context, Result};
use crate::names::{AppName, Target};
use crate::plan::BoxFd;
use crate::policy::{ClosedHost, HostLayer, HostRules, Verdict};
use crate::proxy::protocol::Registration;
use crate::proxy::routes::Routes;
use crate::secrets::{Unlocked, Vault};

const MAX_WANTED: usize = 50;
const REREAD_AFTER: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Phase {
    Running,
    /// The box has ended, and what it sent is being delivered.
    Draining,
    Over,
}

pub struct Session {
    pub app: AppName,
    pub routes: Routes,
    pub closed_hosts: Vec<ClosedHost>,
    pub quota: Rc<Quota>,
    pub fake_ips: FakeIps,
    pub tls: Tls,
    sockets: Option<SocketSource>,
    secrets: Vec<Unlocked>,
    layers: RefCell<Vec<HostLayer>>,
    unreadable_since: Cell<Option<Instant>>,
    rules: watch::Sender<HostRules>,
    phase: watch::Sender<Phase>,
    /// Open connections, and doors that may still let one in.
    busy: watch::Sender<(usize, usize)>,
    wanted: RefCell<Vec<String>>,
}

/// Counts a connection, or a door, for as long as it lives.
pub struct Presence {
    session: Rc<Session>,
    is_connection: bool,
}

impl Session {
    /// Takes those that are not listeners out of `doors`.
    pub fn new(
        registration: Registration,
        quota: Rc<Quota>,
        box_fds: &mut Vec<(BoxFd, OwnedFd)>,
    ) -> Result<Self> {
        let mut take = |wanted| {
            Some(box_fds.swap_remove(box_fds.iter().position(|(role, _)| *role == wanted)?).1)
        };
        let vault = take(BoxFd::Secrets)
            .map(|fd| Vault::from(fd).read())
            .transpose()
            .context("cannot read the secrets")?
            .unwrap_or_default();
        let sockets = take(BoxFd::SocketSource).map(SocketSource::new).transpose();
        let fake_ips = FakeIps::new(take(BoxFd::Routes), take(BoxFd::Filter), take(BoxFd::Names));
        Ok(Self {
            app: registration.app,
            routes: registration.routes,
            closed_hosts: registration.closed_hosts,
            quota,
            fake_ips: fake_ips.context("cannot read the box's names")?,
            tls: Tls::new(registration.ca_files, vault.ca_key),
            sockets: sockets.context("cannot serve the box's sockets")?,
            secrets: vault.secrets.into_iter().filter(|secret| !secret.hosts.is_empty()).collect(),
            layers: registration.hosts.into(),
            unreadable_since: Cell::new(None),
            rules: watch::Sender::new(HostRules::default()),
            phase: watch::Sender::new(Phase::Running),
            busy: watch::Sender::new((0, 0)),
            wanted: RefCell::default(),
        })
    }

    pub async fn reload(&self) {
        self.read_overrides();
        let rules = self.rules().clone();
        self.fake_ips.route_literals(&rules).await;
    }

    /// While one cannot be read, nothing is allowed: it may have denied anything.
    fn read_overrides(&self) {
        let rules = HostRules::afresh(&mut self.layers.borrow_mut());
        self.unreadable_since.set(rules.is_err().then(Instant::now));
        self.rules.send_replace(rules.unwrap_or_default());
    }

    /// Whether the overrides can be read. If they could not, it looks whether they have been mended.
    pub fn has_rules(&self) -> bool {
        if self.unreadable_since.get().is_some_and(|since| since.elapsed() > REREAD_AFTER) {
            self.read_overrides();
        }
        self.unreadable_since.get().is_none()
    }

    /// To a server of the app's, on the box's own loopback.
    pub async fn connect_inside(&self, port: u16) -> std::io::Result<tokio::net::TcpStream> {
        self.sockets.as_ref().ok_or(std::io::ErrorKind::NotConnected)?.connect(port).await
    }

    pub fn injector(&self, target: &Target) -> Injector<'_> {
        Injector(
            self.secrets
                .iter()
                .filter(|secret| secret.hosts.iter().any(|rule| rule.allows(target)))
                .collect(),
        )
    }

    /// The user's gateway on this port of the host's loopback, if a secret is for it.
    pub fn gateway_at(&self, port: u16) -> Option<Target> {
        let rules = self.secrets.iter().flat_map(|secret| &secret.hosts);
        let mut targets = rules.filter_map(|rule| {
            let target = Target { host: rule.exact_host()?.clone(), port };
            rule.allows(&target).then_some(target)
        });
        targets.find(|target| target.host.is_loopback())
    }

    pub fn rules(&self) -> watch::Ref<'_, HostRules> {
        self.rules.borrow()
    }

    /// Waits until the rules no longer allow `target`.
    pub async fn revocation(&self, target: &Target) -> Verdict {
        let mut rules = self.rules.subscribe();
        let changed = rules.wait_for(|rules| !rules.verdict(target).is_allowed()).await;
        changed.map_or(Verdict::Unlisted, |rules| rules.verdict(target))
    }

    pub fn is_running(&self) -> bool {
        *self.phase.borrow() == Phase::Running
    }

    pub fn stop_accepting(&self) {
        self.phase.send_replace(Phase::Draining);
    }

    pub fn cut_off(&self) {
        self.phase.send_replace(Phase::Over);
    }

    pub async fn stopped_accepting(&self) {
        let _ = self.phase.subscribe().wait_for(|phase| *phase >= Phase::Draining).await;
    }

    pub async fn over(&self) {
        let _ = self.phase.subscribe().wait_for(|phase| *phase == Phase::Over).await;
    }

    pub async fn quiet(&self) {
        let _ = self.busy.subscribe().wait_for(|busy| *busy == (0, 0)).await;
    }

    pub fn connections(&self) -> usize {
        self.busy.borrow().0
    }

    pub fn count_connection(self: &Rc<Self>) -> Presence {
        self.quota.connections.update(|count| count + 1);
        self.busy.send_modify(|(connections, _)| *connections += 1);
        Presence { session: Rc::clone(self), is_connection: true }
    }

    pub fn count_listener(self: &Rc<Self>) -> Presence {
        self.busy.send_modify(|(_, box_fds)| *box_fds += 1);
        Presence { session: Rc::clone(self), is_connection: false }
    }

    /// Notes a rule for want of which something was refused.
    pub fn want(&self, rule: String) {
        let mut wanted = self.wanted.borrow_mut();
        if wanted.len() < MAX_WANTED && !wanted.contains(&rule) {
            wanted.push(rule);
        }
    }

    /// Those that the user has not since allowed or denied.
    pub fn wanted(&self) -> Vec<String> {
        let is_open = |rule: &String| {
            Target::with_default_port(rule, 443)
                .is_ok_and(|target| matches!(self.rules().verdict(&target), Verdict::Unlisted))
        };
        self.wanted.borrow().iter().filter(|rule| is_open(rule)).cloned().collect()
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        let Self { session, is_connection } = self;
        session.quota.connections.update(|count| count - usize::from(*is_connection));
        session.busy.send_modify(|(connections, box_fds)| {
            *(if *is_connection { connections } else { box_fds }) -= 1
        });
    }
}
