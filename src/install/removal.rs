//! Removing an app.

use crate::dirs::Dirs;
use crate::error::Result;
use crate::machine::Machine;
use crate::names::AppName;
use crate::project::commits::GitLayer;
use crate::store::{self, Home, Installed, Use};
use crate::{desktop, proxy, tree};

/// With `deletes_data`, its home, snapshots, waiting work and log go too. Its override always stays.
pub fn uninstall(dirs: &Dirs, app: &AppName, deletes_data: bool) -> Result<()> {
    // The lock comes first, so that nothing is removed while a box uses the home.
    let mut home = None;
    if deletes_data && Home::was_made(dirs, app) {
        home = Some(Home::open(dirs, app, Use::Exclusive)?);
    }
    desktop::remove(&Machine::survey(dirs)?, app)?;
    Installed::remove(dirs, app)?;
    store::forget_use(dirs, app)?;
    store::tidy(dirs);
    if !deletes_data {
        return Ok(());
    }
    if let Some(home) = home {
        home.delete()?;
    }
    tree::sweep(&dirs.review_layers(app), |_| true);
    let _ = std::fs::remove_dir(dirs.review_layers(app));
    for layer in GitLayer::abandoned(dirs, None) {
        if layer.record.app == *app {
            layer.remove()?;
        }
    }
    for file in proxy::log::generations(&proxy::log::file_of(dirs, app)) {
        tree::remove_if_present(&file)?;
    }
    Ok(())
}
