//! Holding a connection that no rule decides, until the user does.

use std::cell::RefCell;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::log_entry::LogEntry;
use crate::names::{AddressClass, Host, Target};
use crate::policy::Verdict;
use crate::proxy::protocol::{Event, Reply};
use crate::proxy::refusal::Refusal;
use crate::proxy::state::Session;

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// Libraries try such names just to learn where they run, and none has a public address.
const LOCAL_DOMAINS: [&str; 4] = ["internal", "invalid", "local", "localdomain"];

/// Whether the user is asked about `target`, if no rule decides it.
pub fn is_asked_about(session: &Session, target: &Target) -> bool {
    let could_be_dialled = || match &target.host {
        Host::Address(address) => {
            let class = AddressClass::of(*address);
            class == AddressClass::Public || class.is_private()
        }
        host if host.is_loopback() => false,
        Host::Name(name) => {
            name.rsplit_once('.').is_some_and(|(_, last)| !LOCAL_DOMAINS.contains(&last))
                || session.routes.names(&target.host)
        }
    };
    // A host that a key or a gateway has closed is closed on purpose.
    let is_closed = || session.closed_hosts.iter().any(|closed| closed.rule.allows(target));
    let is_background = || session.no_ask.iter().any(|rule| rule.denies(target));
    session.ask_timeout.is_some() && could_be_dialled() && !is_closed() && !is_background()
}

/// Returns the verdict of the rule that the user adds.
pub async fn await_answer(
    entry: &LogEntry,
    client: &RefCell<Option<OwnedFd>>,
) -> Result<Verdict, Refusal> {
    let LogEntry { session, target, .. } = entry;
    let unanswered = |why: String| Err(entry.refuse(Refusal::Unanswered(why)));
    let Some(waiting) = session.undecided.begin_waiting(target) else {
        return unanswered("too many connections wait for an answer already".into());
    };
    if waiting.is_first {
        session.rules.tell_supervisor(&Reply::Event(Event::Waiting(target.clone())));
    }
    // This stands in the log if the client gives up first. What it has sent must then never go out.
    let abandoned =
        entry.refuse(Refusal::Unanswered("the app stopped waiting for an answer".into()));
    let has_gone = || client.borrow().as_ref().is_some_and(has_hung_up);
    let going = async {
        while !has_gone() {
            tokio::time::sleep(LOOK_EVERY).await;
        }
    };
    let timeout = session.ask_timeout.unwrap_or_default();
    tokio::select! {
        verdict = session.rules.decision(target) => {
            if has_gone() {
                return Err(abandoned);
            }
            entry.withdraw_refusal();
            Ok(verdict)
        }
        () = going => Err(abandoned),
        () = session.stopped_accepting() => unanswered("the box ended before an answer came".into()),
        () = tokio::time::sleep(timeout) => {
            unanswered(format!("the user did not answer in {} s", timeout.as_secs()))
        }
    }
}

/// Unlike a read, this sees the end behind what the client has sent.
fn has_hung_up(socket: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(socket, PollFlags::RDHUP)], Some(&Timespec::default())) == Ok(1)
}
