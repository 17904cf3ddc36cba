//! Removing an app.

use crate::dirs::Dirs;
use crate::error::Result;
use crate::machine::Machine;
use crate::names::{AppName, HomeName};
use crate::project::commits::GitLayer;
use crate::store::{self, Home, Homes, Installed, Use, hidden_login};
use crate::{desktop, proxy, tree};

/// With `deletes_data`, its homes, snapshots, hidden logins, waiting work and log go too. Its override always stays.
pub fn uninstall(dirs: &Dirs, app: &AppName, deletes_data: bool) -> Result<()> {
    // The lock comes first, so that nothing is removed while a box uses the home.
    let mut homes = None;
    if deletes_data && Home::was_made(dirs, &HomeName::main(app)) {
        homes = Some(Homes::all(dirs, app, Use::Exclusive)?);
    }
    desktop::remove(&Machine::survey(dirs)?, app)?;
    Installed::remove(dirs, app)?;
    store::forget_use(dirs, app)?;
    store::tidy(dirs);
    if !deletes_data {
        return Ok(());
    }
    hidden_login::end(dirs, app, None)?;
    tree::remove_path(&hidden_login::directory(dirs, app))?;
    if let Some(homes) = homes {
        homes.delete()?;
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
