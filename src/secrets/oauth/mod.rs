//! Logins whose tokens are kept outside the box.

mod token;
mod messages;
mod token_set;
mod store;
#[cfg(any(test, fuzzing))]
pub mod checks;

pub use self::messages::{Fields, Grant, MAX_REPLY_BYTES, TokenReply, TokenRequest, error_reply};
pub use self::store::{TokenStore, Tokens};
pub use self::token::{Placeholder, Token};
pub use self::token_set::TokenSet;
