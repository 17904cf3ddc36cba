//! The calls to Landlock, seccomp and socket filters that crates leave out.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use super::checked;

pub type Instruction = libc::sock_filter;

/// Loads a classic BPF program as this process's seccomp filter.
pub fn install_filter(program: &[Instruction]) -> io::Result<()> {
    let len = u16::try_from(program.len()).map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut() };
    // Before Linux 5.16 a filter also forces a speculation mitigation that slows the app and
    // protects only the app from itself.
    let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    let install = |flags: libc::c_ulong| {
        // SAFETY: the kernel copies `len` instructions from a slice of that length, and writes nothing.
        checked(unsafe {
            libc::syscall(
                libc::SYS_seccomp,
                libc::SECCOMP_SET_MODE_FILTER,
                flags,
                &raw const program,
            )
        })
    };
    // gVisor doesn't know that flag.
    install(flags).or_else(|_| install(0)).map(drop)
}

/// Has a classic BPF program choose the packets that `socket` gets.
pub fn attach_filter(socket: BorrowedFd<'_>, program: &[Instruction]) -> io::Result<()> {
    let len = u16::try_from(program.len()).map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut() };
    let (value, size) = ((&raw const program).cast(), size_of_val(&program) as libc::socklen_t);
    // SAFETY: the kernel copies `len` instructions from a slice of that length, and writes nothing.
    checked(unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, value, size)
    })
    .map(drop)
}

/// The kernel's Landlock version, if it has Landlock and has it on.
pub fn landlock_abi() -> Option<u32> {
    const ASK_VERSION: u32 = 1;
    // SAFETY: with this flag the kernel requires a null pointer and a size of 0, and reads nothing.
    let version =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, ASK_VERSION) };
    u32::try_from(version).ok()
}
