//! Installing, updating and removing apps. Nothing here prints or asks.

mod versions;
pub mod fetch;
mod proposal;
mod removal;

pub use self::proposal::{Proposal, program_in_rootfs};
pub use self::removal::uninstall;
pub use self::versions::shortfall_of_app;
