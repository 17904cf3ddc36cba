//! The ports on which the user's browser brings a box the answer to a login.
//!
//! Several boxes may name one fixed port, and hold it for as long as they run. So the port is the
//! daemon's, and a connection goes to the newest of those boxes in which something listens.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::net::{TcpListener, TcpStream};
use std::rc::{Rc, Weak};
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::accept::{self, ACCEPT_PAUSE};
use super::ports;
use crate::error::{Context, Error, Result};
use crate::names::AppName;
use crate::proxy::log::Via;
use crate::proxy::state::LOOPBACKS;
use crate::proxy::state::Session;
use crate::sys::readable::Readable;

/// For a port that a URL has named.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_PER_BOX: usize = 24;
/// For a box's server to accept, before the next box is tried.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Callbacks(RefCell<HashMap<u16, Weak<Port>>>);

struct Port {
    number: u16,
    ipv4: Readable<TcpListener>,
    ipv6: Option<Readable<TcpListener>>,
    /// Oldest first.
    subscribers: RefCell<Vec<Weak<Subscriber>>>,
}

struct Subscriber {
    session: Rc<Session>,
    is_fixed: bool,
}

impl Callbacks {
    pub fn open(&self, session: &Rc<Session>, number: u16, is_fixed: bool) -> Result<()> {
        let mut ports = self.0.borrow_mut();
        ports.retain(|_, port| port.strong_count() > 0);
        let all = ports.values().filter_map(Weak::upgrade).flat_map(|port| port.subscribers());
        if all.filter(|subscriber| Rc::ptr_eq(&subscriber.session, session)).count() >= MAX_PER_BOX
        {
            return Err(Error::new("the box has too many logins under way"));
        }
        let bind = || match ports.get(&number).and_then(Weak::upgrade) {
            Some(port) if port.admits(session, is_fixed) => Ok(port),
            Some(_) => Err(io::ErrorKind::AddrInUse.into()),
            None => Port::bind(number).map(Rc::new),
        };
        let port = bind().with_context(|| format!("cannot listen on localhost:{number}"))?;
        ports.insert(number, Rc::downgrade(&port));

        let subscriber = Rc::new(Subscriber { session: Rc::clone(session), is_fixed });
        port.subscribers.borrow_mut().retain(|subscriber| subscriber.strong_count() > 0);
        port.subscribers.borrow_mut().push(Rc::downgrade(&subscriber));
        let presence = session.count_listener();
        tokio::task::spawn_local(async move {
            tokio::select! {
                () = port.serve() => {}
                () = subscriber.session.stopped_accepting() => {}
                () = sleep(LOGIN_TIMEOUT), if !is_fixed => {}
            }
            drop((port, subscriber, presence));
        });
        Ok(())
    }
}

impl Port {
    fn bind(number: u16) -> io::Result<Self> {
        let [ipv4, ipv6] =
            LOOPBACKS.map(|address| TcpListener::bind((address, number)).and_then(Readable::new));
        // A browser may try either, so both must be ours if the machine has both.
        let ipv6 = match ipv6 {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Err(error),
            other => other.ok(),
        };
        Ok(Self { number, ipv4: ipv4?, ipv6, subscribers: RefCell::default() })
    }

    fn subscribers(&self) -> Vec<Rc<Subscriber>> {
        self.subscribers.borrow().iter().filter_map(Weak::upgrade).collect()
    }

    /// An app must not get at another's answer just by naming its port in a URL.
    fn admits(&self, session: &Rc<Session>, is_fixed: bool) -> bool {
        let subscribers = self.subscribers();
        let is_granted = |app: &AppName| {
            subscribers
                .iter()
                .any(|subscriber| subscriber.is_fixed && subscriber.session.app == *app)
        };
        subscribers.iter().all(|subscriber| {
            subscriber.session.app == session.app
                || ((is_fixed || is_granted(&session.app)) && is_granted(&subscriber.session.app))
        })
    }

    async fn serve(&self) {
        loop {
            let accepted = match &self.ipv6 {
                Some(ipv6) => tokio::select! {
                    accepted = self.ipv4.read(TcpListener::accept) => accepted,
                    accepted = ipv6.read(TcpListener::accept) => accepted,
                },
                None => self.ipv4.read(TcpListener::accept).await,
            };
            match accepted {
                Ok((browser, _)) => self.hand_over(browser).await,
                Err(_) => sleep(ACCEPT_PAUSE).await,
            }
        }
    }

    async fn hand_over(&self, browser: TcpStream) {
        let number = self.number;
        for subscriber in self.subscribers().into_iter().rev() {
            if let Ok(Ok(inside)) =
                timeout(ACCEPT_TIMEOUT, subscriber.session.connect_inside(number)).await
            {
                return accept::take_in(
                    &subscriber.session,
                    browser,
                    async move |client, browser| {
                        ports::carry_in(client, browser, number, Via::Callback, Ok(inside)).await
                    },
                );
            }
        }
    }
}
