//! Which directory is the project.

use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use crate::error::{Error, Result};
use crate::machine::{Machine, Resolved, Symlink, is_system_directory};
use crate::policy::{ProjectPolicy, lies_among_secrets};
use crate::text::shown;

/// The project's root, or why there is none.
pub fn locate(machine: &Machine, policy: &ProjectPolicy) -> Result<Result<Resolved, String>> {
    let chosen = match &policy.dir {
        Some(dir) => {
            let path = machine.expansions().expand(dir)?;
            let resolved = machine.resolve_trusted(&path)?;
            if !resolved.real.is_dir() {
                return Err(Error::new(format!("the project {} is not a directory", shown(path))));
            }
            resolved
        }
        None => {
            let Some(cwd) = &machine.cwd else {
                return Ok(Err("the current directory is gone".into()));
            };
            // `cd` follows symlinks without a word, and the prompt still shows the old project.
            let leads_out = |symlink: &&Symlink| {
                machine
                    .tainted
                    .writable_root(&symlink.path)
                    .is_some_and(|root| !cwd.real.starts_with(root))
            };
            if let Some(symlink) = cwd.symlinks.iter().find(leads_out) {
                let (symlink, real) = (shown(&symlink.path), shown(&cwd.real));
                return Ok(Err(format!(
                    "{symlink} is a link that an app could have made; if you mean {real}, first run `cd -P .`"
                )));
            }
            let has_git = |dir: &&Path| {
                // In a shared directory, somebody else's `.git` must not widen the project.
                let owner = |path: &Path| path.symlink_metadata().ok().map(|meta| meta.uid());
                owner(&dir.join(".git"))
                    .is_some_and(|uid| uid == machine.user.uid || Some(uid) == owner(dir))
            };
            let within =
                |dir: &&Path| !machine.home.real.starts_with(dir) && !is_system(machine, dir);
            let work_tree = cwd.real.ancestors().take_while(within).find(has_git);
            Resolved { real: work_tree.unwrap_or(&cwd.real).into(), ..cwd.clone() }
        }
    };

    let root = &chosen.real;
    let why = if *root == machine.home.real {
        "is your home directory"
    } else if machine.home.real.starts_with(root) {
        "holds your home directory"
    } else if is_system(machine, root) {
        "is a system directory"
    } else if machine.own.endangered_by(root).is_some() {
        "holds appbox's own files"
    } else if lies_among_secrets(root) {
        "holds secrets"
    } else {
        return Ok(Ok(chosen));
    };
    Ok(Err(format!("{} {why}", shown(root))))
}

pub fn locate_or_fail(machine: &Machine, policy: &ProjectPolicy) -> Result<Resolved> {
    locate(machine, policy)?.map_err(|why| Error::new(format!("there is no project here: {why}")))
}

pub(super) fn is_system(machine: &Machine, dir: &Path) -> bool {
    !dir.starts_with(&machine.home.real) && is_system_directory(dir)
}

/// The current directory, even if an app has deleted it.
pub fn shells_directory() -> Option<PathBuf> {
    std::env::current_dir().ok().or(std::env::var_os("PWD").map(Into::into))
}

/// A path that the user typed, from `root`. It need not exist, and no symlink in it is followed.
pub fn typed_in_project(root: &Path, typed: &Path) -> Option<PathBuf> {
    let mut path = shells_directory().filter(|cwd| cwd.starts_with(root)).unwrap_or(root.into());
    for part in typed.components() {
        match part {
            Component::ParentDir => path = path.parent()?.into(),
            part => path.push(part),
        }
    }
    Some(path.strip_prefix(root).ok()?.components().collect())
}
