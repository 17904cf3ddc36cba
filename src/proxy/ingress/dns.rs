//! The box's name server. An allowed name gets a fake address, and is resolved for real only when a
//! connection to that comes in. Only a query for its SRV, TXT or MX records is passed on.

use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::net::UdpSocket;
use tokio::task::spawn_local;

use crate::names::Host;
use crate::proxy::gate::{self, LogEntry};

use crate::proxy::refusal::Refusal;
use crate::proxy::state::Session;

const HEADER_BYTES: usize = 12;
const MAX_QUERY_BYTES: usize = 512;
const TYPE_A: u16 = 1;
const TYPE_AAAA: u16 = 28;
/// MX, TXT and SRV, by which clients of mail servers and databases find them.
const FORWARDED_TYPES: [u16; 3] = [15, 16, 33];
/// Short, so that a cached answer doesn't hide a later `deny` from the log for long.
const SECONDS_TO_LIVE: u32 = 30;
/// Resolvers ask for a name's IPv4 and IPv6 addresses together, which should be one line of log.
const REPEAT_WINDOW: Duration = Duration::from_millis(200);

#[derive(Debug, PartialEq)]
pub struct Query<'a> {
    /// `None` if it is no host name.
    pub name: Option<Host>,
    kind: u16,
    /// The header and the question, which a reply repeats.
    start: &'a [u8],
}

#[derive(Clone, Copy)]
pub enum Answer {
    Address(Ipv4Addr),
    /// The name exists, without a record of that kind.
    Empty,
    Failure,
    NoSuchName,
}

pub async fn serve(session: &Rc<Session>, socket: &Rc<UdpSocket>) {
    let mut packet = [0; MAX_QUERY_BYTES];
    let mut last: Option<(Option<Host>, u16, Instant)> = None;
    loop {
        let Ok((length, sender)) = socket.recv_from(&mut packet).await else { continue };
        let Some(query) = parse(&packet[..length]) else { continue };
        if FORWARDED_TYPES.contains(&query.kind) {
            if let Some(answer) = forward(session, &query, socket, sender).await {
                let _ = socket.send_to(&reply(&query, answer), sender).await;
            }
            continue;
        }
        let is_repeat = last.take().is_some_and(|(name, kind, at)| {
            name == query.name && kind != query.kind && at.elapsed() < REPEAT_WINDOW
        });
        if !is_repeat && matches!(query.kind, TYPE_A | TYPE_AAAA) {
            last = Some((query.name.clone(), query.kind, Instant::now()));
        }
        let answer = answer(session, &query, is_repeat).await;
        let _ = socket.send_to(&reply(&query, answer), sender).await;
    }
}

async fn answer(session: &Rc<Session>, query: &Query<'_>, is_repeat: bool) -> Answer {
    let Some(host @ Host::Name(name)) = &query.name else { return Answer::NoSuchName };
    let is_local = name == "localhost" || name.ends_with(".localhost");
    if name.ends_with(".arpa") && query.kind != TYPE_A
        || !(is_local || gate::may_resolve(session, host, is_repeat).await)
    {
        return Answer::NoSuchName;
    }
    match query.kind {
        TYPE_A if is_local => Answer::Address(Ipv4Addr::LOCALHOST),
        TYPE_A => session.fake_ips.address_for(host).await.map_or_else(
            |why| {
                LogEntry::of_query(session, host).refuse(Refusal::Unreachable(why));
                Answer::Failure
            },
            Answer::Address,
        ),
        _ => Answer::Empty,
    }
}

/// Has a task of its own ask the host's name server, unless there is an answer at once.
async fn forward(
    session: &Rc<Session>,
    query: &Query<'_>,
    socket: &Rc<UdpSocket>,
    sender: SocketAddr,
) -> Option<Answer> {
    let Some(host @ Host::Name(name)) = &query.name else { return Some(Answer::NoSuchName) };
    if host.is_loopback() {
        return Some(Answer::Empty);
    }
    let Some(entry) = gate::admit_query(session, host, &owner_of(name)).await else {
        return Some(Answer::NoSuchName);
    };
    let Ok(permit) = session.quota.lookups.clone().try_acquire_owned() else {
        entry.refuse(Refusal::Unreachable("too many look-ups at once".into()));
        return Some(Answer::Failure);
    };
    let (socket, name, kind) = (Rc::downgrade(socket), name.clone(), query.kind);
    let (start, empty) = (query.start.to_vec(), reply(query, Answer::Empty));
    spawn_local(async move {
        let real = entry.session.quota.helper.query(name, kind).await.unwrap_or_default();
        // The client expects its own id, and the question in its own spelling.
        let packet = match real.get(start.len()..) {
            Some(records) => {
                [&start[..2], &real[2..HEADER_BYTES], &start[HEADER_BYTES..], records].concat()
            }
            None => empty,
        };
        drop((entry, permit));
        if let Some(socket) = socket.upgrade() {
            let _ = socket.send_to(&packet, sender).await;
        }
    });
    None
}

