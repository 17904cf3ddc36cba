//! One box, as the daemon knows it.

use std::cell::RefCell;
use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::rc::{Rc, Weak};
use std::time::Duration;

use tokio::sync::watch;

use hyper::http::request::Parts;

use super::fake_ips::FakeIps;
use super::injector::Injector;
use super::logins::Logins;
use super::quota::Quota;
use super::rules::Rules;
use super::socket_source::SocketSource;
use super::tls::Tls;
use super::undecided::Undecided;
use crate::error::{Context, Result};
use crate::ipc::Sealed;
use crate::ipc::channel::Channel;
use crate::manifest::HostLists;
use crate::names::{AppName, HostRule, Target};
use crate::plan::BoxFd;
use crate::policy::ClosedHost;
use crate::proxy::log::Record;
use crate::proxy::protocol::{Files, Overrides, Registration, Wanted};
use crate::proxy::refusal::Refusal;
use crate::proxy::routes::Routes;
use crate::secrets::oauth::{Placeholder, Tokens};
use crate::secrets::{HostSecrets, RegistryLogin, Unlocked};
use crate::sys::readable::Readable;

const MAX_REACHED: usize = 16;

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
    pub rules: Rules,
    pub undecided: Undecided,
    /// How long a connection that no rule decides waits for the user, if it does.
    pub ask_timeout: Option<Duration>,
    pub no_ask: Vec<HostRule>,
    /// The box's ports that the daemon itself has tried, so that a refusal there is not the app's.
    pub tried_ports: RefCell<HashSet<u16>>,
    pub registry_logins: Vec<RegistryLogin>,
    pub hidden_logins: Logins,
    /// The first targets that the rules have let it try.
    pub reached: RefCell<Vec<Target>>,
    /// The listeners that are served.
    listeners: watch::Sender<Vec<BoxFd>>,
    sockets: Option<SocketSource>,
    secrets: Vec<Unlocked>,
    pub files: Sealed<Files>,

    phase: watch::Sender<Phase>,
    /// Open connections, and listeners that may still let one in.
    busy: watch::Sender<(usize, usize)>,
}

/// Counts a connection, or a listener, for as long as it lives.
pub struct Presence {
    session: Rc<Session>,
    is_connection: bool,
}

impl Session {
    /// Takes those that are not listeners out of `box_fds`.
    pub fn new(
        registration: Registration,
        quota: Rc<Quota>,
        supervisor: Weak<Readable<Channel>>,
        box_fds: &mut Vec<(BoxFd, OwnedFd)>,
    ) -> Result<Self> {
        let mut take = |wanted| {
            Some(box_fds.swap_remove(box_fds.iter().position(|(role, _)| *role == wanted)?).1)
        };
        let secrets = registration.secrets.as_ref().map(Sealed::read).transpose();
        let HostSecrets { secrets, registry_logins, ca_key, ca_hosts } =
            secrets.context("cannot read the secrets")?.unwrap_or_default();
        let sockets = take(BoxFd::SocketSource).map(SocketSource::new).transpose();
        let fake_ips = FakeIps::new(take(BoxFd::Routes), take(BoxFd::Filter), take(BoxFd::Names));
        Ok(Self {
            app: registration.app,
            routes: registration.routes,
            closed_hosts: registration.closed_hosts,
            fake_ips: fake_ips.context("cannot read the box's names")?,
            tls: Tls::new(registration.files.clone(), ca_key, ca_hosts, Rc::clone(&quota.helper)),
            quota,
            sockets: sockets.context("cannot serve the box's sockets")?,
            secrets,
            registry_logins,
            hidden_logins: Logins::new(registration.hidden_logins),
            reached: RefCell::default(),
            rules: Rules::new(registration.hosts, registration.files.clone(), supervisor),
            files: registration.files,
            phase: watch::Sender::new(Phase::Running),
            busy: watch::Sender::new((0, 0)),
            undecided: Undecided::default(),
            ask_timeout: registration
                .ask_seconds
                .map(|seconds| Duration::from_secs(seconds.into())),
            no_ask: registration.no_ask,
            tried_ports: RefCell::default(),
            listeners: watch::Sender::default(),
        })
    }

    pub async fn apply_overrides(&self, overrides: Overrides) {
        self.rules.apply(overrides);
        self.route_addresses().await;
    }

