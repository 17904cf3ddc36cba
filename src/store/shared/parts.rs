//! What the homes of an app's projects have in common, and what one home has of it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, OFlags, Stat};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::error::{Error, describe};
use crate::manifest::{DOCUMENT_LIMIT, Document, FileKey, HomePart, SettingsPart, Syntax};
use crate::policy::Policy;
use crate::text::{fits_glob, hash_of_data, stable_hash};
use crate::tree::{self, Found};

/// These are the limits of `adopt` too.
const MAX_ENTRIES: usize = 100_000;
const MAX_BYTES: u64 = 1 << 30;
const MAX_DEPTH: usize = 32;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Parts {
    pub login: Vec<SettingsPart>,
    pub settings: Vec<SettingsPart>,
    caches: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Group {
    Login,
    Settings,
}

/// What is copied as one: a file, a symlink, or with a key one value in a file.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Item {
    pub path: OsString,
    pub key: Option<Vec<String>>,
}

pub struct Version {
    /// A copy has the same.
    pub stamp: u64,
    pub modified: (i64, i64),
    /// As a login's file is while it is being written, or after a kill.
    pub is_cut_short: bool,
    /// That of a key.
    pub value: Option<serde_json::Value>,
}

/// One group in one home.
pub struct Scan<'a> {
    pub items: BTreeMap<Item, Version>,
    /// The paths of which nothing can be told, each with the reason.
    pub unknown: BTreeMap<PathBuf, String>,
    root: BorrowedFd<'a>,
    parts: &'a Parts,
    group: Group,
    entries: usize,
    bytes: u64,
}

impl Parts {
    pub fn of(policy: &Policy) -> Self {
        let (mut login, mut settings) = (Vec::new(), policy.settings.clone());
        for part in &policy.login {
            // A file is never copied both whole and by its keys.
            let is_setting = settings.iter().any(|setting| setting.holds(part.file()));
            let whole = part.key().filter(|_| is_setting).and_then(|key| key.file.parse().ok());
            login.push(SettingsPart::Part(whole.map_or(part.clone(), HomePart::Whole)));
        }
        let all = [&login[..], &settings].concat();
        for list in [&mut login, &mut settings] {
            list.retain(|part| match part {
                SettingsPart::Part(HomePart::InFile(key)) => {
                    !all.iter().any(|it| it.holds(key.file.as_ref()))
                }
                _ => true,
            });
        }
        Self { login, settings, caches: policy.cache_paths() }
    }

    fn in_group(&self, group: Group) -> &[SettingsPart] {
        if group == Group::Login { &self.login } else { &self.settings }
    }

    /// The outermost directory above `path` that is shared whole, or else `path`.
    pub fn top_of<'p>(&self, path: &'p Path) -> &'p Path {
        let is_held = |dir: &&Path| self.login.iter().chain(&self.settings).any(|it| it.holds(dir));
        path.ancestors().filter(is_held).last().unwrap_or(path)
    }

    /// The directories in which a change to the login shows.
    pub fn login_directories(&self) -> BTreeSet<&Path> {
        let files = self.login.iter().filter_map(|part| match part {
            SettingsPart::Part(part) => Some(part.file()),
            SettingsPart::Files { .. } => None,
        });
        files.flat_map(Path::ancestors).collect()
    }
}

pub fn modified(stat: &Stat) -> (i64, i64) {
    (stat.st_mtime, stat.st_mtime_nsec as i64)
}

impl<'a> Scan<'a> {
    /// No symlink is followed.
    pub fn new(root: BorrowedFd<'a>, parts: &'a Parts, group: Group) -> Self {
        let (items, unknown) = (BTreeMap::new(), BTreeMap::new());
        let mut scan = Self { items, unknown, root, parts, group, entries: 0, bytes: 0 };
        let mut keys: BTreeMap<PathBuf, Vec<&FileKey>> = BTreeMap::new();
        for part in parts.in_group(group) {
            match part {
                SettingsPart::Part(HomePart::Whole(path)) => scan.add_tree(path.as_path()),
                SettingsPart::Files { dir, pattern } => {
                    for path in scan.fitting(dir.as_path(), pattern) {
                        scan.add_tree(&path);
                    }
                }
                SettingsPart::Part(HomePart::InFile(key)) => {
                    for path in scan.fitting(key.place().0, key.place().1) {
                        keys.entry(path).or_default().push(key);
                    }
                }
            }
        }
        for (path, keys) in keys {
            let added = scan.add_keys(&path, &keys);
            scan.note(&path, added);
        }
        scan
    }

    pub fn knows(&self, item: &Item) -> bool {
        !Path::new(&item.path).ancestors().any(|path| self.unknown.contains_key(path))
    }

