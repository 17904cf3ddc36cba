//! What git in a box asks of the broker, and how. Each message is a line of JSON.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};
use crate::plan::GIT_SOCKET;

/// The names of about 100,000 refs.
pub(super) const MAX_REQUEST_BYTES: u64 = 16 << 20;

/// It is set for a fetch that only looks ahead for a pull.
pub const LOOKS_AHEAD: &str = "APPBOX_GIT_LOOKS_AHEAD";

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// With `comes_again`, the next such request can have the same answer.
    List {
        remote: String,
        comes_again: bool,
    },
    /// Each of `wanted` is an object, and its name in the list.
    Fetch {
        remote: String,
        wanted: Vec<(String, String)>,
    },
    Push {
        remote: String,
        updates: Vec<PushedRef>,
        is_dry: bool,
    },
    Sign {
        payload: Vec<u8>,
    },
}

#[derive(Serialize, Deserialize)]
pub struct PushedRef {
    /// `None` for a deletion.
    pub object: Option<String>,
    pub target: String,
    pub is_forced: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Answer {
    /// For the git that asked: lines of its remote helpers' protocol, or a signature.
    pub output: String,
    /// For whoever ran that git.
    pub messages: String,
}

pub(super) fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.write_all(&[serde_json::to_vec(message)?, vec![b'\n']].concat())
}

pub(super) fn receive<T: DeserializeOwned>(stream: &UnixStream, limit: u64) -> io::Result<T> {
    let mut line = Vec::new();
    BufReader::new(stream.take(limit)).read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}

/// Inside a box. While one is open, the broker leaves the box's remote-tracking refs alone.
pub struct Connection(UnixStream);

impl Connection {
    pub fn open() -> Result<Self> {
        let stream = UnixStream::connect(GIT_SOCKET);
        stream.map(Self).map_err(|_| Error::new("appbox cannot fetch, push or sign from here"))
    }

    pub fn ask(&self, request: &Request) -> Result<Answer> {
        let answer = send(&self.0, request).and_then(|()| receive(&self.0, u64::MAX));
        answer.context("appbox did not take the request, which may have been too large")?
    }
}
