//! The members of a tar stream.
//!
//! The crate's own reader holds a name of any length in memory, and turns holes into zeros, which a
//! few bytes could make last for hours. So only its view of one header is used.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::fs::Timespec;
use tar::{EntryType, GnuExtSparseHeader, GnuSparseHeader, Header};

use super::{BLOCK, Kind, MAX_PATH_BYTES, Member, invalid};
use crate::tree::Attributes;

const MAX_EXTENSION_BYTES: u64 = 1 << 20;
/// For one member: a long name, a long link, and records of its own and for all.
const MAX_EXTENSIONS: usize = 8;
const MAX_EXTENTS: usize = 1 << 22;
/// Writers pad to whole records, of 10 KiB as a rule.
const MAX_TRAILER_BYTES: u64 = 16 << 20;

/// Reading it gives the content of the member that [`Self::next_member`] last returned.
pub struct TarReader<R> {
    stream: R,
    unread: u64,
    padding: u64,
}

/// What extension headers have said about the coming member.
#[derive(Default)]
struct Extended {
    path: Option<Vec<u8>>,
    link: Option<Vec<u8>>,
    size: Option<u64>,
    modified: Option<Timespec>,
}

pub fn is_header(block: &[u8]) -> bool {
    if block.len() != BLOCK {
        return false;
    }
    let found = Header::from_byte_slice(block);
    let mut expected = found.clone();
    expected.set_cksum();
    found.cksum().is_ok_and(|sum| expected.cksum().is_ok_and(|right| sum == right))
}

impl<R: Read> TarReader<R> {
    pub fn new(stream: R) -> Self {
        Self { stream, unread: 0, padding: 0 }
    }

    pub fn next_member(&mut self) -> io::Result<Option<Member>> {
        let mut extended = Extended::default();
        for _ in 0..MAX_EXTENSIONS {
            let Some(header) = self.header()? else { return Ok(None) };
            let kind = header.entry_type();
            let until_nul =
                |bytes: Vec<u8>| bytes.split(|&byte| byte == 0).next().map(<[u8]>::to_vec);
            match kind {
                EntryType::GNULongName => extended.path = until_nul(self.extension(&header)?),
                EntryType::GNULongLink => extended.link = until_nul(self.extension(&header)?),
                EntryType::XHeader => extended.read_records(&self.extension(&header)?)?,
                EntryType::XGlobalHeader => drop(self.extension(&header)?),
                _ => return self.member(&header, extended).map(Some),
            }
        }
        Err(invalid("a member has too many extension headers"))
    }

    fn header(&mut self) -> io::Result<Option<Header>> {
        let skipped = std::mem::take(&mut self.unread) + std::mem::take(&mut self.padding);
        io::copy(&mut self.stream.by_ref().take(skipped), &mut io::sink())?;
        let mut header = Header::new_old();
        self.block(header.as_mut_bytes())?;
        if header.as_bytes().iter().all(|&byte| byte == 0) {
            // A compressor's checksum comes last.
            io::copy(&mut self.stream.by_ref().take(MAX_TRAILER_BYTES), &mut io::sink())?;
            return Ok(None);
        }
        if !is_header(header.as_bytes()) {
            return Err(invalid("a header is damaged"));
        }
        Ok(Some(header))
    }

