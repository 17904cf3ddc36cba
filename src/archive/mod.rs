//! Archives: reading those from anywhere without trusting them, and writing our own.

mod read;
mod unpack;
mod write;
mod zip;
#[cfg(any(test, fuzzing))]
pub mod checks;

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::path::PathBuf;

pub use self::read::TarReader;
pub use self::unpack::{Limits, Unpacker};
pub use self::write::TarWriter;
pub use self::zip::unpack_zip;
use crate::tree::Attributes;

const BLOCK: usize = 512;
/// Sixteen times what a program can pass to the kernel at once.
const MAX_PATH_BYTES: usize = 64 << 10;
/// Four times what `xz -9` needs.
const MAX_DECODER_KIB: u32 = 256 << 10;

pub struct Member {
    pub path: PathBuf,
    pub kind: Kind,
    pub attributes: Attributes,
}

pub enum Kind {
    /// The archive holds the extents, one after another. The rest of `size` is holes.
    File {
        size: u64,
        extents: Vec<Range<u64>>,
    },
    Directory,
    Symlink(PathBuf),
    HardLink(PathBuf),
    Fifo,
    Device,
}

impl Kind {
    pub fn whole_file(size: u64) -> Self {
        Self::File { size, extents: std::iter::once(0..size).collect() }
    }
}

/// What a stream is, going by its first bytes.
#[derive(PartialEq)]
pub enum Form {
    Tar,
    Zip,
    Program,
    Unknown,
}

/// Undoes gzip, zstd, xz or bzip2, whichever was used.
pub fn decompressed<'a>(stream: impl Read + 'a) -> io::Result<(Form, Box<dyn BufRead + 'a>)> {
    let (start, stream) = peek(stream)?;
    let plain: Box<dyn Read> = match start[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(stream)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(stream)?),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
            Box::new(lzma_rust2::XzReader::new_mem_limit(stream, true, MAX_DECODER_KIB))
        }
        [b'B', b'Z', b'h', b'1'..=b'9', 0x31, 0x41, ..] => {
            Box::new(bzip2::bufread::MultiBzDecoder::new(stream))
        }
        _ => Box::new(stream),
    };
    let (start, plain) = peek(plain)?;
    let form = match start[..] {
        _ if read::is_header(&start) => Form::Tar,
        [b'P', b'K', 3, 4, ..] => Form::Zip,
        [0x7f, b'E', b'L', b'F', ..] | [b'#', b'!', ..] => Form::Program,
        _ => Form::Unknown,
    };
    Ok((form, Box::new(plain)))
}

/// The first block, and the stream as it was.
fn peek(mut stream: impl Read) -> io::Result<(Vec<u8>, impl BufRead)> {
    let mut start = Vec::new();
    stream.by_ref().take(BLOCK as u64).read_to_end(&mut start)?;
    Ok((start.clone(), BufReader::with_capacity(1 << 16, io::Cursor::new(start).chain(stream))))
}

fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.into())
}
