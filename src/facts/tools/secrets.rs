//! Checking what a box gets without the user's having named it.

use std::collections::VecDeque;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::ToolFinder;
use crate::credentials;
use crate::project::{PACKAGES, is_secret_file};
use crate::tree::{self, SETTINGS_LIMIT};

/// A search goes no further in one directory that is shown.
const MAX_ENTRIES: usize = 5000;
/// Each launch asks whether this many of its directories have changed, the topmost first.
const MAX_WATCHED: usize = 48;
/// They only have the names of secret files.
const PARTS_OF_TOOLCHAINS: [&str; 1] = ["go.env"];
/// Of the files in which people write settings. Those without any ending count too.
const ENDINGS: [&str; 18] = [
    "bash",
    "cfg",
    "conf",
    "el",
    "env",
    "fish",
    "ini",
    "json",
    "local",
    "lua",
    "properties",
    "rc",
    "sh",
    "toml",
    "vim",
    "xml",
    "yaml",
    "yml",
];

/// How a directory is searched.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Search {
    /// An installation that its makers have laid out.
    TopAlone,
    /// Every text is read, and a checkout in it is a plugin or a package.
    Settings,
    /// What merely lies beside a program. A checkout in it is somebody's project.
    Neighbours,
}

/// Of a text file, the first MiB counts.
pub(super) fn holds_credentials(real: &Path) -> bool {
    let read = || {
        let mut file =
            std::fs::File::from(tree::open_real(real, OFlags::NONBLOCK | OFlags::NOCTTY).ok()?);
        let mut bytes = Vec::new();
        file.by_ref().take(1024).read_to_end(&mut bytes).ok()?;
        if !bytes.contains(&0) {
            file.take(SETTINGS_LIMIT).read_to_end(&mut bytes).ok()?;
            return Some(credentials::are_in(&String::from_utf8_lossy(&bytes)));
        }
        Some(false)
    };
    read().unwrap_or(true)
}

impl ToolFinder<'_> {
    pub(super) fn note(&mut self, path: &Path) {
        if let Some(sources) = &mut self.checked {
            sources.note(path);
        }
    }

    /// Hides the secret files, repositories and texts with credentials in `top`.
    pub(super) fn hide_secrets_in(&mut self, top: &Path, search: Search) {
        let mut pending = VecDeque::from([(top.to_owned(), 0)]);
        let (mut directories, mut entries) = (0, 0);
        while let Some((dir, depth)) = pending.pop_front().filter(|_| entries < MAX_ENTRIES) {
            directories += 1;
            if directories <= MAX_WATCHED {
                self.note(&dir);
            }
            for entry in std::fs::read_dir(&dir).into_iter().flatten().flatten() {
                let (path, Ok(meta)) = (entry.path(), entry.metadata()) else { continue };
                entries += 1;
                if meta.is_symlink() || PARTS_OF_TOOLCHAINS.iter().any(|name| path.ends_with(name))
                {
                    continue;
                }
                let is_project = search == Search::Neighbours && path.join(".git").exists();
                if is_project
                    || path.ends_with(".git")
                    || is_secret_file(&path, meta.file_type().into())
                {
                    self.tools.hidden.push(path);
                } else if meta.is_dir() {
                    if search != Search::TopAlone && !holds_packages(&path) {
                        pending.push_back((path, depth + 1));
                    }
                } else if meta.is_file()
                    && (depth <= 1 || search == Search::Settings)
                    && is_written_by_people(&path, meta.permissions().mode())
                {
                    self.hide_if_it_holds_credentials(path);
                }
            }
        }
    }

    pub(super) fn hide_if_it_holds_credentials(&mut self, real: PathBuf) {
        self.note(&real);
        if holds_credentials(&real) {
            self.tools.left_out.insert(real.clone(), "it holds a credential".into());
            self.tools.hidden.push(real);
        }
    }
}

fn is_written_by_people(path: &Path, mode: u32) -> bool {
    match path.extension() {
        Some(ending) if mode & 0o100 == 0 => ENDINGS.iter().any(|known| ending == *known),
        _ => !path.file_name().unwrap_or_default().to_string_lossy().contains(".so"),
    }
}

pub(super) fn holds_packages(dir: &Path) -> bool {
    let name = dir.file_name().unwrap_or_default().to_string_lossy();
    PACKAGES.contains(&&*name) || name.starts_with("python3.")
}
