//! The script that has an app's name.

use std::path::{Path, PathBuf};

use super::MARK;
use crate::dirs::Dirs;
use crate::error::Result;
use crate::machine::{Machine, is_runnable};
use crate::names::AppName;
use crate::text::shell_word;
use crate::tree;

/// What typing an app's name runs.
pub enum Reach {
    Shim,
    /// This, outside any box.
    Shadowed(PathBuf),
    Nothing,
}

pub fn shim_file(dirs: &Dirs, app: &AppName) -> PathBuf {
    dirs.shims().join(app.as_str())
}

/// If `appbox` goes, as when a package takes its place, the system's directories are tried. No others
/// are, since a box may have been able to write them.
pub fn script(appbox: &Path, app: &AppName) -> Vec<u8> {
    let places = [appbox, "/usr/local/bin/appbox".as_ref(), "/usr/bin/appbox".as_ref()];
    let rest = format!(
        "; do
    [ ! -x \"$appbox\" ] || exec \"$appbox\" run {app} \"$@\"
done
echo '{app}: appbox is gone. Install it again, and run: appbox doctor' >&2
exit 127
"
    );
    let start = format!("#!/bin/sh\n{MARK}\nfor appbox in ");
    [start.into_bytes(), places.map(shell_word).join(&b' '), rest.into_bytes()].concat()
}

/// Whether the shim is there and starts this very program.
pub fn shim_is_current(machine: &Machine, app: &AppName) -> bool {
    let file = shim_file(&machine.dirs, app);
    let starts = |appbox: &Path| std::fs::read(&file).is_ok_and(|text| text == script(appbox, app));
    is_runnable(&file) && (starts(&super::stable_path(machine)) || starts(&machine.own.executable))
}

/// Only if the name is free. Whether that worked shows in [`reach`].
pub fn symlink(dirs: &Dirs, app: &AppName) {
    let _ = std::fs::create_dir_all(dirs.user_bin());
    let _ = std::os::unix::fs::symlink(shim_file(dirs, app), dirs.user_bin().join(app.as_str()));
}

pub fn unlink(dirs: &Dirs, app: &AppName) -> Result<()> {
    let symlink = dirs.user_bin().join(app.as_str());
    let is_ours = symlink.read_link().is_ok_and(|target| target == shim_file(dirs, app));
    if is_ours { tree::remove_if_present(&symlink) } else { Ok(()) }
}

pub fn reach(machine: &Machine, app: &AppName) -> Reach {
    let shim = shim_file(&machine.dirs, app).canonicalize().ok();
    match machine.on_path(app.as_str().as_ref()).next() {
        Some(first) if shim.is_some() && first.canonicalize().ok() == shim => Reach::Shim,
        Some(first) => Reach::Shadowed(first),
        None => Reach::Nothing,
    }
}
