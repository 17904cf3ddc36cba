//! One run's private git directory, as the host keeps it in `commits/<repository>-<time>/`.
//!
//! `git/` is the box's to write. `base/` has the refs as they were at launch, `pinned/` has hard
//! links to the objects, and `record.json`, which comes last, says where the commits belong.
//! `synced.json` has what has crossed since. A layer that nobody holds is from a crash.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::git::Git;
use super::messages::{self, Synced};
use super::skeleton::{REF_PARTS, Skeleton, WORKING_PARTS, fingerprint};
use super::{git_paths, pinned};
use crate::dirs::Dirs;
use crate::error::{Context, Error, Result};
use crate::manifest::Format;
use crate::names::AppName;
use crate::project::committing::Committing;
use crate::project::git::Repository;
use crate::text::shown;
use crate::tree::{self, LockedDir};

const RECORD: &str = "record.json";
const SYNCED: &str = "synced.json";

#[derive(Serialize, Deserialize)]
pub struct Record {
    format: Format,
    pub app: AppName,
    /// What the refs that it cannot move are kept under, below `refs/appbox/<app>/`.
    pub label: String,
    pub common_dir: OsString,
    /// From there to a linked worktree's own directory.
    pub own_part: OsString,
    pub hidden: Vec<OsString>,
    pub moves_branches: bool,
    /// Of the refs, as the app got them.
    pub fingerprint: u64,
    #[serde(default)]
    work_tree: Option<OsString>,
    /// In place of `own_part` on the host, once the commits are to go to another worktree.
    #[serde(default)]
    host_part: Option<OsString>,
    /// Of `common_dir`, by which a clone that has taken its place is told from it.
    #[serde(default)]
    identity: Option<Identity>,
    /// The refs that have come across already, while others could not.
    #[serde(default)]
    pub delivered: BTreeSet<String>,
}

/// An inode's number, and its birth where that is known.
type Identity = (u64, Option<SystemTime>);

fn identity_of(dir: &Path) -> Option<Identity> {
    dir.symlink_metadata().ok().map(|meta| (meta.ino(), meta.created().ok()))
}

pub struct GitLayer {
    locked: LockedDir,
    pub record: Record,
    /// Of the host's refs, from before they were copied.
    pub host_fingerprint: Option<u64>,
    /// Where its links go afterwards, unless it is from an earlier run.
    spare_links: Option<PathBuf>,
}

impl Record {
    /// The host's git directory that the commits are for.
    pub fn git_dir(&self) -> PathBuf {
        Path::new(&self.common_dir).join(self.host_part())
    }

    pub fn host_part(&self) -> &Path {
        self.host_part.as_ref().unwrap_or(&self.own_part).as_ref()
    }

    /// In a helper box: `program` on the git directory at `dir`.
    pub fn git_at(&self, program: &Path, dir: &str) -> Git {
        Git::new(program, dir.as_ref(), self.own_part.as_ref())
    }

    pub fn reason(&self) -> String {
        format!("appbox: from {}", self.app)
    }

    /// Whether the repository is still the one that the box had, and still there.
    pub fn is_in_place(&self) -> bool {
        let is_same =
            self.identity.is_none() || self.identity == identity_of(self.common_dir.as_ref());
        is_same && self.git_dir().is_dir()
    }

    pub fn project(&self) -> PathBuf {
        // The first release kept no path of it.
        let known = self.work_tree.as_ref().map(PathBuf::from);
        let common = Path::new(&self.common_dir);
        known
            .or_else(|| Repository::work_tree_named_in(&self.git_dir()))
            .unwrap_or(common.parent().unwrap_or(common).into())
    }

    fn write(&self, layer: &Path) -> Result<()> {
        tree::write_atomically(
            &layer.join(RECORD),
            &serde_json::to_vec(self).context(RECORD)?,
            0o600,
        )
    }
}

