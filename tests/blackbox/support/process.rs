//! Child processes that are never waited on for ever, and never left behind.

use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, PidfdFlags, Signal};

use super::{TIMEOUT, Text};

#[derive(Debug)]
pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

pub trait Run {
    fn start(&mut self) -> Running;

    /// Lets it fetch as this machine does.
    fn with_real_registries(&mut self) -> &mut Self;

    /// As [`Self::ok`], for one that may say nothing for minutes.
    #[track_caller]
    fn ok_in_time(&mut self) -> Outcome {
        let mut running = self.start();
        running.patience = 10 * TIMEOUT;
        let outcome = running.finish();
        assert_eq!(outcome.status, 0, "{}{}", outcome.stdout, outcome.stderr);
        outcome
    }

    #[track_caller]
    fn run(&mut self) -> Outcome {
        self.start().finish()
    }

    #[track_caller]
    fn ok(&mut self) -> Outcome {
        self.exits(0)
    }

    #[track_caller]
    fn exits(&mut self, status: i32) -> Outcome {
        let outcome = self.run();
        assert_eq!(
            outcome.status, status,
            "\nstdout: {}\nstderr: {}",
            outcome.stdout, outcome.stderr
        );
        outcome
    }

    /// Exits with `status`, and says `cause`. Returns all that it said.
    #[track_caller]
    fn fails(&mut self, status: i32, cause: &str) -> String {
        self.exits(status).stderr.has(cause).clone()
    }
}

impl Run for Command {
    fn with_real_registries(&mut self) -> &mut Self {
        let prefixes = [
            "NPM_CONFIG_",
            "PIP_",
            "UV_",
            "CONDA_",
            "HTTPS_PROXY",
            "NO_PROXY",
            "SSL_CERT_",
            "NODE_EXTRA_CA",
        ];
        self.envs(std::env::vars().filter(|(name, _)| {
            prefixes.iter().any(|prefix| name.to_uppercase().starts_with(prefix))
        }))
    }

    fn start(&mut self) -> Running {
        let mut child = self.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (stdout, stderr) =
            (child.stdout.take().unwrap().into(), child.stderr.take().unwrap().into());
        Running {
            child,
            streams: vec![Stream::new(stdout), Stream::new(stderr)],
            patience: TIMEOUT,
        }
    }
}

struct Stream {
    fd: Option<OwnedFd>,
    unread: Vec<u8>,
}

impl Stream {
    fn new(fd: OwnedFd) -> Self {
        Self { fd: Some(fd), unread: Vec::new() }
    }
}

pub struct Running {
    pub child: Child,
    streams: Vec<Stream>,
    patience: Duration,
}

impl Running {
    /// For a child whose output all arrives on `output`.
    pub fn with_output(child: Child, output: OwnedFd) -> Self {
        Self { child, streams: vec![Stream::new(output)], patience: TIMEOUT }
    }

    pub fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    pub fn send_line(&self, line: impl std::fmt::Display) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    fn said(&self) -> Vec<String> {
        self.streams.iter().map(|stream| String::from_utf8_lossy(&stream.unread).into()).collect()
    }

    #[track_caller]
    fn read_more(&mut self, awaited: &str) {
        let mut fds: Vec<_> = self
            .streams
            .iter()
            .flat_map(|stream| &stream.fd)
            .map(|fd| PollFd::new(fd, PollFlags::IN))
            .collect();
        assert!(
            !fds.is_empty() && wait(&mut fds, self.patience),
            "no {awaited:?} after {:#?}",
            self.said()
        );
        let ready: Vec<bool> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
        for (stream, _) in self
            .streams
            .iter_mut()
            .filter(|stream| stream.fd.is_some())
            .zip(ready)
            .filter(|(_, ready)| *ready)
        {
            let mut bytes = [0; 65536];
            match rustix::io::read(stream.fd.as_ref().unwrap(), &mut bytes) {
                Ok(length @ 1..) => stream.unread.extend(&bytes[..length]),
                _ => stream.fd = None,
            }
        }
    }

