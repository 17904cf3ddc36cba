//! Graphical apps.

mod entries;
mod joining;
mod paste;
mod programs;
mod sockets;
mod urls;
