//! For the fuzzer. Where an input's first byte is taken off, it says how to cut the rest.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use base64::Engine;
use hyper::http::request::Parts;

use super::ingress::{dns, socks};
use super::relay::websocket;
use super::state::injector::Injector;
use super::wire::GrpcMessages;
use super::wire::sniff::{Sniffed, sniff};
use crate::secrets::{Unlocked, Value};

const REAL: &str = "r3al/k+y=%";
const PLACEHOLDER: &str = "appbox01";

/// A host cannot be slipped past by sending its first bytes in two parts.
pub fn sniffed(input: &[u8]) {
    let Some((&cut, bytes)) = input.split_first() else { return };
    for port in [443, 22] {
        let whole = sniff(bytes, port);
        let start = sniff(&bytes[..bytes.len().min(cut.into())], port);
        if let Sniffed::Request { length, .. } = whole {
            assert!(length <= bytes.len());
        }
        match (&start, &whole) {
            (Sniffed::Tls { .. } | Sniffed::Request { .. }, _) => assert_eq!(start, whole),
            (_, Sniffed::Tls { .. } | Sniffed::Request { .. }) => {
                assert_ne!(start, Sniffed::Other)
            }
            _ => {}
        }
    }
}

/// What is asked for is a name in its one spelling, and a reply is no larger than it must be.
pub fn name_query_and_socks_request(bytes: &[u8]) {
    if let Some(query) = dns::parse(bytes) {
        query.name.iter().for_each(|name| assert_eq!(name.to_string().parse().ok(), query.name));
        let reply = dns::reply(&query, dns::Answer::Address([10, 0, 0, 1].into()));
        assert!(reply.len() <= bytes.len() + 16 && dns::parse(&reply).is_none());
    }
    let mut client = tokio::io::join(bytes, tokio::io::sink());
    if let Ok(Ok(target)) = at_once(socks::read_request(&mut client)) {
        assert_eq!(target.to_string().parse().ok(), Some(target));
    }
}

/// A real value comes back in no reply: not in a stream, in a WebSocket, or in an echoed request.
pub fn secret_in_request_and_reply(input: &[u8]) {
    let Some((&size, bytes)) = input.split_first() else { return };
    let secret = Unlocked {
        goes_in_plain: false,
        name: "KEY".parse().expect("a valid name"),
        value: Value::from_text(REAL.into()).expect("a valid value"),
        placeholder: PLACEHOLDER.into(),
        hosts: Vec::new(),
        exclusive: true,
    };
    let injector = Injector(vec![&secret]);
    let leaks = |bytes: &[u8]| bytes.windows(REAL.len()).any(|window| window == REAL.as_bytes());

    let (whole, mut scrubber) = (injector.scrubber().feed(bytes, true), injector.scrubber());
    let pieces = bytes.chunks(usize::from(size) + 1).chain([&[][..]]);
    let streamed: Vec<u8> = pieces
        .flat_map(|piece| scrubber.feed_bytes(piece.to_vec().into(), piece.is_empty()))
        .collect();
    assert!(!leaks(&whole));
    assert_eq!(streamed, whole);

    let messages = GrpcMessages::default().scrub(bytes, &mut injector.scrubber());
    assert!(messages.len() <= bytes.len());

    let mut frames = Vec::new();
    let _ = at_once(websocket::scrub_frames(bytes, &mut frames, injector.scrubber(), drop));
    assert!(!messages_in(&frames).iter().any(|message| leaks(message)));

    let Some(mut request) = request_in(bytes) else { return };
    let (_, mut scrubber) = (injector.check(&request), injector.scrubber());
    injector.insert(&mut request, &mut scrubber);
    let uri = request.uri.to_string();
    for sent in request.headers.values().map(|value| value.as_bytes()).chain([uri.as_bytes()]) {
        let echo = String::from_utf8_lossy(&scrubber.feed(sent, true)).into_owned();
        let pair =
            echo.strip_prefix("Basic ").map(|pair| base64::prelude::BASE64_STANDARD.decode(pair));
        let was_known = bytes.windows(echo.len().max(1)).any(|window| window == echo.as_bytes());
        let spellings =
            [crate::text::percent_decoded(&echo), pair.and_then(Result::ok).unwrap_or_default()];
        assert!(
            was_known
                || leaks(&crate::text::percent_decoded(&String::from_utf8_lossy(bytes)))
                || !spellings.iter().any(|text| leaks(text)),
            "{echo}"
        );
    }
}

fn request_in(bytes: &[u8]) -> Option<Parts> {
    let mut headers = [httparse::EMPTY_HEADER; 16];
    let mut parsed = httparse::Request::new(&mut headers);
    parsed.parse(bytes).ok().filter(httparse::Status::is_complete)?;
    let request = hyper::Request::builder().uri(parsed.path?);
    let request =
        parsed.headers.iter().fold(request, |request, it| request.header(it.name, it.value));
    Some(request.body(()).ok()?.into_parts().0)
}

/// Each control frame is one, and other frames add up until a final one.
fn messages_in(mut frames: &[u8]) -> Vec<Vec<u8>> {
    let (mut messages, mut open) = (Vec::new(), Vec::new());
    while let [first, second, rest @ ..] = frames {
        let (width, short) = match second {
            126 => (2, 0),
            127 => (8, 0),
            short => (0, usize::from(*short)),
        };
        let length =
            rest[..width].iter().fold(short, |length, byte| length << 8 | usize::from(*byte));
        let payload;
        (payload, frames) = rest[width..].split_at(length);
        match (first & websocket::CONTROL, first & websocket::FINAL) {
            (0, 0) => open.extend(payload),
            (0, _) => messages.push([&std::mem::take(&mut open), payload].concat()),
            _ => messages.push(payload.to_vec()),
        }
    }
    messages.into_iter().chain([open]).collect()
}

/// For work on bytes in memory, which never waits.
fn at_once<T>(work: impl Future<Output = T>) -> T {
    match pin!(work).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => unreachable!("it waits"),
    }
}
