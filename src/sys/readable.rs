//! Waiting on tokio's reactor for a descriptor that tokio has no type for.

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub struct Readable<T: AsFd>(AsyncFd<Fixed<T>>);

/// Never lent out mutably, so its descriptor cannot be swapped.
struct Fixed<T>(T);

impl<T: AsFd> AsRawFd for Fixed<T> {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }
}

impl<T: AsFd> Readable<T> {
    /// Makes `inner` non-blocking.
    pub fn new(inner: T) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&inner, true)?;
        // SAFETY: `AsFd` promises an open descriptor while `inner` is borrowed, and the `AsyncFd`
        // owns `inner` and only ever lends it out shared.
        Ok(Self(unsafe { AsyncFd::register_with_interest(Fixed(inner), Interest::READABLE) }?))
    }

    pub fn get(&self) -> &T {
        &self.0.get_ref().0
    }

    pub async fn ready(&self) -> io::Result<()> {
        self.0.readable().await.map(drop)
    }

    /// Repeats `read`, when there is reason to, until it no longer fails with `WouldBlock`.
    pub async fn read<R>(&self, mut read: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        self.0.async_io(Interest::READABLE, |inner| read(&inner.0)).await
    }
}
