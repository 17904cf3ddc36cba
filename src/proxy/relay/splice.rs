//! Moving bytes from one socket to another without copying them.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;

use rustix::pipe::{PipeFlags, SpliceFlags, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;

const PIPE_SIZE: usize = 1 << 20;
/// Pipes count against a quota of 64 MiB for all of a user's programs. So a tunnel borrows one
/// only while it has bytes in flight, and copies when there is none left.
const MAX_PIPES: usize = 16;
const MAX_SPARE_PIPES: usize = 4;
const COPY_SIZE: usize = 16 << 10;

thread_local! {
    static SPARE: RefCell<Vec<(OwnedFd, OwnedFd)>> = const { RefCell::new(Vec::new()) };
    static PIPES_IN_USE: Cell<usize> = const { Cell::new(0) };
}

struct Pipe {
    ends: Option<(OwnedFd, OwnedFd)>,
    held: usize,
}

impl Pipe {
    fn borrow() -> Option<Self> {
        let make = || {
            let ends = rustix::pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
            let _ = rustix::pipe::fcntl_setpipe_size(&ends.0, PIPE_SIZE);
            Some(ends)
        };
        if PIPES_IN_USE.get() >= MAX_PIPES {
            return None;
        }
        let ends = SPARE.with_borrow_mut(Vec::pop).or_else(make)?;
        PIPES_IN_USE.set(PIPES_IN_USE.get() + 1);
        Some(Self { ends: Some(ends), held: 0 })
    }

    async fn carry(&mut self, from: &TcpStream, to: &TcpStream, most: usize) -> io::Result<usize> {
        let Some((out, into)) = &self.ends else { return Ok(0) };
        let flags = SpliceFlags::MOVE | SpliceFlags::NONBLOCK;
        let taken =
            from.try_io(Interest::READABLE, || Ok(splice(from, None, into, None, most, flags)?))?;
        self.held = taken;
        while self.held > 0 {
            let held = self.held;
            self.held -= to
                .async_io(Interest::WRITABLE, || Ok(splice(out, None, to, None, held, flags)?))
                .await?;
        }
        Ok(taken)
    }
}

impl Drop for Pipe {
    /// One that still holds bytes must never serve another tunnel.
    fn drop(&mut self) {
        PIPES_IN_USE.set(PIPES_IN_USE.get() - 1);
        let reusable = self.ends.take().filter(|_| self.held == 0);
        SPARE.with_borrow_mut(|spare| {
            spare.extend(reusable.filter(|_| spare.len() < MAX_SPARE_PIPES))
        });
    }
}

/// Moves `length` bytes, or fewer if `from` ends first.
pub async fn pump(
    from: &TcpStream,
    to: &TcpStream,
    mut length: u64,
    counter: &Cell<u64>,
) -> io::Result<()> {
    while length > 0 {
        from.readable().await?;
        let most = length.min(PIPE_SIZE as u64) as usize;
        let moved = match Pipe::borrow() {
            Some(mut pipe) => pipe.carry(from, to, most).await,
            None => copy(from, to, most).await,
        };
        match moved {
            Ok(0) => break,
            Ok(moved) => {
                counter.update(|count| count + moved as u64);
                length -= moved as u64;
                if moved >= COPY_SIZE {
                    // A fast stream would otherwise keep the one thread to itself.
                    tokio::task::yield_now().await;
                }
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

async fn copy(from: &TcpStream, to: &TcpStream, most: usize) -> io::Result<usize> {
    let mut buffer = vec![0; most.min(COPY_SIZE)];
    let length = from.try_read(&mut buffer)?;
    send_all(to, &buffer[..length]).await.map(|()| length)
}

/// As `write_all`, on a socket that the other direction is reading.
pub async fn send_all(to: &TcpStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        let write = || Ok(rustix::net::send(to, bytes, rustix::net::SendFlags::NOSIGNAL)?);
        bytes = &bytes[to.async_io(Interest::WRITABLE, write).await?..];
    }
    Ok(())
}
