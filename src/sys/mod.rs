//! Kernel interfaces that no crate wraps safely. The only `unsafe` in appbox is here.
#![allow(unsafe_code)]

pub mod fs;
pub mod readable;
pub mod resolver;
pub mod security;
pub mod signals;
pub mod process;

use std::io;

fn checked(result: impl Into<i64>) -> io::Result<i64> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}
