//! Putting real values into a request, and keeping other credentials out of it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::http::request::Parts;

use crate::names::HostRule;
use crate::proxy::refusal::Refusal;
use crate::proxy::wire::Scrubber;
use crate::secrets::Unlocked;
use crate::text::{percent_decoded, percent_encoded, replaced};

/// A header or parameter is a credential if its name, in plain letters, ends in one of these.
const CREDENTIAL_SUFFIXES: [&str; 16] = [
    "accesstoken",
    "apikey",
    "apitoken",
    "authentication",
    "authorization",
    "authtoken",
    "bearertoken",
    "cookie",
    "credential",
    "jfrogartapi",
    "jwt",
    "password",
    "privatetoken",
    "secret",
    "sessiontoken",
    "subscriptionkey",
];
/// Or if it is one of these, or for a header, has one as a word. Paging has parameters like `page_token`.
const CREDENTIAL_WORDS: [&str; 3] = ["auth", "key", "token"];
const HARMLESS_HEADERS: [&str; 4] =
    ["idempotency-key", "sec-websocket-key", "cache-key", "npm-auth-type"];
/// The other half of a Basic pair is a user name like `x-access-token`, unless it could be a key.
const MAX_USER_NAME_BYTES: usize = 19;

/// The secrets whose hosts include one target.
pub struct Injector<'a>(pub Vec<&'a Unlocked>);

impl Injector<'_> {
    pub fn has_secrets(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn is_exclusive(&self) -> bool {
        self.0.iter().any(|secret| secret.exclusive)
    }

    /// A short value turns up in replies by chance, so it is looked for only where it was sent.
    pub fn scrubber(&self) -> Scrubber {
        let mut scrubber = Scrubber::default();
        for secret in self.0.iter().filter(|secret| secret.value.is_traceable()) {
            scrub_for(&mut scrubber, secret.value.expose(), &secret.placeholder);
        }
        scrubber
    }

    /// With `exclusive`, each credential must be exactly a placeholder: one that merely contains
    /// it leaves room for a second key.
    pub fn check(&self, request: &Parts) -> Result<(), Refusal> {
        let Some(exclusive) = self.0.iter().find(|secret| secret.exclusive) else { return Ok(()) };
        let is_ours = |text: &[u8]| {
            text.is_empty() || self.0.iter().any(|secret| secret.placeholder.as_bytes() == text)
        };
        match foreign_credentials(request, &is_ours).next() {
            Some(place) => Err(Refusal::OtherCredential { place, secret: exclusive.name.clone() }),
            None => Ok(()),
        }
    }

    /// Those that have a rule for this very request, and may go out on a connection with verified TLS,
    /// or on one without.
    pub fn fit_for(&self, is_secure: bool, is_for_request: impl Fn(&HostRule) -> bool) -> Self {
        let fits = |secret: &&Unlocked| {
            (is_secure || secret.goes_in_plain) && secret.hosts.iter().any(&is_for_request)
        };
        Self(self.0.iter().copied().filter(fits).collect())
    }

    /// Returns whether anything was put in.
    pub fn insert(&self, request: &mut Parts, scrubber: &mut Scrubber) -> bool {
        let filled = |text: &[u8], spell: fn(&str) -> String| {
            let fill = |text: Vec<u8>, secret: &&Unlocked| {
                replaced(
                    &text,
                    secret.placeholder.as_bytes(),
                    spell(secret.value.expose()).as_bytes(),
                )
            };
            Some(self.0.iter().fold(text.to_vec(), fill)).filter(|filled| filled != text)
        };
        let mut inserted = false;
        for (_, value) in request.headers.iter_mut().filter(|(name, _)| **name != header::HOST) {
            let new = match basic_pair(value).and_then(|(encoded, pair)| {
                Some((encoded, BASE64.encode(filled(&pair, str::to_owned)?)))
            }) {
                Some((old, new)) => {
                    scrubber.add(new.trim_end_matches('='), old.trim_end_matches('='));
                    Some(format!("Basic {new}").into_bytes())
                }
                None => filled(value.as_bytes(), str::to_owned),
            };
            if let Some(new) = new.and_then(|new| HeaderValue::from_bytes(&new).ok()) {
                (*value, inserted) = (new, true);
            }
        }
        let query = request
            .uri
            .query()
            .and_then(|query| filled(query.as_bytes(), |text| percent_encoded(text)));
        if let Some(uri) = query.and_then(|query| {
            [request.uri.path().as_bytes(), b"?", &query].concat().try_into().ok()
        }) {
            (request.uri, inserted) = (uri, true);
        }
        for secret in self.0.iter().filter(|_| inserted) {
            scrubber.add(secret.value.expose(), secret.placeholder.as_str());
        }
        inserted
    }
}

/// The names of the headers and parameters that hold a credential for which `is_ours` fails.
pub fn foreign_credentials(
    request: &Parts,
    is_ours: &impl Fn(&[u8]) -> bool,
) -> impl Iterator<Item = String> {
    let headers = request.headers.iter().filter(|(name, value)| !holds_only(name, value, is_ours));
    let pairs = request.uri.query().unwrap_or_default().split(['&', ';']);
    let parameters = pairs.filter_map(|pair| pair.split_once('=')).filter(|(name, value)| {
        !is_ours(&percent_decoded(value)) && names_credential(&percent_decoded(name))
    });
    let names = headers.map(|(name, _)| name.as_str()).chain(parameters.map(|(name, _)| name));
    names.map(|name| name.chars().filter(char::is_ascii_graphic).take(40).collect())
}

/// Whether each credential in a header passes `test`.
pub fn holds_only(name: &HeaderName, value: &HeaderValue, test: &impl Fn(&[u8]) -> bool) -> bool {
    credentials_in(name, value).iter().all(|found| test(found))
}

