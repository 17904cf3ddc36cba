//! The items of lists that layers add up.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::error::{Error, Result};
use crate::names::{HostRule, serde_as_text};
use crate::text::{list_entries, shown};

const HOST_GROUPS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/host_groups.rs"));

/// An item of a list that layers add up: `x` adds it, and `!x` takes it away.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Entry<T> {
    Add(T),
    Remove(T),
}

impl<T> Entry<T> {
    pub fn value(&self) -> &T {
        let (Self::Add(value) | Self::Remove(value)) = self;
        value
    }
}

impl<T: FromStr<Err = Error>> FromStr for Entry<T> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.strip_prefix('!') {
            Some(rest) => rest.parse().map(Self::Remove),
            None => text.parse().map(Self::Add),
        }
    }
}

impl<T: fmt::Display> fmt::Display for Entry<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Add(value) => write!(f, "{value}"),
            Self::Remove(value) => write!(f, "!{value}"),
        }
    }
}

impl<T: fmt::Display + Serialize> Serialize for Entry<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Add(value) => value.serialize(to),
            Self::Remove(_) => to.collect_str(self),
        }
    }
}

impl<'de, T: FromStr<Err = Error>> Deserialize<'de> for Entry<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(TextOrNumber(PhantomData))
    }
}

/// Reads `3000` as it would `"3000"`.
pub(super) struct TextOrNumber<T>(pub PhantomData<T>);

impl<T: FromStr<Err = Error>> de::Visitor<'_> for TextOrNumber<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&format!("{number:?}"))
    }
}

/// A host rule, or `@name` for a group of them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum HostEntry {
    Rule(HostRule),
    Group(&'static str, Vec<HostRule>),
    /// The user's own package registries. Their rules are known only to a launch.
    Packages,
}

impl HostEntry {
    pub const PACKAGES: &str = "packages";

    pub fn rules(&self) -> &[HostRule] {
        match self {
            Self::Rule(rule) => std::slice::from_ref(rule),
            Self::Group(_, rules) => rules,
            Self::Packages => &[],
        }
    }
}

impl FromStr for HostEntry {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some(wanted) = text.trim().strip_prefix('@') else {
            return HostRule::with_requests(text).map(Self::Rule);
        };
        if wanted.eq_ignore_ascii_case(Self::PACKAGES) {
            return Ok(Self::Packages);
        }
        let Some((name, list)) =
            HOST_GROUPS.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted))
        else {
            let known: Vec<&str> =
                HOST_GROUPS.iter().map(|(name, _)| *name).chain([Self::PACKAGES]).collect();
            return Err(Error::new(format!("there is no host group `@{}`", shown(wanted)))
                .hint(format!("the groups are @{}", known.join(", @"))));
        };
        Ok(Self::Group(name, list_entries(list).map(str::parse).collect::<Result<_>>()?))
    }
}

impl fmt::Display for HostEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rule(rule) => rule.fmt(f),
            Self::Group(name, _) => write!(f, "@{name}"),
            Self::Packages => write!(f, "@{}", Self::PACKAGES),
        }
    }
}

serde_as_text!(HostEntry);
