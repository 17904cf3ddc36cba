//! A value in a memory file that nobody can change.

use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, fstat, memfd_create};
use rustix::io::Errno;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Fd;

const SEALS: SealFlags = SealFlags::WRITE.union(SealFlags::GROW).union(SealFlags::SHRINK);

/// In a message it travels as a descriptor. So a process that may not make memory files, such as the
/// daemon, can read one and pass it on, but can neither alter nor forge one.
#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent, bound = "")]
pub struct Sealed<T> {
    fd: Fd,
    #[serde(skip)]
    value: PhantomData<T>,
}

impl<T> Clone for Sealed<T> {
    fn clone(&self) -> Self {
        Self { fd: self.fd.clone(), value: PhantomData }
    }
}

impl<T: Serialize + DeserializeOwned> Sealed<T> {
    pub fn new(value: &T) -> io::Result<Self> {
        let sealed = Self::empty()?;
        sealed.fill(value)?;
        Ok(sealed)
    }

    /// For a child process to [`fill`](Self::fill), so that this one never holds the value.
    pub fn empty() -> io::Result<Self> {
        let fd = memfd_create("appbox", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        Ok(Self { fd: Fd::new(fd), value: PhantomData })
    }

    pub fn fill(&self, value: &T) -> io::Result<()> {
        self.file()?.write_all_at(&serde_json::to_vec(value)?, 0)?;
        Ok(fcntl_add_seals(&self.fd, SEALS)?)
    }

    /// Refuses a file that is not sealed. The error never quotes the contents, which may be secret.
    pub fn read(&self) -> io::Result<T> {
        if !fcntl_get_seals(&self.fd)?.contains(SEALS) {
            return Err(Errno::PERM.into());
        }
        let mut bytes = vec![0; fstat(&self.fd)?.st_size as usize];
        self.file()?.read_exact_at(&mut bytes, 0)?;
        serde_json::from_slice(&bytes).map_err(|_| io::ErrorKind::InvalidData.into())
    }

    fn file(&self) -> io::Result<File> {
        self.fd.try_clone().map(File::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_cannot_be_changed_and_an_unsealed_file_does_not_pass_for_one() {
        let sealed = Sealed::new(&1).unwrap();
        assert!(sealed.fill(&2).is_err());
        assert!(sealed.file().unwrap().set_len(0).is_err());
        assert_eq!(sealed.read().unwrap(), 1);

        let unsealed = Sealed::<u8>::empty().unwrap();
        unsealed.file().unwrap().write_all_at(b"1", 0).unwrap();
        assert_eq!(unsealed.read().unwrap_err().kind(), io::ErrorKind::PermissionDenied);
    }
}
