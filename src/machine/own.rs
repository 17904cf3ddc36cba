//! appbox's own files, which no box may see or change.

use std::path::{Path, PathBuf};

use super::resolve::resolve;
use crate::dirs::Dirs;
use crate::error::{Context, Result};
use crate::text::shown;

pub struct OwnFiles {
    /// Real paths of what must stay out of sight.
    pub private: Vec<PathBuf>,
    /// Those, the symlinks that lead to them, and the places from which the host starts a shim.
    pub(super) protected: Vec<PathBuf>,
    pub executable: PathBuf,
}

impl OwnFiles {
    pub fn locate(dirs: &Dirs) -> Result<Self> {
        let executable = std::env::current_exe().context("cannot find appbox's own program")?;
        let mut own = Self { private: Vec::new(), protected: Vec::new(), executable };

        // A login session's daemon is there even when this shell has no XDG_RUNTIME_DIR.
        let session = format!("/run/user/{}/appbox", rustix::process::geteuid().as_raw());
        // Dotfile managers link single files into place.
        let overrides =
            std::fs::read_dir(dirs.config.join("overrides")).into_iter().flatten().flatten();
        let linked =
            overrides.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
        let private = [&dirs.app_homes(), &dirs.data, &dirs.config, &dirs.state, &dirs.runtime]
            .map(Clone::clone)
            .into_iter()
            .chain([dirs.config_file(), dirs.config.join("overrides")])
            .chain(linked.map(|entry| entry.path()));
        for path in private {
            let real =
                own.protect(&path).with_context(|| format!("cannot locate {}", shown(&path)))?;
            own.keep_private(real);
        }
        for path in dirs
            .runtime_directories()
            .into_iter()
            .filter(|dir| *dir != dirs.runtime)
            .chain([session.into()])
        {
            if let Ok(real) = own.protect(&path) {
                own.keep_private(real);
            }
        }
        // The program itself can be made read-only in a project, but a symlink to it could be replaced.
        let _ = own.protect(&dirs.program_symlink());
        own.protected.retain(|path| *path != own.executable);
        for path in [&dirs.user_bin(), &dirs.desktop_entries] {
            let _ = own.protect(path);
        }
        Ok(own)
    }

    fn protect(&mut self, path: &Path) -> std::io::Result<PathBuf> {
        let resolved = resolve(path)?;
        self.protected.extend(resolved.symlinks.into_iter().map(|symlink| symlink.path));
        self.protected.push(resolved.real.clone());
        Ok(resolved.real)
    }

    fn keep_private(&mut self, real: PathBuf) {
        if !self.is_private(&real) {
            self.private.push(real);
        }
    }

    pub fn is_private(&self, real: &Path) -> bool {
        self.private.iter().any(|own| real.starts_with(own))
    }

    /// The own file that could be changed by whoever may write `real`.
    pub fn endangered_by<'a>(&'a self, real: &'a Path) -> Option<&'a Path> {
        let is_entry =
            real.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"appbox-"))
                && self.protected.iter().any(|dir| Some(dir.as_path()) == real.parent());
        let around = self.private.iter().find(|own| real.starts_with(own));
        let own = around.or_else(|| self.protected.iter().find(|own| own.starts_with(real)));
        own.map(PathBuf::as_path).or(is_entry.then_some(real))
    }
}
