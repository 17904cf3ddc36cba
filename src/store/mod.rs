//! What appbox keeps on disk for each app.

mod apps;
mod homes;
mod overrides;
mod snapshots;

pub use apps::Installed;
pub use homes::{Home, Use};
pub use overrides::{change_override, remove_override};
