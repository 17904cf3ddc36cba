//! A secret's real value.

use serde::{Deserialize, Serialize};

use crate::credentials::KEY_PREFIXES;
use crate::error::{Error, Result};
use crate::text::list_entries;

/// A shorter value turns up in other text by chance.
const MIN_TRACEABLE_BYTES: usize = 8;

/// It has no `Debug` or `Display`, so it cannot end up in a message.
#[derive(Clone, Serialize, Deserialize)]
pub struct Value(pub(super) String);

impl Value {
    pub const MAX_BYTES: u64 = 64 << 10;

    /// As a person or a program writes it: with a BOM, perhaps, and a line break.
    pub fn from_text(bytes: Vec<u8>) -> Result<Self> {
        if bytes.len() as u64 > Self::MAX_BYTES {
            return Err(Error::new("the value is longer than 64 KiB"));
        }
        let text = crate::manifest::Source::decode(String::new(), &bytes)
            .map_err(|_| Error::new("the value is not text"))?
            .text;
        match text.trim_ascii() {
            "" => Err(Error::new("the value is empty")),
            value => Ok(Self(value.into())),
        }
    }

    pub fn is_traceable(&self) -> bool {
        self.0.len() >= MIN_TRACEABLE_BYTES
    }

    /// The start by which apps tell kinds of key apart, if it is a known one.
    pub fn public_prefix(&self) -> &'static str {
        self.prefix_among(KEY_PREFIXES)
    }

    /// The longest entry of `list` that it starts with.
    pub(super) fn prefix_among(&self, list: &'static str) -> &'static str {
        let fits = |prefix: &&str| self.0.len() > 2 * prefix.len() && self.0.starts_with(prefix);
        list_entries(list).filter(fits).max_by_key(|prefix| prefix.len()).unwrap_or_default()
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}
