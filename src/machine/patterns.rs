//! Entries of `hide` and `protect` that spell out a whole path.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Machine;
use super::resolve::resolve;
use crate::error::{Error, Result};
use crate::manifest::{Entry, PathPattern};
use crate::names::UserPath;
use crate::policy::Origin;
use crate::text::{fits_glob, shown};

impl Machine {
    /// The real path of a pattern's literal directories, and the rest of it.
    fn split_whole_path<'p>(&self, pattern: &'p PathPattern) -> Option<(PathBuf, &'p str)> {
        let text = pattern.as_str();
        let literal = &text[..text.find(['*', '?', '[', '\\']).unwrap_or(text.len())];
        let end = literal[..literal.len().min(text.trim_end_matches('/').len())].rfind('/')?;
        let dir = self.expansions().expand(&text[..end].parse::<UserPath>().ok()?).ok()?;
        Some((resolve(&dir).ok()?.real, &text[end + 1..]))
    }

    /// Also as it is without `~`, variables and symlinks.
    pub fn spellings_of(&self, pattern: &PathPattern) -> Vec<PathPattern> {
        let real = self.split_whole_path(pattern).map(|(dir, rest)| PathPattern::below(&dir, rest));
        [pattern.clone()].into_iter().chain(real.filter(|real| real != pattern)).collect()
    }

    /// One that spells out a whole path and yet would mask nothing of the project at `root`.
    pub fn refuse_useless_pattern(
        &self,
        pattern: &PathPattern,
        origin: &Origin,
        root: &Path,
    ) -> Result<()> {
        let (text, split) = (pattern.as_str(), self.split_whole_path(pattern));
        let within = |error: Error| error.within(format!("the pattern `{}`", shown(text)));
        let named = split.and_then(|(dir, rest)| resolve(&dir.join(rest)).ok());
        if named.is_some_and(|named| root.starts_with(named.real)) {
            return Err(within(Error::new(format!("it names all of {}", shown(root))).hint(
                "name a part of it, start the app elsewhere, or set `access` under [project] to \"none\" or \"read\"",
            )));
        }
        // In a file, the variable may be one that only some shells have.
        if let Some((variable, _)) = text.split_once('/')
            && let Ok(path) = variable.parse::<UserPath>()
            && *origin == Origin::Flags
            && variable.starts_with('$')
            && !root.join(variable).exists()
        {
            self.expansions().expand(&path).map_err(within)?;
        }
        Ok(())
    }

    /// The real paths in granted directories that `entries` name. Those in `project` are left to its
    /// own search.
    pub fn named_in_grants(
        &self,
        entries: impl Iterator<Item = Entry<PathPattern>>,
        grants: &[&PathBuf],
        project: Option<&Path>,
    ) -> Result<Vec<PathBuf>> {
        let is_granted = |real: &Path| grants.iter().any(|grant| real.starts_with(grant));
        let mut named = Vec::new();
        for entry in entries.filter(|_| !grants.is_empty()) {
            let Some((dir, rest)) = self.split_whole_path(entry.value()) else { continue };
            let is_elsewhere =
                is_granted(&dir) && !project.is_some_and(|root| dir.starts_with(root));
            if is_elsewhere
                && (rest.contains("**") || rest.contains(['?', '[']) && !dir.join(rest).exists())
            {
                return Err(Error::new(format!(
                    "the pattern `{}` is for a granted directory, where only `*` works",
                    shown(entry.value().as_str())
                ))
                .hint("name the files or their directory"));
            }
            for real in matching(&dir.join(rest)).iter().filter_map(|path| resolve(path).ok()) {
                named.retain(|old| *old != real.real);
                if is_granted(&real.real) && matches!(entry, Entry::Add(_)) {
                    named.push(real.real);
                }
            }
        }
        Ok(named)
    }
}

/// The paths that `pattern` stands for. Each `*` in it stays within one name.
pub fn matching(pattern: &Path) -> Vec<PathBuf> {
    let mut paths = vec![PathBuf::new()];
    for part in pattern {
        if !part.as_bytes().contains(&b'*') {
            paths.iter_mut().for_each(|path| path.push(part));
            continue;
        }
        let entries = paths.iter().flat_map(std::fs::read_dir).flatten().flatten();
        let fitting =
            entries.filter(|entry| fits_glob(part.as_bytes(), entry.file_name().as_bytes()));
        paths = fitting.map(|entry| entry.path()).collect();
    }
    paths
}
