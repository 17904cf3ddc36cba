//! An open tunnel. Replies pass untouched. What the box sends is held back only until it is clear
//! that it is meant for the tunnel's own host.
//!
//! Plain HTTP requests are followed here, and not by hyper. A tunnel may carry any protocol, so its
//! first bytes are on their way before it is known to be HTTP, and hyper cannot start in mid-request.

use std::cell::Cell;
use std::io;
use std::time::Duration;

use rustix::net::Shutdown;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};

use super::splice::{pump, send_all};
use crate::names::Host;
use crate::proxy::gate::LogEntry;
use crate::proxy::refusal::Refusal;
use crate::proxy::wire::HANDSHAKE_TIMEOUT;
use crate::proxy::wire::sniff::{self, Body, Sniffed, sniff};

const READ_SIZE: usize = 4096;
const MAX_CHUNK_LINE_BYTES: usize = 8192;
/// The first bytes are sniffed from their start each time that they grow. Past this length that is
/// done only so often, or a client that sends a byte at a time could keep the daemon busy.
const CHEAP_TO_JUDGE: usize = 16 << 10;
const MAX_COSTLY_JUDGEMENTS: usize = 64;

/// `early` is what the client sent before it was answered.
pub async fn run(entry: &LogEntry, client: TcpStream, early: Vec<u8>, server: TcpStream) {
    let mut upload = Upload { entry, client: &client, server: &server, held: early, passed: 0 };
    let sending = async {
        match upload.run().await {
            Err(Stop::Refused { refusal, is_http }) => {
                entry.refuse(refusal.clone());
                if is_http {
                    let _ = send_all(
                        &client,
                        refusal.http_response(&entry.session.app, &entry.target).as_bytes(),
                    )
                    .await;
                }
                Err(())
            }
            Ok(()) => rustix::net::shutdown(&server, Shutdown::Write).or(Ok(())),
            Err(Stop::Broken) => after_breaking(&client, &server),
        }
    };
    let receiving = carry(&server, &client, &entry.received);
    tokio::select! {
        biased;
        _ = entry.revocation() => { reset_on_close(&client); reset_on_close(&server); }
        _ = async { tokio::try_join!(sending, receiving) } => {}
    }
}

/// With nothing to check: both ends are on this machine.
pub async fn run_unchecked(entry: &LogEntry, inside: &TcpStream, outside: &TcpStream) {
    let _ = tokio::try_join!(
        carry(inside, outside, &entry.sent),
        carry(outside, inside, &entry.received)
    );
}

/// Moves all that is left, and passes its end on. An error means that the tunnel is over.
async fn carry(from: &TcpStream, to: &TcpStream, counter: &Cell<u64>) -> Result<(), ()> {
    match pump(from, to, u64::MAX, counter).await {
        // A reset that the other direction noticed first reads as an end here.
        Ok(()) if !is_to_be_reset(to) => rustix::net::shutdown(to, Shutdown::Write).or(Ok(())),
        _ => after_breaking(from, to),
    }
}

/// A reset is passed on as a reset. If it was `to` that went, its last answer may still be on the
/// way back, so the other direction is left to finish.
fn after_breaking(from: &TcpStream, to: &TcpStream) -> Result<(), ()> {
    reset_on_close(from);
    reset_on_close(to);
    from.peer_addr().map(drop).map_err(drop)
}

fn is_to_be_reset(stream: &TcpStream) -> bool {
    rustix::net::sockopt::socket_linger(stream) == Ok(Some(Duration::ZERO))
}

/// So that neither end takes a cut stream for a finished one, and nothing queued is still sent.
pub fn reset_on_close(stream: &TcpStream) {
    let _ = rustix::net::sockopt::set_socket_linger(stream, Some(Duration::ZERO));
}

enum Stop {
    Refused { refusal: Refusal, is_http: bool },
    Broken,
}

impl From<io::Error> for Stop {
    fn from(_: io::Error) -> Self {
        Self::Broken
    }
}

struct Upload<'a> {
    entry: &'a LogEntry,
    client: &'a TcpStream,
    server: &'a TcpStream,
    /// Read, and not yet dealt with.
    held: Vec<u8>,
    /// How much of that has gone ahead all the same, because it named no host.
    passed: usize,
}