    pub async fn apply_once(&self, lists: &HostLists) {
        self.rules.set_once(lists);
        self.route_addresses().await;
    }

    async fn route_addresses(&self) {
        if self.ask_timeout.is_some() {
            return self.fake_ips.route_everything().await;
        }
        let rules = self.rules.current().clone();
        self.fake_ips.route_literals(&rules).await;
    }

    pub fn log(&self, record: Record) {
        self.quota.log.write(record, || self.quota.helper.open_log(&self.files));
    }

    /// To a server of the app's, on the box's own loopback.
    pub async fn connect_inside(&self, port: u16) -> std::io::Result<tokio::net::TcpStream> {
        self.tried_ports.borrow_mut().insert(port);
        self.socket_source()?.connect(port).await
    }

    pub fn socket_source(&self) -> std::io::Result<&SocketSource> {
        Ok(self.sockets.as_ref().ok_or(std::io::ErrorKind::NotConnected)?)
    }

    pub fn add_listener(&self, role: BoxFd) {
        self.listeners.send_modify(|roles| roles.push(role));
    }

    pub fn close_listeners(&self, closed: &[BoxFd]) {
        self.listeners.send_modify(|roles| roles.retain(|role| !closed.contains(role)));
    }

    pub async fn closing_of(&self, role: BoxFd) {
        let _ = self.listeners.subscribe().wait_for(|roles| !roles.contains(&role)).await;
    }

    pub fn injector(&self, target: &Target) -> Injector<'_> {
        Injector(
            self.secrets
                .iter()
                .filter(|secret| secret.hosts.iter().any(|rule| rule.allows(target)))
                .collect(),
        )
    }

    /// They are read for each request, since another daemon's box may have renewed them. Until the
    /// app logs in there are none. A damaged file stops only a `request` that needs it.
    pub fn tokens(&self, request: &Parts) -> Result<Tokens, Refusal> {
        let Ok(file) = self.quota.helper.open_tokens(&self.files) else {
            return Ok(Tokens::default());
        };
        Tokens::parse(file).or_else(|_| {
            let mut values = request.headers.values().filter_map(|value| value.to_str().ok());
            match values.any(|value| Placeholder::at_end_of(value).is_some()) {
                true => Err(Refusal::HiddenLogin(
                    "the file with its tokens is damaged; `appbox secret list` names it",
                )),
                false => Ok(Tokens::default()),
            }
        })
    }

    /// The user's gateway on this port of the host's loopback, if a secret is for it.
    pub fn gateway_at(&self, port: u16) -> Option<Target> {
        on_loopback(self.secrets.iter().flat_map(|secret| &secret.hosts), port)
    }

    /// The registry on this port of the host's loopback, if `@packages` has one.
    pub fn registry_at(&self, port: u16) -> Option<Target> {
        on_loopback(self.rules.current().of_packages(), port)
    }

    pub fn note_reached(&self, target: &Target) {
        let mut reached = self.reached.borrow_mut();
        if reached.len() < MAX_REACHED && !reached.contains(target) {
            reached.push(target.clone());
        }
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
        self.busy.send_modify(|(_, listeners)| *listeners += 1);
        Presence { session: Rc::clone(self), is_connection: false }
    }

    /// Those that the user has not since allowed or denied.
    pub fn wanted(&self) -> Vec<Wanted> {
        let (rules, mut wanted) = (self.rules.current(), self.undecided.all());
        wanted
            .retain(|it| it.target.is_on_localhost() || rules.verdict(&it.target).rule().is_none());
        wanted
    }
}

fn on_loopback<'a>(rules: impl Iterator<Item = &'a HostRule>, port: u16) -> Option<Target> {
    let mut targets = rules.filter_map(|rule| {
        let target = Target { host: rule.exact_host()?.clone(), port };
        rule.allows(&target).then_some(target)
    });
    targets.find(|target| target.host.is_loopback())
}

impl Drop for Presence {
    fn drop(&mut self) {
        let Self { session, is_connection } = self;
        session.quota.connections.update(|count| count - usize::from(*is_connection));
        session.busy.send_modify(|(connections, listeners)| {
            *(if *is_connection { connections } else { listeners }) -= 1
        });
    }
}

impl Drop for Session {
    /// Otherwise the daemon would keep open the log of every app that it has served.
    fn drop(&mut self) {
        self.quota.log.close();
    }
}
