//! A box's hidden logins: which requests concern them, and putting their tokens in.

use std::collections::BTreeMap;

use hyper::header::HeaderValue;
use hyper::http::request::Parts;

use super::injector::{holds_only, scrub_for};
use crate::manifest::{OAuthTable, TokenKind};
use crate::names::{HostRule, LoginName, RequestLine, Target};
use crate::proxy::wire::Scrubber;
use crate::secrets::oauth::{Placeholder, TokenSet, Tokens};

pub struct Logins {
    tables: BTreeMap<LoginName, OAuthTable>,
    hosts: Vec<HostRule>,
}

impl Logins {
    pub fn new(tables: BTreeMap<LoginName, OAuthTable>) -> Self {
        Self { hosts: tables.values().flat_map(OAuthTable::intercepted_hosts).collect(), tables }
    }

    pub fn concern(&self, target: &Target) -> bool {
        self.hosts.iter().any(|rule| rule.allows(target))
    }

    /// Whether a server could read `request` as a call that mints a credential.
    pub fn refuse(&self, target: &Target, request: &RequestLine) -> bool {
        let mut rules = self.tables.values().flat_map(|login| &login.refuse);
        rules.any(|rule| rule.0.denies_request(target, request))
    }

    /// The one whose token endpoint a server could take `request` to be for.
    pub fn at_endpoint(
        &self,
        target: &Target,
        request: &RequestLine,
    ) -> Option<(&LoginName, &OAuthTable)> {
        self.tables.iter().find(|(_, login)| login.token_url.rule.denies_request(target, request))
    }

    /// Puts an access token or a key where a header for credentials ends in its placeholder, and
    /// nowhere else. Returns whether it has.
    pub fn insert(
        &self,
        tokens: &Tokens,
        target: &Target,
        request: &RequestLine,
        head: &mut Parts,
    ) -> bool {
        let filled = |value: &HeaderValue| {
            let text = value.to_str().ok()?;
            let placeholder = Placeholder::at_end_of(text)?;
            let (set, token) = tokens.find(placeholder)?;
            let hosts = &self.tables.get(&set.login)?.hosts;
            if !matches!(placeholder.kind, TokenKind::Access | TokenKind::ApiKey)
                || !hosts.iter().any(|rule| rule.0.allows_request(target, request))
            {
                return None;
            }
            let scheme = text.split_once(' ').map(|(scheme, _)| format!("{scheme} "));
            HeaderValue::try_from(scheme.unwrap_or_default() + token.value.expose()).ok()
        };
        let mut has_inserted = false;
        for (name, value) in &mut head.headers {
            let is_for_credentials = !holds_only(name, value, &|_| false);
            if is_for_credentials && let Some(new) = filled(value) {
                (*value, has_inserted) = (new, true);
            }
        }
        has_inserted
    }
}

pub fn scrub_tokens(scrubber: &mut Scrubber, sets: &[TokenSet]) {
    for (real, placeholder) in sets.iter().flat_map(TokenSet::swaps) {
        scrub_for(scrubber, real, &placeholder);
    }
}