impl GitLayer {
    /// `settings` have the last word in its config. git is to ignore `hidden` and `ignored` alike.
    pub fn create(
        committing: &Committing,
        app: &AppName,
        hidden: &BTreeSet<&Path>,
        moves_branches: bool,
        settings: &[u8],
        ignored: &[&Path],
    ) -> Result<Self> {
        let Committing { repository, layer, spare_links, .. } = committing;
        let locked = LockedDir::create(layer.clone())?
            .ok_or(Error::new(format!("{} is in the way", shown(layer))))?;
        let own_part = repository.own_part();
        let source = tree::open_real(&repository.common_dir, OFlags::DIRECTORY)
            .context("cannot open the repository")?;

        let host_fingerprint = fingerprint(&source, |_| {}).ok();
        let mut linked: Vec<&Repository> =
            committing.worktrees.iter().chain([repository]).collect();
        linked.retain(|it| it.git_dir != it.common_dir);
        let parts: Vec<PathBuf> = linked.iter().map(|it| it.own_part().into()).collect();

        let mut base = Skeleton::new(
            &layer.join("base"),
            &parts,
            &repository.inert_config(),
            &[git_paths::OBJECTS],
        )?;
        base.copy(&source, &[&REF_PARTS[..], &["MERGE_HEAD"]].concat())?;
        base.finish()?;
        let (objects, links) = (repository.common_dir.join("objects"), layer.join("pinned"));
        pinned::reuse(&objects, spare_links, &links)?;
        pinned::link_objects(&objects, &links)?;

        let config = [&repository.relocated_config(), settings].concat();
        let borrowed = [git_paths::OBJECTS, git_paths::PINNED];
        let mut own = Skeleton::new(&layer.join("git"), &parts, &config, &borrowed)?;
        // An untracked secret must not be added either, or the host's next `commit -a` takes it.
        let patterns = hidden.iter().chain(ignored).flat_map(|path| exact_pattern(path));
        own.file(
            "info/exclude".as_ref(),
            &repository.excludes().into_iter().chain([b'\n']).chain(patterns).collect::<Vec<u8>>(),
        )?;
        for worktree in linked {
            own.file(
                &worktree.own_part().join("gitdir"),
                &[worktree.work_tree.join(".git").as_os_str().as_bytes(), b"\n"].concat(),
            )?;
        }
        committing
            .kept_read_only
            .iter()
            .chain(&committing.tool_directories)
            .try_for_each(|path| own.directory(path).map(drop))
            .context("cannot make the box's repository")?;
        own.copy(File::open(layer.join("base")).context("cannot open the refs")?, &REF_PARTS)?;
        let of_tools = committing.tool_files.iter().filter_map(|name| name.to_str());
        own.copy(&source, &WORKING_PARTS.into_iter().chain(of_tools).collect::<Vec<_>>())?;
        own.finish()?;

        let record = Record {
            format: Format,
            app: app.clone(),
            label: jiff::Zoned::now().strftime("%Y%m%d-%H%M%S").to_string(),
            common_dir: repository.common_dir.clone().into(),
            own_part: own_part.into(),
            hidden: hidden.iter().map(Into::into).collect(),
            moves_branches,
            fingerprint: fingerprint_of(layer)?,
            work_tree: Some(repository.work_tree.clone().into()),
            host_part: None,
            identity: identity_of(&repository.common_dir),
            delivered: BTreeSet::new(),
        };
        std::fs::write(layer.join(RECORD), serde_json::to_vec(&record).context(RECORD)?)
            .context("cannot make the box's repository")?;
        Ok(Self { locked, record, host_fingerprint, spare_links: Some(spare_links.clone()) })
    }

    /// For secrets that turn up while a box has the layer at `dir`.
    pub fn hide_during_run(dir: &Path, paths: &[&Path]) -> Result<()> {
        let mut record = messages::read::<Record>(&dir.join(RECORD))?;
        record.hidden.extend(paths.iter().map(Into::into));
        record.write(dir)?;
        // The app can spoil this file, and then only has its branch kept aside.
        let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::NONBLOCK | OFlags::NOCTTY;
        if let Ok(excludes) = tree::open_real(&dir.join("git/info/exclude"), flags) {
            let patterns: Vec<u8> = paths.iter().flat_map(|path| exact_pattern(path)).collect();
            let _ = File::from(excludes).write_all(&patterns);
        }
        Ok(())
    }

    /// Those of runs that crashed, or whose commits could not be brought across.
    pub fn abandoned(dirs: &Dirs, repository: Option<&Repository>) -> Vec<Self> {
        let prefix = repository.map(Repository::layer_prefix).unwrap_or_default();
        let entries = std::fs::read_dir(dirs.git_layers()).into_iter().flatten().flatten();
        let paths: BTreeSet<PathBuf> = entries
            .filter(|entry| entry.file_name().as_bytes().starts_with(prefix.as_bytes()))
            .map(|entry| entry.path())
            .collect();
        let open = |path: &PathBuf| {
            let locked = LockedDir::take(&path.canonicalize().ok()?)?;
            match messages::read::<Record>(&path.join(RECORD)) {
                Ok(record) => {
                    Some(Self { locked, record, host_fingerprint: None, spare_links: None })
                }
                // Its app never started.
                Err(_) if path.join(RECORD).metadata().map_or(true, |meta| meta.len() == 0) => {
                    locked.remove().ok().and(None)
                }
                Err(_) => None,
            }
        };
        paths.iter().filter_map(open).collect()
    }

