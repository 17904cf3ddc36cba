//! What the daemon holds for each box and each app.

pub mod injector;
pub mod logins;
mod quota;
mod rules;
mod tls;
mod fake_ips;
mod socket_source;
mod undecided;
mod session;

pub use self::injector::{
    ask_for_plain_reply, foreign_credentials, holds_only, is_plain_reply, scrub_for,
};
pub use self::quota::{Quota, Quotas};
pub use self::session::{Presence, Session};
pub use self::socket_source::LOOPBACKS;
pub use self::tls::{Hello, Offer, client_config, shake_hands_with};
