//! Which directory is the project.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::error::{Error, Result};
use crate::host::{Host, Link, Resolved, is_system_directory};
use crate::policy::{ProjectPolicy, is_secret_directory};
use crate::text::shown;

/// The project's root, or why there is none.
pub fn locate(host: &Host, policy: &ProjectPolicy) -> Result<Result<Resolved, String>> {
    let chosen = match &policy.dir {
        Some(dir) => {
            let path = host.expansions().expand(dir)?;
            let resolved = host.resolve_trusted(&path)?;
            if !resolved.real.is_dir() {
                return Err(Error::new(format!("the project {} is not a directory", shown(path))));
            }
            resolved
        }
        None => {
            let Some(cwd) = &host.cwd else {
                return Ok(Err("the current directory is gone".into()));
            };
            // `cd` follows links without a word, and the prompt still shows the old project.
            let leads_out = |link: &&Link| {
                host.records
                    .writable_root(&link.path)
                    .is_some_and(|root| !cwd.real.starts_with(root))
            };
            if let Some(link) = cwd.links.iter().find(leads_out) {
                let (link, real) = (shown(&link.path), shown(&cwd.real));
                return Ok(Err(format!(
                    "{link} is a link that an app could have made; if you mean {real}, first run `cd -P .`"
                )));
            }
            let has_git = |dir: &&Path| {
                // In a shared directory, somebody else's `.git` must not widen the project.
                let owner = |path: &Path| path.symlink_metadata().ok().map(|meta| meta.uid());
                owner(&dir.join(".git"))
                    .is_some_and(|uid| uid == host.user.uid || Some(uid) == owner(dir))
            };
            let within = |dir: &&Path| !host.home.real.starts_with(dir) && !is_system(host, dir);
            let work_tree = cwd.real.ancestors().take_while(within).find(has_git);
            Resolved { real: work_tree.unwrap_or(&cwd.real).into(), ..cwd.clone() }
        }
    };

    let root = &chosen.real;
    let why = if *root == host.home.real {
        "is your home directory"
    } else if host.home.real.starts_with(root) {
        "holds your home directory"
    } else if is_system(host, root) {
        "is a system directory"
    } else if host.own.endangered_by(root).is_some() {
        "holds appbox's own files"
    } else if root.ancestors().any(is_secret_directory) {
        "holds secrets"
    } else {
        return Ok(Ok(chosen));
    };
    Ok(Err(format!("{} {why}", shown(root))))
}

pub(super) fn is_system(host: &Host, dir: &Path) -> bool {
    !dir.starts_with(&host.home.real) && is_system_directory(dir)
}
