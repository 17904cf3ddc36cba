//! A box's file tree.

pub mod masks;
mod filesystems;
mod copies;
mod mount_points;
pub mod build;

pub use self::filesystems::{proc, proc_atime_options, tmpfs};
