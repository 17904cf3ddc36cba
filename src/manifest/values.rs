//! The values that keys take. Each checks itself as it is read, so an error knows its line.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::names::{AppName, parse_port, serde_as_text};
use crate::text::{fits_glob, shown};

const HOSTS_OWN: &str = "host";

/// A program's file name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ProgramName(String);

impl ProgramName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for ProgramName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let fits = |c: char| c.is_ascii_alphanumeric() || "._+-".contains(c);
        if text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(fits) {
            return Ok(Self(text.into()));
        }
        Err(Error::new(format!("`{}` is not a program's name", shown(text)))
            .hint("write it without a directory or arguments"))
    }
}

impl fmt::Display for ProgramName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

serde_as_text!(ProgramName);

/// Names of branches, in which `*` stands for anything.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BranchPattern(String);

impl BranchPattern {
    pub fn matches(&self, branch: &str) -> bool {
        is_branch_name(branch) && fits_glob(self.0.as_bytes(), branch.as_bytes())
    }
}

/// By git's rules, and at most 255 bytes long.
pub fn is_branch_name(name: &str) -> bool {
    let is_part = |it: &str| !it.is_empty() && !it.starts_with('.') && !it.ends_with(".lock");
    name.len() <= 255
        && name.split('/').all(is_part)
        && !name.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c))
        && !["..", "@{"].iter().any(|it| name.contains(it))
        && !name.starts_with('-')
        && !name.ends_with('.')
        && !["@", "HEAD"].contains(&name)
}

impl FromStr for BranchPattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.strip_prefix("refs/heads/").unwrap_or(text);
        if is_branch_name(&name.replace('*', "x")) && !name.starts_with("refs/") {
            return Ok(Self(name.into()));
        }
        Err(Error::new(format!("`{}` is not a pattern for branches", shown(text)))
            .hint("write a branch's name, with * for any part of it: 'agent/*'"))
    }
}

impl fmt::Display for BranchPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

serde_as_text!(BranchPattern);

/// The name of an imported root filesystem.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct RootName(AppName);

impl FromStr for RootName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refusal =
            || Error::new(format!("`{}` cannot be a root filesystem's name", shown(text)));
        match text.parse() {
            _ if text == HOSTS_OWN => {
                Err(refusal().hint("it stands for the host's own directories"))
            }
            name => name.map(Self).map_err(|error| Error { message: refusal().message, ..error }),
        }
    }
}

impl fmt::Display for RootName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

serde_as_text!(RootName);

/// One of those, or `None` for the host's system directories.
#[derive(Debug, Clone)]
pub struct Rootfs(pub Option<RootName>);

impl FromStr for Rootfs {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Some(text.trim())
            .filter(|name| !name.eq_ignore_ascii_case(HOSTS_OWN))
            .map(str::parse)
            .transpose()
            .map(Self)
    }
}

impl fmt::Display for Rootfs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_ref().map_or(HOSTS_OWN, |name| name.0.as_str()).fmt(f)
    }
}

serde_as_text!(Rootfs);

/// A string that can be an argument or a variable's value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Text(pub String);

impl FromStr for Text {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.contains('\0') {
            return Err(Error::new("a program cannot be passed a NUL character").hint("remove it"));
        }
        Ok(Self(text.into()))
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

serde_as_text!(Text);

/// A program and its first arguments.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "Vec<Text>")]
pub struct CommandLine(Vec<Text>);

impl CommandLine {
    pub fn words(&self) -> Vec<String> {
        self.0.iter().map(|word| word.0.clone()).collect()
    }
}

impl TryFrom<Vec<Text>> for CommandLine {
    type Error = Error;

    fn try_from(words: Vec<Text>) -> Result<Self> {
        if words.first().is_none_or(|program| program.0.trim().is_empty()) {
            return Err(Error::new("the command names no program")
                .hint("write the program, then its arguments: [\"demo\", \"--flag\"]"));
        }
        Ok(Self(words))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Port(pub u16);

impl FromStr for Port {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse_port(text.trim()).map(Self)
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A number of bytes, written like "512M" or "2GiB".
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(0));
        let shift = match unit.trim().to_ascii_uppercase().as_str() {
            "M" | "MB" | "MIB" => Some(20),
            "G" | "GB" | "GIB" => Some(30),
            _ => None,
        };
        match (number.parse::<u32>(), shift) {
            (Ok(number @ 1..), Some(shift)) => Ok(Self(u64::from(number) << shift)),
            _ => Err(Error::new(format!("`{}` is not a size", shown(text)))
                .hint("write a whole number and a unit, like \"512M\" or \"2G\"")),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}M", self.0 >> 20)
    }
}

serde_as_text!(Size);

/// The `format` key of a stored file. A file without one is in format 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
pub struct Format;

impl From<Format> for u32 {
    fn from(_: Format) -> Self {
        1
    }
}

impl TryFrom<u32> for Format {
    type Error = Error;

    fn try_from(version: u32) -> Result<Self> {
        if version == u32::from(Self) {
            return Ok(Self);
        }
        Err(Error::new(format!("this appbox cannot read format {version}")).hint("upgrade appbox"))
    }
}
