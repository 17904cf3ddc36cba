//! The host's files, and the toolchains that come along.

mod isolation;
mod rootfs;
mod system;
mod toolchains;
