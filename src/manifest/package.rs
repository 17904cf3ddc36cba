//! A `[[source]]`: where a program can be fetched from.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::paths::RelativePath;
use crate::error::{Error, Result};
use crate::names::WebUrl;
use crate::text::shown;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Table", into = "Table")]
pub struct Package {
    pub place: Place,
    /// Exactly this one. For an archive it is only a label.
    pub version: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Place {
    Npm(String),
    /// With the versions of Python that it works with, if not all.
    Pypi(String, Vec<String>),
    Conda(String),
    Archive {
        url: WebUrl,
        sha256: String,
        path: Option<RelativePath>,
    },
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [[source]] table")]
struct Table {
    npm: Option<String>,
    pypi: Option<String>,
    conda: Option<String>,
    archive: Option<WebUrl>,
    version: Option<String>,
    sha256: Option<String>,
    path: Option<RelativePath>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    python: Vec<String>,
}

impl Package {
    pub fn conda(name: &str) -> Self {
        Self { place: Place::Conda(name.into()), version: None }
    }
}

impl TryFrom<Table> for Package {
    type Error = Error;

    fn try_from(table: Table) -> Result<Self> {
        let Table { npm, pypi, conda, archive, version, sha256, path, python } = table;
        for (key, is_given, owner, has_owner) in [
            ("sha256", sha256.is_some(), "archive", archive.is_some()),
            ("path", path.is_some(), "archive", archive.is_some()),
            ("python", !python.is_empty(), "pypi", pypi.is_some()),
        ] {
            if is_given && !has_owner {
                return Err(
                    Error::new(format!("`{key}` goes only with `{owner}`")).hint("remove it")
                );
            }
        }
        let place = match (npm, pypi, conda, archive) {
            (Some(name), None, None, None) => Place::Npm(npm_name(name.trim())?),
            (None, Some(name), None, None) => Place::Pypi(
                pypi_name(name.trim())?,
                python
                    .iter()
                    .map(|version| python_version(version.trim()))
                    .collect::<Result<_>>()?,
            ),
            (None, None, Some(name), None) => {
                Place::Conda(word(name.trim(), "", "a conda package")?)
            }
            (None, None, None, Some(url)) => {
                Place::Archive { url, sha256: checksum(sha256)?, path }
            }
            _ => {
                return Err(Error::new(
                    "a source needs exactly one of `npm`, `pypi`, `conda` and `archive`",
                )
                .hint("give each its own [[source]]; they are tried in order"));
            }
        };
        let version = version.map(|version| word(version.trim(), "+!", "one exact version"));
        Ok(Self { place, version: version.transpose()? })
    }
}

impl From<Package> for Table {
    fn from(Package { place, version }: Package) -> Self {
        let rest = Self { version, ..Self::default() };
        match place {
            Place::Npm(name) => Self { npm: Some(name), ..rest },
            Place::Pypi(name, python) => Self { pypi: Some(name), python, ..rest },
            Place::Conda(name) => Self { conda: Some(name), ..rest },
            Place::Archive { url, sha256, path } => {
                Self { archive: Some(url), sha256: Some(sha256), path, ..rest }
            }
        }
    }
}

/// Nothing that a package manager could take for an option, a path or a URL.
fn word(text: &str, also: &str, what: &str) -> Result<String> {
    let fits = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c) || also.contains(c);
    if text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(fits) {
        return Ok(text.into());
    }
    Err(Error::new(format!("`{}` is not {what}", shown(text)))
        .hint("write the bare name, and to hold it at one version add `version = \"1.2.3\"`"))
}

fn npm_name(text: &str) -> Result<String> {
    let parts = text.strip_prefix('@').and_then(|scoped| scoped.split_once('/'));
    let (scope, name) = parts.unwrap_or((text, text));
    [scope, name].iter().try_for_each(|part| word(part, "", "an npm package").map(drop))?;
    Ok(text.into())
}

fn pypi_name(text: &str) -> Result<String> {
    word(text, "[,]", "a PyPI package")
}

fn python_version(text: &str) -> Result<String> {
    match text.strip_prefix("3.").map(str::parse::<u8>) {
        Some(Ok(minor)) => Ok(format!("3.{minor}")),
        _ => Err(Error::new(format!("`{}` is not a version of Python", shown(text)))
            .hint("write them like [\"3.12\", \"3.11\"]")),
    }
}

fn checksum(text: Option<String>) -> Result<String> {
    let text = text.unwrap_or_default().trim().to_ascii_lowercase();
    let digits = text.trim_start_matches("sha256:");
    if digits.len() == 64 && digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Ok(digits.into());
    }
    Err(Error::new("an archive needs its `sha256`, as 64 hexadecimal digits")
        .hint("`sha256sum FILE` prints it"))
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Npm(name) => write!(f, "npm's {name}"),
            Self::Pypi(name, _) => write!(f, "PyPI's {name}"),
            Self::Conda(name) => write!(f, "conda-forge's {name}"),
            Self::Archive { url, .. } => write!(f, "{url}"),
        }
    }
}

impl fmt::Display for Package {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.place.fmt(f)?;
        self.version.as_ref().map_or(Ok(()), |version| write!(f, " {version}"))
    }
}
