//! What an app takes up, and when it was last run.

use jiff::Timestamp;
use serde::Serialize;

use crate::dirs::Dirs;
use crate::names::AppName;
use crate::store::{self, Fetched, Home, Snapshot};
use crate::text::{byte_size, local_time};
use crate::tree::size_at;

/// Each size is `None` where there is no such thing, or it cannot be measured.
#[derive(Serialize)]
pub struct Usage {
    home_bytes: Option<u64>,
    program_bytes: Option<u64>,
    snapshot_bytes: Option<u64>,
    home_has_vanished: bool,
    last_used: Option<Timestamp>,
}

impl Usage {
    pub fn of(dirs: &Dirs, fetched: Option<&Fetched>, app: &AppName) -> Self {
        let snapshots = Snapshot::all(dirs, app);
        Self {
            home_bytes: Home::was_made(dirs, app).then(|| size_at(&dirs.app_home(app))).flatten(),
            program_bytes: fetched.and_then(|fetched| size_at(&fetched.tree(dirs))),
            snapshot_bytes: snapshots
                .iter()
                .filter_map(|snapshot| size_at(&snapshot.home()))
                .reduce(u64::saturating_add),
            home_has_vanished: Home::has_vanished(dirs, app),
            last_used: store::last_use(dirs, app),
        }
    }

    /// Of the home, the program and the snapshots.
    pub fn sizes_in_words(&self) -> [String; 3] {
        let size = |bytes: Option<u64>| bytes.map_or("-".into(), byte_size);
        let home = if self.home_has_vanished { "vanished".into() } else { size(self.home_bytes) };
        [home, size(self.program_bytes), size(self.snapshot_bytes)]
    }

    pub fn last_use_in_words(&self) -> String {
        self.last_used.map_or("never".into(), local_time)
    }
}
