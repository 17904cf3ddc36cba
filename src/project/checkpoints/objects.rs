//! Contents, each stored once: compressed, and named by its SHA-256.
//!
//! A new one gets its name only once it is on the disk, so whatever has a name is whole.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use ring::digest::{Context as Digest, SHA256};

use crate::dirs::create_private;
use crate::error::{Context, Error, Result, describe};
use crate::names::serde_as_text;
use crate::tree;

const COMPRESSION_LEVEL: i32 = 1;
/// More are written out sooner with their whole filesystem.
const MAX_SYNCED_SINGLY: usize = 64;
const WRITING: &str = "cannot write to the checkpoints";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ObjectId(pub(super) [u8; 32]);

impl ObjectId {
    /// Of `content`, which is copied to `sink` meanwhile.
    pub(super) fn of(mut content: impl Read, sink: impl Write) -> io::Result<Self> {
        let mut hashing = Hashing(Digest::new(&SHA256), sink);
        io::copy(&mut content, &mut hashing)?;
        hashing.0.finish().as_ref().try_into().map(Self).map_err(io::Error::other)
    }
}

struct Hashing<W>(Digest, W);

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        self.1.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush()
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl FromStr for ObjectId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let byte = |at: usize| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
        let bytes: Option<Vec<u8>> = (0..text.len()).step_by(2).map(byte).collect();
        let id = bytes.and_then(|bytes| bytes.try_into().ok());
        id.map(Self).ok_or(Error::new("that is no SHA-256"))
    }
}

serde_as_text!(ObjectId);

pub struct Objects {
    pub(super) dir: PathBuf,
}

impl Objects {
    pub(super) fn path(&self, id: ObjectId) -> PathBuf {
        self.dir.join(id.to_string())
    }

    /// Reading it fails at the end if it is damaged.
    pub fn open(&self, id: ObjectId) -> io::Result<impl Read + use<>> {
        let file = File::open(self.path(id))?;
        if file.metadata()?.len() == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        zstd::Decoder::new(file)
    }
}

/// New objects, on their way to the others. There is one of these at a time for a store.
pub struct Incoming<'a> {
    objects: &'a Objects,
    dir: PathBuf,
    count: AtomicU64,
    written: Mutex<Vec<(PathBuf, ObjectId)>>,
}

impl<'a> Incoming<'a> {
    pub(super) fn new(objects: &'a Objects, dir: &Path) -> Result<Self> {
        tree::remove_path(dir)?;
        Ok(Self { objects, dir: dir.into(), count: 0.into(), written: Mutex::default() })
    }

    pub(super) fn has(&self, id: ObjectId) -> bool {
        self.objects.path(id).exists()
    }

    /// `size` is a guess, by which small contents get small buffers.
    pub fn add(&self, content: impl Read, size: u64) -> io::Result<ObjectId> {
        let path = self.dir.join(self.count.fetch_add(1, Ordering::Relaxed).to_string());
        let file = File::create(&path).or_else(|_| {
            let _ = create_private(&self.dir);
            // This must not pass for a fault of the file that is being read.
            File::create(&path).map_err(|error| io::Error::other(describe(&error)))
        })?;
        let mut encoder = zstd::Encoder::new(file, COMPRESSION_LEVEL)?;
        let window = size.next_power_of_two().ilog2().clamp(10, 19);
        encoder.set_parameter(zstd::zstd_safe::CParameter::WindowLog(window))?;
        encoder.include_checksum(true)?;
        let id = ObjectId::of(content, &mut encoder)?;
        encoder.finish()?;
        self.written.lock().unwrap_or_else(PoisonError::into_inner).push((path, id));
        Ok(id)
    }

    /// Returns whether there were any.
    pub(super) fn commit(&mut self) -> Result<bool> {
        let written =
            std::mem::take(self.written.get_mut().unwrap_or_else(PoisonError::into_inner));
        if written.is_empty() {
            return Ok(false);
        }
        create_private(&self.objects.dir)?;
        let objects = File::open(&self.objects.dir).context(WRITING)?;
        if written.len() > MAX_SYNCED_SINGLY {
            rustix::fs::syncfs(&objects).context(WRITING)?;
        } else {
            for (path, _) in &written {
                File::open(path).and_then(|file| file.sync_data()).context(WRITING)?;
            }
        }
        for (path, id) in &written {
            std::fs::rename(path, self.objects.path(*id)).context(WRITING)?;
        }
        objects.sync_all().context(WRITING)?;
        Ok(true)
    }
}

impl Drop for Incoming<'_> {
    fn drop(&mut self) {
        if *self.count.get_mut() > 0 {
            let _ = tree::remove_path(&self.dir);
        }
    }
}
