//! The user's own git configuration.

use std::path::{Path, PathBuf};

use super::config::{self, GitConfig, Setting};
use super::{Repository, setting};
use crate::machine::{TaintedDirectories, read_real, resolve_existing};
use crate::tree::SETTINGS_LIMIT;

/// The user's settings that follow them into a box. None of them is a credential or a program.
const SHARED_SETTINGS: [&str; 5] =
    ["user.name", "user.email", "init.defaultbranch", "core.autocrlf", "pull.rebase"];

#[derive(Debug, Clone, Default)]
pub struct UserConfig {
    pub home: PathBuf,
    config_dir: PathBuf,
    pub(super) config: GitConfig,
}

impl UserConfig {
    pub fn read(home: &Path, repository: Option<&Repository>) -> Self {
        let absolute =
            |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let config_dir = absolute("XDG_CONFIG_HOME").unwrap_or(home.join(".config")).join("git");
        let files = absolute("GIT_CONFIG_GLOBAL")
            .map_or(vec![config_dir.join("config"), home.join(".gitconfig")], |file| vec![file]);
        let mut config = GitConfig::default();
        for file in files {
            config.read(
                &file,
                Setting { home, git_dir: repository.map(|repo| repo.git_dir.as_path()) },
            );
        }
        Self { home: home.into(), config_dir, config }
    }

    /// The settings that a box shares, as the text of a config file.
    pub fn shared_settings(&self) -> Vec<u8> {
        SHARED_SETTINGS
            .into_iter()
            .filter_map(|key| setting(key, self.config.get(key)?))
            .flatten()
            .collect()
    }

    /// Without these a commit would hold a large file itself. They work only where git can write.
    pub fn lfs_settings(&self) -> Vec<u8> {
        let lfs = self.config.entries().filter(|(key, _)| key.starts_with("filter.lfs."));
        lfs.filter_map(|(key, value)| setting(key, value)).flatten().collect()
    }

    /// The user's own ignore patterns, so that `git status` says the same inside.
    pub fn excludes(&self, tainted: &TaintedDirectories) -> Option<Vec<u8>> {
        let named = self
            .config
            .get("core.excludesfile")
            .map(|path| config::expand(path, &self.home, &self.home));
        let resolved = resolve_existing(&named.unwrap_or(self.config_dir.join("ignore")))?;
        tainted
            .planted_symlink(&resolved)
            .is_none()
            .then(|| read_real(&resolved.real, SETTINGS_LIMIT).ok())?
    }
}
