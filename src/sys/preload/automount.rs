//! A library for `LD_PRELOAD`, which `build.rs` compiles on its own.
//!
//! gVisor before 2023, which Debian 12 has, refuses `AT_NO_AUTOMOUNT`. coreutils passes that with
//! every look at a file, so `ls` would fail. This takes the flag out.
#![no_std]

use core::ffi::{c_char, c_int, c_long, c_uint, c_void};

const AT_NO_AUTOMOUNT: c_int = 0x800;
#[cfg(target_arch = "x86_64")]
const CALLS: [c_long; 2] = [332, 262];
#[cfg(target_arch = "aarch64")]
const CALLS: [c_long; 2] = [291, 79];

unsafe extern "C" {
    fn syscall(number: c_long, ...) -> c_long;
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
