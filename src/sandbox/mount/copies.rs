//! Copies that the app may write, mounted over files of the host's that it may not.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags};
use rustix::mount::UnmountFlags;

use super::filesystems::{private_overlay, tmpfs};
use super::masks::{PLAIN, READ_ONLY, attach, copy_of};
use crate::plan::{Mask, MaskKind, WORK_DIRECTORY};
use crate::sys::fs::restrict_mount;
use crate::tree::{open_below, type_of};

const DIRECTORY: OFlags = OFlags::PATH.union(OFlags::DIRECTORY);

/// Must be finished before the app starts, since its tmpfs shows the originals without their masks.
pub struct Copies<'a> {
    root: &'a OwnedFd,
    /// It takes all the changes. Only an attached mount can be a layer, so it is attached meanwhile.
    tmpfs: Option<OwnedFd>,
    count: usize,
}

impl<'a> Copies<'a> {
    pub fn new(root: &'a OwnedFd) -> Self {
        Self { root, tmpfs: None, count: 0 }
    }

    pub fn apply(&mut self, mask: &Mask) -> io::Result<()> {
        let target = open_below(self.root, &mask.path, OFlags::PATH)?;
        let (only, size) = match &mask.how {
            MaskKind::Private { only, size } => (only, *size),
            MaskKind::Kept(file) => {
                let file = open_below(self.root, file, OFlags::PATH)?;
                if type_of(&file)? != FileType::RegularFile {
                    return Err(io::Error::other("its copy in the app's home is no file"));
                }
                return Ok(attach(&copy_of(file, PLAIN)?, target)?);
            }
            _ => return Ok(()),
        };
        let dir = self.new_directory(size)?;
        if type_of(&target)? != FileType::Directory {
            return self.copy_file(&mask.path, &dir, &target);
        }
        let overlay = private_overlay(&target, &dir)?;
        attach(&overlay, &target)?;
        let Some(entry) = only else { return Ok(()) };
        let _ = rustix::fs::mkdirat(&overlay, entry, Mode::from_raw_mode(0o755));
        let entry = open_below(&overlay, entry.as_ref(), DIRECTORY);
        let writable = entry.and_then(|entry| Ok((copy_of(&entry, PLAIN)?, entry)));
        restrict_mount(overlay.as_fd(), READ_ONLY, false)?;
        Ok(writable.and_then(|(writable, entry)| attach(&writable, entry))?)
    }

    fn copy_file(&self, path: &Path, dir: &OwnedFd, target: &OwnedFd) -> io::Result<()> {
        let mut source =
            File::from(open_below(self.root, path, OFlags::NONBLOCK | OFlags::NOCTTY)?);
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
        let mode = Mode::from_raw_mode(rustix::fs::fstat(&source)?.st_mode & 0o777);
        let mut copy = File::from(rustix::fs::openat(dir, "copy", flags, mode)?);
        io::copy(&mut source, &mut copy)?;
        Ok(attach(&copy_of(copy, PLAIN)?, target)?)
    }

    fn new_directory(&mut self, size: u64) -> io::Result<OwnedFd> {
        let tmpfs = match &self.tmpfs {
            Some(tmpfs) => tmpfs,
            None => {
                let tmpfs = tmpfs(size, 0o700)?;
                attach(&tmpfs, open_below(self.root, WORK_DIRECTORY.as_ref(), DIRECTORY)?)?;
                self.tmpfs.insert(tmpfs)
            }
        };
        self.count += 1;
        let name = self.count.to_string();
        rustix::fs::mkdirat(tmpfs, &name, Mode::RWXU)?;
        Ok(open_below(tmpfs, name.as_ref(), DIRECTORY)?)
    }

    pub fn finish(self) -> io::Result<()> {
        let Some(tmpfs) = self.tmpfs else { return Ok(()) };
        rustix::process::fchdir(tmpfs)?;
        Ok(rustix::mount::unmount(".", UnmountFlags::DETACH)?)
    }
}