impl Upload<'_> {
    async fn run(&mut self) -> Result<(), Stop> {
        let mut must_be_request = false;
        loop {
            match self.sniffed().await? {
                Sniffed::Request { hosts, length, body, may_switch } => {
                    must_be_request = !may_switch;
                    self.check(&hosts, true)?;
                    self.pass(length as u64).await?;
                    match body {
                        Body::Length(length) => self.pass(length).await?,
                        Body::Chunked => self.pass_chunks().await?,
                    }
                }
                Sniffed::Tls { hosts } => break self.check(&hosts, false)?,
                Sniffed::Malformed { why, is_http } => {
                    return Err(Stop::Refused { refusal: Refusal::Malformed(why), is_http });
                }
                Sniffed::Incomplete => return Ok(()),
                Sniffed::Other if must_be_request => {
                    return Err(Stop::Refused {
                        refusal: Refusal::Malformed("the request is malformed"),
                        is_http: true,
                    });
                }
                Sniffed::Unclear | Sniffed::Other => break,
            }
        }
        Ok(self.pass(u64::MAX).await?)
    }

    /// Reads until it is clear what comes next. `Incomplete` if the client ends before that.
    async fn sniffed(&mut self) -> Result<Sniffed, Stop> {
        // Silence is fine for any time: the server may be the one to speak.
        if self.held.is_empty() && !self.read_more().await? {
            return Ok(Sniffed::Incomplete);
        }
        let unfinished =
            Sniffed::Malformed { why: "the greeting was never finished", is_http: false };
        let (mut deadline, mut costly) = (None, 0);
        loop {
            let is_same_line = self.passed > 1
                && !self.held[self.passed..].contains(&b'\n')
                && self.held.len() <= sniff::MAX_HEAD_BYTES;
            let sniffed = if is_same_line && deadline.is_none() {
                Sniffed::Unclear
            } else {
                costly += usize::from(self.held.len() > CHEAP_TO_JUDGE);
                sniff(&self.held, self.entry.target.port)
            };
            let goes_on = match sniffed {
                Sniffed::Unclear | Sniffed::Incomplete if costly > MAX_COSTLY_JUDGEMENTS => {
                    return Ok(unfinished);
                }
                Sniffed::Unclear => {
                    self.send_up_to(self.held.len()).await?;
                    self.read_more().await?
                }
                Sniffed::Incomplete => match timeout_at(
                    *deadline.get_or_insert(Instant::now() + HANDSHAKE_TIMEOUT),
                    self.read_more(),
                )
                .await
                {
                    Ok(read) => read?,
                    Err(_) => return Ok(unfinished),
                },
                _ => return Ok(sniffed),
            };
            if !goes_on {
                return Ok(sniffed);
            }
        }
    }

    async fn send_up_to(&mut self, end: usize) -> io::Result<()> {
        let bytes = &self.held[self.passed.min(end)..end];
        send_all(self.server, bytes).await?;
        self.entry.sent.update(|sent| sent + bytes.len() as u64);
        self.passed = self.passed.max(end);
        Ok(())
    }

    fn check(&self, hosts: &[Host], is_http: bool) -> Result<(), Stop> {
        match hosts.iter().find(|host| **host != self.entry.target.host) {
            Some(other) => {
                Err(Stop::Refused { refusal: Refusal::OtherHost(other.to_string()), is_http })
            }
            None => Ok(()),
        }
    }

    async fn pass_chunks(&mut self) -> Result<(), Stop> {
        let ambiguous =
            || Stop::Refused { refusal: Refusal::Malformed(sniff::AMBIGUOUS), is_http: true };
        loop {
            let line = self.line().await?.ok_or_else(ambiguous)?;
            let Ok(httparse::Status::Complete((_, size))) =
                httparse::parse_chunk_size(&self.held[..line])
            else {
                return Err(ambiguous());
            };
            self.pass(size.saturating_add(line as u64)).await?;
            // An empty line ends a chunk. After the last chunk, trailers may come before it.
            loop {
                let line = self
                    .line()
                    .await?
                    .filter(|line| *line == 2 || size == 0)
                    .ok_or_else(ambiguous)?;
                self.pass(line as u64).await?;
                match line {
                    2 if size == 0 => return Ok(()),
                    2 => break,
                    _ => {}
                }
            }
        }
    }

    /// The length of the next line, if it ends properly.
    async fn line(&mut self) -> Result<Option<usize>, Stop> {
        loop {
            if let Some(end) = self.held.iter().position(|&byte| byte == b'\n') {
                return Ok(self.held[..end].ends_with(b"\r").then_some(end + 1));
            }
            if self.held.len() > MAX_CHUNK_LINE_BYTES {
                return Ok(None);
            }
            if !self.read_more().await? {
                return Err(Stop::Broken);
            }
        }
    }

    /// False at the end of the stream.
    async fn read_more(&mut self) -> io::Result<bool> {
        let (client, held) = (self.client, &mut self.held);
        let read = || {
            let mut bytes = [0; READ_SIZE];
            let length = rustix::io::read(client, &mut bytes)?;
            held.extend(&bytes[..length]);
            Ok(length > 0)
        };
        client.async_io(tokio::io::Interest::READABLE, read).await
    }

    async fn pass(&mut self, length: u64) -> io::Result<()> {
        let held = self.held.len().min(usize::try_from(length).unwrap_or(usize::MAX));
        self.send_up_to(held).await?;
        self.held = self.held.split_off(held);
        self.passed -= held;
        pump(self.client, self.server, length - held as u64, &self.entry.sent).await
    }
}
