//! Making processes, and ridding them of what they inherit.
//!
//! The children here run ordinary Rust before any `exec`. That is sound only in a process with one
//! thread, which is why the launcher's others are brief, and joined before it goes on.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

use nix::sys::socket::UnixCredentials;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus};
use rustix::thread::UnshareFlags;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::channel::Channel;
use super::checked;

/// Runs `body` in a copy of this process, which exits with its result and drops nothing.
pub fn fork(body: impl FnOnce() -> u8) -> io::Result<Pid> {
    fork_into(UnshareFlags::empty(), body)
}

/// As [`fork`], with the child in new `namespaces`.
pub fn fork_into(namespaces: UnshareFlags, body: impl FnOnce() -> u8) -> io::Result<Pid> {
    let flags = libc::c_ulong::from(namespaces.bits()) | libc::SIGCHLD as libc::c_ulong;
    // SAFETY: without CLONE_VM or a stack this is fork(2). We have one thread, so no lock is held
    // in the copy, and the child never returns into the parent's frames.
    let pid = checked(unsafe { libc::syscall(libc::SYS_clone, flags, 0, 0, 0, 0) })?;
    if let Some(child) = Pid::from_raw(pid as i32) {
        return Ok(child);
    }
    let status = catch_unwind(AssertUnwindSafe(body)).unwrap_or(125);
    // SAFETY: ends the process without running the parent's exit handlers.
    unsafe { libc::_exit(status.into()) }
}

/// As [`fork`], for a child that must not outlive this process.
pub fn fork_tied(body: impl FnOnce() -> u8) -> io::Result<Pid> {
    // If our parent ignored it, no child could be waited for.
    super::signals::restore_default(nix::sys::signal::Signal::SIGCHLD);
    let parent = rustix::process::getpid();
    fork(|| {
        let tied = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
        if tied.is_ok() && rustix::process::getppid() == Some(parent) { body() } else { 125 }
    })
}

/// As [`fork`], for a process that is nobody's child and can never gain a terminal.
pub fn detach(body: impl FnOnce() -> u8) -> io::Result<()> {
    super::signals::restore_default(nix::sys::signal::Signal::SIGCHLD);
    let middle = fork(|| {
        let _ = rustix::process::setsid();
        fork(body).is_err().into()
    })?;
    wait_for(middle).map(drop)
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
    // SAFETY: a new user namespace leaves the descriptor table as it is.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWUSER) }?;
    map_identity(uid, gid)
}

/// Moves into a copy of this mount namespace, which belongs to this user namespace.
pub fn copy_mount_namespace() -> io::Result<()> {
    // SAFETY: a new mount namespace leaves the descriptor table as it is.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }?)
}

/// Moves this thread alone into a new network namespace, and returns that.
pub fn new_network_namespace() -> io::Result<std::fs::File> {
    // SAFETY: a new network namespace leaves the descriptor table as it is.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }?;
    std::fs::File::open("/proc/thread-self/ns/net")
}

/// In a new user namespace. Each pair is the id inside, and the one outside.
pub fn map_identity(uid: (u32, u32), gid: (u32, u32)) -> io::Result<()> {
    // gVisor has no such file. Where it matters, the group's map cannot be written without it.
    let _ = std::fs::write("/proc/self/setgroups", "deny");
    std::fs::write("/proc/self/uid_map", format!("{} {} 1", uid.0, uid.1))?;
    std::fs::write("/proc/self/gid_map", format!("{} {} 1", gid.0, gid.1))
}

/// What `work` returns, when a copy of this process does it.
pub fn answer_of<T: Serialize + DeserializeOwned>(work: impl FnOnce() -> T) -> io::Result<T> {
    let (ours, theirs) = Channel::pair()?;
    let child = fork_tied(|| theirs.send(&work()).is_err().into())?;
    drop(theirs);
    let answer = ours.receive();
    wait_for(child)?;
    answer?.map(|(answer, _)| answer).ok_or(io::Error::other("a helper process died"))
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
    (0..if also_errors { 3 } else { 2 }).try_for_each(|number| replace_stream(number, &null))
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

/// Closes every descriptor above 2 but `keep`. Only for the body of [`fork`], where the
/// descriptors' owners are never used or dropped again.
pub fn close_inherited(keep: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut keep: Vec<u32> = keep.iter().map(|fd| fd.as_raw_fd() as u32).collect();
    keep.sort_unstable();
    let mut first = 3;
    for kept in keep.into_iter().chain([i32::MAX as u32]) {
        if first < kept {
            // SAFETY: takes only integers; see above for why nothing uses these descriptors again.
            checked(unsafe { libc::syscall(libc::SYS_close_range, first, kept - 1, 0) })?;
        }
        first = first.max(kept.saturating_add(1));
    }
    Ok(())
}

/// Overwrites the arguments and environment that `/proc` shows, leaving `title`.
pub fn forget_command_line(title: &str) -> io::Result<()> {
    let stat = std::fs::read("/proc/self/stat")?;
    // The name, field 2, ends at the last parenthesis. Fields 48 to 51 bound the two areas.
    let fields = stat.rsplit(|&byte| byte == b')').next().unwrap_or_default();
    let bounds: Vec<usize> = String::from_utf8_lossy(fields)
        .split_whitespace()
        .skip(45)
        .map_while(|field| field.parse().ok())
        .collect();
    let [args_start @ (1..), args_end, env_start @ (1..), env_end, ..] = bounds[..] else {
        return Err(io::Error::other("/proc/self/stat does not locate the arguments"));
    };
    let title = &title.as_bytes()[..title.len().min((args_end - args_start).saturating_sub(1))];
    // SAFETY: the kernel names these as our own writable stack memory. With one thread nothing is
    // reading them, and the C strings that point there become empty but stay terminated.
    unsafe {
        std::ptr::write_bytes(env_start as *mut u8, 0, env_end - env_start);
        std::ptr::write_bytes(args_start as *mut u8, 0, args_end - args_start);
        std::ptr::copy_nonoverlapping(title.as_ptr(), args_start as *mut u8, title.len());
    }
    Ok(())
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

/// The letter for a process's state, and its group.
pub fn state_of(pid: i32) -> Option<(char, i32)> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    match after_name.split_whitespace().collect::<Vec<_>>()[..] {
        [state, _parent, group, ..] => Some((state.chars().next()?, group.parse().ok()?)),
        _ => None,
    }
}

/// Returns only if that fails.
pub fn become_program(words: &[OsString], environment: &[CString]) -> io::Result<()> {
    let words: Vec<CString> =
        words.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<_, _>>()?;
    super::signals::reset_for_exec();
    let Err(error) =
        nix::unistd::execve(words.first().ok_or(io::ErrorKind::InvalidInput)?, &words, environment);
    Err(error.into())
}

/// This program's shared libraries and its loader, by the names that it has asked for.
pub fn loaded_libraries() -> Vec<PathBuf> {
    unsafe extern "C" fn note(
        info: *mut libc::dl_phdr_info,
        _: usize,
        found: *mut libc::c_void,
    ) -> libc::c_int {
        // SAFETY: the C library passes a valid record with a terminated name, and the pointer below.
        let (name, found) =
            unsafe { (CStr::from_ptr((*info).dlpi_name), &mut *found.cast::<Vec<PathBuf>>()) };
        found.push(OsStr::from_bytes(name.to_bytes()).into());
        0
    }
    let mut found: Vec<PathBuf> = Vec::new();
    // SAFETY: `note` is called only during this call, while nothing else uses `found`.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut found).cast()) };
    found.retain(|path| path.is_absolute());
    found
}
