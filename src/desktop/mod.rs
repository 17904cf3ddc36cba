//! An app on the user's desktop: its shim and menu entry, its session bus, and the user's browser.

pub mod browser;
pub mod clipboard;
mod bus;
mod shell;
mod shim;
mod exec_line;
mod original;
mod entry;
pub mod editors;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub use self::bus::BusFilter;
use self::entry::Entry;
use self::original::Original;
pub use self::shell::Shell;
pub use self::shim::{Reach, reach, shim_file, shim_is_current};
use crate::dirs::Dirs;
use crate::error::{Context, Error, Result};
use crate::machine::Machine;
use crate::names::AppName;
use crate::policy::Policy;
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

pub fn install(machine: &Machine, policy: &Policy) -> Result<()> {
    let app = &policy.app;
    let appbox = stable_path(machine);
    let symlink = machine.dirs.program_symlink();
    tree::remove_if_present(&symlink)?;
    std::os::unix::fs::symlink(&appbox, &symlink)
        .with_context(|| format!("cannot write {}", shown(&symlink)))?;
    tree::write_atomically(&shim_file(&machine.dirs, app), &shim::script(&appbox, app), 0o755)?;
    shim::symlink(&machine.dirs, app);

    let program =
        policy.command.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
    let entry = Entry {
        appbox: &appbox,
        policy,
        program,
        original: Original::find(machine, program, policy.command.get(1..).unwrap_or_default()),
    };
    let icon = icon_file(&machine.dirs, app);
    match entry.original_icon() {
        Some(_) => tree::remove_if_present(&icon)?,
        None => tree::write_atomically(&icon, entry::icon(app).as_bytes(), 0o644)?,
    }
    replace_entry(machine, app, entry.text(&icon))
}

/// Whether its entry offers to open files or links.
pub fn has_mime_types(dirs: &Dirs, app: &AppName) -> bool {
    let [_, entry] = files(dirs, app);
    std::fs::read_to_string(entry).is_ok_and(|text| text.contains("\nMimeType="))
}

pub fn remove(machine: &Machine, app: &AppName) -> Result<()> {
    shim::unlink(&machine.dirs, app)?;
    editors::remove_wrapper(&machine.dirs, app)?;
    tree::remove_if_present(&icon_file(&machine.dirs, app))?;
    let [shim, entry] = files(&machine.dirs, app);
    is_ours(&shim).then(|| tree::remove_if_present(&shim)).transpose()?;
    is_ours(&entry).then(|| replace_entry(machine, app, None)).transpose().map(drop)
}

fn replace_entry(machine: &Machine, app: &AppName, text: Option<String>) -> Result<()> {
    let [_, file] = files(&machine.dirs, app);
    let had_types = has_mime_types(&machine.dirs, app);
    match &text {
        Some(text) => tree::write_atomically(&file, text.as_bytes(), 0o644)?,
        None => tree::remove_if_present(&file)?,
    }
    if had_types || has_mime_types(&machine.dirs, app) {
        index_mime_types(machine);
    }
    Ok(())
}

/// "Open with" goes by this index. A desktop that lacks the tool has none to go stale.
fn index_mime_types(machine: &Machine) {
    let Ok(tool) = machine.trusted_program("update-desktop-database") else { return };
    let dir = &machine.dirs.desktop_entries;
    let _ = Command::new(tool).arg("--quiet").arg(dir).stdin(Stdio::null()).output();
    let index = dir.join("mimeinfo.cache");
    if std::fs::read(&index).is_ok_and(|text| !text.contains(&b'=')) {
        let _ = std::fs::remove_file(index);
    }
}

fn icon_file(dirs: &Dirs, app: &AppName) -> PathBuf {
    dirs.data.join(format!("icons/{app}.svg"))
}

fn files(dirs: &Dirs, app: &AppName) -> [PathBuf; 2] {
    [shim_file(dirs, app), dirs.desktop_entries.join(format!("appbox-{app}.desktop"))]
}

fn is_ours(file: &Path) -> bool {
    let content = tree::read_trusted(file).ok().flatten().filter(|_| !file.is_symlink());
    content
        .is_some_and(|bytes| bytes.split(|&byte| byte == b'\n').any(|line| line == MARK.as_bytes()))
}

/// This program, by the symlink on `PATH` if there is one: package managers keep that across upgrades.
pub fn stable_path(machine: &Machine) -> PathBuf {
    let leads_here = |path: &PathBuf| {
        machine.resolve_trusted(path).is_ok_and(|resolved| resolved.real == machine.own.executable)
    };
    machine.on_path("appbox".as_ref()).find(leads_here).unwrap_or(machine.own.executable.clone())
}
