//! What appbox needs to know of git repositories. It never runs git to find out.

pub mod config;
pub mod index;
pub mod payload;
mod user;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use self::config::{GitConfig, Setting, setting};
pub use self::user::UserConfig;
use crate::machine::{read_real, resolve_existing};
use crate::text::{fits_glob, shown, stable_hash};
use crate::tree::SETTINGS_LIMIT;

pub const POINTER_LIMIT: u64 = 8192;
/// About two million files.
pub const INDEX_LIMIT: u64 = 256 << 20;

const STORAGE_SETTINGS: [&str; 10] = [
    "core.repositoryformatversion",
    "core.bare",
    "core.filemode",
    "core.ignorecase",
    "core.logallrefupdates",
    "core.sharedrepository",
    "core.splitindex",
    "extensions.objectformat",
    "extensions.compatobjectformat",
    "extensions.refstorage",
];

/// What git itself keeps in its directory, besides the files with names in capitals.
const OWN_ENTRIES: [&str; 29] = [
    "branches",
    "common",
    "commondir",
    "config",
    "config.worktree",
    "description",
    "fsmonitor--daemon",
    "gc.log",
    "gc.pid",
    "gitdir",
    "hooks",
    "index",
    "info",
    "logs",
    "lost-found",
    "modules",
    "objects",
    "packed-refs",
    "rebase-apply",
    "rebase-merge",
    "refs",
    "reftable",
    "remotes",
    "sequencer",
    "shallow",
    "sharedindex.*",
    "worktrees",
    "*.lock",
    "*.new",
];
const MAX_ALTERNATES: usize = 16;
const MAX_ENTRIES_OF_TOOLS: usize = 16;

#[derive(Debug, Clone)]
pub struct Repository {
    pub work_tree: PathBuf,
    pub git_dir: PathBuf,
    /// Differs from `git_dir` in a linked worktree.
    pub common_dir: PathBuf,
}

fn configured_work_tree(git_dir: &Path) -> Option<PathBuf> {
    let mut own = GitConfig::default();
    own.read(&git_dir.join("config"), Setting::without_repository(git_dir));
    Some(resolve_existing(&git_dir.join(own.get("core.worktree")?))?.real)
}

impl Repository {
    /// The repository that `work_tree/.git` is or names. An app can write such a file, so what it
    /// names counts only if that names the work tree in turn, or lies in `project` anyway.
    pub fn at(work_tree: &Path, project: &Path) -> Option<Self> {
        let dot_git = work_tree.join(".git");
        let at = |git_dir: &Path, common_dir: &Path| Self {
            work_tree: work_tree.into(),
            git_dir: git_dir.into(),
            common_dir: common_dir.into(),
        };
        let meta = dot_git.symlink_metadata().ok()?;
        if meta.is_dir() {
            return Some(at(&dot_git, &dot_git));
        }
        let git_dir = match meta.is_symlink() {
            true => resolve_existing(&dot_git)?.real,
            false => read_pointer(&dot_git, "gitdir: ", work_tree)?,
        };
        let main = git_dir.parent().filter(|dir| dir.ends_with("worktrees")).and_then(Path::parent);
        if git_dir.starts_with(project) {
            return Some(at(
                &git_dir,
                main.filter(|main| main.starts_with(project)).unwrap_or(&git_dir),
            ));
        }
        if meta.is_symlink() {
            return None;
        }
        if let Some(main) =
            main.filter(|main| main.join("objects").is_dir() && main.join("HEAD").is_file())
            && read_pointer(&git_dir.join("gitdir"), "", &git_dir) == Some(dot_git)
        {
            return Some(at(&git_dir, main));
        }
        (configured_work_tree(&git_dir)? == work_tree && git_dir.join("objects").is_dir())
            .then(|| at(&git_dir, &git_dir))
    }

    /// The git directory that the file `work_tree/.git` names, which need not exist.
    pub fn named_by(work_tree: &Path) -> Option<PathBuf> {
        let bytes = read_real(&work_tree.join(".git"), POINTER_LIMIT).ok()?;
        Some(OsStr::from_bytes(bytes.strip_prefix(b"gitdir: ")?.trim_ascii_end()).into())
    }

