//! For the fuzzer. An input's first byte chooses a content type and an encoding.

use serde_json::{Value, json};

use super::messages::{Grant, TokenReply, TokenRequest, error_reply};
use super::store::Tokens;
use super::token::{Placeholder, Token};
use super::token_set::TokenSet;
use crate::manifest::{Document, Syntax};

/// In the seeds, each secret has this in it.
const TRACE: &str = "R3AL";
const CONTENT_TYPES: [&str; 3] = ["application/json", "application/x-www-form-urlencoded; a=b", ""];
const ENCODINGS: [&str; 4] = ["", "gzip", "deflate", "zstd"];

pub fn token_request_and_reply(input: &[u8]) {
    let Some((&choice, bytes)) = input.split_first() else { return };
    let content_type = CONTENT_TYPES[usize::from(choice) % CONTENT_TYPES.len()];
    check_request(content_type, bytes);
    check_reply(content_type, ENCODINGS[usize::from(choice / 4) % ENCODINGS.len()], bytes);
    if let Some(placeholder) = str::from_utf8(bytes).ok().and_then(Placeholder::at_end_of) {
        assert!(bytes.ends_with(placeholder.to_string().as_bytes()));
    }
    // The file in which the app saves them.
    if let Some(text) = Document::parse(Syntax::Json, bytes).and_then(|it| it.to_text()) {
        assert!(Document::parse(Syntax::Json, text.as_bytes()).is_some());
    }
}

/// The server reads the grant that was judged, and a real token goes into one member.
fn check_request(content_type: &str, body: &[u8]) {
    let Ok(mut request) = TokenRequest::parse(content_type, body) else { return };
    let sent = |request: &TokenRequest| {
        let (content_type, body) = request.encode();
        TokenRequest::parse(content_type, body.as_bytes()).expect("its own form")
    };
    assert_eq!(sent(&request).grant(), request.grant());
    if request.grant() != Ok(Grant::Login) {
        let real = "a&b=\"c\\%41+";
        request.set_refresh_token(&Token::new(real).expect("a valid token"));
        assert_eq!(sent(&request).grant(), Ok(Grant::Refresh(real)));
    }
}

/// No secret part gets to the app, and each placeholder finds its token in the saved file.
fn check_reply(content_type: &str, encoding: &str, body: &[u8]) {
    let Some(fields) = TokenReply::decode(content_type, encoding, body) else { return };
    assert!(!json!(error_reply(fields.clone())).to_string().contains(TRACE));
    let Some(reply) = TokenReply::new(fields, &[]) else { return };
    let name = "main".parse().expect("a valid name");
    let mut set = TokenSet::new(name, Default::default()).expect("random bytes");
    set.renew(reply);

    let (mut answer, mut tokens) = (set.answer(), Tokens::default());
    tokens.put(set.clone());
    let saved = serde_json::to_vec(&tokens).expect("plain data");
    let tokens = Tokens::parse(&saved[..]).expect("its own form");
    for (&kind, token) in &set.tokens {
        let Some(Value::String(shown)) = answer.remove(&kind.to_string()) else { panic!() };
        let (public, secret) = token.split(kind);
        let end = Placeholder::at_end_of(&shown).expect("a placeholder");
        assert!(!secret.is_empty() && shown == format!("{public}{end}"));
        assert!(tokens.find(end).is_some_and(|(_, it)| it.value.expose() == token.value.expose()));
    }
    answer.retain(|name, _| !["scope", "token_type", "expires_in"].contains(&name.as_str()));
    assert!(!json!(answer).to_string().contains(TRACE));
}
