//! Old homes: `snapshots/<app>/auto-<time>/` holds `snapshot.toml` and the `home` itself.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use crate::dirs::Dirs;
use crate::error::{Context, Error, Result};
use crate::names::AppName;
use crate::text::shown;
use crate::tree;

const AUTOMATIC: &str = "auto-";
const MOST_AUTOMATIC: usize = 3;
const DESCRIPTION: &str = "snapshot.toml";

fn directory(dirs: &Dirs, app: &AppName) -> PathBuf {
    dirs.data.join("snapshots").join(app.as_str())
}

/// Moves the app's home out of `homes` into a new snapshot, and returns where it now is.
pub fn keep(dirs: &Dirs, app: &AppName, homes: &OwnedFd) -> Result<PathBuf> {
    let now = jiff::Timestamp::now();
    let snapshot =
        directory(dirs, app).join(format!("{AUTOMATIC}{}", now.strftime("%Y%m%dT%H%M%S%.6fZ")));
    tree::write_atomically(
        &snapshot.join(DESCRIPTION),
        format!("format = 1\ncreated = {now}\n").as_bytes(),
        0o600,
    )?;
    let kept = snapshot.join("home");
    match rustix::fs::renameat(homes, app.as_str(), rustix::fs::CWD, &kept) {
        Ok(()) => Ok(kept),
        Err(error) => {
            remove(&snapshot)?;
            let failure = Error::io(format!("cannot move the home to {}", shown(&kept)), error);
            Err(if error == Errno::XDEV {
                failure.hint("that is on another filesystem; `--purge` resets without keeping it")
            } else {
                failure
            })
        }
    }
}

/// Removes all automatic snapshots but the newest few, and any that an interruption left partial.
pub fn prune(dirs: &Dirs, app: &AppName) -> Result<()> {
    let dir = directory(dirs, app);
    let entries =
        std::fs::read_dir(&dir).with_context(|| format!("cannot list {}", shown(&dir)))?;
    let mut names: Vec<OsString> = entries.flatten().map(|entry| entry.file_name()).collect();
    names.retain(|name| name.as_encoded_bytes().starts_with(AUTOMATIC.as_bytes()));
    names.sort();
    let is_whole =
        |snapshot: &PathBuf| snapshot.join(DESCRIPTION).exists() && snapshot.join("home").exists();
    let (whole, partial): (Vec<PathBuf>, Vec<PathBuf>) =
        names.iter().rev().map(|name| dir.join(name)).partition(is_whole);
    whole.iter().skip(MOST_AUTOMATIC).chain(&partial).try_for_each(|snapshot| {
        tree::remove_if_present(&snapshot.join(DESCRIPTION))?;
        remove(snapshot)
    })
}

pub fn remove_all(dirs: &Dirs, app: &AppName) -> Result<()> {
    let dir = directory(dirs, app);
    if dir.exists() { remove(&dir) } else { Ok(()) }
}

fn remove(path: &Path) -> Result<()> {
    let (parent, name) = (path.parent().unwrap_or(path), path.file_name().unwrap_or_default());
    File::open(parent)
        .and_then(|parent| Ok(tree::remove_tree(parent, name)?))
        .with_context(|| format!("cannot remove {}", shown(path)))
}
