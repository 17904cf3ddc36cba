//! The daemon's helper: a process that does the things for which the daemon is too confined.
//!
//! It looks names up, since the system's NSS modules may need any file, socket or system call. It
//! opens logs and token files, reads root certificates, starts login writers, and removes the
//! daemon's socket. It is forked before any box registers, so it never holds a key. It opens only
//! the [`Files`] that a supervisor has sealed.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::{SigSet, Signal};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

use super::protocol::Files;
use super::socket::SocketDir;
use super::{log, routes};
use crate::ipc::Sealed;
use crate::ipc::channel::Channel;
use crate::machine::Certificates;
use crate::process;
use crate::secrets::oauth::Tokens;
use crate::sys::resolver;
use crate::sys::signals::restore_default;

#[derive(Serialize, Deserialize)]
enum Job {
    /// The addresses go to the pipe that comes with this, as JSON. Nothing does if it fails.
    LookUp(String),
    /// The name server's reply about a name and a type of record goes to the pipe, likewise.
    Query(String, u16),
    /// The system's roots and those in `ca_files` go to the pipe, likewise, as PEM.
    ReadRoots(Sealed<Files>),
    /// The reply carries the file, unless it cannot be opened.
    OpenLog(Sealed<Files>),
    /// Likewise.
    OpenTokens(Sealed<Files>),
    /// The reply carries a channel to it, unless it cannot be started.
    StartLoginWriter,
    /// The reply comes once the socket is gone.
    RemoveSocket,
}

/// The daemon's side.
pub struct Helper {
    channel: Channel,
    pid: Pid,
}

impl Helper {
    pub fn start(dir: SocketDir) -> io::Result<Self> {
        let (channel, theirs) = Channel::pair()?;
        restore_default(Signal::SIGCHLD);
        let pid = process::fork(|| serve(&theirs, &dir).is_err().into())?;
        Ok(Self { channel, pid })
    }

    /// A descriptor that becomes readable if the helper dies.
    pub fn pidfd(&self) -> io::Result<OwnedFd> {
        Ok(pidfd_open(self.pid, PidfdFlags::empty())?)
    }

    pub async fn look_up(&self, name: String) -> io::Result<Vec<IpAddr>> {
        Ok(serde_json::from_slice(&self.output_of(Job::LookUp(name)).await?)?)
    }

    pub async fn query(&self, name: String, kind: u16) -> io::Result<Vec<u8>> {
        self.output_of(Job::Query(name, kind)).await
    }

    pub async fn read_roots(&self, files: &Sealed<Files>) -> io::Result<Vec<u8>> {
        let bundle = self.output_of(Job::ReadRoots(files.clone())).await?;
        if bundle.is_empty() && !files.read()?.ca_files.is_empty() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(bundle)
    }

    async fn output_of(&self, job: Job) -> io::Result<Vec<u8>> {
        let (ours, theirs) = pipe_with(PipeFlags::CLOEXEC)?;
        self.channel.send_with(&job, &[theirs.as_fd()])?;
        drop(theirs);
        rustix::io::ioctl_fionbio(&ours, true)?;
        let mut output = Vec::new();
        Receiver::from_owned_fd_unchecked(ours)?.read_to_end(&mut output).await?;
        Ok(output)
    }

    pub fn open_log(&self, files: &Sealed<Files>) -> io::Result<File> {
        self.channel.send(&Job::OpenLog(files.clone()))?;
        self.channel.receive_descriptor().map(File::from)
    }

    pub fn open_tokens(&self, files: &Sealed<Files>) -> io::Result<File> {
        self.channel.send(&Job::OpenTokens(files.clone()))?;
        self.channel.receive_descriptor().map(File::from)
    }

    pub fn start_login_writer(&self) -> io::Result<Channel> {
        self.channel.send(&Job::StartLoginWriter)?;
        self.channel.receive_descriptor().map(Channel::from)
    }

    /// Call it once the daemon has stopped listening.
    pub fn remove_socket(&self) {
        if self.channel.send(&Job::RemoveSocket).is_ok() {
            let _ = self.channel.receive::<()>();
        }
    }

    pub fn stop(&self) {
        let _ = rustix::net::shutdown(&self.channel, rustix::net::Shutdown::Both);
        let _ = process::wait_for(self.pid);
    }
}

/// The helper's side. It returns when the daemon has gone.
fn serve(daemon: &Channel, dir: &SocketDir) -> io::Result<()> {
    let _ = rustix::thread::set_name(c"appbox-helper");
    // These reach both processes at once, and the daemon needs its helper to shut down.
    SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]).thread_block()?;
    process::release_streams(true)?;
    process::close_inherited(&[daemon.as_fd(), dir.as_fd()])?;
    while let Some((job, mut fds)) = daemon.receive()? {
        match job {
            Job::LookUp(name) => answer_from_thread(fds.pop(), move || {
                serde_json::to_vec(&routes::addresses_of(&name).ok()?).ok()
            }),
            Job::Query(name, kind) => answer_from_thread(fds.pop(), move || {
                resolver::query(&CString::new(name).ok()?, kind)
            }),
            Job::ReadRoots(files) => answer_from_thread(fds.pop(), move || {
                let paths = files.read().ok()?.ca_files.into_iter().map(Into::into).collect();
                Some(Certificates::read(paths).ok()?.bundle)
            }),
            Job::OpenLog(files) => {
                let file = files.read().and_then(|files| log::open(files.log.as_ref())).ok();
                daemon.send_with(&(), file.as_ref().map(File::as_fd).as_slice())?;
            }
            Job::OpenTokens(files) => {
                let dir = files.read().ok().and_then(|files| files.tokens);
                let file = dir.and_then(|dir| File::open(Tokens::file_in(dir.as_ref())).ok());
                daemon.send_with(&(), file.as_ref().map(File::as_fd).as_slice())?;
            }
            Job::StartLoginWriter => {
                let writer = start_login_writer().ok();
                daemon.send_with(&(), writer.as_ref().map(Channel::as_fd).as_slice())?;
            }
            Job::RemoveSocket => {
                // A socket that stays behind is removed by the next daemon.
                let _ = dir.remove_dead_socket();
                daemon.send(&())?;
            }
        }
    }
    Ok(())
}

/// It is a program of its own, in a group of its own, so that it outlives the daemon and us.
fn start_login_writer() -> io::Result<Channel> {
    let (ours, theirs) = Channel::pair()?;
    let mut command = Command::new("/proc/self/exe");
    command.arg0("appbox").arg("write-login").stdin(OwnedFd::from(theirs)).process_group(0);
    let mut writer = command.spawn()?;
    let _ = std::thread::Builder::new().spawn(move || writer.wait());
    Ok(ours)
}

/// For work that may hang. If no thread can be had, the pipe closes unanswered.
fn answer_from_thread(
    pipe: Option<OwnedFd>,
    work: impl FnOnce() -> Option<Vec<u8>> + Send + 'static,
) {
    let Some(mut pipe) = pipe.map(File::from) else { return };
    let _ = std::thread::Builder::new().spawn(move || pipe.write_all(&work().unwrap_or_default()));
}
