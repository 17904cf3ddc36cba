//! Running a fetching box and listening to it. What it prints is an install script's to choose, so
//! it gets no terminal, and only lines that have been made harmless are shown.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};
use rustix::event::{PollFd, PollFlags, Timespec};

use super::FetchRequest;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::ipc::channel::Channel;
use crate::launch::HelperBox;
use crate::process;
use crate::sys::signals::Signals;
use crate::text::shown_briefly;

const KEPT_LINES: usize = 8;
const MAX_LINE_BYTES: usize = 4096;
const TICK: Duration = Duration::from_millis(250);
const INTERRUPTS: [Signal; 3] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP];

pub trait Progress {
    fn begin(&self, what: &str);
    /// Several times a second, with the last thing that the box has said.
    fn tick(&self, line: &str);
    fn end(&self);
}

pub enum Failure {
    /// The next source may work.
    OfSource(String),
    Fatal(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}

#[derive(Default)]
struct Transcript {
    lines: VecDeque<String>,
    unfinished: Vec<u8>,
}

pub fn run(request: &FetchRequest<'_>, helper: &HelperBox) -> Result<(), Failure> {
    let launch = helper.prepare(&request.machine.dirs).map_err(|error| match error.kind {
        ErrorKind::CommandMissing => Failure::OfSource(error.message),
        _ => error.into(),
    })?;
    let step = "cannot start a box to fetch in";
    // So that Ctrl-C too leaves nothing behind.
    let signals = Signals::intercept(&INTERRUPTS).context(step)?;
    let (output, writer) =
        rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC).context(step)?;
    let (ours, theirs) = Channel::pair().context(step)?;
    let supervisor = process::fork_tied(|| theirs.send(&launch.run_into(&writer)).is_err().into())
        .context(step)?;
    drop((writer, theirs));

    let mut transcript = Transcript::default();
    let heard = transcript.listen(&output, &signals, request.progress, || {
        let _ = rustix::process::kill_process(supervisor, rustix::process::Signal::KILL);
    });
    request.progress.end();
    process::wait_for(supervisor).context(step)?;
    let _ = INTERRUPTS.into_iter().collect::<SigSet>().thread_unblock();
    heard?;
    match ours
        .receive::<Result<u8>>()
        .context(step)?
        .ok_or(Error::new("the fetching box was killed"))?
        .0?
    {
        0 => Ok(()),
        status if transcript.lines.is_empty() => {
            Err(Failure::OfSource(format!("it failed with status {status}")))
        }
        _ if transcript.lines.len() == 1 => Err(Failure::OfSource(transcript.lines[0].clone())),
        _ => Err(Failure::OfSource(format!(
            "it failed, saying last:\n{}",
            Vec::from(transcript.lines).join("\n")
        ))),
    }
}

impl Transcript {
    /// Until all of the box has gone, which the end of its output shows.
    fn listen(
        &mut self,
        output: &OwnedFd,
        signals: &Signals,
        progress: &dyn Progress,
        end_box: impl Fn(),
    ) -> Result<()> {
        let (mut outcome, mut bytes) = (Ok(()), [0; 1 << 14]);
        loop {
            let mut fds = [PollFd::new(output, PollFlags::IN), PollFd::new(signals, PollFlags::IN)];
            let _ = rustix::event::poll(&mut fds, Timespec::try_from(TICK).ok().as_ref());
            if signals.pending().is_some() {
                outcome = Err(
                    Error::new("interrupted; nothing was changed").kind(ErrorKind::Interrupted)
                );
                end_box();
            }
            if !fds[0].revents().is_empty() {
                let Ok(length @ 1..) = rustix::io::read(output, &mut bytes) else {
                    self.take(b"\n");
                    return outcome;
                };
                self.take(&bytes[..length]);
            }
            progress.tick(self.lines.back().map_or("", String::as_str));
        }
    }

    fn take(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if !b"\r\n".contains(&byte) {
                self.unfinished.extend((self.unfinished.len() < MAX_LINE_BYTES).then_some(byte));
            } else if let line @ [_, ..] = std::mem::take(&mut self.unfinished).trim_ascii() {
                self.lines.push_back(shown_briefly(OsStr::from_bytes(line)));
                self.lines.drain(..self.lines.len().saturating_sub(KEPT_LINES));
            }
        }
    }
}
