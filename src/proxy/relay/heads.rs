//! A client's connection on its way to hyper, with two of hyper's habits put right.
//!
//! Given both `Content-Length` and `Transfer-Encoding`, hyper drops the first and carries on. Such
//! a request should be refused, so this notes whether the head that was just read had a length.
//!
//! A client that stops sending may have gone, or be waiting for its answer. hyper assumes one or
//! the other for good. This holds the end back for as long as an answer is making progress.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};

use crate::proxy::wire::Stream;

const LENGTH_HEADER: &[u8] = b"content-length:";
/// How long a client that has stopped sending may go without a byte of its answer.
const HALF_CLOSED_TIMEOUT: Duration = Duration::from_secs(10);
const LINGERING: Duration = Duration::from_secs(2);
const VERSION: &[u8] = b" HTTP/1.1";

pub struct Tapped {
    pub stream: Stream,
    /// Read from the socket, and not yet given to hyper.
    pub held: Vec<u8>,
    scanner: Scanner,
    had_length: Arc<AtomicBool>,
    answers: Answers,
    /// Set once the client has stopped sending.
    ending: Option<Pin<Box<Sleep>>>,
    is_blocked: bool,
    /// Set once we have stopped sending.
    lingering: Option<Pin<Box<Sleep>>>,
}

/// This connection's, and its service's.
const OWN_CLONES: usize = 2;

/// Each answer in the making holds a clone.
#[derive(Clone, Default)]
pub struct Answers(Arc<()>);

#[derive(Default)]
pub struct Scanner {
    /// The ends of the line at hand, without its CR.
    start: Vec<u8>,
    end: [u8; VERSION.len()],
    /// In a head: whether it has had a length so far.
    head: Option<bool>,
}

impl Scanner {
    /// Reads up to the end of a head. Returns how far it got, and if a head ended there, whether
    /// that had a length.
    pub fn scan(&mut self, bytes: &[u8]) -> (usize, Option<bool>) {
        let mut scanned = 0;
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            scanned += piece.len();
            let text = || piece.iter().copied().filter(|byte| !b"\r\n".contains(byte));
            self.start.extend(text().take(LENGTH_HEADER.len() - self.start.len()));
            let tail: Vec<u8> = text().rev().take(VERSION.len()).collect();
            for &byte in tail.iter().rev() {
                self.end.rotate_left(1);
                self.end[VERSION.len() - 1] = byte;
            }
            if !piece.ends_with(b"\n") {
                break;
            }
            let (start, end) = (std::mem::take(&mut self.start), std::mem::take(&mut self.end));
            // A body may look like the start of a head, so a request line always begins afresh.
            let is_request_line =
                end == VERSION && start.iter().find(|byte| b": ".contains(byte)) != Some(&b':');
            match &mut self.head {
                _ if is_request_line => self.head = Some(false),
                Some(_) if start.is_empty() => return (scanned, self.head.take()),
                Some(had_length) => *had_length |= start.eq_ignore_ascii_case(LENGTH_HEADER),
                None => self.head = (end == VERSION).then_some(false),
            }
        }
        (scanned, None)
    }
}

impl Tapped {
    pub fn new(stream: Stream) -> (Self, Arc<AtomicBool>, Answers) {
        let (had_length, answers) = (Arc::<AtomicBool>::default(), Answers::default());
        let (held, scanner) = Default::default();
        (
            Self {
                stream,
                held,
                scanner,
                had_length: had_length.clone(),
                answers: answers.clone(),
                ending: None,
                is_blocked: false,
                lingering: None,
            },
            had_length,
            answers,
        )
    }
}

impl AsyncRead for Tapped {
    /// Never hands over more than one head, so that the note is about the request at hand.
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let before = into.filled().len();
        if this.held.is_empty() {
            ready!(Pin::new(&mut this.stream).poll_read(context, into))?;
            if into.filled().len() == before
                && (Arc::strong_count(&this.answers.0) > OWN_CLONES || this.is_blocked)
            {
                return this
                    .ending
                    .get_or_insert_with(|| Box::pin(sleep(HALF_CLOSED_TIMEOUT)))
                    .as_mut()
                    .poll(context)
                    .map(Ok);
            }
        } else {
            let rest = this.held.split_off(this.held.len().min(into.remaining()));
            into.put_slice(&std::mem::replace(&mut this.held, rest));
        }
        let (scanned, had_length) = this.scanner.scan(&into.filled()[before..]);
        if let Some(had_length) = had_length {
            this.had_length.store(had_length, Ordering::Relaxed);
            this.held.splice(..0, into.filled()[before + scanned..].iter().copied());
            into.set_filled(before + scanned);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Tapped {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.is_blocked = !matches!(written, Poll::Ready(Ok(length)) if length == bytes.len());
        if let (Some(ending), true) = (&mut self.ending, written.is_ready()) {
            ending.as_mut().reset(Instant::now() + HALF_CLOSED_TIMEOUT);
            // If that was the last of the answer, the end can now be read.
            context.waker().wake_by_ref();
        }
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    /// Closing on an upload that is still coming would reset the connection, and the client would
    /// report that instead of the answer.
    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { stream, lingering, .. } = self.get_mut();
        if lingering.is_none() {
            ready!(Pin::new(&mut *stream).poll_shutdown(context))?;
        }
        let lingering = lingering.get_or_insert_with(|| Box::pin(sleep(LINGERING)));
        let mut unwanted = [0; 8192];
        while lingering.as_mut().poll(context).is_pending() {
            let mut unwanted = ReadBuf::new(&mut unwanted);
            if ready!(Pin::new(&mut *stream).poll_read(context, &mut unwanted)).is_err()
                || unwanted.filled().is_empty()
            {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn each_head_is_noted_however_the_stream_is_cut(
            requests in prop::collection::vec((any::<bool>(), "\r\n|\n", "[a-z\r\n]{0,30}|GET / HTTP/1.1\nContent-Length: 3\n"), 1..5),
            piece_size in 1usize..90,
        ) {
            let stream: String = requests.iter().map(|(has_length, eol, body)| {
                let length = if *has_length { format!("CONTENT-Length: 3{eol}") } else { String::new() };
                format!("POST http://a/ HTTP/1.1{eol}Host: a{eol}{length}X-Content-Length: 1{eol}{eol}{body}")
            }).collect();
            let (mut scanner, mut noted) = (Scanner::default(), Vec::new());
            for mut piece in stream.as_bytes().chunks(piece_size) {
                while !piece.is_empty() {
                    let (scanned, note) = scanner.scan(piece);
                    noted.extend(note);
                    piece = &piece[scanned..];
                }
            }
            prop_assert_eq!(noted, requests.iter().map(|request| request.0).collect::<Vec<_>>());
        }
    }
}
