//! For the fuzzer.

use std::path::Path;

use super::dotenv::{self, StandIn};
use super::tokens;
use crate::credentials;
use crate::manifest::{Document, Syntax};

/// A copy of a settings file reads as it was meant to, and has lost what was found in the original.
pub fn settings_file(bytes: &[u8]) {
    if let Ok(variables) = dotenv::parse(bytes) {
        let stand_in = StandIn::new(variables.clone(), &[]).text(|_| None);
        let again = dotenvor::parse_str(&stand_in).expect("a stand-in that loads");
        assert!(again.iter().map(|entry| &entry.key).eq(variables.iter().map(|(name, _)| name)));
    }

    let text = String::from_utf8_lossy(bytes);
    for path in [".npmrc", ".yarnrc.yml"].map(Path::new) {
        if let Some(copy) = tokens::without_tokens(path, &text) {
            assert!(!tokens::has_tokens(path, &copy), "{copy:?}");
        }
    }
    credentials::are_surely_in(&text);
    credentials::without_tokens(&text);

    for syntax in [Syntax::Json, Syntax::Toml, Syntax::Yaml] {
        let Some(mut document) = Document::parse(syntax, bytes) else { continue };
        document.withhold_credentials();
        if let Some(copy) = document.to_text() {
            assert!(Document::parse(syntax, copy.as_bytes()).is_some(), "{copy:?}");
        }
    }
}
