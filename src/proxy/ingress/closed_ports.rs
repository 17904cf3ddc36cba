//! Connections to ports of the box's loopback on which nothing listens. The kernel refuses them, and
//! the app may have meant a server of the host's, so the log says how to reach that.

use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use crate::names::Target;
use crate::proxy::gate::LogEntry;
use crate::proxy::log::Via;
use crate::proxy::refusal::Refusal;
use crate::proxy::state::Session;
use crate::sys::readable::Readable;

/// So many refusals are read between two pauses. The kernel drops those that find no room.
const BATCH: usize = 256;
const PAUSE: Duration = Duration::from_millis(50);

pub async fn watch(session: &Rc<Session>, socket: Readable<OwnedFd>) {
    let watching = async {
        while let Ok(port) = socket.read(next_port).await {
            note(session, port);
            note_queued(session, socket.get());
            tokio::time::sleep(PAUSE).await;
        }
    };
    tokio::select! { () = watching => {}, () = session.stopped_accepting() => {} }
    note_queued(session, socket.get());
}

fn note_queued(session: &Rc<Session>, socket: &OwnedFd) {
    for port in (0..BATCH).map_while(|_| next_port(socket).ok()) {
        note(session, port);
    }
}

/// A reset comes from the port that is closed. TCP's header starts with that, after the IP header.
fn next_port(socket: &OwnedFd) -> std::io::Result<u16> {
    let mut packet = [0; 64];
    rustix::net::recv(socket, &mut packet, rustix::net::RecvFlags::empty())?;
    let at = usize::from(packet[0] & 0xf) * 4;
    Ok(u16::from_be_bytes([packet[at], packet[at + 1]]))
}

fn note(session: &Rc<Session>, port: u16) {
    let target = Target::on_localhost(port);
    if port > 0 && !session.tried_ports.borrow().contains(&port) && session.undecided.note(&target)
    {
        let cure = format!("appbox override {} --host-port {port}", session.app);
        LogEntry::new(session, target, Via::Loopback).refuse(Refusal::ClosedPort(cure));
    }
}
