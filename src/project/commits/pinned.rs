//! Keeping the objects that a box borrows, should `git gc` on the host drop them during the run.
//!
//! A commit on a stash, or on a branch that is then pruned, would otherwise lack its history.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::dirs::create_private;
use crate::error::Result;
use crate::tree;

/// git packs its loose objects before there are so many. Each costs a launch about 15 µs.
const MAX_LOOSE: usize = 10_000;

/// Makes hard links in the directory `pinned`, as far as the filesystem allows that.
pub fn link_objects(objects: &Path, pinned: &Path) -> Result<()> {
    create_private(pinned)?;
    let open = |path| tree::open_real(path, OFlags::DIRECTORY);
    let (Ok(source), Ok(target)) = (open(objects), open(pinned)) else { return Ok(()) };
    // As git estimates it, from one of the 256 directories.
    let sample = tree::open_below(&source, "17".as_ref(), OFlags::DIRECTORY).and_then(Dir::new);
    let takes_loose = sample.map_or(0, Iterator::count) * 256 <= MAX_LOOSE;
    let _ = tree::walk(source, |found| {
        let is_wanted = match found.depth {
            0 => found.name == "pack" || (takes_loose && found.name.len() == 2),
            _ => {
                [&b".pack"[..], b".idx"].iter().any(|end| found.name.as_bytes().ends_with(end))
                    || found.name.as_bytes().iter().all(u8::is_ascii_hexdigit)
            }
        };
        match (found.depth, found.kind()) {
            (0, FileType::Directory) if is_wanted => {
                let made = rustix::fs::mkdirat(&target, found.name, Mode::RWXU);
                return Ok(matches!(made, Ok(()) | Err(Errno::EXIST)));
            }
            (1, FileType::RegularFile) if is_wanted => {}
            _ => return Ok(false),
        }
        match rustix::fs::linkat(found.dir, found.name, &target, found.path, AtFlags::empty()) {
            Err(Errno::XDEV) => Err(Errno::XDEV.into()),
            _ => Ok(false),
        }
    });
    Ok(())
}
