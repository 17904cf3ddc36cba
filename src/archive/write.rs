//! Writing a tree as a tar stream that GNU tar can read too.

use std::collections::HashMap;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Timespec};
use tar::{EntryType, GnuExtSparseHeader, GnuSparseHeader, Header};

use super::{BLOCK, MAX_PATH_BYTES, invalid};
use crate::error::Result;
use crate::tree::{self, Attributes, Found};

pub struct TarWriter<W> {
    stream: W,
    /// Of files' content, as an unpacker counts it.
    pub bytes: u64,
}

impl<W: Write> TarWriter<W> {
    pub fn new(stream: W) -> Self {
        Self { stream, bytes: 0 }
    }

    pub fn text(&mut self, path: impl AsRef<Path>, text: &str) -> io::Result<()> {
        let now = Timespec { tv_sec: jiff::Timestamp::now().as_second(), tv_nsec: 0 };
        let attributes = Attributes { mode: 0o600, modified: now, accessed: now };
        let mut header = self.begin(EntryType::Regular, path.as_ref(), None, &attributes)?;
        self.with_content(&mut header, text.as_bytes())
    }

    /// What `wanted` accepts of `root`, with `prefix` before each path.
    pub fn tree(
        &mut self,
        root: impl AsFd,
        prefix: &Path,
        mut wanted: impl FnMut(&Found<'_>) -> bool,
    ) -> Result<()> {
        let mut first_paths: HashMap<_, PathBuf> = HashMap::new();
        tree::walk(root, |found| {
            if !wanted(found) {
                return Ok(false);
            }
            let (path, shared) = (prefix.join(found.path), found.shared_identity());
            let attributes = Attributes::of(&found.stat);
            let mut empty = |kind, link: Option<&Path>| {
                let mut header = self.begin(kind, &path, link, &attributes)?;
                self.with_content(&mut header, &[])
            };
            match (shared.and_then(|identity| first_paths.get(&identity)), found.kind()) {
                (Some(first), _) => empty(EntryType::Link, Some(first))?,
                (_, FileType::Directory) => empty(EntryType::Directory, None)?,
                (_, FileType::Symlink) => {
                    empty(EntryType::Symlink, Some(&found.symlink_target()?))?
                }
                (_, FileType::Fifo) => empty(EntryType::Fifo, None)?,
                (_, FileType::RegularFile) => self.file(found, &path)?,
                _ => return Ok(false),
            }
            if let Some(identity) = shared {
                first_paths.entry(identity).or_insert(path);
            }
            Ok(true)
        })
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.stream.write_all(&[0; 2 * BLOCK]).map(|()| self.stream)
    }

    fn file(&mut self, found: &Found<'_>, path: &Path) -> io::Result<()> {
        let (mut file, stat) = found.open()?;
        let (size, mut extents) = (stat.st_size as u64, tree::extents(&file, &stat)?);
        let stored: u64 = extents.iter().map(|extent| extent.end - extent.start).sum();
        let mut header = self.begin(EntryType::Regular, path, None, &Attributes::of(&stat))?;
        header.set_size(stored);
        let mut more_map = Vec::new();
        if stored < size {
            // An empty last extent tells of a hole at the end.
            extents.push(size..size);
            more_map = map_holes(&mut header, size, &extents);
        }
        header.set_cksum();
        self.stream.write_all(header.as_bytes())?;
        self.stream.write_all(&more_map)?;
        for extent in extents {
            file.seek(SeekFrom::Start(extent.start))?;
            // Should it have shrunk, the header's size still has to be met.
            let mut content = (&file).chain(io::repeat(0)).take(extent.end - extent.start);
            io::copy(&mut content, &mut self.stream)?;
        }
        self.bytes += stored;
        self.pad(stored)
    }

    /// Writes a pax header for what the member's own cannot hold, and returns the latter.
    fn begin(
        &mut self,
        kind: EntryType,
        path: &Path,
        link: Option<&Path>,
        attributes: &Attributes,
    ) -> io::Result<Header> {
        let (mut header, mut records) = (blank(kind), Vec::new());
        let Timespec { tv_sec, tv_nsec } = attributes.modified;
        header.set_mode(attributes.mode);
        header.set_mtime(tv_sec.max(0) as u64);
        if tv_nsec != 0 || tv_sec < 0 {
            records.extend(record("mtime", format!("{tv_sec}.{tv_nsec:09}").as_bytes()));
        }
        let old = header.as_old_mut();
        for (key, field, text) in
            [("path", &mut old.name, Some(path)), ("linkpath", &mut old.linkname, link)]
        {
            let text = text.map_or(&[][..], |text| text.as_os_str().as_bytes());
            let fitting = text.len().min(field.len());
            field[..fitting].copy_from_slice(&text[..fitting]);
            match text.len() {
                length if length > MAX_PATH_BYTES => {
                    return Err(invalid("its path is longer than 64 KiB"));
                }
                length if length > fitting => records.extend(record(key, text)),
                _ => {}
            }
        }
        if !records.is_empty() {
            let mut extension = blank(EntryType::XHeader);
            extension.set_path("pax")?;
            self.with_content(&mut extension, &records)?;
        }
        Ok(header)
    }

    fn with_content(&mut self, header: &mut Header, content: &[u8]) -> io::Result<()> {
        header.set_size(content.len() as u64);
        header.set_cksum();
        self.stream.write_all(header.as_bytes())?;
        self.stream.write_all(content)?;
        self.pad(content.len() as u64)
    }

    fn pad(&mut self, written: u64) -> io::Result<()> {
        self.stream
            .write_all(&[0; BLOCK][..(written.next_multiple_of(BLOCK as u64) - written) as usize])
    }
}

fn blank(kind: EntryType) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(0o600);
    header.set_uid(0);
    header.set_gid(0);
    header
}

/// Returns the blocks for the extents that don't fit the header.
fn map_holes(header: &mut Header, size: u64, extents: &[Range<u64>]) -> Vec<u8> {
    let mut extents = extents.iter();
    // True if some are left over.
    let mut fill = |slots: &mut [GnuSparseHeader]| {
        for (slot, extent) in slots.iter_mut().zip(extents.by_ref()) {
            slot.set_offset(extent.start);
            slot.set_length(extent.end - extent.start);
        }
        extents.len() > 0
    };
    header.set_entry_type(EntryType::GNUSparse);
    let (mut blocks, mut has_more) = (Vec::new(), false);
    if let Some(gnu) = header.as_gnu_mut() {
        has_more = fill(&mut gnu.sparse);
        gnu.set_real_size(size);
        gnu.set_is_extended(has_more);
    }
    while has_more {
        let mut block = GnuExtSparseHeader::new();
        has_more = fill(block.sparse_mut());
        block.set_is_extended(has_more);
        blocks.extend(block.as_bytes());
    }
    blocks
}

/// `LENGTH KEY=VALUE\n`, where the length counts its own digits.
fn record(key: &str, value: &[u8]) -> Vec<u8> {
    let rest = key.len() + value.len() + 3;
    let digits = |number: usize| number.ilog10() as usize + 1;
    let length = rest + digits(rest + digits(rest));
    [format!("{length} {key}=").as_bytes(), value, b"\n"].concat()
}
