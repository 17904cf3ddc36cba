//! What all of the daemon's control connections share.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::time::Duration;

use tokio::sync::{Notify, watch};

use crate::manifest::Config;
use crate::proxy::helper::Helper;
use crate::proxy::ingress::Callbacks;
use crate::proxy::state::{Quotas, Session};

pub struct Daemon {
    pub helper: Rc<Helper>,
    pub quotas: Quotas,
    pub callbacks: Callbacks,
    sessions: RefCell<Vec<Weak<Session>>>,
    /// How many control connections are open. Each box has one.
    pub clients: watch::Sender<usize>,
    pub idle_limit: Cell<Duration>,
    pub stop: Notify,
}

impl Daemon {
    pub fn new(helper: Rc<Helper>) -> Self {
        let idle_seconds = Config::default().daemon.idle_seconds.get();
        Self {
            helper,
            quotas: Quotas::default(),
            callbacks: Callbacks::default(),
            sessions: RefCell::default(),
            clients: watch::Sender::new(0),
            idle_limit: Cell::new(Duration::from_secs(idle_seconds.into())),
            stop: Notify::new(),
        }
    }

    /// Waits until no client has been connected for the idle limit.
    pub async fn idleness(&self) {
        let _ = self.clients.subscribe().wait_for(|clients| *clients == 0).await;
        tokio::time::sleep(self.idle_limit.get()).await;
    }

    /// Those whose boxes are running.
    pub fn sessions(&self) -> Vec<Rc<Session>> {
        self.sessions
            .borrow()
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|session| session.is_running())
            .collect()
    }

    pub fn add(&self, session: &Rc<Session>) {
        let mut sessions = self.sessions.borrow_mut();
        sessions.retain(|session| session.strong_count() > 0);
        sessions.push(Rc::downgrade(session));
    }
}
