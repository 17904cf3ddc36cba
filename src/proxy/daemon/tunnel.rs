//! An open tunnel. Replies pass untouched. What the box sends is held back only until it is clear
//! that it is meant for the tunnel's own host.

use std::io;
use std::time::Duration;

use rustix::net::Shutdown;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};

use super::doors::HANDSHAKE_TIME;
use super::gate::Ticket;
use super::greeting::{self, Body, Greeting, recognise};
use super::refusal::Refusal;
use super::splice::{pump, pump_to_end, send_all};
use crate::names::Host;

const READ_SIZE: usize = 4096;
const LONGEST_CHUNK_LINE: usize = 8192;
/// How long bytes like `GE` wait for the rest of a request, on a port that may not carry HTTP.
const UNCLEAR_TIME: Duration = Duration::from_millis(250);

/// `early` is what the client sent before it was answered.
pub async fn run(ticket: &Ticket, client: TcpStream, early: Vec<u8>, server: TcpStream) {
    let mut upload = Upload { ticket, client: &client, server: &server, held: early };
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
            // A server may stop reading and still have its answer on the way.
            Ok(()) | Err(Stop::Broken) => {
                rustix::net::shutdown(&server, Shutdown::Write).or(Ok(()))
            }
        }
    };
    let receiving = async { pump_to_end(&server, &client, &ticket.received).await.map_err(drop) };
    tokio::select! {
        biased;
        _ = ticket.revocation() => [&client, &server].into_iter().for_each(reset_on_close),
        _ = async { tokio::try_join!(sending, receiving) } => {}
    }
}

/// With nothing to check: both ends are on this machine.
pub async fn run_unchecked(ticket: &Ticket, inside: &TcpStream, outside: &TcpStream) {
    let _ = tokio::join!(
        pump_to_end(inside, outside, &ticket.sent),
        pump_to_end(outside, inside, &ticket.received)
    );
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
    /// Read, and not yet passed on.
    held: Vec<u8>,
}

impl Upload<'_> {
    async fn run(&mut self) -> Result<(), Stop> {
        loop {
            match self.greeting().await? {
                Greeting::Request { hosts, length, body } => {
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
        let began = Instant::now();
        loop {
            let greeting = recognise(&self.held);
            let gives_way = greeting == Greeting::Unclear && self.ticket.target.port != 80;
            if !matches!(greeting, Greeting::Incomplete | Greeting::Unclear) {
                return Ok(greeting);
            }
            match timeout_at(
                began + if gives_way { UNCLEAR_TIME } else { HANDSHAKE_TIME },
                self.read_more(),
            )
            .await
            {
                Ok(Ok(true)) => {}
                Ok(ended) => return Ok(ended.map(|_| greeting)?),
                Err(_) if gives_way => return Ok(greeting),
                Err(_) => {
                    return Ok(Greeting::Malformed {
                        why: "the greeting was never finished",
                        is_http: false,
                    });
                }
            }
        }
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
        send_all(self.server, &self.held[..held]).await?;
        self.held = self.held.split_off(held);
        self.ticket.sent.update(|sent| sent + held as u64);
        pump(self.client, self.server, length - held as u64, &self.ticket.sent).await
    }
}
