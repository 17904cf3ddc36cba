//! Reading and replacing small files.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use crate::error::{Context, Error, Result};
use crate::text::{byte_size, shown};

pub const SETTINGS_LIMIT: u64 = 1 << 20;
const DRAFT: &str = ".appbox-draft-";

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

/// Opens a file that the user or appbox wrote, following symlinks.
pub fn open_trusted(path: &Path) -> io::Result<File> {
    let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32;
    OpenOptions::new().read(true).custom_flags(flags).open(path)
}

/// `None` if it isn't there.
pub fn read_trusted(path: &Path) -> Result<Option<Vec<u8>>> {
    match open_trusted(path).and_then(|file| read_limited(file, SETTINGS_LIMIT)) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => Ok(None),
        Err(error) => Err(Error::io(format!("cannot read {}", shown(path)), error)),
    }
}

/// Replaces one of appbox's own files, so that a crash leaves the old content or the new.
pub fn write_atomically(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    crate::dirs::create_private(path.parent().unwrap_or(path))?;
    let write = || {
        let mut draft = DraftFile::beside(path, mode)?;
        draft.file.write_all(content)?;
        draft.replace(path)
    };
    write().with_context(|| format!("cannot write {}", shown(path)))
}

/// A file that gets its name once it is whole. It is locked, as a [`super::locked::LockedDir`] is.
pub struct DraftFile {
    pub file: File,
    path: PathBuf,
}

impl DraftFile {
    pub fn beside(target: &Path, mode: u32) -> io::Result<Self> {
        loop {
            let stamp = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
            let path = target.with_file_name(format!("{DRAFT}{}-{stamp}", std::process::id()));
            let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&path)?;
            // Where there are no locks there is no sweeping either.
            let _ = file.lock();
            if let Ok(file) = super::locked::still_there(&path, file) {
                return Ok(Self { file, path });
            }
        }
    }

    pub fn replace(self, target: &Path) -> io::Result<()> {
        self.file.sync_data()?;
        self.replace_without_syncing(target)
    }

    /// After a power cut, the file may be empty.
    pub fn replace_without_syncing(self, target: &Path) -> io::Result<()> {
        std::fs::rename(&self.path, target)
    }
}

impl Drop for DraftFile {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

/// Removes the drafts that killed commands left in `dir`.
pub fn sweep_drafts(dir: &Path) {
    super::locked::sweep(dir, |path| path.file_name().is_some_and(is_draft) && path.is_file());
}

pub fn is_draft(name: &std::ffi::OsStr) -> bool {
    name.as_encoded_bytes().starts_with(DRAFT.as_bytes())
}

pub fn remove_if_present(path: &Path) -> Result<()> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot remove {}", shown(path))),
    }
}

/// In hexadecimal.
pub fn sha256(content: impl Read) -> io::Result<String> {
    let mut digest = ring::digest::Context::new(&ring::digest::SHA256);
    let mut content = io::BufReader::with_capacity(1 << 16, content);
    while let bytes @ [_, ..] = content.fill_buf()? {
        digest.update(bytes);
        let length = bytes.len();
        content.consume(length);
    }
    Ok(digest.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}
