//! A path as a manifest or config file writes it.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::serde_as_text;
use crate::error::{Error, Result};
use crate::text::shown;

/// Starts with `/`, `~`, or a variable (`$NAME`, `${NAME}`). A later `$` is an ordinary character.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UserPath(PathBuf);

impl UserPath {
    /// Writes an absolute path, with `~` for `home`.
    pub fn abbreviating(path: &Path, home: &Path) -> Self {
        let written = path.strip_prefix(home).map_or(path.into(), |rest| Path::new("~").join(rest));
        Self(written.components().collect())
    }

    pub fn expand(
        &self,
        home: &Path,
        variable: impl Fn(&str) -> Option<OsString>,
    ) -> Result<PathBuf> {
        let mut parts = self.0.iter();
        let first = parts.next().unwrap_or_default();
        let start = match variable_name(first) {
            Some(name) => variable(name)
                .map(PathBuf::from)
                .filter(|value| value.is_absolute())
                .ok_or_else(|| {
                    Error::new(format!("${name} is not set to an absolute path"))
                        .within(shown(&self.0))
                        .hint("set the variable, or write the path out")
                })?,
            None if first == "~" => home.into(),
            None => first.into(),
        };
        Ok(start.iter().chain(parts).collect())
    }

    pub fn is_utf8(&self) -> bool {
        self.0.to_str().is_some()
    }
}

fn variable_name(component: &OsStr) -> Option<&str> {
    let name = component.to_str()?.strip_prefix('$')?;
    let name = name.strip_prefix('{').and_then(|name| name.strip_suffix('}')).unwrap_or(name);
    name.parse::<super::app::EnvName>().is_ok().then_some(name)
}

impl FromStr for UserPath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let path = Path::new(text);
        let Some(first) = path.iter().next() else {
            return Err(Error::new("the path is empty").hint("name a file or directory"));
        };
        if text.contains('\0') {
            return Err(Error::new("a path cannot hold a NUL character"));
        }
        if !(first == "/" || first == "~" || variable_name(first).is_some()) {
            return Err(Error::new(format!("`{}` is a relative path", shown(text)))
                .hint("start it with `/`, `~/` or `$VARIABLE/`"));
        }
        Ok(Self(path.components().collect()))
    }
}

impl fmt::Display for UserPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}

serde_as_text!(UserPath);
