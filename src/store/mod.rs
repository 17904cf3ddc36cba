//! What appbox keeps on disk for each app.

mod boxes;
mod caches;
pub mod copies;
mod login;
mod settings;
mod overrides;
pub mod roots;
pub mod markers;
mod snapshots;
mod usage;
mod home_swap;
mod mount_points;
mod homes;
pub mod shared;
mod app_homes;
mod stored_tokens;
pub mod hidden_login;
mod adopt;
mod programs;
mod apps;
mod export;

pub use self::app_homes::Homes;
pub use self::apps::{Installed, Provenance, Staged};
pub use self::boxes::{Call, Joining, Listing, Registered, RunningBox, Turn};
pub use self::export::{Export, ExportedHome, write_export};
pub use self::homes::{Home, Replaced, Use};
pub use self::login::Login;
pub use self::overrides::{OverrideCopies, change_override, project_overrides_of, remove_override};
pub use self::programs::{Fetched, NewProgram};
pub use self::settings::{Extent, Item, Settings, users_path};
pub use self::snapshots::{Automatic, NewSnapshot, Snapshot, SnapshotName};
pub use self::usage::{forget_use, last_use, note_use};
use crate::dirs::Dirs;
use crate::project::{checkpoints, commits};

/// Finishes or removes what killed commands left, and programs that nothing needs any more.
pub fn tidy(dirs: &Dirs) {
    home_swap::sweep(dirs);
    snapshots::sweep(dirs);
    apps::sweep(dirs);
    programs::sweep(dirs, || apps::programs_in_use(dirs));
    roots::sweep(dirs);
    checkpoints::sweep(dirs);
    commits::sweep_spare_links(dirs);
    for dir in [&dirs.shims(), &dirs.desktop_entries] {
        crate::tree::sweep_drafts(dir);
    }
}
