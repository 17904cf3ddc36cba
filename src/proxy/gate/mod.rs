//! The one place where a connection is judged, made and logged.

mod dial;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use jiff::Timestamp;
use tokio::net::TcpStream;

pub use self::dial::{Mode, System, WANTS_LOGIN, connect_to_any};
use super::log::{Outcome, Record, Via};
use super::refusal::Refusal;

use super::state::Session;
use crate::manifest::Format;
use crate::names::{Host, Target};
use crate::policy::{ListedRule, Verdict};

/// One connection from a box.
#[derive(Clone)]
pub struct Client {
    pub session: Rc<Session>,
    /// It is kept only to be refused.
    pub over_limit: bool,
}

/// One attempt to reach a target. Dropping it writes its line in the log.
pub struct LogEntry {
    pub session: Rc<Session>,
    pub target: Target,
    pub sent: Cell<u64>,
    pub received: Cell<u64>,
    pub via: Via,
    is_discarded: Cell<bool>,
    began: Timestamp,
    rule: RefCell<Option<String>>,
    refusal: RefCell<Option<Refusal>>,
}

/// A ticket that the rules allow, which is the only thing that can be dialled.
pub struct Admitted {
    pub entry: Rc<LogEntry>,
    rule: ListedRule,
}

/// An allowed connection, ready to be relayed.
pub struct Opened {
    pub entry: Rc<LogEntry>,
    /// `None` for a secret's host, which is dialled when there is a request for it.
    pub server: Option<TcpStream>,
}

impl Client {
    /// A ticket for something that the host lists don't decide.
    pub fn entry(
        &self,
        target: Target,
        via: Via,
        rule: Option<&str>,
    ) -> Result<Rc<LogEntry>, Refusal> {
        let entry = LogEntry::new(&self.session, target, via);
        entry.rule.replace(rule.map(str::to_owned));
        if self.over_limit {
            return Err(entry
                .refuse(Refusal::TooManyConnections(self.session.quota.connection_limit.get())));
        }
        Ok(Rc::new(entry))
    }

    pub async fn admit(&self, target: &Target, via: Via) -> Result<Admitted, Refusal> {
        let entry = self.entry(target.clone(), via, None)?;
        if !self.session.rules.are_readable().await {
            return Err(entry.refuse(Refusal::UnreadableOverride));
        }
        let verdict = self.session.rules.current().verdict(target);
        entry.judged(verdict).map(|rule| Admitted { entry, rule })
    }

    /// Logs a request whose target could not even be read.
    pub fn note_malformed(&self, asked_for: &[u8], via: Via) {
        let name = asked_for
            .iter()
            .take(100)
            .flat_map(|byte| byte.escape_ascii())
            .map(char::from)
            .collect();
        LogEntry::new(&self.session, Target { host: Host::Name(name), port: 0 }, via)
            .refuse(Refusal::Malformed("it is no valid target"));
    }

    /// Judges `target`, and dials it unless it is a secret's host.
    pub async fn open(&self, target: &Target, via: Via) -> Result<Opened, Refusal> {
        let admitted = self.admit(target, via).await?;
        let is_opaque = self.session.injector(target).0.is_empty();
        let server = if is_opaque { Some(admitted.dial(Mode::Tunnel).await?) } else { None };
        Ok(Opened { entry: admitted.entry, server })
    }
}

impl Admitted {
    pub async fn dial(&self, mode: Mode) -> Result<TcpStream, Refusal> {
        let LogEntry { session, target, .. } = &*self.entry;
        let network = System(&session.quota);
        tokio::select! {
            biased;
            refusal = self.entry.revocation() => Err(refusal),
            dialled = dial::reach(&network, &session.routes, target, &self.rule, mode) => {
                dialled.map_err(|refusal| self.entry.refuse(refusal))
            }
        }
    }
}

/// Whether a box may be told an address for `name`. Only a refusal is logged, since a connection
/// follows otherwise.
pub async fn may_resolve(session: &Rc<Session>, name: &Host, is_repeat: bool) -> bool {
    session.rules.are_readable().await;
    let verdict = session.rules.current().verdict_on_any_port(name);
    let allowed = verdict.is_allowed();
    if !allowed && !is_repeat {
        let _ = LogEntry::new(session, Target { host: name.clone(), port: 443 }, Via::Dns)
            .judged(verdict);
    }
    allowed
}

impl LogEntry {
    pub fn new(session: &Rc<Session>, target: Target, via: Via) -> Self {
        Self {
            session: Rc::clone(session),
            target,
            sent: Cell::new(0),
            received: Cell::new(0),
            via,
            is_discarded: Cell::new(false),
            began: Timestamp::now(),
            rule: RefCell::default(),
            refusal: RefCell::default(),
        }
    }

    fn judged(&self, verdict: Verdict) -> Result<ListedRule, Refusal> {
        self.rule.replace(verdict.rule().map(ToString::to_string));
        match verdict {
            Verdict::Allowed(rule) => Ok(rule),
            Verdict::Denied(rule) => Err(self.refuse(Refusal::Denied(rule))),
            Verdict::Unlisted => {
                self.session.note_unlisted(&self.target);
                let closed = self
                    .session
                    .closed_hosts
                    .iter()
                    .find(|closed| closed.rule.allows(&self.target));
                Err(self.refuse(
                    closed
                        .cloned()
                        .map_or(Refusal::Unlisted, |closed| Refusal::Closed(closed.into())),
                ))
            }
        }
    }

    /// Leaves it out of the log.
    pub fn discard(&self) {
        self.is_discarded.set(true);
    }

    pub fn refuse(&self, refusal: Refusal) -> Refusal {
        self.refusal.replace(Some(refusal.clone()));
        refusal
    }

    /// For when a transfer has broken off, which is how a `deny` shows from the other end.
    pub fn note_if_revoked(&self) {
        let verdict = self.session.rules.current().verdict(&self.target);
        let _ = self.judged(verdict);
    }

    /// Waits until the user takes the permission away.
    pub async fn revocation(&self) -> Refusal {
        let verdict = self.session.rules.revocation(&self.target).await;
        self.judged(verdict).err().unwrap_or(Refusal::Unlisted)
    }
}

impl Drop for LogEntry {
    fn drop(&mut self) {
        if self.is_discarded.get() {
            return;
        }
        let refusal = self.refusal.take();
        let was_open = self.sent.get() + self.received.get() > 0;
        self.session.quota.log.write(Record {
            format: Format,
            time: self.began,
            app: self.session.app.clone(),
            host: self.target.host.to_string(),
            port: Some(self.target.port).filter(|port| *port > 0 && self.via != Via::Dns),
            via: self.via,
            verdict: if matches!(refusal, None | Some(Refusal::Unreachable(_))) {
                Outcome::Allowed
            } else {
                Outcome::Denied
            },
            rule: self.rule.take(),
            detail: refusal.and_then(|refusal| match refusal {
                Refusal::Unlisted | Refusal::Denied(_) => was_open.then(|| "cut while open".into()),
                _ => Some(refusal.cause()),
            }),
            sent: self.sent.get(),
            received: self.received.get(),
            skipped: 0,
        });
    }
}
