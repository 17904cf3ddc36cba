//! The ways in. Each accepts a box's connection, finds its target, and takes that to the gate.

pub mod dns;
pub mod socks;
mod transparent;
mod ports;
mod closed_ports;
pub mod accept;
mod callbacks;

pub use self::callbacks::Callbacks;
