//! Starting child processes, and small changes to the current one.

use std::ffi::{CString, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::marker::PhantomData;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;

use nix::sys::socket::UnixCredentials;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus};
use rustix::thread::{sched_getaffinity, sched_getcpu, sched_setaffinity};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::ipc::channel::Channel;
pub use crate::sys::process::{
    Namespace, close_inherited, forget_command_line, fork, fork_into, loaded_libraries, unshare,
};
use crate::sys::signals;

/// If our parent has left SIGCHLD ignored, no child of ours could be waited for.
pub fn allow_waiting() {
    signals::restore_default(nix::sys::signal::Signal::SIGCHLD);
}

/// As [`fork`], for a child that must not outlive this process.
pub fn fork_tied(body: impl FnOnce() -> u8) -> io::Result<Pid> {
    allow_waiting();
    let parent = rustix::process::getpid();
    fork(|| {
        let tied = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
        if tied.is_ok() && rustix::process::getppid() == Some(parent) { body() } else { 125 }
    })
}

/// A child that is killed and waited for when this is dropped.
pub struct KillOnDrop(pub Pid);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(self.0, Signal::KILL);
        let _ = wait_for(self.0);
    }
}

/// As [`fork`], for a process that is nobody's child and can never gain a terminal.
pub fn detach(body: impl FnOnce() -> u8) -> io::Result<()> {
    allow_waiting();
    let middle = fork(|| {
        let _ = rustix::process::setsid();
        fork(body).is_err().into()
    })?;
    wait_for(middle).map(drop)
}

/// Linux often leaves a new child on its parent's processor, where the two take turns while another
/// is idle. This moves it, and then leaves it free to run wherever it could before.
pub fn move_off_this_processor(child: Pid) -> io::Result<()> {
    let Ok(all) = sched_getaffinity(None) else { return Ok(()) };
    let mut others = all;
    others.unset(sched_getcpu());
    // This fails if there is no other.
    if sched_setaffinity(Some(child), &others).is_ok() {
        sched_setaffinity(Some(child), &all)?;
    }
    Ok(())
}

/// What `work` returns, when a copy of this process does it.
pub fn answer_of<T: Serialize + DeserializeOwned>(work: impl FnOnce() -> T) -> io::Result<T> {
    Pending::start(work)?.answer()
}

