//! What appbox remembers about each directory that a box has been able to write.
//!
//! That a record exists matters most: any symlink below such a directory may be an app's work, also
//! when the next launch is somewhere else.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::resolve::{Resolved, Symlink};
use crate::error::{Error, Result};
use crate::manifest::Format;
use crate::text::{shown, stable_hash};
use crate::tree;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    format: Format,
    /// For whoever looks into the file.
    path: String,
    /// Hashes of subdirectories that are searched for secrets even if marked as dependency trees.
    pub searched: BTreeSet<u64>,
    /// Hashes of the warnings that have been given.
    pub warned: BTreeSet<u64>,
    /// Hashes of the files that have been hidden for being untracked.
    #[serde(default)]
    pub hidden: BTreeSet<u64>,
}

#[derive(Debug, Clone)]
pub struct TaintedDirectories {
    dir: PathBuf,
    /// Those that need no record: the apps' homes, and this launch's project.
    known: Vec<PathBuf>,
}

impl TaintedDirectories {
    pub fn new(dir: PathBuf, app_homes: PathBuf) -> Self {
        Self { dir, known: vec![app_homes] }
    }

    /// For what this launch hands over. A fresh clone has no record yet, and deserves no more trust.
    pub fn distrust(&mut self, project: &Path) {
        self.known.push(project.into());
    }

    fn file(&self, real: &Path) -> PathBuf {
        self.dir.join(format!("{:016x}.json", stable_hash(real)))
    }

    pub fn load(&self, real: &Path) -> Result<Option<Record>> {
        let file = self.file(real);
        let parse = |bytes: Vec<u8>| {
            serde_json::from_slice(&bytes).map_err(|error| {
                Error::new(format!("cannot read {}: {error}", shown(&file)))
                    .hint("remove that file")
            })
        };
        tree::read_trusted(&file)?.map(parse).transpose()
    }

    /// Creates or changes a record. Most launches change nothing, and write nothing.
    pub fn update(&self, real: &Path, mut change: impl FnMut(&mut Record)) -> Result<()> {
        let mut changed = || {
            let old = self.load(real)?;
            let mut new =
                old.clone().unwrap_or_else(|| Record { path: shown(real), ..Record::default() });
            change(&mut new);
            Ok::<_, Error>(Some(new).filter(|new| old.as_ref() != Some(new)))
        };
        if changed()?.is_none() {
            return Ok(());
        }
        // Other boxes in this project may be adding to it too, so it is read again under a lock.
        let _lock = tree::lock_directory(&self.dir)?;
        let Some(new) = changed()? else { return Ok(()) };
        let bytes = serde_json::to_vec(&new).map_err(|error| Error::new(error.to_string()))?;
        tree::write_atomically(&self.file(real), &bytes, 0o600)
    }

    /// Each directory that has a record, by the hash that its files go by. One whose name has a
    /// control character or is no UTF-8 comes out escaped.
    pub fn paths(&self) -> BTreeMap<String, PathBuf> {
        let read = |file: PathBuf| {
            let record: Record = serde_json::from_slice(&tree::read_trusted(&file).ok()??).ok()?;
            Some((file.file_stem()?.to_str()?.to_owned(), record.path.into()))
        };
        let files = std::fs::read_dir(&self.dir).into_iter().flatten().flatten();
        files.filter_map(|file| read(file.path())).collect()
    }

    /// The outermost directory around `real`, or `real` itself, that a box has been able to write.
    pub fn writable_root<'a>(&self, real: &'a Path) -> Option<&'a Path> {
        real.ancestors()
            .filter(|dir| self.known.iter().any(|known| known == dir) || self.file(dir).exists())
            .last()
    }

    /// The first symlink on the way that an app could have made.
    pub fn planted_symlink<'a>(&self, resolved: &'a Resolved) -> Option<&'a Symlink> {
        resolved.symlinks.iter().find(|symlink| self.writable_root(&symlink.path).is_some())
    }
}