    fn note(&mut self, path: &Path, outcome: io::Result<()>) {
        if let Some(error) = outcome.err().filter(|it| it.kind() != io::ErrorKind::NotFound) {
            self.unknown.insert(path.into(), describe(&error));
        }
    }

    fn fitting(&mut self, dir: &Path, pattern: &str) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        let mut list = || {
            let opened = tree::open_below(self.root, dir, OFlags::DIRECTORY)?;
            for entry in std::fs::read_dir(tree::path_of(&opened))? {
                let name = entry?.file_name();
                if fits_glob(pattern.as_bytes(), name.as_bytes()) {
                    self.count(0)?;
                    paths.push(dir.join(name));
                }
            }
            Ok(())
        };
        let listed = list();
        self.note(dir, listed);
        paths
    }

    fn count(&mut self, bytes: u64) -> io::Result<()> {
        (self.entries, self.bytes) = (self.entries + 1, self.bytes.saturating_add(bytes));
        if self.entries > MAX_ENTRIES || self.bytes > MAX_BYTES {
            return Err(io::Error::other("that makes over 100,000 entries or 1 GiB"));
        }
        Ok(())
    }

    fn add_tree(&mut self, top: &Path) {
        let before = (self.entries, self.bytes);
        let mut add = || {
            let (dir, name) = tree::parent_below(self.root, top)?;
            if self.add(&Found::at(dir.as_fd(), name)?, top)? {
                let below = tree::open_below(&dir, name.as_ref(), OFlags::DIRECTORY)?;
                let walked = tree::walk(below, |found| self.add(found, &top.join(found.path)));
                walked.map_err(|Error { message, .. }| io::Error::other(message))?;
            }
            Ok(())
        };
        let added = add();
        // One that is too large leaves room for the others.
        if added.is_err() {
            (self.entries, self.bytes) = before;
        }
        self.note(top, added);
    }

    /// Returns whether it is a directory to go into.
    fn add(&mut self, found: &Found<'_>, path: &Path) -> io::Result<bool> {
        let is_logins =
            self.group == Group::Settings && self.parts.login.iter().any(|it| it.holds(path));
        if is_logins || self.parts.caches.iter().any(|it| it == path) || tree::is_draft(found.name)
        {
            return Ok(false);
        }
        if found.depth >= MAX_DEPTH {
            return Err(io::Error::other("it is over 32 levels deep"));
        }
        let stat = &found.stat;
        self.count(stat.st_size as u64)?;
        let mut is_cut_short = false;
        let stamp = match found.kind() {
            FileType::Symlink => stable_hash(found.symlink_target()?),
            // Two writes can have one time, and no new token may be missed.
            FileType::RegularFile if self.group == Group::Login => {
                let content = tree::read_limited(found.open()?.0, DOCUMENT_LIMIT)?;
                let ends_early =
                    serde_json::from_slice::<IgnoredAny>(&content).is_err_and(|it| it.is_eof());
                is_cut_short = ends_early && syntax_of(path).is_ok_and(|it| it == Syntax::Json);
                stable_hash(OsStr::from_bytes(&content))
            }
            FileType::RegularFile => hash_of_data(&(stat.st_size, stat.st_mode, modified(stat))),
            other => return Ok(other == FileType::Directory),
        };
        let version = Version { stamp, modified: modified(stat), is_cut_short, value: None };
        self.items.insert(Item { path: path.into(), key: None }, version);
        Ok(false)
    }

    fn add_keys(&mut self, path: &Path, keys: &[&FileKey]) -> io::Result<()> {
        let (document, stat) = read_document(self.root, path)?;
        for (key, value) in keys.iter().flat_map(|key| document.find(key)) {
            self.count(0)?;
            let (stamp, value) = (hash_of_data(&value), Some(value));
            let item = Item { path: path.into(), key: Some(key) };
            self.items.insert(
                item,
                Version { stamp, modified: modified(&stat), is_cut_short: false, value },
            );
        }
        Ok(())
    }
}

pub fn syntax_of(path: &Path) -> io::Result<Syntax> {
    Syntax::of(&path.to_string_lossy()).ok_or(io::Error::other("its name tells no syntax"))
}

/// It fails with `NotFound` only if nothing at all is there.
pub fn read_document(root: BorrowedFd<'_>, path: &Path) -> io::Result<(Document, Stat)> {
    let file = tree::open_below(root, path, OFlags::NONBLOCK | OFlags::NOCTTY)?;
    let stat = rustix::fs::fstat(&file)?;
    let document = Document::parse(syntax_of(path)?, &tree::read_limited(file, DOCUMENT_LIMIT)?);
    Ok((document.ok_or(io::Error::other("it is malformed"))?, stat))
}
