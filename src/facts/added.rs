//! Directories beside the project, which a box gets under the same rules.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::machine::Machine;
use crate::names::UserPath;
use crate::policy::{Origin, Policy};
use crate::project::Project;
use crate::text::{shown, shown_word};

/// Each is searched for secrets at every launch.
const MAX_ADDED: usize = 32;

/// Those of `add_dirs`, and those that the app's own arguments have `named`. appbox's own setting is
/// honoured or stops the launch, but the app's argument is the app's, so it costs only a notice.
pub fn examine(
    machine: &mut Machine,
    policy: &Policy,
    project: Option<&Project>,
    named: &[PathBuf],
    notices: &mut Vec<String>,
) -> Result<Vec<Project>> {
    if policy.project.add_dirs.len() + named.len() > MAX_ADDED {
        return Err(Error::new(format!("a box can have at most {MAX_ADDED} more directories"))
            .hint("name a directory that holds them"));
    }
    let root = project.map(|project| project.root.as_path());
    let mut added = Vec::new();
    for dir in &policy.project.add_dirs {
        let within = |error: Error| match dir.origin {
            Origin::Flags => error.within("--add-dir"),
            _ => error.within(&dir.origin),
        };
        let path = machine.expansions().expand(&dir.value).map_err(within)?;
        // As with a grant, a stored one need not be there on every machine.
        if path.exists() || dir.origin == Origin::Flags {
            add(machine, policy, root, &path, &mut added).map_err(within)?;
        }
    }
    for path in named.iter().filter(|path| !is_in(root, path)) {
        if policy.granted_path_flags().is_empty() {
            let flags = format!("--add-dir {}", shown_word(path));
            notices.push(format!(
                "{} is not in the box. To have it, set APPBOX_FLAGS={}; or for good: appbox update {}",
                shown(path),
                shown_word(flags),
                policy.app
            ));
        } else if let Err(error) = add(machine, policy, root, path, &mut added) {
            notices.push(error.within(format!("{} is not in the box", shown(path))).to_string());
        }
    }
    Ok(added)
}

fn is_in(root: Option<&Path>, path: &Path) -> bool {
    root.zip(path.canonicalize().ok()).is_some_and(|(root, real)| real.starts_with(root))
}

fn add(
    machine: &mut Machine,
    policy: &Policy,
    root: Option<&Path>,
    path: &Path,
    added: &mut Vec<Project>,
) -> Result<()> {
    if is_in(root, path) || added.iter().any(|other| is_in(Some(&other.root), path)) {
        return Ok(());
    }
    let dir = UserPath::abbreviating(path, &machine.dirs.home);
    let beside = Project::beside(machine, &policy.project, dir, root)?;
    added.retain(|other| !other.root.starts_with(&beside.root));
    added.push(beside);
    Ok(())
}
