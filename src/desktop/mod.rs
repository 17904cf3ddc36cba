//! The ways to start an app other than `appbox run`: its shim and its desktop entry.

mod entry;
mod shell;
mod shim;

use std::path::{Path, PathBuf};

pub use shell::Shell;
pub use shim::{Reach, reach, shim_file, shim_is_current};

use crate::dirs::Dirs;
use crate::error::{Context, Error, Result};
use crate::host::Host;
use crate::names::AppName;
use crate::text::shown;
use crate::tree;

/// In every file that appbox writes here, and so may replace.
const MARK: &str = "# Written by appbox. Changes will be lost.";

/// Fails if a file that is not appbox's has the name of the shim or the entry.
pub fn check_free_or_ours(dirs: &Dirs, app: &AppName) -> Result<()> {
    match files(dirs, app).iter().find(|file| file.symlink_metadata().is_ok() && !is_ours(file)) {
        Some(file) => {
            Err(Error::new(format!("{} is not appbox's, so appbox leaves it alone", shown(file)))
                .hint("move it away, or install the app under another name with `--as NAME`"))
        }
        None => Ok(()),
    }
}

pub fn install(host: &Host, app: &AppName, summary: Option<&str>) -> Result<()> {
    let [shim, entry] = files(&host.dirs, app);
    let appbox = stable_path(host);
    let link = host.dirs.program_link();
    tree::remove_if_present(&link)?;
    std::os::unix::fs::symlink(&appbox, &link)
        .with_context(|| format!("cannot write {}", shown(&link)))?;
    tree::write_atomically(&shim, &shim::script(&appbox, app), 0o755)?;
    shim::link(&host.dirs, app);
    match entry::text(&appbox, app, summary) {
        Some(text) => tree::write_atomically(&entry, text.as_bytes(), 0o644),
        None => tree::remove_if_present(&entry),
    }
}

pub fn remove(dirs: &Dirs, app: &AppName) -> Result<()> {
    shim::unlink(dirs, app)?;
    files(dirs, app)
        .iter()
        .filter(|file| is_ours(file))
        .try_for_each(|file| tree::remove_if_present(file))
}

fn files(dirs: &Dirs, app: &AppName) -> [PathBuf; 2] {
    [shim_file(dirs, app), dirs.desktop_entries.join(format!("appbox-{app}.desktop"))]
}

fn is_ours(file: &Path) -> bool {
    let content = tree::read_trusted(file).ok().flatten().filter(|_| !file.is_symlink());
    content
        .is_some_and(|bytes| bytes.split(|&byte| byte == b'\n').any(|line| line == MARK.as_bytes()))
}

/// This program, by the link on `PATH` if there is one: package managers keep that across upgrades.
pub fn stable_path(host: &Host) -> PathBuf {
    let leads_here = |path: &PathBuf| {
        host.resolve_trusted(path).is_ok_and(|resolved| resolved.real == host.own.executable)
    };
    host.on_path("appbox".as_ref()).find(leads_here).unwrap_or(host.own.executable.clone())
}
