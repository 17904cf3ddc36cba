//! Names for one of an app's own settings: a variable, or a key in one of its files.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use super::paths::RelativePath;
use crate::error::{Error, Result};
use crate::names::{EnvName, serde_as_text};
use crate::text::{fits_glob, shown};

/// `FILE#a.b`. The file's last name and each part of the key may hold `*`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FileKey {
    /// From the home, unless it starts with `$VARIABLE/`, or with `./` for the project.
    pub file: String,
    pub key: Vec<String>,
    /// Written as `!=VALUE` after the key. That value counts as not set.
    pub default: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Setting {
    Variable(EnvName),
    InFile(FileKey),
}

/// A part of a home.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum HomePart {
    Whole(RelativePath),
    InFile(FileKey),
}

/// A part of a home, or the files of one directory whose names fit a pattern.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SettingsPart {
    Part(HomePart),
    Files { dir: RelativePath, pattern: String },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Syntax {
    Json,
    Toml,
    Yaml,
    Dotenv,
}

impl Syntax {
    pub fn of(file: &str) -> Option<Self> {
        let name = file.rsplit('/').next().unwrap_or(file);
        match name.rsplit('.').next() {
            Some("toml") => Some(Self::Toml),
            Some("yml" | "yaml") => Some(Self::Yaml),
            Some("env") => Some(Self::Dotenv),
            // A backup has more after it.
            _ => name.contains(".json").then_some(Self::Json),
        }
    }
}

impl FileKey {
    pub fn is_in_home(&self) -> bool {
        !self.file.starts_with('$') && !self.is_in_project()
    }

    pub fn is_in_project(&self) -> bool {
        self.file.starts_with("./")
    }

    /// Whether `path`, from the home, is one of its files.
    pub fn names_file(&self, path: &Path) -> bool {
        let (dir, pattern) = self.place();
        let name = path.file_name().unwrap_or_default();
        path.parent() == Some(dir) && fits_glob(pattern.as_bytes(), name.as_encoded_bytes())
    }

    /// Most files never mention the key, and need not be parsed at all.
    pub fn may_be_in(&self, content: &[u8]) -> bool {
        let mut pieces = self.key.iter().flat_map(|part| part.split('*'));
        str::from_utf8(content).map_or(true, |text| pieces.all(|piece| text.contains(piece)))
    }

    /// The directory, and the pattern for the names in it.
    pub fn place(&self) -> (&Path, &str) {
        let (dir, name) = self.file.rsplit_once('/').unwrap_or(("", &self.file));
        (dir.as_ref(), name)
    }
}

impl HomePart {
    /// From the home. With a key, its name may be a pattern.
    pub fn file(&self) -> &Path {
        match self {
            Self::Whole(path) => path.as_path(),
            Self::InFile(key) => key.file.as_ref(),
        }
    }

    pub fn key(&self) -> Option<&FileKey> {
        match self {
            Self::Whole(_) => None,
            Self::InFile(key) => Some(key),
        }
    }
}

impl SettingsPart {
    /// Whether all of what is at `path` is in it.
    pub fn holds(&self, path: &Path) -> bool {
        match self {
            Self::Part(HomePart::Whole(whole)) => path.starts_with(whole.as_path()),
            Self::Part(HomePart::InFile(_)) => false,
            Self::Files { dir, pattern } => {
                let name =
                    path.strip_prefix(dir.as_path()).ok().and_then(|rest| rest.iter().next());
                name.is_some_and(|name| fits_glob(pattern.as_bytes(), name.as_encoded_bytes()))
            }
        }
    }
}

impl Setting {
    pub fn variable(&self) -> Option<&EnvName> {
        match self {
            Self::Variable(name) => Some(name),
            Self::InFile(_) => None,
        }
    }
}

impl FromStr for FileKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refuse = |why: &str| {
            Error::new(format!("the setting `{}` {why}", shown(text)))
                .hint("write a file and a key, like \"~/.demo/settings.json#api.url\"")
        };
        let (file, rest) = text.trim().split_once('#').ok_or_else(|| refuse("has no key"))?;
        let file = ["~/", "$HOME/"].iter().find_map(|home| file.strip_prefix(home)).unwrap_or(file);
        let (key, default) = match rest.split_once("!=") {
            Some((key, default)) => (key, Some(default.into())),
            None => (rest, None),
        };
        let parsed =
            Self { file: file.into(), key: key.split('.').map(Into::into).collect(), default };
        if Syntax::of(file).is_none() {
            return Err(refuse("is in no JSON, TOML, YAML or dotenv file"));
        }
        if file.starts_with('/') || file.split('/').any(|name| name == "..") {
            return Err(refuse("could lead outside the home"));
        }
        if parsed.place().0.to_string_lossy().contains('*') {
            return Err(refuse("has a `*` in a directory's name"));
        }
        if parsed.key.iter().any(String::is_empty) {
            return Err(refuse("has an empty key"));
        }
        Ok(parsed)
    }
}

impl FromStr for Setting {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.contains(['#', '/']) {
            return text.parse().map(Self::InFile);
        }
        text.parse().map(Self::Variable)
    }
}

impl FromStr for HomePart {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // Any other file may simply have a `#` in its name.
        let syntax = text.split_once('#').and_then(|(file, _)| Syntax::of(file));
        if syntax.is_none() {
            return text.parse().map(Self::Whole);
        }
        let key: FileKey = text.parse()?;
        if !key.is_in_home() || syntax == Some(Syntax::Dotenv) {
            return Err(Error::new(format!("`{}` cannot be told from the rest", shown(text)))
                .hint("name a key of a JSON, TOML or YAML file in the home, or a whole file"));
        }
        Ok(Self::InFile(key))
    }
}

impl FromStr for SettingsPart {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().rsplit_once('/') {
            Some((dir, pattern)) if pattern.contains('*') && !text.contains('#') => {
                Ok(Self::Files { dir: dir.parse()?, pattern: pattern.into() })
            }
            _ => text.parse().map(Self::Part),
        }
    }
}

impl fmt::Display for SettingsPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Part(part) => part.fmt(f),
            Self::Files { dir, pattern } => write!(f, "{dir}/{pattern}"),
        }
    }
}

impl fmt::Display for FileKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}#{}", self.file, self.key.join("."))?;
        self.default.as_ref().map_or(Ok(()), |default| write!(f, "!={default}"))
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Variable(name) => name.fmt(f),
            Self::InFile(key) if key.is_in_home() => write!(f, "~/{key}"),
            Self::InFile(key) => key.fmt(f),
        }
    }
}

impl fmt::Display for HomePart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Whole(path) => path.fmt(f),
            Self::InFile(key) => key.fmt(f),
        }
    }
}

serde_as_text!(FileKey);
serde_as_text!(Setting);
serde_as_text!(HomePart);
serde_as_text!(SettingsPart);
