//! When each app was last run: the time of an empty file, `used/<name>` in the state directory.

use std::fs::File;
use std::path::PathBuf;

use jiff::Timestamp;

use crate::dirs::{Dirs, create_private};
use crate::error::Result;
use crate::names::AppName;

fn file(dirs: &Dirs, app: &AppName) -> PathBuf {
    dirs.state.join("used").join(app.as_str())
}

/// It is no reason to stop a launch if this fails.
pub fn note_use(dirs: &Dirs, app: &AppName) {
    let file = file(dirs, app);
    let touch = || {
        File::options()
            .append(true)
            .create(true)
            .open(&file)?
            .set_modified(std::time::SystemTime::now())
    };
    if touch().is_err() && create_private(file.parent().unwrap_or(&file)).is_ok() {
        let _ = touch();
    }
}

pub fn last_use(dirs: &Dirs, app: &AppName) -> Option<Timestamp> {
    file(dirs, app).metadata().ok()?.modified().ok()?.try_into().ok()
}

pub fn forget_use(dirs: &Dirs, app: &AppName) -> Result<()> {
    crate::tree::remove_if_present(&file(dirs, app))
}
