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