pub fn scrub_for(scrubber: &mut Scrubber, value: &str, placeholder: &str) {
    scrubber.add(value, placeholder);
    // As in a Basic header that the server kept from an earlier request.
    for offset in 0..3 {
        scrubber.add(in_base64(value, offset), in_base64(placeholder, offset));
    }
}

/// A value cannot be found in what is compressed.
pub fn ask_for_plain_reply(headers: &mut HeaderMap) {
    headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    // gRPC needs this one value.
    if headers.get(header::TE).is_some_and(|value| value != "trailers") {
        headers.remove(header::TE);
    }
    for name in ["grpc-accept-encoding", "connect-accept-encoding"] {
        if let Some(value) = headers.get_mut(name) {
            *value = HeaderValue::from_static("identity");
        }
    }
    headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
}

pub fn is_plain_reply(headers: &HeaderMap) -> bool {
    let only = |name: HeaderName, plain: &str| {
        headers.get_all(name).iter().all(|value| {
            value.is_empty() || value.as_bytes().eq_ignore_ascii_case(plain.as_bytes())
        })
    };
    only(header::CONTENT_ENCODING, "identity")
        && only(HeaderName::from_static("grpc-encoding"), "identity")
        && only(HeaderName::from_static("connect-content-encoding"), "identity")
        && only(header::TRANSFER_ENCODING, "chunked")
        && only(header::SEC_WEBSOCKET_EXTENSIONS, "")
}

/// The characters that `text` alone decides, when it is encoded after `offset` other bytes.
fn in_base64(text: &str, offset: usize) -> String {
    let encoded = BASE64.encode([&vec![0; offset], text.as_bytes()].concat());
    encoded[(offset * 8).div_ceil(6)..(offset + text.len()) * 8 / 6].into()
}

fn names_credential(name: &[u8]) -> bool {
    let letters: String = name
        .iter()
        .filter(|byte| byte.is_ascii_alphanumeric())
        .map(|byte| char::from(byte.to_ascii_lowercase()))
        .collect();
    CREDENTIAL_WORDS.contains(&letters.as_str())
        || CREDENTIAL_SUFFIXES.iter().any(|suffix| letters.ends_with(suffix))
}

/// As it was written, and decoded.
fn basic_pair(value: &HeaderValue) -> Option<(&str, Vec<u8>)> {
    let (_, encoded) = value
        .to_str()
        .ok()?
        .split_once(' ')
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    Some((encoded.trim(), BASE64.decode(encoded.trim()).ok()?))
}

/// The parts of a header that could log somebody in.
fn credentials_in(name: &HeaderName, value: &HeaderValue) -> Vec<Vec<u8>> {
    let (name, text) = (name.as_str().replace('_', "-"), String::from_utf8_lossy(value.as_bytes()));
    if name == header::SEC_WEBSOCKET_PROTOCOL.as_str() {
        // Browsers cannot set headers on a WebSocket, so some providers take `…-api-key.KEY` here.
        let keys = text
            .split(',')
            .filter_map(|protocol| protocol.split_once("key.").or(protocol.split_once("token.")));
        return keys.map(|(_, key)| key.trim().into()).collect();
    }
    let has_word = name.split('-').any(|word| CREDENTIAL_WORDS.contains(&word))
        && !HARMLESS_HEADERS.iter().any(|suffix| name.ends_with(suffix));
    if !(has_word || names_credential(name.as_bytes())) {
        return Vec::new();
    }
    if let Some((_, pair)) = basic_pair(value) {
        let mut halves: Vec<Vec<u8>> =
            pair.splitn(2, |&byte| byte == b':').map(<[u8]>::to_vec).collect();
        halves.sort_by_key(Vec::len);
        return halves
            .split_off(usize::from(halves.len() == 2 && halves[0].len() <= MAX_USER_NAME_BYTES));
    }
    let is_scheme = |word: &str| {
        ["bearer", "token", "key", "api-key", "apikey"].contains(&word.to_lowercase().as_str())
    };
    let text = text.trim();
    vec![
        text.split_once(' ')
            .filter(|(scheme, _)| is_scheme(scheme))
            .map_or(if is_scheme(text) { "" } else { text }, |(_, key)| key.trim())
            .into(),
    ]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::secrets::Value;

    const PLACEHOLDER: &str = "sk-appbox0123456789abcdef0123";

    fn secret() -> Unlocked {
        let value = Value::from_text(b"real".into()).unwrap();
        Unlocked {
            name: "KEY".parse().unwrap(),
            value,
            placeholder: PLACEHOLDER.into(),
            hosts: Vec::new(),
            exclusive: true,
            goes_in_plain: false,
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_foreign_key_is_refused_whatever_is_around_it(
            name in "authorization|x-api-key|X_API_KEY|x-goog-api-key|cookie|x-auth-token",
            pieces in prop::collection::vec("Bearer |Basic |,| |=|:|OURS", 0..4),
            at in any::<prop::sample::Index>(),
            is_basic: bool,
        ) {
            let mut pieces = pieces;
            pieces.insert(at.index(pieces.len() + 1), "sk-somebody-elses-long-key".into());
            let text = pieces.concat().replace("OURS", PLACEHOLDER);
            let text = if is_basic { format!("Basic {}", BASE64.encode(text)) } else { text };
            let request = |value: &str| hyper::Request::builder().header(&name, value).body(()).unwrap().into_parts().0;
            prop_assert!(Injector(vec![&secret()]).check(&request(&text)).is_err());
            prop_assert!(Injector(vec![&secret()]).check(&request(PLACEHOLDER)).is_ok());
        }
    }
}
