//! For `#[serde(with = "bytes")]` on paths, arguments and file contents, which need not be UTF-8.
//!
//! Each becomes a string if it is UTF-8, and a list of numbers otherwise.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub fn serialize<T: Bytes, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
    value.clone().into_wire().serialize(serializer)
}

pub fn deserialize<'de, T: Bytes, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::Wire::deserialize(deserializer).map(T::from_wire)
}

/// A string of bytes, or a list or pair of them.
pub trait Bytes: Clone {
    type Wire: Serialize + DeserializeOwned;

    fn into_wire(self) -> Self::Wire;
    fn from_wire(wire: Self::Wire) -> Self;
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum TextOrNumbers {
    Text(String),
    Numbers(Vec<u8>),
}

impl Bytes for Vec<u8> {
    type Wire = TextOrNumbers;

    fn into_wire(self) -> TextOrNumbers {
        match String::from_utf8(self) {
            Ok(text) => TextOrNumbers::Text(text),
            Err(error) => TextOrNumbers::Numbers(error.into_bytes()),
        }
    }

    fn from_wire(wire: TextOrNumbers) -> Self {
        match wire {
            TextOrNumbers::Text(text) => text.into_bytes(),
            TextOrNumbers::Numbers(bytes) => bytes,
        }
    }
}

impl Bytes for OsString {
    type Wire = TextOrNumbers;

    fn into_wire(self) -> TextOrNumbers {
        self.into_vec().into_wire()
    }

    fn from_wire(wire: TextOrNumbers) -> Self {
        Self::from_vec(Vec::from_wire(wire))
    }
}

impl Bytes for PathBuf {
    type Wire = TextOrNumbers;

    fn into_wire(self) -> TextOrNumbers {
        self.into_os_string().into_wire()
    }

    fn from_wire(wire: TextOrNumbers) -> Self {
        OsString::from_wire(wire).into()
    }
}

impl<T: Bytes> Bytes for Vec<T> {
    type Wire = Vec<T::Wire>;

    fn into_wire(self) -> Self::Wire {
        self.into_iter().map(T::into_wire).collect()
    }

    fn from_wire(wire: Self::Wire) -> Self {
        wire.into_iter().map(T::from_wire).collect()
    }
}

impl<A: Bytes, B: Bytes> Bytes for (A, B) {
    type Wire = (A::Wire, B::Wire);

    fn into_wire(self) -> Self::Wire {
        (self.0.into_wire(), self.1.into_wire())
    }

    fn from_wire((a, b): Self::Wire) -> Self {
        (A::from_wire(a), B::from_wire(b))
    }
}
