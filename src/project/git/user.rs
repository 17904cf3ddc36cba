//! The user's own git configuration.

use std::path::{Path, PathBuf};

use super::Repository;
use super::config::{ConfigEntry, GitConfig, Setting};
use crate::machine::{Machine, resolve_existing};

const IDENTITY: [&str; 2] = ["user.name", "user.email"];
/// Bounds `GIT_CONFIG_COUNT`.
const MAX_VARIABLES: usize = 1000;

#[derive(Debug, Clone, Default)]
pub struct UserConfig {
    pub home: PathBuf,
    /// Where git's files are by default.
    pub config_dir: PathBuf,
    pub config: GitConfig,
}

impl UserConfig {
    /// With the includes that apply in `repository`.
    pub fn read(home: &Path, repository: Option<&Repository>) -> Self {
        let absolute =
            |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let config_dir = absolute("XDG_CONFIG_HOME").unwrap_or(home.join(".config")).join("git");
        let global = absolute("GIT_CONFIG_GLOBAL")
            .map_or(vec![config_dir.join("config"), home.join(".gitconfig")], |file| vec![file]);

        let own = repository.map(|repository| repository.config(home)).unwrap_or_default();
        let remote_urls = own.remote_urls();
        let git_dirs = repository.map(spellings_of).unwrap_or_default();
        let mut config = GitConfig::default();
        for file in absolute("GIT_CONFIG_SYSTEM").into_iter().chain(global) {
            config.read(
                &file,
                Setting {
                    home,
                    git_dirs: &git_dirs,
                    remote_urls: &remote_urls,
                    may_include: &|_| true,
                },
            );
        }
        // The repository's own config may have these from a file that no box sees.
        for key in IDENTITY {
            config
                .entries
                .extend(own.get(key).map(|value| ConfigEntry::Value(key.into(), value.into())));
        }
        config.entries.extend(from_variables());
        Self { home: home.into(), config_dir, config }
    }

    /// Whether no box has been able to write any of its files.
    pub fn is_trusted(&self, machine: &Machine) -> bool {
        self.config.sources.iter().all(|file| machine.is_out_of_boxes_reach(file))
    }
}

/// git also tries the path by which the shell got there.
fn spellings_of(repository: &Repository) -> Vec<PathBuf> {
    let mut spellings = vec![repository.git_dir.clone()];
    let typed = PathBuf::from(std::env::var_os("PWD").unwrap_or_default());
    if typed.is_absolute() && !typed.starts_with(&repository.work_tree) {
        let leads_there =
            |dir: &PathBuf| resolve_existing(dir).is_some_and(|it| it.real == repository.git_dir);
        spellings.extend(typed.ancestors().map(|dir| dir.join(".git")).find(leads_there));
    }
    spellings
}

fn from_variables() -> impl Iterator<Item = ConfigEntry> {
    let count = std::env::var("GIT_CONFIG_COUNT").ok().and_then(|count| count.parse().ok());
    (0..count.unwrap_or(0).min(MAX_VARIABLES)).filter_map(|at| {
        let key = std::env::var(format!("GIT_CONFIG_KEY_{at}")).ok()?;
        let (section, rest) = key.split_once('.').filter(|_| !key.contains(['\n', '"', '\\']))?;
        let (subsection, name) = rest.split_at(rest.rfind('.').map_or(0, |dot| dot + 1));
        let key = format!("{}.{subsection}{}", section.to_lowercase(), name.to_lowercase());
        Some(ConfigEntry::Value(key, std::env::var_os(format!("GIT_CONFIG_VALUE_{at}"))?))
    })
}
