//! The targets that a box has tried and that no rule decides, for the user to see.

use std::cell::RefCell;
use std::time::Duration;

use jiff::Timestamp;

use crate::names::Target;
use crate::proxy::protocol::Wanted;

/// Of hosts, and again of ports on localhost, so that a scan of those drives no host out.
const MAX_KEPT: usize = 50;
const MAX_WAITING_TARGETS: usize = 16;
const MAX_WAITING_CONNECTIONS: usize = 256;
/// A target that is tried again within this time is no news.
const REPEAT_WINDOW: Duration = Duration::from_secs(60);

/// In the order in which they were first tried.
#[derive(Default)]
pub struct Undecided(RefCell<Vec<Wanted>>);

/// Counts a connection as waiting for as long as it lives.
pub struct Waiting<'a> {
    list: &'a Undecided,
    target: &'a Target,
    /// No other connection was waiting for its target.
    pub is_first: bool,
}

/// One rule covers a host's two ports for the web.
fn position(list: &[Wanted], target: &Target) -> Option<usize> {
    let rule = target.as_rule();
    list.iter().position(|known| known.target.host == target.host && known.target.as_rule() == rule)
}

impl Undecided {
    pub fn all(&self) -> Vec<Wanted> {
        self.0.borrow().clone()
    }

    /// Returns whether that is news.
    pub fn note(&self, target: &Target) -> bool {
        let (mut list, now) = (self.0.borrow_mut(), Timestamp::now());
        if let Some(at) = position(&list, target) {
            return now > std::mem::replace(&mut list[at].time, now) + REPEAT_WINDOW;
        }
        let is_alike = |known: &Wanted| known.target.is_on_localhost() == target.is_on_localhost();
        if list.iter().filter(|known| is_alike(known)).count() >= MAX_KEPT
            && let Some(oldest) =
                list.iter().position(|known| is_alike(known) && known.waiting == 0)
        {
            list.remove(oldest);
        }
        list.push(Wanted { target: target.clone(), waiting: 0, time: now });
        true
    }

    /// `None` if too many wait already.
    pub fn begin_waiting<'a>(&'a self, target: &'a Target) -> Option<Waiting<'a>> {
        self.note(target);
        let mut list = self.0.borrow_mut();
        let at = position(&list, target)?;
        let is_first = list[at].waiting == 0;
        let targets = list.iter().filter(|known| known.waiting > 0).count();
        let connections: usize = list.iter().map(|known| known.waiting).sum();
        if connections >= MAX_WAITING_CONNECTIONS || (is_first && targets >= MAX_WAITING_TARGETS) {
            return None;
        }
        list[at].waiting += 1;
        Some(Waiting { list: self, target, is_first })
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let mut list = self.list.0.borrow_mut();
        if let Some(at) = position(&list, self.target) {
            list[at].waiting -= 1;
        }
    }
}
