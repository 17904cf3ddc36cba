//! Graphical apps.

mod entries;
mod joining;
mod programs;
mod sockets;
mod urls;