    /// Consumes standard output up to and including `text`, and returns what came before it.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> String {
        let consumed = self.expect_bytes(text);
        String::from_utf8_lossy(&consumed[..consumed.len() - text.len()]).into()
    }

    /// The same, but returns all that it has consumed.
    #[track_caller]
    pub fn expect_bytes(&mut self, text: &str) -> Vec<u8> {
        loop {
            let unread = &mut self.streams[0].unread;
            if let Some(at) =
                unread.windows(text.len()).position(|window| window == text.as_bytes())
            {
                return unread.drain(..at + text.len()).collect();
            }
            self.read_more(text);
        }
    }

    #[track_caller]
    pub fn expect_end_of_output(&mut self) {
        while self.streams[0].fd.is_some() {
            self.read_more("end of output");
        }
    }

    /// Stops reading, as a terminal that is closed or `head` does.
    pub fn close_output(&mut self) {
        self.streams[0].fd = None;
    }

    #[track_caller]
    pub fn finish(&mut self) -> Outcome {
        drop(self.child.stdin.take());
        while self.streams.iter().any(|stream| stream.fd.is_some()) {
            self.read_more("end of output");
        }
        let exit =
            rustix::process::pidfd_open(Pid::from_child(&self.child), PidfdFlags::empty()).unwrap();
        assert!(
            wait(&mut [PollFd::from_borrowed_fd(exit.as_fd(), PollFlags::IN)], self.patience),
            "it does not exit: {:#?}",
            self.said()
        );
        let status = self.child.wait().unwrap();
        let mut said = self.said().into_iter();
        let status = status.code().unwrap_or_else(|| -status.signal().unwrap());
        Outcome { status, stdout: said.next().unwrap(), stderr: said.next().unwrap_or_default() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            for pid in descendants(self.pid()).into_iter().filter_map(Pid::from_raw) {
                let _ = rustix::process::kill_process(pid, Signal::KILL);
            }
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

fn wait(fds: &mut [PollFd<'_>], patience: Duration) -> bool {
    let patience = Timespec::try_from(patience).unwrap();
    rustix::io::retry_on_intr(|| rustix::event::poll(fds, Some(&patience))).unwrap() > 0
}

/// A shell in a running box.
pub struct Live(pub Running);

impl Live {
    pub fn start(mut shell: Command) -> Self {
        let mut live = Self(shell.stdin(Stdio::piped()).start());
        live.ask("exec 2>&1");
        live
    }

    /// What `script` prints, errors included.
    #[track_caller]
    pub fn ask(&mut self, script: &str) -> String {
        self.0.send_line(format!("{script}\necho '<done>'"));
        self.0.expect("<done>\n")
    }
}

/// The state and the parent of a process.
fn status_of(pid: i32) -> Option<(char, i32)> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit(')').next()?.split_whitespace();
    Some((fields.next()?.chars().next()?, fields.next()?.parse().ok()?))
}

pub fn process_state(pid: i32) -> Option<char> {
    status_of(pid).map(|(state, _)| state)
}

pub fn is_alive(pid: i32) -> bool {
    process_state(pid).is_some_and(|state| !matches!(state, 'Z' | 'X'))
}

/// Parents before their children.
pub fn descendants(ancestor: i32) -> Vec<i32> {
    let pids = std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let parents: Vec<(i32, i32)> = pids.filter_map(|pid| Some((pid, status_of(pid)?.1))).collect();
    let (mut found, mut next) = (vec![ancestor], 0);
    while let Some(&parent) = found.get(next) {
        found.extend(parents.iter().filter(|(_, of)| *of == parent).map(|(pid, _)| *pid));
        next += 1;
    }
    found.split_off(1)
}

/// The first process of the innermost PID namespace, since an OCI runtime runs in one of its own.
pub fn init_of(supervisor: i32) -> i32 {
    let is_first = |pid: &i32| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status.lines().any(|line| line.starts_with("NSpid:") && line.ends_with("\t1"))
    };
    descendants(supervisor).into_iter().rfind(is_first).unwrap()
}

/// All that the process can write, which includes its heap and its stack.
pub fn writable_memory(pid: i32) -> String {
    let memory = std::fs::File::open(format!("/proc/{pid}/mem")).unwrap();
    let mut all = String::new();
    for line in std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().lines() {
        let Some((range, _)) = line.split_once(" rw") else { continue };
        let (start, end) = range.split_once('-').unwrap();
        let [start, end] = [start, end].map(|address| u64::from_str_radix(address, 16).unwrap());
        let mut bytes = vec![0; (end - start) as usize];
        memory.read_exact_at(&mut bytes, start).unwrap();
        all += &String::from_utf8_lossy(&bytes);
    }
    all
}
