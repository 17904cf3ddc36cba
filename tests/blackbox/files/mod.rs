//! The host's files, and the toolchains that come along.

mod isolation;
mod path;
mod rootfs;
mod settings;
mod system;
mod toolchains;
