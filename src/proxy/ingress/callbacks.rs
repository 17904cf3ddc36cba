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

/// For a port that a link has named.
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
    claims: RefCell<Vec<Weak<Claim>>>,
}

struct Claim {
    session: Rc<Session>,
    is_fixed: bool,
}

impl Callbacks {
    pub fn open(&self, session: &Rc<Session>, number: u16, is_fixed: bool) -> Result<()> {
        let mut ports = self.0.borrow_mut();
        ports.retain(|_, port| port.strong_count() > 0);
        let all = ports.values().filter_map(Weak::upgrade).flat_map(|port| port.claims());
        if all.filter(|claim| Rc::ptr_eq(&claim.session, session)).count() >= MAX_PER_BOX {
            return Err(Error::new("the box has too many logins under way"));
        }
        let bind = || match ports.get(&number).and_then(Weak::upgrade) {
            Some(port) if port.admits(session, is_fixed) => Ok(port),
            Some(_) => Err(io::ErrorKind::AddrInUse.into()),
            None => Port::bind(number).map(Rc::new),
        };
        let port = bind().with_context(|| format!("cannot listen on localhost:{number}"))?;
        ports.insert(number, Rc::downgrade(&port));

        let claim = Rc::new(Claim { session: Rc::clone(session), is_fixed });
        port.claims.borrow_mut().retain(|claim| claim.strong_count() > 0);
        port.claims.borrow_mut().push(Rc::downgrade(&claim));
        let presence = session.count_listener();
        tokio::task::spawn_local(async move {
            tokio::select! {
                () = port.serve() => {}
                () = claim.session.stopped_accepting() => {}
                () = sleep(LOGIN_TIMEOUT), if !is_fixed => {}
            }
            drop((port, claim, presence));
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
        Ok(Self { number, ipv4: ipv4?, ipv6, claims: RefCell::default() })
    }

    fn claims(&self) -> Vec<Rc<Claim>> {
        self.claims.borrow().iter().filter_map(Weak::upgrade).collect()
    }

    /// An app must not get at another's answer just by naming its port in a link.
    fn admits(&self, session: &Rc<Session>, is_fixed: bool) -> bool {
        let claims = self.claims();
        let is_granted =
            |app: &AppName| claims.iter().any(|claim| claim.is_fixed && claim.session.app == *app);
        claims.iter().all(|claim| {
            claim.session.app == session.app
                || ((is_fixed || is_granted(&session.app)) && is_granted(&claim.session.app))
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
        for claim in self.claims().into_iter().rev() {
            if let Ok(Ok(inside)) =
                timeout(ACCEPT_TIMEOUT, claim.session.connect_inside(number)).await
            {
                return accept::admit(&claim.session, browser, async move |caller, browser| {
                    ports::carry_in(caller, browser, number, Via::Callback, Ok(inside)).await
                });
            }
        }
    }
}
