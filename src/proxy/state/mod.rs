//! What the daemon holds for each box and each app.

pub mod injector;
mod quota;
mod tls;
mod session;

pub use self::injector::{ask_for_plain_reply, is_plain_reply};
pub use self::quota::Quotas;
pub use self::session::Session;
