//! Just enough of a Wayland compositor to offer a security context.
//!
//! It answers curl too, with "unconfined" on its own socket and "confined" on a context's.

use std::io::{IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};

use super::{Server, UnixServer};

const DISPLAY: u32 = 1;

#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    Plain,
    Confining,
    /// It offers the protocol, and answers a commit with an error.
    Refusing,
}

#[derive(Default)]
pub struct Context {
    /// The engine, the app and the instance.
    pub labels: Vec<String>,
    /// The listener, and the descriptor that hangs up when the box has gone.
    pub fds: Vec<OwnedFd>,
    server: Option<UnixServer>,
}

pub struct Compositor {
    pub context: Arc<Mutex<Context>>,
    _server: UnixServer,
}

impl Compositor {
    pub fn start(path: PathBuf, manner: Manner) -> Self {
        let context = Arc::<Mutex<Context>>::default();
        let shared = context.clone();
        let _server =
            UnixServer::on(UnixServer::bind(path), move |client| serve(&client, manner, &shared));
        Self { context, _server }
    }
}

fn number(bytes: &[u8]) -> u32 {
    u32::from_ne_bytes(*bytes.first_chunk().unwrap())
}

fn string(text: &str) -> Vec<u8> {
    let mut bytes = [&(text.len() as u32 + 1).to_ne_bytes(), text.as_bytes(), &[0]].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn serve(mut client: &UnixStream, manner: Manner, context: &Mutex<Context>) {
    let (mut unread, mut fds) = (Vec::new(), Vec::new());
    let (mut registry, mut manager, mut made) = (0, 0, 0);
    while receive(client, &mut unread, &mut fds) {
        if unread.starts_with(b"GET ") {
            return drop(client.write_all(&Server::response(
                "200 OK",
                "text/plain",
                "unconfined\n",
            )));
        }
        while let Some(length) = unread
            .get(4..8)
            .map(|word| number(word) as usize >> 16)
            .filter(|length| *length <= unread.len())
        {
            let message: Vec<u8> = unread.drain(..length).collect();
            let (object, opcode, body) =
                (number(&message), number(&message[4..]) & 0xffff, &message[8..]);
            let mut event = |object: u32, parts: &[&[u8]]| {
                let (body, head) = (parts.concat(), (parts.concat().len() as u32 + 8) << 16);
                let _ = client
                    .write_all(&[&object.to_ne_bytes()[..], &head.to_ne_bytes(), &body].concat());
            };
            let (mut context, one) = (context.lock().unwrap(), 1u32.to_ne_bytes());
            match (object, opcode) {
                (DISPLAY, 0) => event(number(body), &[&one]),
                (DISPLAY, _) => {
                    registry = number(body);
                    let name = if manner == Manner::Plain {
                        "wl_shm"
                    } else {
                        "wp_security_context_manager_v1"
                    };
                    event(registry, &[&one, &string(name), &one]);
                }
                _ if object == registry => manager = number(&body[body.len() - 4..]),
                (_, 1) if object == manager => {
                    made = number(body);
                    *context = Context { fds: std::mem::take(&mut fds), ..Context::default() };
                }
                (_, 1..=3) if object == made => context
                    .labels
                    .push(String::from_utf8_lossy(&body[4..3 + number(body) as usize]).into()),
                (_, 4) if manner == Manner::Refusing => {
                    return event(DISPLAY, &[&made.to_ne_bytes(), &one, &string("not today")]);
                }
                (_, 4) => {
                    context.server =
                        Some(UnixServer::saying(context.fds.remove(0).into(), "confined"))
                }
                _ => panic!("request {opcode} to object {object}"),
            }
        }
    }
}

fn receive(client: &UnixStream, unread: &mut Vec<u8>, fds: &mut Vec<OwnedFd>) -> bool {
    let (mut bytes, mut space) =
        ([0; 4096], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::net::recvmsg(
        client,
        &mut [IoSliceMut::new(&mut bytes)],
        &mut control,
        RecvFlags::CMSG_CLOEXEC,
    );
    let length = received.map_or(0, |received| received.bytes);
    unread.extend(&bytes[..length]);
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            fds.extend(rights);
        }
    }
    length > 0
}
