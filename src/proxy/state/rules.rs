//! A box's host rules, which change with the user's overrides.
//!
//! The daemon can open no file. It asks the box's supervisor, or the command that has changed an
//! override, to read the overrides and send their lists.

use std::cell::{Cell, RefCell};
use std::rc::Weak;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::ipc::Sealed;
use crate::ipc::channel::Channel;
use crate::manifest::HostLists;
use crate::names::Target;
use crate::policy::{HostLayer, HostRules, Verdict};
use crate::proxy::protocol::{Event, Files, Overrides, Reply};
use crate::sys::readable::Readable;

/// How often a broken override is read again, in case it has been fixed.
const REREAD_AFTER: Duration = Duration::from_millis(100);
/// A supervisor that takes longer has been stopped, as by Ctrl-Z.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Rules {
    layers: RefCell<Vec<HostLayer>>,
    files: Sealed<Files>,
    supervisor: Weak<Readable<Channel>>,
    current: watch::Sender<HostRules>,
    /// While an override cannot be read nothing is allowed, since it may deny anything.
    unreadable_since: Cell<Option<Instant>>,
    /// The serial numbers of the last event sent, and of the last one answered.
    asked: Cell<u64>,
    answered: watch::Sender<u64>,
}

/// An event that a supervisor has yet to answer.
pub struct Pending {
    serial: u64,
    deadline: Instant,
}

impl Rules {
    /// They allow nothing until the overrides have come.
    pub fn new(
        layers: Vec<HostLayer>,
        files: Sealed<Files>,
        supervisor: Weak<Readable<Channel>>,
    ) -> Self {
        Self {
            layers: layers.into(),
            files,
            supervisor,
            current: watch::Sender::new(HostRules::default()),
            unreadable_since: Cell::new(Some(Instant::now())),
            asked: Cell::new(0),
            answered: watch::Sender::new(0),
        }
    }

    pub fn current(&self) -> watch::Ref<'_, HostRules> {
        self.current.borrow()
    }

    /// The event that asks for the overrides as they now are.
    pub fn ask(&self) -> Reply {
        self.asked.update(|serial| serial + 1);
        Reply::Event(Event::ReadOverrides { serial: self.asked.get(), files: self.files.clone() })
    }

    pub fn apply(&self, Overrides { serial, lists }: Overrides) {
        if serial > *self.answered.borrow() {
            let layers =
                lists.and_then(|lists| HostLayer::with_overrides(&self.layers.borrow(), lists));
            self.set(layers);
            self.answered.send_replace(serial);
        }
    }

    pub fn set_once(&self, lists: &HostLists) {
        HostLayer::set_once(&mut self.layers.borrow_mut(), lists);
        if self.unreadable_since.get().is_none() {
            self.current.send_replace(HostRules::from_layers(&self.layers.borrow()));
        }
    }

    fn set(&self, layers: Option<Vec<HostLayer>>) {
        self.unreadable_since.set(layers.is_none().then(Instant::now));
        self.current.send_replace(HostRules::from_layers(layers.as_deref().unwrap_or_default()));
        if let Some(layers) = layers {
            self.layers.replace(layers);
        }
    }

    /// It is lost if the supervisor has been stopped for long.
    pub fn tell_supervisor(&self, event: &Reply) {
        if let Some(supervisor) = self.supervisor.upgrade() {
            let _ = supervisor.get().send(event);
        }
    }

    pub fn ask_supervisor(&self) -> Pending {
        self.tell_supervisor(&self.ask());
        Pending { serial: self.asked.get(), deadline: Instant::now() + ANSWER_TIMEOUT }
    }

    /// Without one in time, the overrides count as unreadable until it comes.
    pub async fn await_answer(&self, Pending { serial, deadline }: Pending) {
        let mut answered = self.answered.subscribe();
        if timeout_at(deadline, answered.wait_for(|last| *last >= serial)).await.is_err() {
            self.set(None);
        }
    }

    /// Whether the overrides can be read. If they could not, they are read again first.
    pub async fn are_readable(&self) -> bool {
        if self.unreadable_since.get().is_some_and(|since| since.elapsed() > REREAD_AFTER) {
            self.await_answer(self.ask_supervisor()).await;
        }
        self.unreadable_since.get().is_none()
    }

    /// Waits until a rule allows or denies `target`.
    pub async fn decision(&self, target: &Target) -> Verdict {
        let mut rules = self.current.subscribe();
        let changed = rules.wait_for(|rules| rules.verdict(target).rule().is_some()).await;
        changed.map_or(Verdict::Unlisted, |rules| rules.verdict(target))
    }

    /// Waits until `judge` no longer finds that the rules allow something.
    pub async fn revocation(&self, judge: impl Fn(&HostRules) -> Verdict) -> Verdict {
        let mut rules = self.current.subscribe();
        let changed = rules.wait_for(|rules| !judge(rules).is_allowed()).await;
        changed.map_or(Verdict::Unlisted, |rules| judge(&rules))
    }
}