    /// The directories whose objects it borrows.
    pub fn alternates(&self) -> Vec<PathBuf> {
        let (mut found, mut at) = (vec![self.common_dir.join("objects")], 0);
        while let Some(objects) = found.get(at).filter(|_| at <= MAX_ALTERNATES).cloned() {
            let list =
                read_real(&objects.join("info/alternates"), POINTER_LIMIT).unwrap_or_default();
            let lines = list.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
            let named =
                lines.filter_map(|line| resolve_existing(&objects.join(OsStr::from_bytes(line))));
            found.extend(named.map(|it| it.real).filter(|real| real.ends_with("objects")));
            at += 1;
        }
        found.split_off(1)
    }

    /// What a linked worktree's or a submodule's git directory says is its work tree.
    pub fn work_tree_named_in(git_dir: &Path) -> Option<PathBuf> {
        match read_pointer(&git_dir.join("gitdir"), "", git_dir) {
            Some(dot_git) => dot_git.parent().map(Into::into),
            None => configured_work_tree(git_dir),
        }
    }

    pub fn config(&self, home: &Path) -> GitConfig {
        self.config_with(Setting::without_repository(home))
    }

    pub fn config_with(&self, setting: Setting<'_>) -> GitConfig {
        let mut config = GitConfig::default();
        let setting = Setting { git_dirs: std::slice::from_ref(&self.git_dir), ..setting };
        config.read(&self.common_dir.join("config"), setting);
        config.read(&self.git_dir.join("config.worktree"), setting);
        config
    }

    /// What the host's git runs or obeys for this repository: hooks, what they link to, and
    /// config files. Any of it may lie in the work tree, or not exist yet.
    pub fn controlling_paths(&self, user: &UserConfig) -> Vec<PathBuf> {
        let config = self.config(&user.home);
        let chosen = config.get("core.hookspath").or(user.config.get("core.hookspath"));
        let hooks = match chosen {
            Some(path) => config::expand(path, &self.work_tree, &user.home),
            None => self.common_dir.join("hooks"),
        };
        let entries = std::fs::read_dir(&hooks).into_iter().flatten().flatten();
        let is_hook = |path: &PathBuf| path.extension().is_none() && !path.is_dir();
        let mut paths: Vec<PathBuf> =
            entries.map(|entry| entry.path()).take(256).filter(is_hook).collect();
        paths.push(hooks);
        paths.extend(config.files);
        paths.extend(user.config.files.iter().cloned());
        paths
    }

