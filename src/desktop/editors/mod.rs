//! The editors that start agents: the setting that starts one in its box, and finding those that don't.

mod panel;
mod setting;
mod audit;

pub use self::audit::{Agent, audit};
pub use self::panel::{Knowledge, remove_wrapper, write_wrapper};
pub use self::setting::Editor;
