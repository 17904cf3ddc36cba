//! For `#[serde(with = "file_content")]` on what may be large, such as a bundle of certificates.
//!
//! A large value travels beside its message in a memory file, since JSON would copy it many times.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::Fd;
use super::bytes::{Bytes, TextOrNumbers};

const MAX_INLINE_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Wire {
    Inline(TextOrNumbers),
    Beside(Fd),
}

pub fn serialize<S: Serializer>(content: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    let wire = if content.len() <= MAX_INLINE_BYTES {
        Wire::Inline(content.to_vec().into_wire())
    } else {
        Wire::Beside(write(content).map_err(ser::Error::custom)?)
    };
    wire.serialize(serializer)
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    match Wire::deserialize(deserializer)? {
        Wire::Inline(content) => Ok(Vec::from_wire(content)),
        Wire::Beside(file) => read(file).map_err(de::Error::custom),
    }
}

fn write(content: &[u8]) -> io::Result<Fd> {
    let file = File::from(memfd_create("content", MemfdFlags::CLOEXEC)?);
    file.write_all_at(content, 0)?;
    Ok(Fd::new(file))
}

fn read(file: Fd) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    File::from(file.into_owned()?).read_to_end(&mut content)?;
    Ok(content)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ipc::channel::Channel;

    #[derive(Serialize, Deserialize)]
    struct Message(#[serde(with = "super")] Vec<u8>);

    #[test]
    fn content_of_any_size_arrives_whole() {
        let (sender, receiver) = Channel::pair().unwrap();
        for length in [0, MAX_INLINE_BYTES, MAX_INLINE_BYTES + 1, 4 << 20] {
            let content: Vec<u8> = (0..length).map(|at| (at % 251) as u8).collect();
            sender.send_bulky(&Message(content.clone()), &[]).unwrap();
            let (Message(received), _) = receiver.receive_bulky().unwrap().unwrap();
            assert!(received == content, "{length} bytes");
        }
    }
}