    /// The names of what other tools keep in the common directory, each with whether it is a directory.
    pub fn state_of_tools(&self) -> Vec<(PathBuf, bool)> {
        let mut found = Vec::new();
        for entry in std::fs::read_dir(&self.common_dir).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let is_own = !name.as_bytes().iter().any(u8::is_ascii_lowercase)
                || OWN_ENTRIES.iter().any(|own| fits_glob(own.as_bytes(), name.as_bytes()));
            if !is_own
                && let Ok(meta) = entry.metadata()
                && (meta.is_dir() || (meta.is_file() && meta.len() <= SETTINGS_LIMIT))
            {
                found.push((name.into(), meta.is_dir()));
            }
        }
        // Directories first: those matter most.
        found.sort_by_key(|(_, is_dir)| !is_dir);
        found.truncate(MAX_ENTRIES_OF_TOOLS);
        found
    }

    /// From the common directory to this work tree's own. Empty unless it is a linked one.
    pub fn own_part(&self) -> &Path {
        self.git_dir.strip_prefix(&self.common_dir).unwrap_or("".as_ref())
    }

    /// What the names of its boxes' private git directories start with.
    pub fn layer_prefix(&self) -> String {
        format!("{:016x}-", stable_hash(&self.git_dir))
    }

    fn read(&self, name: &str) -> Vec<u8> {
        read_real(&self.common_dir.join(name), SETTINGS_LIMIT).unwrap_or_default()
    }

    pub fn excludes(&self) -> Vec<u8> {
        self.read("info/exclude")
    }

    /// Its config, for a copy of the git directory that lies elsewhere.
    pub fn relocated_config(&self) -> Vec<u8> {
        let is_found_by_place =
            self.git_dir == self.work_tree.join(".git") || self.git_dir != self.common_dir;
        let work_tree = (!is_found_by_place)
            .then(|| setting("core.worktree", self.work_tree.as_ref()))
            .flatten();
        [self.read("config"), b"\n".into(), work_tree.unwrap_or_default()].concat()
    }

    /// What git must know of its config in order to store objects and refs. None of it is a program.
    pub fn inert_config(&self) -> Vec<u8> {
        let mut config = GitConfig::default();
        config.read(&self.common_dir.join("config"), Setting::without_repository(&self.work_tree));
        STORAGE_SETTINGS
            .into_iter()
            .filter_map(|key| setting(key, config.get(key)?))
            .flatten()
            .collect()
    }

    /// The tracked files that are, or lie in, one of `paths`. All are relative to the work tree.
    /// Each comes with its object's id.
    pub fn tracked(&self, paths: &BTreeSet<&Path>, home: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
        if paths.is_empty() {
            return BTreeMap::new();
        }
        let wanted: HashSet<&[u8]> = paths.iter().map(|path| path.as_os_str().as_bytes()).collect();
        let lengths: BTreeSet<usize> = wanted.iter().map(|path| path.len()).collect();
        let mut tracked = BTreeMap::new();
        self.for_each_tracked(home, |index::Entry { path, object, .. }| {
            let mut ends = lengths
                .range(..=path.len())
                .filter(|&&end| path.get(end).is_none_or(|&next| next == b'/'));
            if ends.any(|&end| wanted.contains(&path[..end])) {
                tracked.insert(OsStr::from_bytes(path).into(), object.into());
            }
        });
        tracked
    }

    pub fn for_each_tracked(&self, home: &Path, mut visit: impl FnMut(index::Entry<'_>)) {
        let sha256 = self
            .config(home)
            .get("extensions.objectformat")
            .is_some_and(|format| format == "sha256");
        let entries = std::fs::read_dir(&self.git_dir).into_iter().flatten().flatten();
        let indexes = entries.filter(|entry| {
            entry.file_name() == "index"
                || entry.file_name().as_bytes().starts_with(b"sharedindex.")
        });
        for bytes in indexes.filter_map(|entry| read_real(&entry.path(), INDEX_LIMIT).ok()) {
            index::for_each_entry(&bytes, if sha256 { 32 } else { 20 }, &mut visit);
        }
    }

    /// The settings that hold a password or token, which a box can read with the rest of `.git`.
    pub fn settings_with_credentials(&self, home: &Path) -> BTreeSet<String> {
        let has_login = |url: &str| {
            let rest =
                url.split_once("https://").or(url.split_once("http://")).map(|(_, rest)| rest);
            let login = rest.and_then(|rest| rest.split('/').next()?.rsplit_once('@'));
            // A lone name is a token if it is as long as one.
            login.is_some_and(|(login, _)| login.contains(':') || login.len() >= 20)
        };
        let config = self.config(home);
        let secret = config.values().filter_map(|(key, value)| {
            let (section, name) = (key.split('.').next()?, key.rsplit('.').next()?);
            let value = value.to_string_lossy();
            if has_login(key)
                || (name == "extraheader" && value.to_lowercase().contains("authorization"))
            {
                Some(format!("{section}.*.{name}"))
            } else {
                has_login(&value).then(|| key.to_owned())
            }
        });
        secret.map(shown).collect()
    }
}

/// The real path named by a one-line file.
fn read_pointer(file: &Path, prefix: &str, relative_to: &Path) -> Option<PathBuf> {
    let bytes = read_real(file, POINTER_LIMIT).ok()?;
    let named = bytes.strip_prefix(prefix.as_bytes())?.trim_ascii_end();
    Some(resolve_existing(&relative_to.join(OsStr::from_bytes(named)))?.real)
}
