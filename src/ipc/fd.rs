//! Descriptors as named fields of a message.
//!
//! The kernel carries descriptors in a list beside a message's bytes. In the bytes, an [`Fd`] is its
//! position in that list. serde has no way to pass the list along, so it is kept per thread.

use std::cell::RefCell;
use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

thread_local! {
    static OUTGOING: RefCell<Vec<Fd>> = const { RefCell::new(Vec::new()) };
    static INCOMING: RefCell<Vec<Option<OwnedFd>>> = const { RefCell::new(Vec::new()) };
}

/// A descriptor that can be sent in a message. It is closed when the last clone is dropped.
#[derive(Debug, Clone)]
pub struct Fd(Arc<OwnedFd>);

impl Fd {
    pub fn new(owner: impl Into<OwnedFd>) -> Self {
        Self(Arc::new(owner.into()))
    }

    pub fn duplicate(fd: impl AsFd) -> io::Result<Self> {
        fd.as_fd().try_clone_to_owned().map(Self::new)
    }

    pub fn into_owned(self) -> io::Result<OwnedFd> {
        Arc::try_unwrap(self.0).or_else(|shared| shared.try_clone())
    }
}

/// Returns the bytes of `message`, and the descriptors in its fields.
pub fn encode(message: &impl Serialize) -> io::Result<(Vec<u8>, Vec<Fd>)> {
    let bytes = serde_json::to_vec(message);
    let fds = OUTGOING.take();
    Ok((bytes?, fds))
}

/// Returns the message, and those of `fds` that none of its fields names.
pub fn decode<T: DeserializeOwned>(
    bytes: &[u8],
    fds: Vec<OwnedFd>,
) -> io::Result<(T, Vec<OwnedFd>)> {
    INCOMING.set(fds.into_iter().map(Some).collect());
    let message = serde_json::from_slice(bytes);
    let unnamed = INCOMING.take().into_iter().flatten().collect();
    Ok((message?, unnamed))
}

impl Serialize for Fd {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let position = OUTGOING.with_borrow_mut(|fds| {
            fds.push(self.clone());
            fds.len() - 1
        });
        position.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Fd {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let position = usize::deserialize(deserializer)?;
        let fd = INCOMING.with_borrow_mut(|fds| fds.get_mut(position)?.take());
        fd.map(Self::new).ok_or(D::Error::custom("the message names a descriptor that it lacks"))
    }
}

impl Deref for Fd {
    type Target = OwnedFd;

    fn deref(&self) -> &OwnedFd {
        &self.0
    }
}

impl AsFd for Fd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn a_field_gets_the_descriptor_that_it_names_and_only_once() {
        let open = || OwnedFd::from(std::fs::File::open("/dev/null").unwrap());
        let fds = vec![open(), open(), open()];
        let numbers: Vec<i32> = fds.iter().map(AsRawFd::as_raw_fd).collect();
        let ((first, second), unnamed) = decode::<(Fd, Fd)>(b"[2,0]", fds).unwrap();
        assert_eq!([second.as_raw_fd(), unnamed[0].as_raw_fd(), first.as_raw_fd()], numbers[..]);

        assert!(decode::<(Fd, Fd)>(b"[0,0]", vec![open(), open()]).is_err());
        assert!(decode::<Fd>(b"1", vec![open()]).is_err());
    }
}
