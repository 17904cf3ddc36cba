//! Pipes in place of standard streams that are files.
//!
//! gVisor keeps a file position of its own, from 0, so it would write over what the shell has put
//! in the file, and read again what has been read.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::FileType;
use rustix::process::Pid;

use crate::sys::process;
use crate::tree;

/// The processes that copy. Dropping it waits for them, so the box must have gone by then.
#[derive(Default)]
pub struct Spool(Vec<Pid>);

impl Spool {
    /// What to pass for each of `streams`.
    pub fn stand_ins(&mut self, streams: &[BorrowedFd<'_>]) -> io::Result<Vec<OwnedFd>> {
        let mut passed: Vec<OwnedFd> = Vec::new();
        let mut last_output = None;
        for stream in streams {
            let (stat, is_input) = (rustix::fs::fstat(stream)?, stream.as_raw_fd() == 0);
            let output = (!is_input).then(|| tree::identity_of(&stat));
            passed.push(match passed.last() {
                _ if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile => {
                    stream.try_clone_to_owned()?
                }
                // One pipe for `2>&1`, to keep the order.
                Some(shared) if output == last_output => shared.try_clone()?,
                _ => self.pipe_for(stream.try_clone_to_owned()?, is_input)?,
            });
            last_output = output;
        }
        Ok(passed)
    }

    fn pipe_for(&mut self, file: OwnedFd, is_input: bool) -> io::Result<OwnedFd> {
        let (reader, writer) = io::pipe()?;
        let (from, to, theirs): (OwnedFd, OwnedFd, OwnedFd) = match is_input {
            true => (file, writer.into(), reader.into()),
            false => (reader.into(), file, writer.into()),
        };
        let (from, to) = (File::from(from), File::from(to));
        let copy = || {
            process::release_streams(true)?;
            process::close_inherited(&[from.as_fd(), to.as_fd()])?;
            io::copy(&mut &from, &mut &to)
        };
        self.0.push(process::fork(|| copy().is_err().into())?);
        Ok(theirs)
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.0.iter().for_each(|pid| drop(process::wait_for(*pid)));
    }
}
