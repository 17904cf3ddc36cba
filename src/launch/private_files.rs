//! Taking the files of `project.private` that an app has made out of the project.

use std::path::PathBuf;

use rustix::fs::OFlags;

use super::prepared::Launch;
use crate::dirs::Dirs;
use crate::error::{Context, Result};
use crate::machine::read_real;
use crate::manifest::Syntax;
use crate::names::HomeName;
use crate::plan::state_directory;
use crate::project::{PrivateFile, Project};
use crate::store::{Home, Use};
use crate::text::shown;
use crate::tree::{self, SETTINGS_LIMIT};

/// Returns the path of each, and of the app's copy. One that cannot be taken is named by the check
/// for new hooks.
pub fn take_new(launch: &Launch) -> Vec<(PathBuf, Option<PathBuf>)> {
    let project = launch.facts.project.iter().filter(|project| project.writable);
    let mut taken = Vec::new();
    let Some(home) = launch.policy.home_name() else { return taken };
    for project in project {
        for file in project.private_files.iter().filter(|file| file.text.is_none()) {
            let Ok(content) = read_real(&project.root.join(&file.path), SETTINGS_LIMIT) else {
                continue;
            };
            // Another box of the app has been quicker.
            if content == blank(file).as_bytes() {
                taken.push((file.path.clone(), None));
                continue;
            }
            let copy = take(&launch.machine.dirs, &home, project, file, &content);
            taken.extend(copy.map(|copy| (file.path.clone(), Some(copy))));
        }
    }
    taken
}

/// A blank file stays, for the next box to mount the copy on. Returns where the copy is.
fn take(
    dirs: &Dirs,
    name: &HomeName,
    project: &Project,
    file: &PrivateFile,
    content: &[u8],
) -> Result<PathBuf> {
    let blank = blank(file);
    let copy = state_directory(Some(&project.root)).join(file.copy_name(blank));
    let home = Home::open(dirs, name, Use::Shared)?.root()?;
    let in_project = || tree::open_real(&project.root, OFlags::PATH | OFlags::DIRECTORY);
    tree::replace_below(home, &copy, content)
        .and_then(|()| tree::replace_below(in_project()?, &file.path, blank.as_bytes()))
        .with_context(|| format!("cannot move {} into the app's home", shown(&file.path)))?;
    Ok(dirs.app_home(name).join(copy))
}

fn blank(file: &PrivateFile) -> &'static str {
    if Syntax::of(&file.path.to_string_lossy()) == Some(Syntax::Json) { "{}\n" } else { "" }
}
