//! A library for `LD_PRELOAD`, which `build.rs` compiles on its own.
//!
//! gVisor before 2023, which Debian 12 has, has two faults that it makes up for. It refuses
//! `AT_NO_AUTOMOUNT`, which `ls` passes with every look at a file. And on a network socket, `read`
//! and `write` never wait, though `recv` and `send` do.
#![no_std]

use core::ffi::{c_char, c_int, c_long, c_uint, c_void};

const EAGAIN: c_int = 11;
const ENOTSOCK: c_int = 88;
const AT_NO_AUTOMOUNT: c_int = 0x800;
#[cfg(target_arch = "x86_64")]
const CALLS: [c_long; 2] = [332, 262];
#[cfg(target_arch = "aarch64")]
const CALLS: [c_long; 2] = [291, 79];

unsafe extern "C" {
    fn syscall(number: c_long, ...) -> c_long;
    fn readv(fd: c_int, parts: &Part, count: c_int) -> isize;
    fn writev(fd: c_int, parts: &Part, count: c_int) -> isize;
    fn recv(fd: c_int, data: *mut c_void, length: usize, flags: c_int) -> isize;
    fn send(fd: c_int, data: *mut c_void, length: usize, flags: c_int) -> isize;
    fn __errno_location() -> *mut c_int;
}

#[repr(C)]
struct Part(*mut c_void, usize);

/// `result`, or if that says to try again and it was a socket, that of `on_socket`.
fn or_wait(result: isize, on_socket: impl FnOnce() -> isize) -> isize {
    // SAFETY: libc gives each thread an `errno` that lives as long as it does.
    unsafe {
        let errno = __errno_location();
        if result >= 0 || *errno != EAGAIN {
            return result;
        }
        let second = on_socket();
        if second < 0 && *errno == ENOTSOCK {
            *errno = EAGAIN;
        }
        second
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn read(fd: c_int, data: *mut c_void, length: usize) -> isize {
    // SAFETY: the caller's own buffer goes to calls that mean the same.
    unsafe { or_wait(readv(fd, &Part(data, length), 1), || recv(fd, data, length, 0)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn write(fd: c_int, data: *mut c_void, length: usize) -> isize {
    // SAFETY: as above.
    unsafe { or_wait(writev(fd, &Part(data, length), 1), || send(fd, data, length, 0)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn statx(
    dir: c_int,
    path: *const c_char,
    flags: c_int,
    mask: c_uint,
    found: *mut c_void,
) -> c_int {
    // SAFETY: the caller's own arguments go to the call that it asked for.
    unsafe { syscall(CALLS[0], dir, path, flags & !AT_NO_AUTOMOUNT, mask, found) as c_int }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fstatat(
    dir: c_int,
    path: *const c_char,
    found: *mut c_void,
    flags: c_int,
) -> c_int {
    // SAFETY: as above.
    unsafe { syscall(CALLS[1], dir, path, found, flags & !AT_NO_AUTOMOUNT) as c_int }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {}
}
