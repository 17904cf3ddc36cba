//! The secret store: a file for each, that only the user can read.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Value;
use crate::dirs::Dirs;
use crate::error::{Context, Error, Result};
use crate::manifest::Format;
use crate::names::EnvName;
use crate::text::shown;
use crate::tree;

#[derive(Serialize, Deserialize)]
struct Stored {
    format: Format,
    value: Value,
}

fn file(dirs: &Dirs, name: &EnvName) -> PathBuf {
    dirs.data.join("secrets").join(name.as_str())
}

pub fn has(dirs: &Dirs, name: &EnvName) -> bool {
    file(dirs, name).symlink_metadata().is_ok()
}

pub fn names(dirs: &Dirs) -> Vec<EnvName> {
    let entries = std::fs::read_dir(dirs.data.join("secrets")).into_iter().flatten().flatten();
    let mut names: Vec<EnvName> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    names.sort();
    names
}

pub fn get(dirs: &Dirs, name: &EnvName) -> Result<Value> {
    let file = file(dirs, name);
    // The parser's own message might quote the value.
    let stored =
        tree::read_trusted(&file)?.and_then(|bytes| serde_json::from_slice::<Stored>(&bytes).ok());
    stored.map(|stored| stored.value).ok_or_else(|| {
        Error::new(format!("{} is damaged, or from a newer appbox", shown(file)))
            .hint(format!("set it again: appbox secret set {name}"))
    })
}

pub fn set(dirs: &Dirs, name: &EnvName, value: Value) -> Result<()> {
    let bytes =
        serde_json::to_vec(&Stored { format: Format, value }).context("cannot store the secret")?;
    tree::write_atomically(&file(dirs, name), &bytes, 0o600)
}

pub fn remove(dirs: &Dirs, name: &EnvName) -> Result<()> {
    if !has(dirs, name) {
        return Err(Error::new(format!("the store has no {name}"))
            .hint("`appbox secret list` shows what it has"));
    }
    tree::remove_if_present(&file(dirs, name))
}
