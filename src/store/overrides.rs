//! Changing override files, which are the user's own to edit as well.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::dirs::Dirs;
use crate::error::{Error, Result};
use crate::manifest::{IsInherited, Layer, Source, merge_into_override, parse_override};
use crate::names::AppName;
use crate::text::shown;
use crate::tree;

/// In `allow` and `deny` together. Each connection is held against them all.
const MAX_HOSTS: usize = 4000;

fn hosts_in(layer: &Layer) -> usize {
    layer.network.allow.len() + layer.network.deny.len()
}

fn too_many_hosts(count: usize) -> Error {
    Error::new(format!(
        "nothing was saved: that makes {count} host rules, and an override may have {MAX_HOSTS}"
    ))
    .hint("a rule like *.example.com stands for many")
}

/// Merges `changes` into the override at `path`, or `afresh` into an empty one, unless `check` objects to the outcome.
pub fn change_override(
    path: &Path,
    changes: &Layer,
    afresh: bool,
    is_inherited: IsInherited<'_>,
    check: impl FnOnce(&Layer) -> Result<()>,
) -> Result<()> {
    let paths =
        changes.filesystem.read.iter().chain(&changes.filesystem.write).map(|entry| entry.value());
    if let Some(path) = paths.chain(&changes.project.dir).find(|path| !path.is_utf8()) {
        return Err(Error::new(format!(
            "{} is not UTF-8, so an override cannot hold it",
            shown(path.to_string())
        ))
        .hint("pass it as a flag each time"));
    }
    if hosts_in(changes) > MAX_HOSTS {
        return Err(too_many_hosts(hosts_in(changes)));
    }
    let merged = || {
        let existing = if afresh { None } else { Source::read(path)? };
        let before = existing.as_ref().map(parse_override).transpose()?.unwrap_or_default();
        let text = merge_into_override(existing.as_ref(), changes, is_inherited)?;
        let source = Source { name: shown(path), text };
        let layer = parse_override(&source)?;
        if source.text.len() as u64 > tree::SETTINGS_LIMIT {
            return Err(Error::new("the override would be larger than 1 MiB")
                .hint("take entries out of it"));
        }
        // One that is over the limit already can still be cut down.
        if hosts_in(&layer) > MAX_HOSTS.max(hosts_in(&before)) {
            return Err(too_many_hosts(hosts_in(&layer)));
        }
        Ok((source.text, layer))
    };
    check(&merged()?.1)?;

    let _lock = tree::lock_directory(path.parent().unwrap_or(path))?;
    // Through a dotfile manager's symlink, not over it.
    let real = path.canonicalize().unwrap_or(path.into());
    let mode = real.metadata().map_or(0o600, |meta| meta.permissions().mode() & 0o777);
    tree::write_atomically(&real, merged()?.0.as_bytes(), mode)
}

/// Those that `name`, which is an app's or `global`, has for single projects.
pub fn project_overrides_of(dirs: &Dirs, name: &AppName) -> BTreeSet<PathBuf> {
    let projects = std::fs::read_dir(dirs.project_overrides()).into_iter().flatten().flatten();
    projects.map(|it| it.path().join(format!("{name}.toml"))).filter(|file| file.exists()).collect()
}

pub fn remove_override(path: &Path) -> Result<()> {
    tree::remove_if_present(path)
}

/// One app's overrides, as they are to be copied for another.
pub struct OverrideCopies {
    /// Each original, with its text and the copy's path.
    files: Vec<(PathBuf, Source, PathBuf)>,
    general: PathBuf,
}

impl OverrideCopies {
    /// Fails if that would replace anything of `to`'s own. It changes nothing.
    pub fn new(dirs: &Dirs, from: &AppName, to: &AppName) -> Result<Self> {
        let (general, mut files) = (dirs.override_file(Some(from)), Vec::new());
        for original in [general.clone()].into_iter().chain(project_overrides_of(dirs, from)) {
            let Some(source) = Source::read(&original)? else { continue };
            parse_override(&source)?;
            let copy = original.with_file_name(format!("{to}.toml"));
            files.push((original, source, copy));
        }
        if files.is_empty() {
            return Err(Error::new(format!("{from} has no overrides to start from"))
                .hint("leave --from out"));
        }
        for own in [dirs.override_file(Some(to))].into_iter().chain(project_overrides_of(dirs, to))
        {
            let Some(source) = Source::read(&own)? else { continue };
            // An install that was killed may have made it.
            if !files.iter().any(|(_, new, copy)| *copy == own && new.text == source.text) {
                return Err(Error::new(format!(
                    "{to} has an override of its own, {}",
                    dirs.short(&own)
                ))
                .hint("remove it, or leave --from out"));
            }
        }
        Ok(Self { files, general })
    }

    pub fn for_all_projects(&self) -> Result<Layer> {
        let found = self.files.iter().find(|(original, ..)| *original == self.general);
        found.map_or(Ok(Layer::default()), |(_, source, _)| parse_override(source))
    }

    /// The originals' paths.
    pub fn for_single_projects(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.iter().map(|(original, ..)| original).filter(|it| **it != self.general)
    }

    pub fn write(&self) -> Result<()> {
        self.files.iter().try_for_each(|(_, source, copy)| {
            tree::write_atomically(copy, source.text.as_bytes(), 0o600)
        })
    }
}
