//! The tokens that came of logging in once, as refreshes have left them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};

use super::messages::{Fields, TokenReply};
use super::token::{Placeholder, Token};
use crate::error::{Error, Result};
use crate::manifest::TokenKind;
use crate::names::LoginName;

/// For an access token whose reply does not say.
const DEFAULT_LIFETIME_SECONDS: i64 = 600;

#[derive(Clone, Serialize, Deserialize)]
pub struct TokenSet {
    pub login: LoginName,
    /// It is random, so a placeholder of an earlier login never stands for another account.
    pub id: u128,
    pub tokens: BTreeMap<TokenKind, Token>,
    pub renewed: Timestamp,
    /// What the app may read of the last reply. Tokens that were found in a home have none.
    reply: Option<Fields>,
}

impl TokenSet {
    pub fn new(login: LoginName, tokens: BTreeMap<TokenKind, Token>) -> Result<Self> {
        let mut id = [0; 16];
        SystemRandom::new().fill(&mut id).map_err(|_| Error::new("cannot get random bytes"))?;
        let id = u128::from_le_bytes(id);
        Ok(Self { login, id, tokens, renewed: Timestamp::now(), reply: None })
    }

    /// A token that the reply lacks stays as it is.
    pub fn renew(&mut self, reply: TokenReply) {
        for (kind, mut token) in reply.tokens {
            if let Some(old) = self.tokens.get(&kind) {
                token.serial = old.serial + u64::from(old.value.expose() != token.value.expose());
            }
            self.tokens.insert(kind, token);
        }
        (self.reply, self.renewed) = (Some(reply.public), Timestamp::now());
    }

    /// Whether a refresh that was asked for at `asked`, with the refresh token of this `serial`, can
    /// have the last one's answer. Past half of its life, an app would only ask again.
    pub fn has_answer_for(&self, serial: u64, asked: Timestamp) -> bool {
        let is_spent = self.tokens.get(&TokenKind::Refresh).is_some_and(|it| serial < it.serial);
        let is_young = self.age() < self.lifetime().unwrap_or(DEFAULT_LIFETIME_SECONDS) / 2;
        let is_newer = (asked..=Timestamp::now()).contains(&self.renewed);
        self.reply.is_some() && (is_newer || (is_spent && is_young))
    }

    /// The last reply, with placeholders, and with the time that is left by now.
    pub fn answer(&self) -> Fields {
        let mut fields = self.reply.clone().unwrap_or_default();
        if let Some(lifetime) = self.lifetime() {
            fields.insert("expires_in".into(), lifetime.saturating_sub(self.age()).into());
        }
        for (&kind, token) in &self.tokens {
            if kind != TokenKind::ApiKey {
                fields.insert(kind.to_string(), self.placeholder(kind, token).into());
            }
        }
        fields
    }

    fn lifetime(&self) -> Option<i64> {
        let seconds = self.reply.as_ref()?.get("expires_in")?;
        seconds.as_i64().or_else(|| seconds.as_str()?.parse().ok())
    }

    fn age(&self) -> i64 {
        Timestamp::now().duration_since(self.renewed).as_secs().max(0)
    }

    pub fn placeholder(&self, kind: TokenKind, token: &Token) -> String {
        format!("{}{}", token.split(kind).0, self.placeholder_end(kind, token))
    }

    fn placeholder_end(&self, kind: TokenKind, token: &Token) -> Placeholder {
        Placeholder { set: self.id, kind, serial: token.serial }
    }

    /// The secret part of each token, with what stands for it in a reply.
    pub fn swaps(&self) -> impl Iterator<Item = (&str, String)> {
        let traceable = self.tokens.iter().filter(|(_, token)| token.value.is_traceable());
        traceable.map(|(&kind, it)| (it.split(kind).1, self.placeholder_end(kind, it).to_string()))
    }
}
