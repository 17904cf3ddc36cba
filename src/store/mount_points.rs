//! Clearing earlier launches' mount points out of an app's home.
//!
//! Left there, they would name every project that the app has had. `homes/.<home>.mount-points/` has
//! a list for each set of them, on which the boxes that use it hold a lock.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use serde::{Deserialize, Serialize};

use super::boxes::RunningBox;
use crate::dirs::Dirs;
use crate::error::{Context, Result};
use crate::machine::Machine;
use crate::manifest::Format;
use crate::names::HomeName;
use crate::text::stable_hash;
use crate::tree::{self, Found};

/// Says that the home has no project's mount point but those that are listed.
const SWEPT: &str = "swept";

#[derive(Default, Serialize, Deserialize)]
struct List {
    format: Format,
    /// Paths from the home. A symlink has its target too.
    made: Vec<(OsString, Option<OsString>)>,
}

fn directory(dirs: &Dirs, name: &HomeName) -> PathBuf {
    dirs.data.join(format!("homes/.{name}.mount-points"))
}

/// For a home that comes from a snapshot or an export, with the mount points of that time.
pub(super) fn distrust(dirs: &Dirs, name: &HomeName) -> Result<()> {
    tree::remove_if_present(&directory(dirs, name).join(SWEPT))
}

pub(super) fn forget(dirs: &Dirs, name: &HomeName) -> Result<()> {
    tree::remove_path(&directory(dirs, name))
}

/// Removes those that no box uses. `wanted` stay for as long as the result is open.
pub(super) fn hold(
    machine: &Machine,
    name: &HomeName,
    home: &OwnedFd,
    wanted: &[(&Path, Option<&Path>)],
) -> Result<File> {
    let (dir, step) = (directory(&machine.dirs, name), "cannot list the box's mount points");
    let _turn = tree::lock_directory(&dir)?;
    let made = wanted.iter().map(|(path, target)| (path.into(), target.map(Into::into))).collect();
    let text = serde_json::to_string(&List { format: Format, made }).context(step)?;
    let own_name = format!("{:016x}", stable_hash(&text));
    let mut own = File::options()
        .read(true)
        .append(true)
        .create(true)
        .open(dir.join(&own_name))
        .context(step)?;
    own.lock_shared().context(step)?;
    if own.metadata().context(step)?.len() == 0 {
        // On a full disk a launch should still work.
        let _ = own.write_all(text.as_bytes());
    }

    let mut in_use: Vec<PathBuf> = wanted.iter().map(|(path, _)| path.into()).collect();
    let (mut stale, mut ended, mut is_swept) = (Vec::new(), Vec::new(), false);
    for entry in std::fs::read_dir(&dir)
        .context(step)?
        .flatten()
        .filter(|entry| entry.file_name() != *own_name)
    {
        if entry.file_name() == SWEPT {
            is_swept = true;
            continue;
        }
        let file = File::options().read(true).write(true).open(entry.path()).context(step)?;
        let list: List = serde_json::from_reader(BufReader::new(&file)).unwrap_or_default();
        if file.try_lock().is_ok() {
            stale.extend(list.made);
            ended.push(entry.path());
        } else {
            in_use.extend(list.made.into_iter().map(|(path, _)| path.into()));
        }
    }
    if is_swept && ended.is_empty() {
        return Ok(own);
    }
    let is_unlisted =
        |it: &RunningBox| it.listing.app == name.app && !it.listing.lists_mount_points;
    if RunningBox::all(&machine.dirs).iter().any(is_unlisted) {
        // Any of them may be that box's, and it may have made more.
        distrust(&machine.dirs, name)?;
        return Ok(own);
    }
    if !is_swept {
        let projects = machine.tainted.paths().into_values();
        stale.extend(
            projects.filter_map(|path| {
                Some((path.strip_prefix(&machine.home.real).ok()?.into(), None))
            }),
        );
        let _ = File::create(dir.join(SWEPT));
    }
    remove(home, &stale, &in_use);
    ended.iter().try_for_each(|list| tree::remove_if_present(list))?;
    Ok(own)
}

/// With the directories above them, as far as all that is empty. The app's own files stay.
fn remove(home: &OwnedFd, stale: &[(OsString, Option<OsString>)], in_use: &[PathBuf]) {
    let paths: BTreeSet<&Path> =
        stale.iter().flat_map(|(path, _)| Path::new(path).ancestors()).collect();
    for path in paths.into_iter().rev() {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { continue };
        let Ok(dir) = tree::open_below(home, parent, OFlags::PATH | OFlags::DIRECTORY) else {
            continue;
        };
        let Ok(found) = Found::at(dir.as_fd(), name) else { continue };
        let listed = stale.iter().find(|(listed, _)| listed == path);
        let is_ours = match (found.kind(), listed) {
            (FileType::Directory, _) => true,
            (FileType::RegularFile, Some((_, None))) => found.stat.st_size == 0,
            (FileType::Symlink, Some((_, Some(target)))) => {
                found.symlink_target().is_ok_and(|now| now == *target)
            }
            _ => false,
        };
        if !is_ours || in_use.iter().any(|used| used == path) {
            continue;
        }
        let flags =
            if found.kind() == FileType::Directory { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        let is_gone = !in_use.iter().any(|used| used.starts_with(path))
            && rustix::fs::unlinkat(&dir, name, flags).is_ok();
        // It is an ordinary directory of the home from now on.
        if !is_gone
            && listed.is_some()
            && found.stat.st_mode & 0o200 == 0
            && let Ok(kept) =
                tree::open_below(&dir, name.as_ref(), OFlags::PATH | OFlags::DIRECTORY)
        {
            let _ = rustix::fs::chmod(tree::path_of(&kept), Mode::from_raw_mode(0o755));
        }
    }
}
