//! Making processes, and ridding them of what they inherit.
//!
//! The children here run ordinary Rust before any `exec`. That is sound only if no other thread can
//! hold a lock, so [`fork`] refuses to run in a process that has a second thread.

use std::ffi::{CStr, OsStr};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::process::Pid;
use rustix::thread::UnshareFlags;

use super::checked;

/// Runs `body` in a copy of this process, which exits with its result and drops nothing.
pub fn fork(body: impl FnOnce() -> u8) -> io::Result<Pid> {
    fork_into(UnshareFlags::empty(), body)
}

/// As [`fork`], with the child in new `namespaces`.
pub fn fork_into(namespaces: UnshareFlags, body: impl FnOnce() -> u8) -> io::Result<Pid> {
    check_single_thread()?;
    let flags = libc::c_ulong::from(namespaces.bits()) | libc::SIGCHLD as libc::c_ulong;
    // SAFETY: without CLONE_VM or a stack this is fork(2). There is one thread, so no lock is held
    // in the copy, and the child never returns into the parent's frames.
    let pid = checked(unsafe { libc::syscall(libc::SYS_clone, flags, 0, 0, 0, 0) })?;
    if let Some(child) = Pid::from_raw(pid as i32) {
        return Ok(child);
    }
    let status = catch_unwind(AssertUnwindSafe(body)).unwrap_or(125);
    // SAFETY: ends the process without running the parent's exit handlers.
    unsafe { libc::_exit(status.into()) }
}

/// A thread that has been joined stays listed until the kernel has finished with it.
const THREAD_EXIT_TIMEOUT: Duration = Duration::from_secs(1);

fn check_single_thread() -> io::Result<()> {
    let started = Instant::now();
    while !has_single_thread() {
        if started.elapsed() > THREAD_EXIT_TIMEOUT {
            return Err(io::Error::other("a process with several threads cannot fork safely"));
        }
        std::thread::sleep(Duration::from_micros(50));
    }
    Ok(())
}

fn has_single_thread() -> bool {
    // SAFETY: with CLONE_THREAD alone, the call changes nothing. It fails if there is another thread.
    if unsafe { libc::unshare(libc::CLONE_THREAD) } == 0 {
        return true;
    }
    // Some seccomp profiles refuse that call, and gVisor does not know it.
    std::fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1)
}

pub enum Namespace {
    User,
    Mount,
    Network,
}

/// Moves the calling thread into a new namespace of this kind.
pub fn unshare(namespace: Namespace) -> io::Result<()> {
    let flag = match namespace {
        Namespace::User => UnshareFlags::NEWUSER,
        Namespace::Mount => UnshareFlags::NEWNS,
        Namespace::Network => UnshareFlags::NEWNET,
    };
    // SAFETY: only CLONE_FILES is unsafe to unshare, and none of these implies it.
    Ok(unsafe { rustix::thread::unshare_unsafe(flag) }?)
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
    // After an `exec` of `/proc/self/exe` the name would be "exe".
    Ok(rustix::thread::set_name(c"appbox")?)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fork_refuses_while_another_thread_runs() {
        let (_sender, receiver) = std::sync::mpsc::channel::<()>();
        std::thread::spawn(move || receiver.recv());
        assert!(fork(|| 0).unwrap_err().to_string().contains("several threads"));
    }
}
