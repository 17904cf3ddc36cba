//! The C library's DNS client, for the records that `getaddrinfo` doesn't return.

use std::ffi::{CStr, c_char, c_int};

const CLASS_INTERNET: c_int = 1;
const MAX_REPLY_BYTES: usize = 4096;

// Before 2.34, glibc has it in a library of its own.
#[cfg_attr(target_env = "gnu", link(name = "resolv"))]
unsafe extern "C" {
    fn res_query(
        name: *const c_char,
        class: c_int,
        kind: c_int,
        reply: *mut u8,
        capacity: c_int,
    ) -> c_int;
}

/// The name server's whole reply. `None` if it has no such record, or too many.
pub fn query(name: &CStr, kind: u16) -> Option<Vec<u8>> {
    let mut reply = vec![0; MAX_REPLY_BYTES];
    let capacity = MAX_REPLY_BYTES as c_int;
    // SAFETY: `name` ends in a NUL, and the call writes at most `capacity` bytes to `reply`.
    let length = unsafe {
        res_query(name.as_ptr(), CLASS_INTERNET, kind.into(), reply.as_mut_ptr(), capacity)
    };
    reply.get(..usize::try_from(length).ok()?).map(<[u8]>::to_vec)
}
