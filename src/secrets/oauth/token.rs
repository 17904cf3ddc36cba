//! One token of a login, and what a box holds in its place.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use crate::manifest::TokenKind;
use crate::secrets::Value;

const MAX_TOKEN_BYTES: usize = 16 << 10;
/// With less, a JWT's header and payload are as good as all of it.
const MIN_SIGNATURE_BYTES: usize = 16;
/// Apps store placeholders, so this order must never change.
const KINDS: [TokenKind; 4] =
    [TokenKind::Access, TokenKind::Refresh, TokenKind::Id, TokenKind::ApiKey];
/// They are apart from those of keys, whose stored placeholders a new entry would change.
const PREFIXES: &str = include_str!("../../../share/token-prefixes.txt");

#[derive(Clone, Serialize, Deserialize)]
pub struct Token {
    pub value: Value,
    /// How many of its kind the login has had before it.
    pub serial: u64,
}

/// The end of a placeholder. Before it comes the public start of the real token.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Placeholder {
    /// The id of its token set.
    pub set: u128,
    pub kind: TokenKind,
    pub serial: u64,
}

impl Token {
    /// `None` if no request could carry `text`.
    pub fn new(text: &str) -> Option<Self> {
        let is_fit = (1..=MAX_TOKEN_BYTES).contains(&text.len())
            && text.bytes().all(|byte| byte.is_ascii_graphic());
        is_fit.then(|| Self { value: Value(text.into()), serial: 0 })
    }

    /// The start that apps read, and the secret rest. Of a JWT, only the signature is secret.
    pub fn split(&self, kind: TokenKind) -> (&str, &str) {
        let text = self.value.expose();
        let jwt = signed_part(text).filter(|_| matches!(kind, TokenKind::Access | TokenKind::Id));
        let prefix = self.value.prefix_among(PREFIXES).len().max(self.value.public_prefix().len());
        text.split_at(jwt.map_or(prefix, |signed| signed.len() + 1))
    }
}

/// The header and payload, if `text` is a signed JWT.
fn signed_part(text: &str) -> Option<&str> {
    let (signed, signature) = text.rsplit_once('.')?;
    let (header, payload) = signed.split_once('.')?;
    let is_object = |part: &str| {
        let bytes = URL_SAFE_NO_PAD.decode(part.trim_end_matches('=')).unwrap_or_default();
        serde_json::from_slice::<serde_json::Value>(&bytes).is_ok_and(|it| it.is_object())
    };
    (signature.len() >= MIN_SIGNATURE_BYTES && is_object(header) && is_object(payload))
        .then_some(signed)
}

impl Placeholder {
    /// It is a multiple of four, so that it decodes as a signature does.
    const BYTES: usize = 56;

    pub fn at_end_of(text: &str) -> Option<Self> {
        let end = text.get(text.len().checked_sub(Self::BYTES)?..)?;
        let digits = end.strip_prefix("appbox")?;
        let placeholder = Self {
            set: u128::from_str_radix(digits.get(..32)?, 16).ok()?,
            kind: *KINDS.get(digits.get(32..34)?.parse::<usize>().ok()?)?,
            serial: u64::from_str_radix(digits.get(34..)?, 16).ok()?,
        };
        (placeholder.to_string() == end).then_some(placeholder)
    }
}

impl fmt::Display for Placeholder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = KINDS.iter().position(|kind| *kind == self.kind).unwrap_or_default();
        write!(f, "appbox{:032x}{kind:02}{:016x}", self.set, self.serial)
    }
}
