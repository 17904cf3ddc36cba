//! Checking what a box gets without the user's having named it.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::ToolFinder;
use crate::credentials;
use crate::policy::{Kind, PathRules, is_secret_directory};
use crate::project::holds_secret;
use crate::tree::{self, SETTINGS_LIMIT};

/// A search goes no further in one directory that is shown.
const MAX_ENTRIES: usize = 5000;
/// Of the files in which people write settings. Those without any ending count too.
const ENDINGS: [&str; 16] = [
    "bash", "cfg", "conf", "el", "env", "fish", "ini", "json", "local", "lua", "rc", "sh", "toml",
    "vim", "yaml", "yml",
];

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

/// By the list for projects.
pub(super) fn is_secret_file(real: &Path, kind: Kind) -> bool {
    let rule = PathRules::hidden(&[], &[]).map(|rules| rules.matched(real, kind, false));
    rule.is_ok_and(|rule| rule.is_some_and(|(_, condition)| holds_secret(condition, real)))
}

pub(super) fn lies_among_secrets(real: &Path) -> bool {
    real.ancestors().any(is_secret_directory)
}

impl ToolFinder<'_> {
    pub(super) fn note(&mut self, path: &Path) {
        if let Some(sources) = &mut self.checked {
            sources.note(path);
        }
    }

    /// Hides the secret files, repositories and texts with credentials in `dir`, down to `depth` more levels.
    pub(super) fn hide_secrets_in(&mut self, dir: &Path, depth: usize) {
        let (mut pending, mut count) =
            (std::collections::VecDeque::from([(dir.to_owned(), depth)]), 0);
        while let Some((dir, depth)) = pending.pop_front().filter(|_| count < MAX_ENTRIES) {
            self.note(&dir);
            for entry in std::fs::read_dir(&dir).into_iter().flatten().flatten() {
                let (path, Ok(meta)) = (entry.path(), entry.metadata()) else { continue };
                count += 1;
                if meta.is_symlink() {
                    continue;
                }
                if path.ends_with(".git") || is_secret_file(&path, meta.file_type().into()) {
                    self.tools.hidden.push(path);
                } else if meta.is_dir() {
                    pending.extend(depth.checked_sub(1).map(|depth| (path, depth)));
                } else if meta.is_file() && is_written_by_people(&path, meta.permissions().mode()) {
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
        _ => !path.to_string_lossy().contains(".so"),
    }
}
