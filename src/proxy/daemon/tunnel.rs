//! An open tunnel. Replies pass untouched. What the box sends is held back only until it is clear
//! that it is meant for the tunnel's own host.

use std::cell::Cell;
use std::io;
use std::time::Duration;

use rustix::net::Shutdown;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};

use super::doors::HANDSHAKE_TIME;
use super::gate::Ticket;
use super::greeting::{self, Body, Greeting, recognise};
use super::refusal::Refusal;
use super::splice::{pump, send_all};
use crate::names::Host;

const READ_SIZE: usize = 4096;
const LONGEST_CHUNK_LINE: usize = 8192;
/// A greeting is read from its start each time that it grows. Past this length, that is done only so
/// often, lest a client that sends a byte at a time keep the daemon busy.
const CHEAP_TO_JUDGE: usize = 16 << 10;
const MOST_COSTLY_JUDGEMENTS: usize = 64;

/// `early` is what the client sent before it was answered.
pub async fn run(ticket: &Ticket, client: TcpStream, early: Vec<u8>, server: TcpStream) {
    let mut upload = Upload { ticket, client: &client, server: &server, held: early, passed: 0 };
    let sending = async {
        match upload.run().await {
            Err(Stop::Refused { refusal, is_http }) => {
                ticket.refuse(refusal.clone());
                if is_http {
                    let _ = send_all(
                        &client,
                        refusal.http_response(&ticket.session.app, &ticket.target).as_bytes(),
                    )
                    .await;
                }
                Err(())
            }
            Ok(()) => rustix::net::shutdown(&server, Shutdown::Write).or(Ok(())),
            Err(Stop::Broken) => after_breaking(&client, &server),
        }
    };
    let receiving = carry(&server, &client, &ticket.received);
    tokio::select! {
        biased;
        _ = ticket.revocation() => [&client, &server].into_iter().for_each(reset_on_close),
        _ = async { tokio::try_join!(sending, receiving) } => {}
    }
}

/// With nothing to check: both ends are on this machine.
pub async fn run_unchecked(ticket: &Ticket, inside: &TcpStream, outside: &TcpStream) {
    let _ = tokio::try_join!(
        carry(inside, outside, &ticket.sent),
        carry(outside, inside, &ticket.received)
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
    [from, to].into_iter().for_each(reset_on_close);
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
    ticket: &'a Ticket,
    client: &'a TcpStream,
    server: &'a TcpStream,
    /// Read, and not yet dealt with.
    held: Vec<u8>,
    /// How much of that has gone ahead all the same, as an unclear greeting does.
    passed: usize,
}

impl Upload<'_> {
    async fn run(&mut self) -> Result<(), Stop> {
        let mut must_be_request = false;
        loop {
            match self.greeting().await? {
                Greeting::Request { hosts, length, body, may_switch } => {
                    must_be_request = !may_switch;
                    self.check(&hosts, true)?;
                    self.pass(length as u64).await?;
                    match body {
                        Body::Length(length) => self.pass(length).await?,
                        Body::Chunked => self.pass_chunks().await?,
                    }
                }
                Greeting::Tls { hosts } => break self.check(&hosts, false)?,
                Greeting::Malformed { why, is_http } => {
                    return Err(Stop::Refused { refusal: Refusal::Malformed(why), is_http });
                }
                Greeting::Incomplete => return Ok(()),
                Greeting::Other if must_be_request => {
                    return Err(Stop::Refused {
                        refusal: Refusal::Malformed("the request is malformed"),
                        is_http: true,
                    });
                }
                Greeting::Unclear | Greeting::Other => break,
            }
        }
        Ok(self.pass(u64::MAX).await?)
    }

    /// Reads until it is clear what comes next. `Incomplete` if the client ends before that.
    async fn greeting(&mut self) -> Result<Greeting, Stop> {
        // Silence is fine for any time: the server may be the one to speak.
        if self.held.is_empty() && !self.read_more().await? {
            return Ok(Greeting::Incomplete);
        }
        let unfinished =
            Greeting::Malformed { why: "the greeting was never finished", is_http: false };
        let (mut deadline, mut costly) = (None, 0);
        loop {
            let is_same_line = self.passed > 1
                && !self.held[self.passed..].contains(&b'\n')
                && self.held.len() <= greeting::LONGEST_GREETING;
            let greeting = if is_same_line && deadline.is_none() {
                Greeting::Unclear
            } else {
                costly += usize::from(self.held.len() > CHEAP_TO_JUDGE);
                recognise(&self.held, self.ticket.target.port)
            };
            let goes_on = match greeting {
                Greeting::Unclear | Greeting::Incomplete if costly > MOST_COSTLY_JUDGEMENTS => {
                    return Ok(unfinished);
                }
                Greeting::Unclear => {
                    self.send_up_to(self.held.len()).await?;
                    self.read_more().await?
                }
                Greeting::Incomplete => match timeout_at(
                    *deadline.get_or_insert(Instant::now() + HANDSHAKE_TIME),
                    self.read_more(),
                )
                .await
                {
                    Ok(read) => read?,
                    Err(_) => return Ok(unfinished),
                },
                _ => return Ok(greeting),
            };
            if !goes_on {
                return Ok(greeting);
            }
        }
    }

    async fn send_up_to(&mut self, end: usize) -> io::Result<()> {
        let bytes = &self.held[self.passed.min(end)..end];
        send_all(self.server, bytes).await?;
        self.ticket.sent.update(|sent| sent + bytes.len() as u64);
        self.passed = self.passed.max(end);
        Ok(())
    }

    fn check(&self, hosts: &[Host], is_http: bool) -> Result<(), Stop> {
        match hosts.iter().find(|host| **host != self.ticket.target.host) {
            Some(other) => {
                Err(Stop::Refused { refusal: Refusal::OtherHost(other.to_string()), is_http })
            }
            None => Ok(()),
        }
    }

    async fn pass_chunks(&mut self) -> Result<(), Stop> {
        let ambiguous =
            || Stop::Refused { refusal: Refusal::Malformed(greeting::AMBIGUOUS), is_http: true };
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
            if self.held.len() > LONGEST_CHUNK_LINE {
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
        pump(self.client, self.server, length - held as u64, &self.ticket.sent).await
    }
}