/// The host that a name like `_service._tcp.example.com` tells about.
fn owner_of(mut name: &str) -> Host {
    for _ in 0..2 {
        if let Some((_, rest)) = name.split_once('.').filter(|_| name.starts_with('_')) {
            name = rest;
        }
    }
    Host::Name(name.into())
}

/// Only a standard query with one question, whose name is not compressed.
pub fn parse(packet: &[u8]) -> Option<Query<'_>> {
    let [_, _, 0..=7, _, 0, 1, ..] = packet else { return None };
    let mut rest = packet.get(HEADER_BYTES..)?;
    let mut labels = Vec::new();
    loop {
        match *rest.split_off_first()? {
            0 => break,
            length @ 1..64 => labels.push(rest.split_off(..length.into())?),
            _ => return None,
        }
    }
    let &[high, low, ..] = rest.split_off(..4)? else { return None };
    let is_plain = labels.iter().all(|label| label.is_ascii() && !label.contains(&b'.'));
    let name = String::from_utf8(labels.join(&b'.'))
        .ok()
        .filter(|_| is_plain)
        .and_then(|name| name.parse().ok());
    Some(Query {
        name,
        kind: u16::from_be_bytes([high, low]),
        start: &packet[..packet.len() - rest.len()],
    })
}

pub fn reply(query: &Query<'_>, answer: Answer) -> Vec<u8> {
    const AUTHORITATIVE_REPLY: u8 = 0x84;
    const RECURSION_WANTED: u8 = 0x01;
    const RECURSION_OFFERED: u8 = 0x80;
    let (code, address) = match answer {
        Answer::Address(address) => (0, Some(address)),
        Answer::Empty => (0, None),
        Answer::Failure => (2, None),
        Answer::NoSuchName => (3, None),
    };
    let mut reply = query.start.to_vec();
    reply[2] = AUTHORITATIVE_REPLY | reply[2] & RECURSION_WANTED;
    reply[3] = RECURSION_OFFERED | code;
    reply[6..HEADER_BYTES].copy_from_slice(&[0, address.is_some().into(), 0, 0, 0, 0]);
    if let Some(address) = address {
        // A pointer to the question's name, type A, class IN.
        reply.extend([0xc0, HEADER_BYTES as u8, 0, 1, 0, 1]);
        reply.extend(
            SECONDS_TO_LIVE.to_be_bytes().into_iter().chain([0, 4]).chain(address.octets()),
        );
    }
    reply
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn query(labels: &[&[u8]]) -> Vec<u8> {
        let name = labels.iter().flat_map(|label| [&[label.len() as u8][..], label].concat());
        [9, 9, 1, 0, 0, 1, 0, 0, 0, 0, 0, 1]
            .into_iter()
            .chain(name)
            .chain([0, 0, 1, 0, 1])
            .collect()
    }

    #[test]
    fn a_dot_inside_a_label_does_not_make_another_name() {
        assert_eq!(parse(&query(&[b"a.example"])).unwrap().name, None);
        assert_eq!(parse(&query(&[b"A", b"example"])).unwrap().name, "a.example".parse().ok());
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_query_is_read_whole_or_not_at_all(name in "[a-zA-Z]{1,63}(\\.[a-z]{1,9}){0,4}", extra: Vec<u8>, cut in any::<prop::sample::Index>()) {
            let packet = query(&name.split('.').map(str::as_bytes).collect::<Vec<_>>());
            let longer = [&packet[..], &extra].concat();
            prop_assert_eq!(parse(&longer), Some(Query { name: name.parse().ok(), kind: TYPE_A, start: &packet }));
            prop_assert_eq!(parse(&packet[..cut.index(packet.len())]), None);
        }

        #[test]
        fn no_reply_is_taken_for_a_query(rest in prop::collection::vec(prop_oneof![0u8..4, any::<u8>()], 0..40)) {
            let packet = [&query(&[])[..HEADER_BYTES], &rest].concat();
            if let Some(query) = parse(&packet) {
                let reply = reply(&query, Answer::Address(Ipv4Addr::LOCALHOST));
                prop_assert_eq!(reply.len(), query.start.len() + 16);
                prop_assert_eq!(parse(&reply), None);
            }
        }
    }
}
