//! The Agent Client Protocol, by which an editor drives an agent: JSON-RPC, with a message on each line.
//!
//! An agent may ask its editor to run commands and to read and write files, all outside the box. So
//! a filter stands between the two. It remembers nothing from one message to the next.

mod message;
mod from_agent;
mod from_editor;
#[cfg(any(test, fuzzing))]
pub mod checks;
mod relay;

pub use self::from_editor::Role;
pub use self::relay::Filter;
