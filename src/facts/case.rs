//! Filesystems that ignore case. There `.ENV` would lead past the mask on `.env`.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use crate::error::{Error, Result};
use crate::text::shown;

/// Tries another spelling of one of `paths` in each directory.
pub fn refuse_ignored_case<'a>(paths: impl Iterator<Item = &'a Path>) -> Result<()> {
    let mut tried = HashSet::new();
    for path in paths {
        let Some((dir, name)) = path.parent().zip(path.file_name()) else { continue };
        let flip = |byte: &u8| if byte.is_ascii_alphabetic() { byte ^ 0x20 } else { *byte };
        let other = OsString::from_vec(name.as_bytes().iter().map(flip).collect());
        if other == name || !tried.insert(dir) || dir.join(&other).symlink_metadata().is_err() {
            continue;
        }
        // There may really be two files.
        let names =
            std::fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.file_name());
        if names.filter(|found| *found == other || found == name).count() < 2
            && path.symlink_metadata().is_ok()
        {
            return Err(Error::new(format!(
                "{} ignores case, so the app could get at {} under another spelling",
                shown(dir),
                shown(name)
            ))
            .hint("move or clone it to a filesystem that tells case apart; under WSL, that is anywhere in your Linux home"));
        }
    }
    Ok(())
}