    /// What the running boxes of a project hold back: each app, with a branch and the reason.
    pub fn held_back(dirs: &Dirs, repository: &Repository) -> Vec<(AppName, String, String)> {
        let mut all = Vec::new();
        for entry in std::fs::read_dir(dirs.git_layers()).into_iter().flatten().flatten() {
            if entry.file_name().as_bytes().starts_with(repository.layer_prefix().as_bytes())
                && let Ok(record) = messages::read::<Record>(&entry.path().join(RECORD))
                && let Ok(synced) = messages::read::<Synced>(&entry.path().join(SYNCED))
            {
                all.extend(
                    synced.waiting.into_iter().map(|(it, why)| (record.app.clone(), it, why)),
                );
            }
        }
        all
    }

    pub fn path(&self, part: &str) -> PathBuf {
        self.locked.path().join(part)
    }

    pub fn record_file(&self) -> PathBuf {
        self.path(RECORD)
    }

    /// From now on it may hold work, and outlasts a failure.
    pub fn keep(&mut self) {
        self.locked.keep();
    }

    pub fn note_delivered(&mut self, names: Vec<String>) -> Result<()> {
        // The watcher may have added to it.
        self.record = messages::read::<Record>(&self.record_file())?;
        self.record.delivered.extend(names);
        self.record.write(self.locked.path())
    }

    /// For a repository that has moved. It can then be found among that one's abandoned layers.
    pub fn redirect(mut self, repository: &Repository) -> Result<()> {
        self.record.common_dir = repository.common_dir.clone().into();
        self.record.identity = identity_of(&repository.common_dir);
        self.record.host_part = Some(repository.own_part().into());
        self.record.work_tree = Some(repository.work_tree.clone().into());
        self.record.write(self.locked.path())?;
        let (old, name) = (self.locked.path(), self.locked.name());
        let rest = name.split_once('-').map_or(&*name, |(_, rest)| rest);
        std::fs::rename(old, old.with_file_name(repository.layer_prefix() + rest))
            .context("cannot move the commits")
    }

    pub fn has_changed(&self) -> bool {
        fingerprint_of(self.locked.path()).ok() != Some(self.record.fingerprint)
    }

    /// One that a power cut has spoiled counts for nothing.
    pub fn synced(&self) -> Synced {
        messages::read(&self.path(SYNCED)).unwrap_or_default()
    }

    pub fn save(&self, synced: &Synced) -> Result<()> {
        if *synced == self.synced() {
            return Ok(());
        }
        let bytes = serde_json::to_vec(synced).context(SYNCED)?;
        tree::write_atomically(&self.path(SYNCED), &bytes, 0o600)
    }

    /// Also for those that the host has got since the launch.
    pub fn pin_objects(&self) -> Result<()> {
        pinned::link_objects(
            &Path::new(&self.record.common_dir).join("objects"),
            &self.path("pinned"),
        )
    }

    pub fn remove(self) -> Result<()> {
        tree::remove_if_present(&self.record_file())?;
        if let Some(spare) = &self.spare_links {
            pinned::set_aside(&self.path("pinned"), spare);
        }
        // A helper box that has just been killed may still be adding a file.
        let path = self.locked.path().to_owned();
        self.locked.remove().or_else(|_| tree::remove_path(&path))
    }
}

fn fingerprint_of(layer: &Path) -> Result<u64> {
    fingerprint(File::open(layer.join("git")).context("cannot open the box's repository")?, |_| {})
}

/// A line for `info/exclude`. No pattern can spell a line break, so there `?` stands in.
fn exact_pattern(path: &Path) -> Vec<u8> {
    let spelled = path.as_os_str().as_bytes().iter().flat_map(|&byte| match byte {
        b'\n' | b'\r' => vec![b'?'],
        b'\\' | b'*' | b'?' | b'[' | b' ' => vec![b'\\', byte],
        _ => vec![byte],
    });
    [b'/'].into_iter().chain(spelled).chain([b'\n']).collect()
}
