//! Reading and replacing small files.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::fs::OFlags;

use crate::error::{Context, Error, Result};
use crate::text::{byte_size, shown};

pub const SETTINGS_LIMIT: u64 = 1 << 20;

/// Reads a regular file of at most `limit` bytes. Open it non-blocking, lest it be a FIFO.
pub fn read_limited(file: impl Into<File>, limit: u64) -> io::Result<Vec<u8>> {
    let file: File = file.into();
    let meta = file.metadata()?;
    if !meta.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let too_large = || io::Error::other(format!("it is larger than {}", byte_size(limit)));
    if meta.len() > limit {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(meta.len() as usize + 1);
    file.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit { Err(too_large()) } else { Ok(bytes) }
}

/// Reads a file that the user or appbox wrote, following links. `None` if it isn't there.
pub fn read_trusted(path: &Path) -> Result<Option<Vec<u8>>> {
    let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32;
    let opened = OpenOptions::new().read(true).custom_flags(flags).open(path);
    match opened.and_then(|file| read_limited(file, SETTINGS_LIMIT)) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => Ok(None),
        Err(error) => Err(Error::io(format!("cannot read {}", shown(path)), error)),
    }
}

/// Replaces one of appbox's own files, so that a crash leaves the old content or the new.
pub fn write_atomically(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    let dir = path.parent().unwrap_or(Path::new("/"));
    crate::dirs::create_private(dir)?;
    let draft = dir.join(format!(".appbox-draft-{}", std::process::id()));
    let write = || {
        let _ = std::fs::remove_file(&draft);
        let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&draft)?;
        file.write_all(content)?;
        file.sync_data()?;
        std::fs::rename(&draft, path)
    };
    write()
        .inspect_err(|_| drop(std::fs::remove_file(&draft)))
        .with_context(|| format!("cannot write {}", shown(path)))
}

pub fn remove_if_present(path: &Path) -> Result<()> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot remove {}", shown(path))),
    }
}
