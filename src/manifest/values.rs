//! The values that keys take. Each checks itself as it is read, so an error knows its line.

use std::ffi::OsStr;
use std::fmt;
use std::marker::PhantomData;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::error::{Error, Result};
use crate::names::{AppName, HostRule, parse_port, serde_as_text};
use crate::text::{list_entries, shown};

const HOSTS_OWN: &str = "host";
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
struct TextOrNumber<T>(PhantomData<T>);

impl<T: FromStr<Err = Error>> de::Visitor<'_> for TextOrNumber<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

/// A host rule, or `@name` for a group of them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum HostEntry {
    Rule(HostRule),
    Group(&'static str, Vec<HostRule>),
}

impl HostEntry {
    pub fn rules(&self) -> &[HostRule] {
        match self {
            Self::Rule(rule) => std::slice::from_ref(rule),
            Self::Group(_, rules) => rules,
        }
    }
}

impl FromStr for HostEntry {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some(wanted) = text.trim().strip_prefix('@') else {
            return text.parse().map(Self::Rule);
        };
        let Some((name, list)) =
            HOST_GROUPS.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted))
        else {
            let known: Vec<&str> = HOST_GROUPS.iter().map(|(name, _)| *name).collect();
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
        }
    }
}

serde_as_text!(HostEntry);

/// One line in gitignore syntax.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PathPattern(String);

impl PathPattern {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for PathPattern {
    type Err = Error;

    /// Refuses or mends the lines that git would accept and never match, since a pattern that
    /// quietly hides nothing is a leak.
    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let refuse = |why: &str| Error::new(format!("the pattern `{}` {why}", shown(text)));
        let line = match text.strip_prefix("./") {
            Some(rest) => format!("/{rest}"),
            None if text.starts_with(['#', '!']) => format!("\\{text}"),
            None => text.to_owned(),
        };
        if line.trim_matches('/').is_empty() {
            return Err(refuse("names nothing").hint("name a file or directory in the project"));
        }
        if line.split('/').any(|part| part == ".." || part == ".") || line.contains("//") {
            return Err(refuse("can never match").hint("write it without `.`, `..` or `//`"));
        }
        ignore::gitignore::GitignoreBuilder::new("/")
            .allow_unclosed_class(false)
            .add_line(None, &line)
            .map_err(|error| refuse("is not in gitignore syntax").hint(shown(error.to_string())))?;
        Ok(Self(line))
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

serde_as_text!(PathPattern);

/// A path that stays below where it starts, such as a home.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct RelativePath(String);

impl RelativePath {
    pub fn as_path(&self) -> &Path {
        self.0.as_ref()
    }
}

impl AsRef<OsStr> for RelativePath {
    fn as_ref(&self) -> &OsStr {
        self.0.as_ref()
    }
}

impl FromStr for RelativePath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let written = text.trim();
        let path =
            ["~/", "$HOME/"].iter().find_map(|home| written.strip_prefix(home)).unwrap_or(written);
        let names: Vec<&str> = path.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
        let why = match names[..] {
            [] | ["~" | "$HOME"] => "names nothing",
            _ if path.starts_with(['/', '$']) || names.contains(&"..") => "could lead outside",
            _ if path.contains(['*', '\0']) => "is a pattern",
            _ => return Ok(Self(names.join("/"))),
        };
        Err(Error::new(format!("the path `{}` {why}", shown(text)))
            .hint("name one file or directory, like \".demo/auth.json\""))
    }
}

impl fmt::Display for RelativePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

serde_as_text!(RelativePath);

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
#[derive(Debug, Clone, Copy)]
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
