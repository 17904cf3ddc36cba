//! Values that name files in a project or a home.

use std::ffi::OsStr;
use std::fmt;
use std::path::Path;
use std::str::FromStr;

use crate::error::{Error, Result};
use crate::names::serde_as_text;
use crate::text::{list_entries, shown};

const CACHES_OF_TOOLS: &str = include_str!("../../share/caches.txt");

/// One line in gitignore syntax.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PathPattern {
    line: String,
    /// It was written as a path from some directory, like `./key` or `config/key`.
    is_relative_path: bool,
}

impl PathPattern {
    pub fn as_str(&self) -> &str {
        &self.line
    }

    /// One for `rest`, which is a pattern itself, below the literal `dir`.
    pub fn below(dir: &Path, rest: &str) -> Self {
        let mut line = String::new();
        for name in dir.iter().filter(|name| *name != "/") {
            line.push('/');
            for c in name.to_string_lossy().chars() {
                match c {
                    '*' | '?' | '[' | '{' | '}' | '\\' => line.extend(['\\', c]),
                    char::REPLACEMENT_CHARACTER => line.push('*'),
                    _ => line.push(c),
                }
            }
        }
        Self { line: format!("{line}/{}", rest.trim_start_matches('/')), is_relative_path: false }
    }

    /// What it means to somebody who types it in the project's directory `dir`, if that differs.
    pub fn typed_in(&self, dir: &Path) -> Option<Self> {
        (self.is_relative_path && dir.file_name().is_some()).then(|| Self::below(dir, &self.line))
    }
}

impl FromStr for PathPattern {
    type Err = Error;

    /// Refuses or fixes the lines that git would accept and never match, since a pattern that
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
        let is_relative_path = text.trim_end_matches('/').contains('/')
            && !text.starts_with(['/', '~', '$'])
            && !text.starts_with("**/");
        Ok(Self { line, is_relative_path })
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.line)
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

/// A cache in a home, or `@tools` for those of the usual package managers and compilers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CacheEntry {
    Path(RelativePath),
    OfTools,
}

impl CacheEntry {
    pub fn paths(&self) -> Vec<&Path> {
        match self {
            Self::Path(path) => vec![path.as_path()],
            Self::OfTools => list_entries(CACHES_OF_TOOLS).map(Path::new).collect(),
        }
    }
}

impl FromStr for CacheEntry {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim() {
            "@tools" => Ok(Self::OfTools),
            group if group.starts_with('@') => {
                Err(Error::new(format!("there is no group of caches `{}`", shown(group)))
                    .hint("the only one is @tools; write ./@NAME for a directory"))
            }
            path => path.parse().map(Self::Path),
        }
    }
}

impl fmt::Display for CacheEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) if path.0.starts_with('@') => write!(f, "./{path}"),
            Self::Path(path) => path.fmt(f),
            Self::OfTools => f.write_str("@tools"),
        }
    }
}

serde_as_text!(CacheEntry);
