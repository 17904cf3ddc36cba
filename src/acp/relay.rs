//! The process that stands between the editor's streams and the box's.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::PidfdFlags;
use serde_json::Value;

use super::from_editor::CheckDirectory;
use super::message::{MAX_LINE_BYTES, Outcome};
use super::{from_agent, from_editor};
use crate::ipc::Fd;
use crate::names::AppName;
use crate::process::{self, KillOnDrop};
use crate::sandbox::Streams;
use crate::text::{shown, shown_lines};

/// Lines wait here for an agent that is itself busy writing.
const MAX_QUEUED_LINES: usize = 64;
const MAX_LOG_LINE_BYTES: usize = 16 << 10;
/// For the editor to take the agent's last messages.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Filter(KillOnDrop);

/// A line for the agent, or `None` once the editor has closed its end.
type ToAgent = Option<Vec<u8>>;

impl Filter {
    /// Takes this process's standard streams over. Returns those that the box is to have instead.
    pub fn start(app: &AppName, check: CheckDirectory<'_>) -> io::Result<(Self, Streams)> {
        let (their_input, input) = io::pipe()?;
        let (output, their_output) = io::pipe()?;
        let (errors, their_errors) = io::pipe()?;
        let child = process::fork_tied(|| {
            let relay = || {
                process::close_inherited(&[input.as_fd(), output.as_fd(), errors.as_fd()])?;
                relay(app, check, input, output, errors)
            };
            relay().is_err().into()
        })?;
        let streams = [Fd::new(their_input), Fd::new(their_output), Fd::new(their_errors)];
        Ok((Self(KillOnDrop(child)), Streams(streams.map(Some))))
    }

    /// Call this once the box has gone.
    pub fn finish(self) -> io::Result<()> {
        let exit = rustix::process::pidfd_open(self.0.0, PidfdFlags::empty())?;
        let timeout = Timespec::try_from(DRAIN_TIMEOUT).ok();
        match rustix::event::poll(&mut [PollFd::new(&exit, PollFlags::IN)], timeout.as_ref())? {
            0 => Err(io::Error::other("the editor has stopped reading")),
            _ => Ok(()),
        }
    }
}

/// Ends the process once the agent's output has ended, or the editor takes no more of it.
fn relay(
    app: &AppName,
    check: CheckDirectory<'_>,
    input: PipeWriter,
    output: PipeReader,
    errors: PipeReader,
) -> io::Result<()> {
    let (to_agent, queue) = mpsc::sync_channel(MAX_QUEUED_LINES);
    std::thread::scope(|threads| {
        threads.spawn(move || feed_agent(queue, input));
        threads.spawn(|| {
            let _ = hear_editor(check, &to_agent);
            let _ = to_agent.send(None);
        });
        // The editor may have given us one pipe for both, so errors must not pass for messages.
        let logger = threads.spawn(move || {
            each_line(errors, MAX_LOG_LINE_BYTES, |line| {
                log(app.as_str(), &shown(OsStr::from_bytes(line)));
                Ok(())
            })
        });
        let heard = hear_agent(app, output, &to_agent);
        if heard.is_ok() {
            let _ = logger.join();
        }
        // The other threads may wait for ever.
        std::process::exit(heard.is_err().into())
    })
}

fn feed_agent(queue: Receiver<ToAgent>, mut input: PipeWriter) {
    while let Ok(Some(line)) = queue.recv() {
        if input.write_all(&line).is_err() {
            return;
        }
    }
}

fn hear_editor(check: CheckDirectory<'_>, to_agent: &SyncSender<ToAgent>) -> io::Result<()> {
    each_line(Blocking(rustix::stdio::stdin()), MAX_LINE_BYTES, |line| {
        let Outcome { passed, answer, notices } = from_editor::filter(line, check);
        notices.iter().for_each(|notice| log("appbox", notice));
        if let Some(message) = passed {
            let _ = to_agent.send(Some(line_of(&message)));
        }
        answer.iter().try_for_each(tell_editor)
    })
}

fn hear_agent(app: &AppName, output: PipeReader, to_agent: &SyncSender<ToAgent>) -> io::Result<()> {
    each_line(output, MAX_LINE_BYTES, |line| {
        // Programs print their help and their warnings here too, and expect no answer to those.
        let mut start = line.iter().filter(|byte| !byte.is_ascii_whitespace() && **byte != b'[');
        if start.next() != Some(&b'{') {
            log(
                app.as_str(),
                &shown(OsStr::from_bytes(&line[..line.len().min(MAX_LOG_LINE_BYTES)])),
            );
            return Ok(());
        }
        let Outcome { passed, answer, notices } = from_agent::filter(line);
        notices.iter().for_each(|notice| log("appbox", &format!("from {app}: {notice}")));
        if let Some(answer) = answer {
            let _ = to_agent.send(Some(line_of(&answer)));
        }
        passed.iter().try_for_each(tell_editor)
    })
}

/// Gives `take` each line that is not blank. Of a line over `limit`, it gets one byte more than that.
fn each_line(
    source: impl Read,
    limit: usize,
    mut take: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut source = BufReader::with_capacity(1 << 16, source);
    loop {
        let mut line = Vec::new();
        if source.by_ref().take(limit as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            return Ok(());
        }
        let is_whole = line.pop_if(|last| *last == b'\n').is_some();
        if !line.trim_ascii().is_empty() {
            take(&line)?;
        }
        if !is_whole {
            source.skip_until(b'\n')?;
        }
    }
}

fn line_of(message: &Value) -> Vec<u8> {
    format!("{message}\n").into()
}

fn tell_editor(message: &Value) -> io::Result<()> {
    let _turn = io::stdout().lock();
    Blocking(rustix::stdio::stdout()).write_all(&line_of(message))
}

/// Each line starts with a name, and none comes in the middle of a message.
fn log(speaker: &str, text: &str) {
    let lines: String =
        shown_lines(text).lines().map(|line| format!("{speaker}: {line}\n")).collect();
    let _turn = io::stdout().lock();
    let _ = Blocking(rustix::stdio::stderr()).write_all(lines.as_bytes());
}

/// One of the editor's streams, which the editor may have made non-blocking.
struct Blocking(BorrowedFd<'static>);

impl Blocking {
    fn retry(
        &self,
        event: PollFlags,
        mut call: impl FnMut() -> rustix::io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            match call() {
                Err(Errno::AGAIN) => rustix::event::poll(&mut [PollFd::new(&self.0, event)], None)?,
                outcome => return Ok(outcome?),
            };
        }
    }
}

impl Read for Blocking {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.retry(PollFlags::IN, || rustix::io::read(self.0, &mut *bytes))
    }
}

impl Write for Blocking {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.retry(PollFlags::OUT, || rustix::io::write(self.0, bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
