//! Installed apps: `apps/<name>/` holds the manifest as it was accepted, and a record beside it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::dirs::Dirs;
use crate::error::{Context, Error, Result};
use crate::manifest::{Format, Manifest, Source};
use crate::names::AppName;
use crate::text::{nearest, shown};
use crate::tree;

const MANIFEST: &str = "manifest.toml";
const RECORD: &str = "install.toml";

#[derive(Clone)]
pub struct Installed {
    /// Differs from the manifest's for a second profile.
    pub name: AppName,
    pub manifest: Manifest,
    pub manifest_file: PathBuf,
    /// Where its program was when the user accepted it.
    pub program: Option<PathBuf>,
}

#[derive(Default, Serialize, Deserialize)]
struct Record {
    format: Format,
    program: Option<PathBuf>,
}

fn directory(dirs: &Dirs, name: &AppName) -> PathBuf {
    dirs.data.join("apps").join(name.as_str())
}

impl Installed {
    pub fn exists(dirs: &Dirs, name: &AppName) -> bool {
        directory(dirs, name).join(MANIFEST).exists()
    }

    pub fn names(dirs: &Dirs) -> Vec<AppName> {
        let entries = std::fs::read_dir(dirs.data.join("apps")).into_iter().flatten().flatten();
        let mut names: Vec<AppName> =
            entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        names.retain(|name| Self::exists(dirs, name));
        names.sort();
        names
    }

    pub fn load(dirs: &Dirs, name: &AppName) -> Result<Self> {
        let dir = directory(dirs, name);
        let manifest_file = dir.join(MANIFEST);
        let source = Source::read(&manifest_file)?.ok_or_else(|| Self::missing(dirs, name))?;
        let record = Source::read(&dir.join(RECORD))?
            .map_or(Ok(Record::default()), |source| source.parse())?;
        Ok(Self {
            name: name.clone(),
            manifest: Manifest::parse(source)?,
            manifest_file,
            program: record.program,
        })
    }

    pub fn missing(dirs: &Dirs, name: &AppName) -> Error {
        let installed = Self::names(dirs);
        let hint = match nearest(name.as_str(), installed.iter().map(AppName::as_str)) {
            _ if Manifest::from_catalogue(name.as_str()).is_some() => {
                format!("install it: appbox install {name}")
            }
            Some(near) => format!("did you mean `{near}`?"),
            None => {
                "`appbox list` shows what is, and `appbox exec -- COMMAND` needs no install".into()
            }
        };
        Error::new(format!("`{name}` is not installed")).hint(hint)
    }

    /// The manifest goes last, since its presence is what makes an app installed.
    pub fn save(dirs: &Dirs, name: &AppName, manifest: &Manifest, program: PathBuf) -> Result<()> {
        let dir = directory(dirs, name);
        // TOML cannot hold a path that isn't UTF-8. Such a program is found on PATH each time.
        let record = Record {
            format: Format,
            program: Some(program).filter(|path| path.to_str().is_some()),
        };
        let record = toml::to_string(&record).map_err(|error| Error::new(error.to_string()))?;
        tree::write_atomically(&dir.join(RECORD), record.as_bytes(), 0o600)?;
        tree::write_atomically(&dir.join(MANIFEST), manifest.source.text.as_bytes(), 0o600)
    }

    pub fn remove(dirs: &Dirs, name: &AppName) -> Result<()> {
        let dir = directory(dirs, name);
        tree::remove_if_present(&dir.join(MANIFEST))?;
        match std::fs::remove_dir_all(&dir) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot remove {}", shown(&dir))),
        }
    }
}