/// The same in two steps.
pub struct Pending<T> {
    child: Pid,
    channel: Channel,
    answer: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned> Pending<T> {
    pub fn start(work: impl FnOnce() -> T) -> io::Result<Self> {
        let (channel, theirs) = Channel::pair()?;
        let child = fork_tied(|| theirs.send(&work()).is_err().into())?;
        Ok(Self { child, channel, answer: PhantomData })
    }

    pub fn answer(self) -> io::Result<T> {
        let answer = self.channel.receive();
        wait_for(self.child)?;
        answer?.map(|(answer, _)| answer).ok_or(io::Error::other("a helper process died"))
    }
}

/// Lets this process read and enter the user's files whatever their modes, as the first process of
/// a user namespace may. Where there are no user namespaces, the modes go on counting.
pub fn override_modes() {
    let (uid, gid) = (rustix::process::geteuid(), rustix::process::getegid());
    let enter = || enter_user_namespace((uid.as_raw(), uid.as_raw()), (gid.as_raw(), gid.as_raw()));
    // With ids that cannot be mapped, as under AppArmor's rule, no file could be created.
    if !uid.is_root() && answer_of(|| enter().is_ok()).unwrap_or(false) {
        let _ = enter();
    }
}

pub fn enter_user_namespace(uid: (u32, u32), gid: (u32, u32)) -> io::Result<()> {
    unshare(Namespace::User)?;
    map_identity(uid, gid)
}

/// In a new user namespace. Each pair is the id inside, and the one outside.
pub fn map_identity(uid: (u32, u32), gid: (u32, u32)) -> io::Result<()> {
    // gVisor has no such file. Where it matters, the group's map cannot be written without it.
    let _ = std::fs::write("/proc/self/setgroups", "deny");
    std::fs::write("/proc/self/uid_map", format!("{} {} 1", uid.0, uid.1))?;
    std::fs::write("/proc/self/gid_map", format!("{} {} 1", gid.0, gid.1))
}

/// As far as it may go without privileges.
pub fn raise_descriptor_limit() {
    let mut limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    limit.current = limit.maximum;
    let _ = rustix::process::setrlimit(rustix::process::Resource::Nofile, limit);
}

/// Lets go of standard input and output, and `also_errors`, so that when the app closes a pipe
/// the other end sees it.
pub fn release_streams(also_errors: bool) -> io::Result<()> {
    let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
    replace_stream(0, &null)?;
    replace_stream(1, &null)?;
    if also_errors {
        replace_stream(2, &null)?;
    }
    Ok(())
}

/// Reads from nothing, and writes all output and errors to `sink`.
pub fn redirect_output(sink: &impl AsFd) -> io::Result<()> {
    replace_stream(0, &File::open("/dev/null")?)?;
    replace_stream(1, sink)?;
    replace_stream(2, sink)
}

/// Standard input is 0.
pub fn replace_stream(number: usize, with: &impl AsFd) -> io::Result<()> {
    Ok(match number {
        0 => rustix::stdio::dup2_stdin(with),
        1 => rustix::stdio::dup2_stdout(with),
        _ => rustix::stdio::dup2_stderr(with),
    }?)
}

pub fn wait_for(child: Pid) -> io::Result<WaitStatus> {
    let wait = || rustix::process::waitpid(Some(child), WaitOptions::empty());
    let (_, status) = rustix::io::retry_on_intr(wait)?.ok_or(rustix::io::Errno::CHILD)?;
    Ok(status)
}

/// The status that a shell would report.
pub fn shell_status(status: WaitStatus) -> u8 {
    let signalled = || 128 + status.terminating_signal().unwrap_or(0);
    status.exit_status().unwrap_or_else(signalled) as u8
}

// A group, session or peer outside our pid namespace has the id 0, which rustix's types cannot hold.

pub fn leads_its_session() -> bool {
    nix::unistd::getsid(None) == Ok(nix::unistd::getpid())
}

pub fn own_group() -> i32 {
    nix::unistd::getpgrp().as_raw()
}

/// Who is at the other end of a Unix socket.
pub fn peer_of(socket: &impl AsFd) -> io::Result<UnixCredentials> {
    Ok(nix::sys::socket::getsockopt(socket, nix::sys::socket::sockopt::PeerCredentials)?)
}

/// The ids of all processes.
pub fn all_ids() -> impl Iterator<Item = i32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Those of `/proc/PID/stat` that come after the name, which may hold anything.
pub fn stat_fields(pid: i32) -> Option<Vec<String>> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    Some(after_name.split_whitespace().map(Into::into).collect())
}

/// The letter for a process's state, and its group.
pub fn state_of(pid: i32) -> Option<(char, i32)> {
    match &stat_fields(pid)?[..] {
        [state, _parent, group, ..] => Some((state.chars().next()?, group.parse().ok()?)),
        _ => None,
    }
}

/// Returns only if that fails.
pub fn become_program(words: &[OsString], environment: &[CString]) -> io::Result<()> {
    let words: Vec<CString> =
        words.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<_, _>>()?;
    signals::reset_for_exec();
    let Err(error) =
        nix::unistd::execve(words.first().ok_or(io::ErrorKind::InvalidInput)?, &words, environment);
    Err(error.into())
}

/// Ends a child that was to become a program: says why it could not, and returns its exit status.
pub fn failed_to_start(outcome: io::Result<()>) -> u8 {
    if let Err(error) = outcome {
        let _ = writeln!(io::stderr(), "cannot start it: {}", crate::error::describe(&error));
    }
    125
}
