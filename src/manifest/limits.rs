//! `[limits]`: what a box may consume.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;
use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::lists::TextOrNumber;
use super::values::Size;
use crate::error::{Error, Result};
use crate::text::shown;

const NO_LIMIT: &str = "none";
const MAX_PROCESSES: u32 = 4_000_000;
const MAX_CPUS: f64 = 10_000.0;
const MAX_TIME: Duration = Duration::from_secs(366 * 24 * 60 * 60);

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct LimitsTable {
    pub memory: Option<Limit<Size>>,
    pub processes: Option<Limit<Processes>>,
    pub cpus: Option<Limit<Cpus>>,
    pub time: Option<Limit<Time>>,
}

/// Without a value, it lifts the limit of a layer below.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Limit<T>(pub Option<T>);

impl<T: FromStr<Err = Error>> FromStr for Limit<T> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.trim().eq_ignore_ascii_case(NO_LIMIT) {
            return Ok(Self(None));
        }
        text.trim().parse().map(|value| Self(Some(value))).map_err(|error: Error| {
            let hint = error.hint.clone().unwrap_or_default();
            error.hint(format!("{hint}; \"{NO_LIMIT}\" lifts the limit"))
        })
    }
}

impl<T: fmt::Display> Serialize for Limit<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Some(value) => to.collect_str(value),
            None => to.serialize_str(NO_LIMIT),
        }
    }
}

impl<'de, T: FromStr<Err = Error>> Deserialize<'de> for Limit<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(TextOrNumber(PhantomData))
    }
}

/// Each thread counts as one.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub struct Processes(pub u32);

impl FromStr for Processes {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.parse() {
            Ok(count @ 1..=MAX_PROCESSES) => Ok(Self(count)),
            _ => Err(Error::new(format!("`{}` is not a number of processes", shown(text)))
                .hint(format!("write a whole number from 1 to {MAX_PROCESSES}, like 2048"))),
        }
    }
}

impl fmt::Display for Processes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub struct Cpus {
    /// Of one processor's time.
    pub percent: u32,
}

impl Cpus {
    pub fn count(self) -> f64 {
        f64::from(self.percent) / 100.0
    }
}

impl FromStr for Cpus {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.parse::<f64>() {
            Ok(count @ 0.01..=MAX_CPUS) => Ok(Self { percent: (count * 100.0).round() as u32 }),
            _ => Err(Error::new(format!("`{}` is not a number of CPUs", shown(text)))
                .hint(format!("write a number from 0.01 to {MAX_CPUS}, like 2 or 1.5"))),
        }
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.count().fmt(f)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub struct Time(pub Duration);

impl FromStr for Time {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let span = text.to_lowercase().parse::<Span>();
        let time = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
        match time.and_then(Duration::try_from) {
            Ok(time) if !time.is_zero() && time <= MAX_TIME => Ok(Self(time)),
            _ => Err(Error::new(format!("`{}` is not a length of time", shown(text)))
                .hint("write it with a unit, like \"90s\", \"2h\" or \"1h30m\", up to \"366d\"")),
        }
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", SignedDuration::try_from(self.0).map_err(|_| fmt::Error)?)
    }
}
