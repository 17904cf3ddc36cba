//! One run's private git directory, as the host keeps it in `commits/<repository>-<time>/`.
//!
//! `git/` is the box's to write. `base/` has the refs as they were at launch, `pinned/` has hard
//! symlinks to the objects, and `record.json`, which comes last, says where the commits belong.
//! A layer that nobody holds is from a crash.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{FileType, OFlags};
use serde::{Deserialize, Serialize};

use super::{git_paths, pinned};
use crate::dirs::{Dirs, create_private};
use crate::error::{Context, Error, Result};
use crate::manifest::Format;
use crate::names::AppName;
use crate::project::committing::Committing;
use crate::project::git::Repository;
use crate::text::shown;
use crate::tree::{self, Builder, Copier, Found, LockedDir};

const RECORD: &str = "record.json";
/// What says which commits there are. None of it grows with the history.
const REF_PARTS: [&str; 6] =
    ["HEAD", "refs", "packed-refs", "reftable", "shallow", "logs/refs/stash"];
/// Where git notes commits that no ref has, and what it has not finished.
const TRACE_PARTS: [&str; 8] = [
    "logs/HEAD",
    "MERGE_HEAD",
    "MERGE_AUTOSTASH",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "rebase-merge",
    "rebase-apply",
    "worktrees",
];
const WORKING_PARTS: [&str; 10] = [
    "index",
    "config.worktree",
    "description",
    "hooks",
    "info",
    "FETCH_HEAD",
    "ORIG_HEAD",
    "MERGE_HEAD",
    "MERGE_MSG",
    "MERGE_MODE",
];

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
    fingerprint: u64,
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
}

impl Record {
    /// The host's git directory that the commits are for.
    pub fn git_dir(&self) -> PathBuf {
        Path::new(&self.common_dir).join(self.host_part.as_ref().unwrap_or(&self.own_part))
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

    pub fn read(file: &Path) -> Result<Self> {
        let bytes = std::fs::read(file).with_context(|| format!("cannot read {}", shown(file)))?;
        serde_json::from_slice(&bytes)
            .map_err(|error| Error::new(format!("cannot read {}: {error}", shown(file))))
    }
}

impl GitLayer {
    pub fn create(
        committing: &Committing,
        app: &AppName,
        hidden: &BTreeSet<&Path>,
        moves_branches: bool,
    ) -> Result<Self> {
        let Committing { repository, layer, .. } = committing;
        let locked = LockedDir::create(layer.clone())?
            .ok_or(Error::new(format!("{} is in the way", shown(layer))))?;
        let own_part = repository.own_part();
        let source = tree::open_real(&repository.common_dir, OFlags::DIRECTORY)
            .context("cannot open the repository")?;

        let mut base = Skeleton::new(
            &layer.join("base"),
            own_part,
            &repository.inert_config(),
            &[git_paths::OBJECTS],
        )?;
        base.copy(&source, &REF_PARTS)?;
        base.finish()?;
        pinned::link_objects(&repository.common_dir.join("objects"), &layer.join("pinned"))?;

        let config = repository.relocated_config();
        let borrowed = [git_paths::OBJECTS, git_paths::PINNED];
        let mut own = Skeleton::new(&layer.join("git"), own_part, &config, &borrowed)?;
        // An untracked secret must not be added either, or the host's next `commit -a` takes it.
        let patterns = hidden.iter().flat_map(|path| exact_pattern(path));
        own.file(
            "info/exclude".as_ref(),
            &repository.excludes().into_iter().chain([b'\n']).chain(patterns).collect::<Vec<u8>>(),
        )?;
        if !own_part.as_os_str().is_empty() {
            own.file(
                &own_part.join("gitdir"),
                &[repository.work_tree.join(".git").as_os_str().as_bytes(), b"\n"].concat(),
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
            fingerprint: fingerprint(layer, own_part)?,
            work_tree: Some(repository.work_tree.clone().into()),
            host_part: None,
            identity: identity_of(&repository.common_dir),
            delivered: BTreeSet::new(),
        };
        std::fs::write(layer.join(RECORD), serde_json::to_vec(&record).context(RECORD)?)
            .context("cannot make the box's repository")?;
        Ok(Self { locked, record })
    }

    /// For secrets that turn up while a box has the layer at `dir`.
    pub fn hide_during_run(dir: &Path, paths: &[&Path]) -> Result<()> {
        let mut record = Record::read(&dir.join(RECORD))?;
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
            match Record::read(&path.join(RECORD)) {
                Ok(record) => Some(Self { locked, record }),
                // Its app never started.
                Err(_) if path.join(RECORD).metadata().map_or(true, |meta| meta.len() == 0) => {
                    locked.remove().ok().and(None)
                }
                Err(_) => None,
            }
        };
        paths.iter().filter_map(open).collect()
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
        self.record = Record::read(&self.record_file())?;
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
        fingerprint(self.locked.path(), self.record.own_part.as_ref()).ok()
            != Some(self.record.fingerprint)
    }

