//! What appbox keeps on disk for each app.

mod adopt;
mod apps;
mod boxes;
mod export;
mod homes;
mod login;
mod mount_points;
mod overrides;
mod programs;
pub mod roots;
mod snapshots;
mod usage;
mod workshop;

pub use adopt::Adoptee;
pub use apps::{Installed, Provenance, Staged};
pub use boxes::{Call, Joining, Listing, Registered, RunningBox, Turn};
pub use export::{Export, write_export};
pub use homes::{Home, Replaced, Use};
pub use login::Login;
pub use overrides::{change_override, remove_override};
pub use programs::{Fetched, NewProgram};
pub use snapshots::{NewSnapshot, Snapshot, SnapshotName};
pub use usage::{forget_use, last_use, note_use};

use crate::dirs::Dirs;

/// Finishes or removes what killed commands left, and programs that nothing needs any more.
pub fn tidy(dirs: &Dirs) {
    workshop::sweep(dirs);
    snapshots::sweep(dirs);
    apps::sweep(dirs);
    programs::sweep(dirs);
    roots::sweep(dirs);
    for dir in [&dirs.shims(), &dirs.desktop_entries] {
        crate::tree::sweep_drafts(dir);
    }
}
