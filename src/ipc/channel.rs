//! Typed messages, with descriptors attached, over a Unix packet socket.

use super::fd::{Fd, decode, encode};
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::MemfdFlags;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The kernel's own limit for one message.
const MAX_DESCRIPTORS: usize = 253;
const CONTROL_SPACE: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));

#[derive(Debug)]
pub struct Channel(OwnedFd);

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        let (a, b) = rustix::net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        Ok((Self(a), Self(b)))
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.send_with(message, &[])
    }

    /// `unnamed` are descriptors that no field of the message names. Messages that another release
    /// may have to read carry theirs this way.
    pub fn send_with(
        &self,
        message: &impl Serialize,
        unnamed: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        let (bytes, named) = encode(message)?;
        let fds: Vec<_> = named.iter().map(AsFd::as_fd).chain(unnamed.iter().copied()).collect();
        let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(&fds)) {
            return Err(Errno::TOOMANYREFS.into());
        }
        let data = [IoSlice::new(&bytes)];
        retry_on_intr(|| rustix::net::sendmsg(self, &data, &mut control, SendFlags::NOSIGNAL))?;
        Ok(())
    }

    /// Sends a message that may be larger than a packet, as a command line can be. Its bytes go in
    /// a memory file, which is the last descriptor.
    pub fn send_bulky(
        &self,
        message: &impl Serialize,
        unnamed: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        let (bytes, named) = encode(message)?;
        let file = File::from(rustix::fs::memfd_create("message", MemfdFlags::CLOEXEC)?);
        file.write_all_at(&bytes, 0)?;
        let named: Vec<_> = named.iter().map(AsFd::as_fd).collect();
        self.send_with(&bytes.len(), &[&named, unnamed, &[file.as_fd()]].concat())
    }

    pub fn receive_bulky<T: DeserializeOwned>(&self) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
        let Some((length, mut fds)) = self.receive()? else { return Ok(None) };
        let mut bytes = vec![0; length];
        File::from(fds.pop().ok_or(Errno::BADMSG)?).read_exact_at(&mut bytes, 0)?;
        decode(&bytes, fds).map(Some)
    }

    /// Receives one descriptor from a program that does not use our messages.
    pub fn receive_descriptor(&self) -> io::Result<OwnedFd> {
        Ok(self.receive_into(&mut [0; 256])?.pop().ok_or(Errno::BADMSG)?)
    }

    /// Returns the next message and its unnamed descriptors, or `None` once the other side has gone.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
        let peek = RecvFlags::PEEK | RecvFlags::TRUNC;
        let length = loop {
            match rustix::net::recv(self, &mut [0u8; 0][..], peek) {
                // A reset only means that our last message went unread; theirs may still be queued.
                Err(Errno::INTR | Errno::CONNRESET) => {}
                result => break result?.1,
            }
        };
        if length == 0 {
            return Ok(None);
        }

        let mut bytes = vec![0; length];
        let fds = self.receive_into(&mut bytes)?;
        decode(&bytes, fds).map(Some)
    }

    fn receive_into(&self, bytes: &mut [u8]) -> io::Result<Vec<OwnedFd>> {
        let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = loop {
            let data = &mut [IoSliceMut::new(bytes)];
            match rustix::net::recvmsg(self, data, &mut control, RecvFlags::CMSG_CLOEXEC) {
                Err(Errno::INTR | Errno::CONNRESET) => {}
                result => break result?,
            }
        };
        let mut fds = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                fds.extend(rights);
            }
        }
        if received.flags.contains(ReturnFlags::CTRUNC) {
            return Err(Errno::MFILE.into());
        }
        Ok(fds)
    }
}

pub fn packet_socket() -> rustix::io::Result<OwnedFd> {
    rustix::net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
}

pub fn listen(path: &Path, backlog: usize) -> io::Result<OwnedFd> {
    let socket = packet_socket()?;
    rustix::net::bind(&socket, &SocketAddrUnix::new(path)?)?;
    Ok(rustix::net::listen(&socket, backlog as i32).map(|()| socket)?)
}

pub fn connect(path: &Path) -> io::Result<Channel> {
    let socket = packet_socket()?;
    Ok(rustix::net::connect(&socket, &SocketAddrUnix::new(path)?).map(|()| Channel(socket))?)
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self(socket)
    }
}

impl TryFrom<Fd> for Channel {
    type Error = io::Error;

    fn try_from(socket: Fd) -> io::Result<Self> {
        socket.into_owned().map(Self)
    }
}

impl From<Channel> for OwnedFd {
    fn from(channel: Channel) -> Self {
        channel.0
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