    fn block(&mut self, block: &mut [u8; BLOCK]) -> io::Result<()> {
        self.stream.read_exact(block).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => cut_short(),
            _ => error,
        })
    }

    fn expect(&mut self, bytes: u64) -> io::Result<()> {
        let padded = bytes.checked_next_multiple_of(BLOCK as u64);
        (self.unread, self.padding) = (bytes, padded.ok_or(invalid("a size is damaged"))? - bytes);
        Ok(())
    }

    fn extension(&mut self, header: &Header) -> io::Result<Vec<u8>> {
        let size = header.entry_size()?;
        if size > MAX_EXTENSION_BYTES {
            return Err(invalid("an extension header is larger than 1 MiB"));
        }
        self.expect(size)?;
        let mut bytes = Vec::new();
        self.read_to_end(&mut bytes).map(|_| bytes)
    }

    fn member(&mut self, header: &Header, extended: Extended) -> io::Result<Member> {
        let stored = extended.size.map_or_else(|| header.entry_size(), Ok)?;
        let name = extended.path.unwrap_or_else(|| header.path_bytes().into());
        let link = extended.link.or_else(|| header.link_name_bytes().map(Into::into));
        let link = path_from(&link.unwrap_or_default())?;
        let kind = match header.entry_type() {
            EntryType::Directory => Kind::Directory,
            EntryType::Regular if name.ends_with(b"/") && stored == 0 => Kind::Directory,
            EntryType::Regular | EntryType::Continuous => Kind::whole_file(stored),
            EntryType::GNUSparse => self.sparse_file(header, stored)?,
            EntryType::Symlink => Kind::Symlink(link),
            EntryType::Link => Kind::HardLink(link),
            EntryType::Fifo => Kind::Fifo,
            EntryType::Char | EntryType::Block => Kind::Device,
            other => {
                return Err(invalid(format!(
                    "a member is of the unknown type {}",
                    other.as_byte()
                )));
            }
        };
        self.expect(if matches!(kind, Kind::File { .. }) { stored } else { 0 })?;
        let modified = match extended.modified {
            Some(modified) => modified,
            None => Timespec { tv_sec: header.mtime()? as i64, tv_nsec: 0 },
        };
        let attributes = Attributes { mode: header.mode()?, modified, accessed: modified };
        Ok(Member { path: path_from(&name)?, kind, attributes })
    }

    fn sparse_file(&mut self, header: &Header, stored: u64) -> io::Result<Kind> {
        let damaged = || invalid("the map of a file's holes is damaged");
        let gnu = header.as_gnu().ok_or_else(damaged)?;
        let (size, mut extents) = (gnu.real_size()?, Vec::<Range<u64>>::new());
        let mut add = |slots: &[GnuSparseHeader]| {
            for slot in slots.iter().filter(|slot| !slot.is_empty()) {
                let (start, after) = (slot.offset()?, extents.last().map_or(0, |last| last.end));
                match start.checked_add(slot.length()?) {
                    Some(end) if after <= start && end <= size && extents.len() < MAX_EXTENTS => {
                        extents.push(start..end)
                    }
                    _ => return Err(damaged()),
                }
            }
            Ok(())
        };
        add(&gnu.sparse)?;
        let mut has_more = gnu.is_extended();
        while has_more {
            let mut more = GnuExtSparseHeader::new();
            self.block(more.as_mut_bytes())?;
            has_more = more.is_extended() && !more.sparse()[0].is_empty();
            add(more.sparse())?;
        }
        let total: u64 = extents.iter().map(|extent| extent.end - extent.start).sum();
        if total == stored { Ok(Kind::File { size, extents }) } else { Err(damaged()) }
    }
}

impl<R: Read> Read for TarReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.stream.by_ref().take(self.unread).read(buffer)?;
        if length == 0 && self.unread > 0 && !buffer.is_empty() {
            return Err(cut_short());
        }
        self.unread -= length as u64;
        Ok(length)
    }
}

impl Extended {
    /// Each is `LENGTH KEY=VALUE\n`, where the length counts all of that.
    fn read_records(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        let damaged = || invalid("an extension header is damaged");
        while !bytes.is_empty() {
            let digits = bytes.iter().position(|&byte| byte == b' ').ok_or_else(damaged)?;
            let (record, rest) = number(&bytes[..digits])
                .and_then(|length| bytes.split_at_checked(length))
                .ok_or_else(damaged)?;
            let pair = record.get(digits + 1..).and_then(|pair| pair.strip_suffix(b"\n"));
            let mut parts = pair.ok_or_else(damaged)?.splitn(2, |&byte| byte == b'=');
            match parts.next().zip(parts.next()).ok_or_else(damaged)? {
                (b"path", value) => self.path = Some(value.into()),
                (b"linkpath", value) => self.link = Some(value.into()),
                (b"size", value) => self.size = Some(number(value).ok_or_else(damaged)?),
                (b"mtime", value) => self.modified = time(value),
                (key, _) if key.starts_with(b"GNU.sparse.") => {
                    return Err(invalid(
                        "it stores holes in the pax way; pack it with --format=gnu",
                    ));
                }
                _ => {}
            }
            bytes = rest;
        }
        Ok(())
    }
}

fn number<T: std::str::FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}

fn time(text: &[u8]) -> Option<Timespec> {
    let text = str::from_utf8(text).ok()?;
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let nanoseconds: u32 = format!("{fraction:0<9.9}").parse().ok()?;
    Some(Timespec { tv_sec: seconds.parse().ok()?, tv_nsec: nanoseconds.into() })
}

fn path_from(bytes: &[u8]) -> io::Result<PathBuf> {
    if bytes.len() > MAX_PATH_BYTES {
        return Err(invalid("a path is longer than 64 KiB"));
    }
    Ok(OsStr::from_bytes(bytes).into())
}

fn cut_short() -> io::Error {
    invalid("the archive is cut short")
}
