//! For the fuzzer.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{FileType, MemfdFlags};

use super::read::TarReader;
use super::unpack::{Limits, Unpacker};
use super::zip::unpack_zip;
use super::{BLOCK, Form, decompressed};
use crate::error::{Context, Result};
use crate::tree;

const LIMITS: Limits = Limits { bytes: 1 << 20, entries: 100 };

/// Whatever is unpacked stays within its directory and its limits, and gains no rights.
pub fn unpacking(bytes: &[u8]) {
    let around = Path::new("/dev/shm").join(format!("appbox-check-{}", std::process::id()));
    let (into, neighbour) = (around.join("into"), around.join("neighbour"));
    std::fs::create_dir_all(&into).and_then(|()| std::fs::write(&neighbour, "x")).expect("room");
    let state = || {
        [&around, &neighbour].map(|path| {
            let meta = path.symlink_metadata().expect("it is still there");
            (meta.ino(), meta.size(), meta.nlink(), meta.mode(), meta.ctime(), meta.ctime_nsec())
        })
    };
    let (before, dir) = (state(), File::open(&into).expect("it was just made"));
    let _ = unpack(&with_checksums(bytes), &dir);
    assert_eq!(state(), before);

    let (mut entries, mut stored) = (0, 0);
    // It fails only at a directory that the archive has closed.
    let _ = tree::walk(&dir, |found| {
        let is_setuid = found.kind() == FileType::RegularFile && found.stat.st_mode & 0o6000 != 0;
        assert!(
            !is_setuid
                && !matches!(found.kind(), FileType::CharacterDevice | FileType::BlockDevice)
        );
        entries += 1;
        stored = stored.max(found.stat.st_blocks as u64 * BLOCK as u64);
        Ok(true)
    });
    assert!(entries <= LIMITS.entries + 1, "{entries}");
    // An extent takes a whole page.
    assert!(stored <= LIMITS.bytes + 512 * bytes.len() as u64, "{stored}");
    tree::remove_path(&around).expect("it can be removed");
}

fn unpack(bytes: &[u8], into: &File) -> Result<()> {
    let step = "cannot unpack";
    let mut unpacker = Unpacker::new(into, LIMITS)?;
    match decompressed(bytes).context(step)? {
        (Form::Tar, stream) => {
            let mut tar = TarReader::new(stream);
            while let Some(member) = tar.next_member().context(step)? {
                unpacker.add(&member, &mut tar)?;
            }
        }
        (Form::Zip, _) => {
            let mut file =
                File::from(rustix::fs::memfd_create("zip", MemfdFlags::CLOEXEC).context(step)?);
            file.write_all(bytes).context(step)?;
            unpack_zip(file, |member, content: &mut dyn Read| unpacker.add(&member, content))?;
        }
        _ => {}
    }
    unpacker.finish()
}

/// Otherwise hardly any change to a header would be looked at.
fn with_checksums(bytes: &[u8]) -> Vec<u8> {
    let mut mended = bytes.to_vec();
    for block in mended.chunks_exact_mut(BLOCK).filter(|block| block[257..].starts_with(b"ustar")) {
        let mut header = tar::Header::from_byte_slice(block).clone();
        header.set_cksum();
        block.copy_from_slice(header.as_bytes());
    }
    mended
}
