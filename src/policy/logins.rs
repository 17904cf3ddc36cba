//! The logins that are kept outside the box.

use super::Policy;
use crate::error::{Error, Result};
use crate::manifest::{HomePart, OAuthTable, TokenKind};
use crate::names::LoginName;
use crate::text::shown;

impl Policy {
    pub fn hides_login(&self) -> bool {
        self.hide_login && !self.oauth.is_empty()
    }

    pub fn hidden_logins(&self) -> impl Iterator<Item = (&LoginName, &OAuthTable)> {
        self.oauth.iter().filter(|_| self.hide_login)
    }

    /// Once all layers are in. Wherever a hidden login's tokens are stored is a part of the login,
    /// which `restore` keeps and the homes of projects share.
    pub fn settle_logins(&mut self) {
        let stored = self.hidden_logins().flat_map(|(_, login)| &login.stored);
        let keys =
            stored.filter(|(kind, _)| **kind != TokenKind::ApiKey).flat_map(|(_, keys)| keys);
        let parts: Vec<HomePart> = keys.map(|key| HomePart::InFile(key.0.clone())).collect();
        for part in parts {
            let has_it = |it: &HomePart| {
                *it == part || (it.key().is_none() && part.file().starts_with(it.file()))
            };
            if !self.login.iter().any(has_it) {
                self.login.push(part);
            }
        }
    }

    /// For when the user has asked it of this very app, and not of all.
    pub fn check_can_hide_login(&self) -> Result<()> {
        if !self.oauth.is_empty() {
            return Ok(());
        }
        Err(Error::new(format!(
            "appbox does not know how {} logs in, so it cannot hide that",
            self.app
        ))
        .hint("leave out `--hide-login`, or describe the login in an [oauth.NAME] table"))
    }

    pub(super) fn logins_in_words(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (name, login) in self.hidden_logins() {
            let hosts: Vec<String> = login.hosts.iter().map(ToString::to_string).collect();
            lines.push(shown(format!(
                "{name} is hidden: the app can use it at {} and renew it at {}, but not read it",
                hosts.join(", "),
                login.token_url
            )));
        }
        match (self.hide_login, self.oauth.is_empty()) {
            (true, false) if !self.login.is_empty() => {
                lines.push("any other, such as an MCP server's, stays in its home".into())
            }
            (true, true) if !self.login.is_empty() => {
                lines.push("NOT hidden, since its manifest has no [oauth.NAME] table".into())
            }
            (false, false) => lines.push(format!(
                "in its home, where all that it runs can read it. To keep it outside: appbox override {} --hide-login",
                self.app
            )),
            _ => {}
        }
        if !self.oauth.is_empty() {
            lines.push("hiding it has been tried only against a mock; check that your provider's terms allow it".into());
        }
        lines
    }
}
