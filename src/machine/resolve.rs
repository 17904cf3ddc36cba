//! Following a path's symlinks one at a time, and remembering each.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::error::{Error, Result};
use crate::manifest::Source;
use crate::text::shown;
use crate::tree;

/// The kernel's own limit.
const MAX_SYMLINKS: usize = 40;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Symlink {
    pub path: PathBuf,
    pub target: PathBuf,
}

#[derive(Debug, Clone)]
pub struct Resolved {
    /// Has no symlink in it.
    pub real: PathBuf,
    /// Those met on the way. With them and `real`, the original path works in a box too.
    pub symlinks: Vec<Symlink>,
    pub exists: bool,
}

/// Resolves an absolute path as far as it exists, and takes the rest as written.
pub fn resolve(path: &Path) -> io::Result<Resolved> {
    if !path.iter().any(|part| part == "..") {
        // Most paths have no symlinks, which the kernel can tell in one step.
        let exists = match tree::open_without_symlinks(path) {
            Ok(_) => Some(true),
            Err(Errno::NOENT) => Some(false),
            Err(_) => None,
        };
        if let Some(exists) = exists {
            return Ok(Resolved {
                real: path.components().collect(),
                symlinks: Vec::new(),
                exists,
            });
        }
    }

    let mut resolved = Resolved { real: "/".into(), symlinks: Vec::new(), exists: true };
    let mut remaining: Vec<OsString> = path.iter().rev().map(Into::into).collect();
    while let Some(part) = remaining.pop() {
        if part == ".." {
            resolved.real.pop();
        } else if part == "/" {
            resolved.real = part.into();
        } else if part != "." {
            resolved.real.push(part);
            match rustix::fs::readlink(&resolved.real, Vec::new()) {
                Ok(_) if resolved.symlinks.len() == MAX_SYMLINKS => return Err(Errno::LOOP.into()),
                Ok(target) => {
                    let target = PathBuf::from(OsString::from_vec(target.into_bytes()));
                    remaining.extend(target.iter().rev().map(Into::into));
                    resolved.symlinks.push(Symlink { path: resolved.real.clone(), target });
                    resolved.real.pop();
                }
                Err(Errno::INVAL) => {}
                Err(Errno::NOENT | Errno::NOTDIR) => resolved.exists = false,
                Err(error) => return Err(error.into()),
            }
        }
    }
    Ok(resolved)
}

/// As [`resolve`], for a path that is of no interest unless it is there.
pub fn resolve_existing(path: &Path) -> Option<Resolved> {
    resolve(path).ok().filter(|resolved| resolved.exists)
}

/// Reads a small file at a path without symlinks, which an app may have turned into anything.
pub fn read_real(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let file = tree::open_real(path, OFlags::PATH)?;
    // Merely opening a device or a FIFO can have an effect.
    if tree::type_of(&file)? != rustix::fs::FileType::RegularFile {
        return Err(io::Error::other("it is not a regular file"));
    }
    tree::read_limited(std::fs::File::open(tree::path_of(&file))?, limit)
}

/// The text of a tool's settings file, at a path without symlinks.
pub fn read_settings(real: &Path) -> Result<String> {
    let bytes = read_real(real, 16 * tree::SETTINGS_LIMIT)
        .map_err(|error| Error::io(format!("cannot read {}", shown(real)), error))?;
    Ok(Source::decode(shown(real), &bytes)?.text)
}
