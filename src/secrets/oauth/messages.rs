//! What is said at a token endpoint: the app's request, and the server's reply.
//!
//! Both are parsed and written anew. So a server reads what was judged, and an app gets only what
//! is known to be harmless. No error here quotes either.

use std::collections::BTreeMap;
use std::io::Read;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::token::Token;
use crate::credentials::WITHHELD;
use crate::manifest::TokenKind;

pub const MAX_REPLY_BYTES: usize = 64 << 10;
const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";
/// Any other grant, such as a token exchange, mints a second credential from a login.
const LOGIN_GRANTS: [&str; 2] =
    ["authorization_code", "urn:ietf:params:oauth:grant-type:device_code"];
const STANDARD_MEMBERS: [&str; 3] = ["token_type", "scope", "expires_in"];
/// Where servers say why they refuse, at the top or within `error`.
const ERROR_MEMBERS: [&str; 5] = ["error", "error_description", "code", "type", "message"];
const MAX_WORD_BYTES: usize = 32;

pub type Fields = Map<String, Value>;

#[derive(Clone, Serialize, Deserialize)]
pub struct TokenRequest {
    is_json: bool,
    fields: Fields,
}

#[derive(Debug, PartialEq)]
pub enum Grant<'a> {
    Login,
    /// With the refresh token, as the app has it.
    Refresh(&'a str),
}

/// A reply that grants tokens.
pub struct TokenReply {
    pub tokens: BTreeMap<TokenKind, Token>,
    /// What else the app may read.
    pub public: Fields,
}

fn is_json(content_type: &str) -> Option<bool> {
    match content_type.split(';').next()?.trim().to_ascii_lowercase().as_str() {
        JSON => Some(true),
        FORM => Some(false),
        _ => None,
    }
}

fn fields_in(is_json: bool, body: &[u8]) -> Option<Fields> {
    if is_json {
        return serde_json::from_slice(body).ok();
    }
    let pairs = url::form_urlencoded::parse(body);
    Some(pairs.map(|(name, value)| (name.into_owned(), value.into())).collect())
}

impl TokenRequest {
    pub const MAX_BYTES: usize = 32 << 10;

    pub fn parse(content_type: &str, body: &[u8]) -> Result<Self, &'static str> {
        let is_json = is_json(content_type).ok_or("its body is neither JSON nor a form")?;
        let request =
            Self { is_json, fields: fields_in(is_json, body).ok_or("its JSON is malformed")? };
        request.grant()?;
        Ok(request)
    }

    pub fn grant(&self) -> Result<Grant<'_>, &'static str> {
        let text = |name| self.fields.get(name).and_then(Value::as_str);
        match text("grant_type") {
            Some("refresh_token") => {
                text("refresh_token").map(Grant::Refresh).ok_or("it has no refresh token")
            }
            Some(grant) if LOGIN_GRANTS.contains(&grant) => Ok(Grant::Login),
            _ => Err("it neither logs in nor refreshes, and may mint a lasting key"),
        }
    }

    /// This is the one place in any body where a real token goes.
    pub fn set_refresh_token(&mut self, token: &Token) {
        self.fields.insert("refresh_token".into(), token.value.expose().into());
    }

    /// Its content type and its body.
    pub fn encode(&self) -> (&'static str, String) {
        if self.is_json {
            return (JSON, json!(self.fields).to_string());
        }
        let pairs = self.fields.iter().filter_map(|(name, value)| Some((name, value.as_str()?)));
        (FORM, url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
    }
}

impl TokenReply {
    /// The members of any reply. It may be compressed though that was not asked for, and by then
    /// the old refresh token is spent.
    pub fn decode(content_type: &str, encoding: &str, body: &[u8]) -> Option<Fields> {
        let reader: Box<dyn Read> = match encoding.trim().to_ascii_lowercase().as_str() {
            "" | "identity" => Box::new(body),
            "gzip" => Box::new(flate2::read::GzDecoder::new(body)),
            "deflate" => Box::new(flate2::read::ZlibDecoder::new(body)),
            "zstd" => Box::new(zstd::Decoder::new(body).ok()?),
            _ => return None,
        };
        let mut plain = Vec::new();
        reader.take(MAX_REPLY_BYTES as u64 + 1).read_to_end(&mut plain).ok()?;
        if plain.len() > MAX_REPLY_BYTES {
            return None;
        }
        fields_in(is_json(content_type) != Some(false), &plain)
    }

    /// `None` if it has no access token, or a token that is no text. Of the other members, only
    /// the standard ones, those in `public`, numbers and booleans are kept.
    pub fn new(mut fields: Fields, public: &[String]) -> Option<Self> {
        let mut tokens = BTreeMap::new();
        for kind in [TokenKind::Access, TokenKind::Refresh, TokenKind::Id] {
            match fields.remove(&kind.to_string()).unwrap_or_default() {
                Value::Null => {}
                Value::String(text) if text.is_empty() => {}
                value => drop(tokens.insert(kind, Token::new(value.as_str()?)?)),
            }
        }
        fields.retain(|name, value| {
            public.contains(name)
                || (STANDARD_MEMBERS.contains(&name.as_str()) && value.is_string())
                || (is_word(name) && (value.is_number() || value.is_boolean()))
        });
        tokens.contains_key(&TokenKind::Access).then_some(Self { tokens, public: fields })
    }
}

/// What an app gets of a refusal. It needs the error's code, to tell a dead login from a bad day.
pub fn error_reply(mut fields: Fields) -> Fields {
    fields.retain(|name, value| {
        match value {
            Value::String(text) => {
                let words = text.split(' ').map(|word| if is_word(word) { word } else { WITHHELD });
                *text = words.collect::<Vec<_>>().join(" ");
            }
            Value::Object(inner) => *inner = error_reply(std::mem::take(inner)),
            _ => return false,
        }
        ERROR_MEMBERS.contains(&name.as_str())
    });
    fields
}

/// A server may quote a token, or a piece of one. That has digits or capitals within it.
fn is_word(text: &str) -> bool {
    let is_plain = |(at, c): (usize, char)| {
        c.is_ascii_lowercase() || "_.,:'".contains(c) || (at == 0 && c.is_ascii_uppercase())
    };
    text.len() <= MAX_WORD_BYTES && text.char_indices().all(is_plain)
}
