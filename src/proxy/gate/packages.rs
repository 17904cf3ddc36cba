//! What `@packages` adds to its rules: no account but the user's, and theirs only for downloads.

use hyper::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use hyper::http::request::Parts;

use super::log_entry::LogEntry;
use crate::proxy::refusal::Refusal;
use crate::proxy::state::{foreign_credentials, holds_only, scrub_for};
use crate::proxy::wire::Scrubber;
use crate::secrets::{REGISTRY_PLACEHOLDER, RegistryLogin};

/// A registry may redirect to a link that it has signed for an object store, with such parameters.
const SIGNED_LINKS: [&str; 2] = ["x-amz-", "x-goog-"];

/// A project's `.npmrc` may say `${NPM_TOKEN}`, which npm sends as it is if that is not set.
fn stands_for_login(text: &[u8]) -> bool {
    let name = text.strip_prefix(b"${").and_then(|rest| rest.strip_suffix(b"}"));
    let is_variable =
        |name: &[u8]| name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_');
    text.is_empty() || text == REGISTRY_PLACEHOLDER.as_bytes() || name.is_some_and(is_variable)
}

/// With somebody else's account, even a download could be read back from the registry's records.
pub fn check_credentials(request: &Parts) -> Result<(), Refusal> {
    let is_of_signed_link = |place: &str| {
        let place = place.to_ascii_lowercase();
        SIGNED_LINKS.iter().any(|prefix| place.starts_with(prefix))
            && !request.headers.contains_key(&place)
    };
    match foreign_credentials(request, &stands_for_login).find(|place| !is_of_signed_link(place)) {
        Some(place) => Err(Refusal::ForeignLogin(place)),
        None => Ok(()),
    }
}

/// Takes a placeholder out of a download, and returns the login that is to go with it.
pub fn login_for<'a>(
    entry: &'a LogEntry,
    headers: &mut HeaderMap,
    is_secure: bool,
) -> Option<&'a RegistryLogin> {
    let LogEntry { session, target, .. } = entry;
    let request = entry.request.as_ref()?;
    if !session.rules.current().of_packages().any(|rule| rule.allows_request(target, request)) {
        return None;
    }
    // Where another rule allows the host, the app may have a login of its own.
    if !headers
        .get_all(AUTHORIZATION)
        .iter()
        .all(|it| holds_only(&AUTHORIZATION, it, &stands_for_login))
    {
        return None;
    }
    headers.remove(AUTHORIZATION);
    let logins = || {
        session
            .registry_logins
            .iter()
            .filter(|it| it.target == *target && (is_secure || !it.needs_tls))
    };
    logins().find(|it| it.is_for(request)).or_else(|| logins().find(|it| it.is_for_file(request)))
}

pub fn log_in(login: &RegistryLogin, headers: &mut HeaderMap, scrubber: &mut Scrubber) {
    let header = login.header.expose();
    headers.extend(HeaderValue::from_str(header).map(|value| (AUTHORIZATION, value)));
    if let Some(pair) = header.strip_prefix("Basic ") {
        scrubber.add(pair.trim_end_matches('='), REGISTRY_PLACEHOLDER);
    }
    // A package that merely has a short password's letters in it must arrive whole.
    if login.secret.is_traceable() {
        scrub_for(scrubber, login.secret.expose(), REGISTRY_PLACEHOLDER);
    }
}
