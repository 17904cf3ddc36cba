//! What is recorded of one attempt to reach a target.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use jiff::Timestamp;

use crate::manifest::Format;
use crate::names::{Host, RequestLine, Target};
use crate::policy::{HostRules, ListedRule, Verdict};
use crate::proxy::log::{Outcome, Record, Via};
use crate::proxy::refusal::Refusal;
use crate::proxy::state::{Presence, Session};

/// So much is logged of a target that cannot be parsed.
const MAX_MALFORMED_BYTES: usize = 100;

/// Dropping it writes its line in the log.
pub struct LogEntry {
    pub session: Rc<Session>,
    pub target: Target,
    pub sent: Cell<u64>,
    pub received: Cell<u64>,
    pub via: Via,
    /// What the permission is for. Without this it is for a tunnel.
    pub request: Option<RequestLine>,
    /// Whether the rules go by the request, which is then logged.
    pub is_judged_by_request: bool,
    /// A stream of HTTP/2 counts as a connection of its own.
    pub stream: Option<Presence>,
    is_discarded: Cell<bool>,
    began: Timestamp,
    rule: RefCell<Option<String>>,
    refusal: RefCell<Option<Refusal>>,
}

impl LogEntry {
    pub fn new(session: &Rc<Session>, target: Target, via: Via) -> Self {
        Self {
            session: Rc::clone(session),
            target,
            sent: Cell::new(0),
            received: Cell::new(0),
            via,
            request: None,
            is_judged_by_request: false,
            stream: None,
            is_discarded: Cell::new(false),
            began: Timestamp::now(),
            rule: RefCell::default(),
            refusal: RefCell::default(),
        }
    }

    /// A DNS query has no port, so it counts as one for HTTPS.
    pub fn of_query(session: &Rc<Session>, name: &Host) -> Self {
        Self::new(session, Target { host: name.clone(), port: 443 }, Via::Dns)
    }

    /// Logs a request whose target could not even be read.
    pub fn write_malformed(session: &Rc<Session>, asked_for: &[u8], via: Via) {
        let name = asked_for[..asked_for.len().min(MAX_MALFORMED_BYTES)].escape_ascii().to_string();
        Self::new(session, Target { host: Host::Name(name), port: 0 }, via)
            .refuse(Refusal::Malformed("it is no valid target"));
    }

    /// Names what has decided the attempt.
    pub fn note_rule(&self, rule: impl ToString) {
        self.rule.replace(Some(rule.to_string()));
    }

    /// Leaves it out of the log.
    pub fn discard(&self) {
        self.is_discarded.set(true);
    }

    /// Records the refusal, and returns it.
    pub fn refuse(&self, refusal: Refusal) -> Refusal {
        self.refusal.replace(Some(refusal.clone()));
        refusal
    }

    pub fn withdraw_refusal(&self) {
        self.refusal.take();
    }

    /// Where a secret or a gateway is why the app's own host has no rule, the refusal says so.
    fn refuse_unlisted(&self) -> Refusal {
        self.rule.take();
        if let Some(request) = self.request.as_ref().filter(|_| self.is_judged_by_request) {
            let is_registry =
                self.session.rules.current().of_packages().any(|rule| rule.allows(&self.target));
            let refusal = if is_registry { Refusal::NoDownload } else { Refusal::UnlistedRequest };
            return self.refuse(refusal(request.clone().into()));
        }
        self.session.undecided.note(&self.target);
        for closed in &self.session.closed_hosts {
            if closed.rule.allows(&self.target) {
                return self.refuse(Refusal::Closed(closed.clone().into()));
            }
        }
        self.refuse(Refusal::Unlisted)
    }

    /// Records the rule that allows it, or else the refusal.
    pub fn allowed_by(&self, verdict: Verdict) -> Result<ListedRule, Refusal> {
        let Verdict::Allowed(rule) = verdict else { return Err(self.refuse_by(verdict)) };
        self.note_rule(&rule);
        Ok(rule)
    }

    /// For a verdict that does not allow the target.
    pub fn refuse_by(&self, verdict: Verdict) -> Refusal {
        match verdict {
            Verdict::Denied(rule) => {
                self.note_rule(&rule);
                self.refuse(Refusal::Denied(rule))
            }
            _ => self.refuse_unlisted(),
        }
    }

    fn judge(&self, rules: &HostRules) -> Verdict {
        match &self.request {
            Some(request) => rules.verdict_on_request(&self.target, request),
            None => rules.verdict_on_tunnel(&self.target),
        }
    }

    /// For when a transfer has broken off, which is how a `deny` shows from the other end.
    pub fn note_if_revoked(&self) {
        let verdict = self.judge(&self.session.rules.current());
        if !verdict.is_allowed() {
            self.refuse_by(verdict);
        }
    }

    /// Waits until the user takes the permission away.
    pub async fn revocation(&self) -> Refusal {
        self.refuse_by(self.session.rules.revocation(|rules| self.judge(rules)).await)
    }
}

impl Drop for LogEntry {
    fn drop(&mut self) {
        if self.is_discarded.get() {
            return;
        }
        let was_open = self.sent.get() + self.received.get() > 0;
        let (verdict, detail) = match self.refusal.take() {
            None => (Outcome::Allowed, None),
            Some(refusal @ Refusal::Unreachable(_)) => (Outcome::Allowed, Some(refusal.cause())),
            Some(Refusal::Unlisted | Refusal::Denied(_)) if was_open => {
                (Outcome::Denied, Some("cut while open".into()))
            }
            Some(Refusal::Unlisted | Refusal::UnlistedRequest(_) | Refusal::Denied(_)) => {
                (Outcome::Denied, None)
            }
            Some(refusal) => (Outcome::Denied, Some(refusal.cause())),
        };
        let has_port = self.target.port > 0 && self.via != Via::Dns;
        let request = self.request.as_ref().filter(|_| self.is_judged_by_request);
        self.session.log(Record {
            format: Format,
            time: self.began,
            app: self.session.app.clone(),
            host: self.target.host.to_string(),
            port: has_port.then_some(self.target.port),
            method: request.map(|request| request.method.clone()),
            path: request.map(|request| request.path.clone()),
            via: self.via,
            verdict,
            rule: self.rule.take(),
            detail,
            sent: self.sent.get(),
            received: self.received.get(),
            skipped: 0,
        });
    }
}
