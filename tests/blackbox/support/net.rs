//! Sockets that were opened inside a box, for tests to speak on from outside.

use std::io::{IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU16, Ordering};

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};

use super::{Run, Running, TIMEOUT, Text, World};

pub struct Inside {
    pub running: Running,
    /// If the launch went through `probe name-server`.
    pub name_server: Option<UdpSocket>,
    channel: UnixStream,
    proxy_port: u16,
}

impl Inside {
    /// A one-shot box.
    pub fn exec(world: &World, flags: &[&str]) -> Self {
        Self::start(world, world.boxed(flags, Self::SCRIPT))
    }

    /// An app from [`World::install`].
    pub fn app(world: &World, name: &str) -> Self {
        Self::start(world, world.run(name, Self::SCRIPT))
    }

    pub const SCRIPT: &str = "echo ${HTTP_PROXY##*:}; exec ./probe sockets";

    pub fn start(world: &World, mut launch: std::process::Command) -> Self {
        world.probe();
        let (channel, theirs) = UnixStream::pair().unwrap();
        channel.set_read_timeout(Some(TIMEOUT)).unwrap();
        let mut running = launch.stdin(OwnedFd::from(theirs)).start();
        let proxy_port = running.expect("\n").parse().unwrap_or(0);
        let mut inside = Self { running, name_server: None, channel, proxy_port };
        while let Ok(socket) =
            inside.answer().inspect_err(|said| assert_eq!(said, "ready")).map(UdpSocket::from)
        {
            socket.set_read_timeout(Some(TIMEOUT)).unwrap();
            inside.name_server = Some(socket);
        }
        inside
    }

    fn answer(&self) -> Result<OwnedFd, String> {
        let (mut text, mut space) =
            ([0; 100], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        // The kernel does not restart a read that has a timeout, even after another test's SIGCHLD.
        let received = rustix::io::retry_on_intr(|| {
            let data = &mut [IoSliceMut::new(&mut text)];
            rustix::net::recvmsg(&self.channel, data, &mut control, RecvFlags::CMSG_CLOEXEC)
        });
        let text = String::from_utf8_lossy(&text[..received.unwrap().bytes]).into_owned();
        match control.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(mut fds)) => Ok(fds.next().unwrap()),
            _ => Err(text),
        }
    }

    /// As a program that ignores the proxy variables does.
    pub fn connect(&self, host: &str, port: u16) -> Result<TcpStream, String> {
        (&self.channel).write_all(format!("connect {host} {port}\n").as_bytes()).unwrap();
        self.answer().map(TcpStream::from).inspect(|stream| {
            stream.set_read_timeout(Some(TIMEOUT)).unwrap();
            stream.set_nodelay(true).unwrap();
        })
    }

    pub fn listen(&self, address: &str, port: u16) -> Result<TcpListener, String> {
        (&self.channel).write_all(format!("listen {address} {port}\n").as_bytes()).unwrap();
        self.answer().map(TcpListener::from)
    }

    pub fn proxy(&self) -> TcpStream {
        self.connect("127.0.0.1", self.proxy_port).unwrap()
    }

    /// The head of the reply to a `CONNECT`, and the connection.
    pub fn ask_for_tunnel(&self, target: &str) -> (String, TcpStream) {
        let mut stream = self.proxy();
        (stream.send(format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n")).head(), stream)
    }

    #[track_caller]
    pub fn tunnel(&self, target: &str) -> TcpStream {
        let (head, stream) = self.ask_for_tunnel(target);
        head.has("HTTP/1.1 200");
        stream
    }

    /// The status of the reply to a `CONNECT`.
    pub fn verdict(&self, target: &str) -> u16 {
        self.ask_for_tunnel(target).0[9..12].parse().unwrap()
    }

    /// Ends the box, so that its log is complete.
    pub fn finish(mut self) -> super::Outcome {
        drop(self.channel);
        self.running.finish()
    }
}

/// Speaking on a connection, in plain steps.
pub trait Wire: Read + Write {
    fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.write_all(bytes.as_ref()).and_then(|()| self.flush()).unwrap();
        self
    }

    #[track_caller]
    fn take_bytes(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.read_exact(&mut bytes).unwrap();
        bytes
    }

    /// Reads through `end`, or as far as there is anything.
    fn through(&mut self, end: &str) -> String {
        let (mut bytes, mut byte) = (Vec::new(), [0]);
        while !bytes.ends_with(end.as_bytes()) && self.read_exact(&mut byte).is_ok() {
            bytes.push(byte[0]);
        }
        String::from_utf8_lossy(&bytes).into()
    }

    fn head(&mut self) -> String {
        self.through("\r\n\r\n")
    }

    /// A head, and the body whose length that gives.
    fn message(&mut self) -> String {
        let head = self.head();
        let length = head
            .to_lowercase()
            .split_once("\ncontent-length: ")
            .map(|(_, rest)| rest.lines().next().unwrap().parse().unwrap());
        head + &String::from_utf8_lossy(&self.take_bytes(length.unwrap_or(0)))
    }

    /// All until the other side closes or resets the connection.
    #[track_caller]
    fn rest(&mut self) -> String {
        let mut bytes = Vec::new();
        if let Err(error) = self.read_to_end(&mut bytes) {
            assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock, "the connection stays open");
        }
        String::from_utf8_lossy(&bytes).into()
    }

    /// On a connection to an echo server.
    #[track_caller]
    fn assert_echoes(&mut self) {
        assert_eq!(self.send("ping\n").through("\n"), "ping\n");
    }
}

impl<T: Read + Write + ?Sized> Wire for T {}

/// Below the ephemeral range, where no other socket takes it by chance.
pub fn unused_port() -> u16 {
    static GIVEN: AtomicU16 = AtomicU16::new(0);
    let first = 20_000 + (std::process::id() % 10_000) as u16;
    std::iter::repeat_with(|| first + GIVEN.fetch_add(1, Ordering::Relaxed))
        .find(|&port| TcpListener::bind(("0.0.0.0", port)).is_ok())
        .unwrap()
}
