//! The ways in. Each accepts a box's connection, finds its target, and takes that to the gate.

pub mod dns;
mod ports;
mod transparent;
pub mod accept;
mod callbacks;
pub mod socks;

pub use self::callbacks::Callbacks;
pub use self::ports::SocketSource;
pub use self::transparent::FakeIps;
