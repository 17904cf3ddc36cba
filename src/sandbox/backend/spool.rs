//! Pipes in place of standard streams that are files.
//!
//! A runtime without `file_streams` keeps a file offset of its own, from 0. It would write over what
//! the shell has put in the file, and read again what has been read.

use std::fs::File;
use std::io::{self, PipeReader, Read, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::FileType;
use rustix::pipe::SpliceFlags;
use rustix::process::{Pid, Signal};

use crate::error::{Context, Result};
use crate::ipc::Fd;
use crate::sandbox::streams::Streams;
use crate::{process, tree};

const CHUNK: usize = 1 << 16;

/// The processes that copy. Each ends by itself once the box and the supervisor have.
#[derive(Default)]
pub struct Spool {
    input: Option<(Pid, File, PipeReader)>,
    outputs: Vec<Pid>,
}

impl Spool {
    /// Puts a pipe in the place of each of `streams` that is a regular file.
    pub(super) fn replace_files(&mut self, streams: &mut Streams) -> io::Result<()> {
        let mut last_output: Option<(_, Fd)> = None;
        for (number, stream) in streams.0.iter_mut().enumerate() {
            let Some(stream) = stream else { continue };
            let stat = rustix::fs::fstat(&*stream)?;
            if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile {
                continue;
            }
            let (file, identity) = (File::from(stream.try_clone()?), tree::identity_of(&stat));
            if number == 0 {
                *stream = Fd::new(self.feed(file)?);
            } else if let Some((last, pipe)) = &last_output
                && *last == identity
            {
                // `2>&1` gets one pipe, which keeps the order.
                *stream = pipe.clone();
            } else {
                *stream = Fd::new(self.drain(file)?);
                last_output = Some((identity, stream.clone()));
            }
        }
        Ok(())
    }

    fn feed(&mut self, file: File) -> io::Result<OwnedFd> {
        let (reader, writer) = io::pipe()?;
        // This moves the file's position by just what has entered the pipe.
        let step = || rustix::pipe::splice(&file, None, &writer, None, CHUNK, SpliceFlags::empty());
        let copier = start([file.as_fd(), writer.as_fd()], || Ok(step()?))?;
        self.input = Some((copier, file, reader.try_clone()?));
        Ok(reader.into())
    }

    fn drain(&mut self, file: File) -> io::Result<OwnedFd> {
        let (reader, writer) = io::pipe()?;
        // Not `splice`, which would write at the position that the file had before it waited.
        let mut chunk = vec![0; CHUNK];
        self.outputs.push(start([reader.as_fd(), file.as_fd()], || {
            let length = (&reader).read(&mut chunk)?;
            (&file).write_all(&chunk[..length]).map(|()| length)
        })?);
        Ok(writer.into())
    }

    /// Once the box has gone: gives back the input that it left, and waits for its output.
    pub fn finish(self) -> Result<()> {
        let outcome = |copier| match process::wait_for(copier)?.exit_status() {
            Some(0) | None => Ok(()),
            Some(errno) => Err(io::Error::from_raw_os_error(errno)),
        };
        let input = self.input.map_or(Ok(()), |(copier, mut file, pipe)| {
            let _ = rustix::process::kill_process(copier, Signal::KILL);
            outcome(copier)?;
            file.seek_relative(-(rustix::io::ioctl_fionread(pipe)? as i64))
        });
        let outputs: Vec<_> = self.outputs.into_iter().map(outcome).collect();
        input.context("cannot read the app's input")?;
        outputs.into_iter().collect::<io::Result<()>>().context("cannot write the app's output")
    }
}

/// Repeats `step` until it has moved nothing. The process exits with the error's number.
fn start(
    ends: [BorrowedFd<'_>; 2],
    mut step: impl FnMut() -> io::Result<usize>,
) -> io::Result<Pid> {
    let mut copy = || {
        process::release_streams(true)?;
        process::close_inherited(&ends)?;
        while step()? > 0 {}
        io::Result::Ok(())
    };
    process::fork(|| {
        copy().map_or_else(|error| error.raw_os_error().unwrap_or(libc::EIO) as u8, |()| 0)
    })
}