    pub fn remove(self) -> Result<()> {
        tree::remove_if_present(&self.record_file())?;
        self.locked.remove()
    }
}

fn fingerprint(layer: &Path, own_part: &Path) -> Result<u64> {
    let mut stamps = BTreeSet::new();
    tree::walk(
        File::open(layer.join("git")).context("cannot open the box's repository")?,
        |found| {
            let is_wanted = (is_part(found, own_part, &REF_PARTS)
                || is_part(found, own_part, &TRACE_PARTS))
                && found.name != "index";
            if is_wanted && found.kind() != FileType::Directory {
                let stat = &found.stat;
                stamps.insert((
                    found.path.to_owned(),
                    stat.st_ino,
                    stat.st_size,
                    stat.st_ctime,
                    stat.st_ctime_nsec,
                ));
            }
            Ok(is_wanted)
        },
    )?;
    // Should another release hash otherwise, the layer is merely looked into for nothing.
    let mut hasher = DefaultHasher::new();
    stamps.hash(&mut hasher);
    Ok(hasher.finish())
}

/// Whether it is, lies in or leads to one of `parts`, of the repository or of this worktree.
fn is_part(found: &Found<'_>, own_part: &Path, parts: &[&str]) -> bool {
    let is_directory = found.kind() == FileType::Directory;
    let path = found.path.strip_prefix(own_part).unwrap_or(found.path);
    let is_shared_index =
        parts.contains(&"index") && path.as_os_str().as_bytes().starts_with(b"sharedindex.");
    let is_named = parts
        .iter()
        .any(|part| path.starts_with(part) || (is_directory && Path::new(part).starts_with(path)));
    (is_named || is_shared_index || (is_directory && own_part.starts_with(found.path)))
        && !found.name.as_bytes().ends_with(b".lock")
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

/// A git directory being made. What it is given first stays, whatever is copied in later.
pub(super) struct Skeleton<'a> {
    copier: Copier,
    own_part: &'a Path,
}

impl<'a> Skeleton<'a> {
    pub fn new(dir: &Path, own_part: &'a Path, config: &[u8], borrowed: &[&str]) -> Result<Self> {
        create_private(dir)?;
        let copier =
            Copier::new(File::open(dir).with_context(|| format!("cannot open {}", shown(dir)))?)?;
        let mut skeleton = Self { copier, own_part };
        skeleton.file("config".as_ref(), config)?;
        skeleton
            .file("objects/info/alternates".as_ref(), (borrowed.join("\n") + "\n").as_bytes())?;
        ["refs", "objects/pack"]
            .into_iter()
            .try_for_each(|dir| skeleton.directory(dir.as_ref()).map(drop))
            .context("cannot make a repository")?;
        if !own_part.as_os_str().is_empty() {
            skeleton.file(&own_part.join("commondir"), b"../..\n")?;
        }
        Ok(skeleton)
    }

    fn directory(&mut self, path: &Path) -> io::Result<tree::Place> {
        path.iter()
            .try_fold(Builder::ROOT, |place, name| self.copier.builder.directory(place, name, None))
    }

    fn file(&mut self, path: &Path, content: &[u8]) -> Result<()> {
        let mut write = || {
            let place = self.directory(path.parent().unwrap_or(path))?;
            self.copier
                .builder
                .file(place, path.file_name().unwrap_or_default())?
                .write_all(content)
        };
        write().with_context(|| format!("cannot write the box's {}", shown(path)))
    }

    fn copy(&mut self, source: impl AsFd, parts: &[&str]) -> Result<()> {
        // Hooks are often symlinks. A symlink or a FIFO among the refs would only mislead or stall git.
        let is_plain = |found: &Found<'_>| {
            matches!(found.kind(), FileType::RegularFile | FileType::Directory)
                || found.path.starts_with("hooks")
        };
        let wanted = |found: &Found<'_>| is_part(found, self.own_part, parts) && is_plain(found);
        self.copier
            .tree(source, Builder::ROOT, wanted)
            .map_err(|error| error.within("cannot copy from the repository"))
    }

    /// Also those of the worktrees that the app has added.
    pub fn copy_refs(&mut self, source: impl AsFd) -> Result<()> {
        self.copy(source, &[&REF_PARTS[..], &["worktrees"]].concat())
    }

    pub fn finish(self) -> Result<()> {
        self.copier.finish()
    }
}
