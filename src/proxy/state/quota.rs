//! What all boxes of one app share, so that an app at its limits costs the others nothing.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use rustix::process::{Resource, getrlimit};
use tokio::sync::{Mutex, Semaphore};

use crate::proxy::helper::Helper;
use crate::proxy::log::Writer;
use crate::proxy::protocol::Registration;

/// Each takes a thread of the helper's for as long as the system's resolver does.
const LOOKUPS_AT_ONCE: usize = 16;

pub struct Quota {
    pub log: Writer,
    pub helper: Rc<Helper>,
    pub connections: Cell<usize>,
    pub connection_limit: Cell<usize>,
    pub lookups: Arc<Semaphore>,
    /// An app has one login writer at a time.
    pub login_writer: Mutex<()>,
}

/// By log file, which stands for the app.
#[derive(Default)]
pub struct Quotas(RefCell<HashMap<OsString, Rc<Quota>>>);

impl Quotas {
    pub fn open(&self, registration: &Registration, helper: &Rc<Helper>) -> io::Result<Rc<Quota>> {
        let mut quotas = self.0.borrow_mut();
        let quota = quotas.entry(registration.files.read()?.log).or_insert_with(|| {
            Rc::new(Quota {
                log: Writer::new(),
                helper: Rc::clone(helper),
                connections: Cell::new(0),
                connection_limit: Cell::new(0),
                lookups: Arc::new(Semaphore::new(LOOKUPS_AT_ONCE)),
                login_writer: Mutex::default(),
            })
        });
        // A connection takes two descriptors, and a third of them stay free for the other apps.
        let affordable = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 3;
        quota
            .connection_limit
            .set(affordable.min(registration.connections_per_app.into()) as usize);
        Ok(Rc::clone(quota))
    }
}
