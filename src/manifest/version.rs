//! The lowest versions that a manifest fits, of its program and of that one's interpreter.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::package::Package;
use super::values::ProgramName;
use crate::error::{Error, Result};
use crate::names::serde_as_text;
use crate::text::shown;

/// Numbers with dots between them.
#[derive(Debug, Clone, PartialEq)]
pub struct Version(Vec<u64>);

/// The `[interpreter]` table.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Interpreter {
    pub name: ProgramName,
    pub min_version: Version,
    /// The package that has a newer one.
    pub conda: Option<ProgramName>,
}

impl Interpreter {
    pub fn package(&self) -> Option<Package> {
        self.conda.as_ref().map(|name| Package::conda(name.as_str()))
    }
}

impl Version {
    /// Finds the first that a program has printed, as in `demo v1.2.3-beta`, outside its warnings.
    pub fn find_in(text: &str) -> Option<Self> {
        let of_word = |word: &str| {
            let digits = word.trim_start_matches('v');
            let end = digits.find(|c: char| !c.is_ascii_digit() && c != '.');
            let version = digits[..end.unwrap_or(digits.len())].trim_end_matches('.');
            version.parse::<Self>().ok().filter(|version| version.0.len() > 1)
        };
        let lower = text.to_lowercase();
        let lines = lower
            .lines()
            .filter(|line| !["warn", "update", "deprecat"].iter().any(|it| line.contains(it)));
        let mut words =
            lines.flat_map(|line| line.split(|c: char| c.is_whitespace() || "/(@-".contains(c)));
        words.find_map(of_word).or(text.parse().ok())
    }

    pub fn is_below(&self, lowest: &Self) -> bool {
        let mut own = self.0.clone();
        own.resize(lowest.0.len(), 0);
        own < lowest.0
    }
}

impl FromStr for Version {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = text.trim().trim_start_matches('v').split('.').map(str::parse);
        numbers.collect::<Result<_, _>>().map(Self).map_err(|_| {
            Error::new(format!("`{}` is not a version", shown(text)))
                .hint("write only its numbers, like \"1.2\"")
        })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(u64::to_string).collect::<Vec<_>>().join("."))
    }
}

serde_as_text!(Version);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_found_in_what_programs_print_and_compared_by_its_numbers() {
        for (printed, version) in [
            ("v22.22.3\n", "22.22.3"),
            ("demo-cli 0.144.0", "0.144.0"),
            ("2.1.358 (Demo Code)", "2.1.358"),
            ("Demo 2 CLI 1.0.9.\nRun 'demo update'", "1.0.9"),
            ("demo/1.4.0-beta.2 linux-x64", "1.4.0"),
            ("Update available: 3.0.0\ndemo@1.0.0\n2026-01-05", "1.0.0"),
            ("7\n", "7"),
            ("Warning: node 20.1 is old\n0.9.1\n", "0.9.1"),
        ] {
            assert_eq!(Version::find_in(printed).unwrap().to_string(), version);
        }
        assert!(Version::find_in("unknown option on line 3").is_none());
        let is_below =
            |a: &str, b: &str| a.parse::<Version>().unwrap().is_below(&b.parse().unwrap());
        assert!(is_below("0.9.9", "0.10") && is_below("22", "22.0.1"));
        assert!(!is_below("22", "22.0.0") && !is_below("22.19.1", "22.19"));
    }
}
