//! Values that are validated once, where they enter.

mod address;
mod app;
mod home;
mod host;
mod user_path;
mod worktree;
mod request;
mod host_rule;
mod upstream;
mod url;
#[cfg(any(test, fuzzing))]
pub mod checks;

pub use self::address::AddressClass;
pub use self::app::{AppName, EnvName, LoginName};
pub use self::home::HomeName;
pub use self::host::{Host, Target, parse_port};
pub use self::host_rule::HostRule;
pub use self::request::{RequestLine, is_method};
pub use self::upstream::{Upstream, UpstreamUrl};
pub use self::url::WebUrl;
pub use self::user_path::UserPath;
pub use self::worktree::WorktreeName;

/// Stores and loads a type as the text that its `Display` and `FromStr` agree on.
macro_rules! serde_as_text {
    ($name:ty) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                from.deserialize_str($crate::names::TextVisitor(std::marker::PhantomData))
            }
        }
    };
}
pub(crate) use serde_as_text;

/// Parses inside the visitor, so that an error carries the position of the string itself.
pub struct TextVisitor<T>(pub std::marker::PhantomData<T>);

impl<T: std::str::FromStr<Err = crate::error::Error>> serde::de::Visitor<'_> for TextVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}
