//! Walking a project for what must be hidden, protected or watched.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, OFlags};
use rustix::io::Errno;
use walkdir::cursor::{Dir, ReadDirBuffer};

use crate::error::{Context, Error, Result};
use crate::policy::{Kind, Origin, PROJECT_FILE, PathRules, Sourced};
use crate::text::{shown, stable_hash};
use crate::tree;

/// Past either of these a directory is hidden whole, since it cannot be searched.
const DEEPEST: usize = 128;
const LONGEST_PATH: usize = 3800;
const CACHE_TAG: &[u8; 43] = b"Signature: 8a477f597d28d172789f06886806bc55";

/// Paths, relative to the project, with the rule that caught each.
pub type Caught = BTreeMap<PathBuf, Sourced<String>>;

/// Inode, size and change time: differs once a file has been touched in any way.
pub type Stamp = (u64, i64, i64, u64);

#[derive(Debug, Default)]
pub struct Survey {
    pub hidden: Caught,
    pub protected: Caught,
    /// Those of the above that are links, and whose targets need the same treatment.
    pub links: BTreeSet<PathBuf>,
    /// Files that the host would run.
    pub runnable: BTreeMap<PathBuf, Stamp>,
    /// Directories that hold a `.git`.
    pub work_trees: BTreeSet<PathBuf>,
    /// Directories that git would take for a bare repository.
    pub bare_repositories: BTreeSet<PathBuf>,
    /// Directories that are hidden, and so not searched, without the user's having asked.
    pub unsearched: BTreeSet<PathBuf>,
    /// Hashes of the ordinary directories: all but dependency trees.
    pub searched: HashSet<u64>,
    /// Hashes of the dependency trees.
    pub dependency_trees: HashSet<u64>,
    /// Those of the ordinary ones that claim to be dependency trees.
    pub disbelieved: Vec<u64>,
    /// Hashes of all the paths that were met, if those were asked for.
    pub names: Vec<u64>,
    /// Real paths that git or a protected link leads to, whether they exist or not.
    pub obeyed: BTreeSet<PathBuf>,
}

pub struct Scanner<'a> {
    pub root: &'a Path,
    pub hide: &'a PathRules,
    pub protect: &'a PathRules,
    /// Whether a directory, by its hash, is known to be ordinary whatever marker it now holds.
    pub is_ordinary: &'a dyn Fn(u64) -> bool,
    /// Whether a dependency tree is new, and so to be searched for repositories all the same.
    pub is_new_tree: &'a dyn Fn(u64) -> bool,
    pub lists_names: bool,
}

/// What a directory inherits from those above it.
#[derive(Clone, Copy, Default)]
struct Place {
    depth: usize,
    protected: bool,
    in_dependencies: bool,
}

impl Scanner<'_> {
    pub fn survey(&self) -> Result<Survey> {
        let mut walk = Walk {
            scanner: self,
            survey: Survey::default(),
            path: PathBuf::new(),
            buffer: ReadDirBuffer::new(),
        };
        let root = tree::open_real(&self.root.join("."), OFlags::DIRECTORY)
            .with_context(|| format!("cannot search {} for secrets", shown(self.root)))?;
        walk.directory(root, Place::default())?;
        Ok(walk.survey)
    }
}

struct Walk<'a> {
    scanner: &'a Scanner<'a>,
    survey: Survey,
    /// Of the entry at hand.
    path: PathBuf,
    buffer: ReadDirBuffer,
}

impl Walk<'_> {
    fn directory(&mut self, dir: OwnedFd, mut place: Place) -> Result<()> {
        let (dir, mut entries) = self.list(dir).map_err(|error| self.failure(error))?;
        let has = |name: &str| entries.iter().any(|(entry, _)| entry == name);
        if has(".git") {
            self.survey.work_trees.insert(self.path.clone());
        } else if has("HEAD") && (has("commondir") || (has("objects") && has("refs"))) {
            self.survey.bare_repositories.insert(self.path.clone());
        }

        let hash = stable_hash(&self.path);
        let is_virtualenv = has("pyvenv.cfg");
        let marked = is_virtualenv
            || self.path.ends_with("node_modules")
            || (has("CACHEDIR.TAG") && has_cache_tag(dir.as_fd()));
        let Scanner { hide, protect, is_ordinary, is_new_tree, .. } = self.scanner;
        // An app could plant a marker to have the next launch pass over a secret or a hook.
        let holds_hooks =
            place.protected || protect.names_files_in(self.path.file_name().unwrap_or_default());
        if marked && place.depth > 0 && !place.in_dependencies && !holds_hooks {
            if is_ordinary(hash) {
                self.survey.disbelieved.push(hash);
            } else {
                place.in_dependencies = true;
                self.survey.dependency_trees.insert(hash);
                if !(is_new_tree(hash)
                    || hide.reaches_into(&self.path)
                    || protect.reaches_into(&self.path))
                {
                    // That is where pip clones what it installs from git.
                    entries.retain(|(name, _)| is_virtualenv && name == "src");
                }
            }
        }
        if !place.in_dependencies {
            self.survey.searched.insert(hash);
        }

        for (name, kind) in &entries {
            self.path.push(name);
            self.survey.names.extend(self.scanner.lists_names.then(|| stable_hash(&self.path)));
            self.entry(dir.as_fd(), name, *kind, place)?;
            self.path.pop();
        }
        Ok(())
    }

    fn list(&mut self, dir: OwnedFd) -> std::io::Result<(OwnedFd, Vec<(OsString, Kind)>)> {
        let mut listing = Dir::from(dir.try_clone()?).read_dir(&mut self.buffer)?;
        let mut entries = Vec::new();
        while let Some(entry) = listing.next() {
            let entry = match entry {
                Err(error)
                    if error.kind() == std::io::ErrorKind::NotFound && vanished(dir.as_fd()) =>
                {
                    break;
                }
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
                entry => entry?,
            };
            let kind = match entry.file_type() {
                kind if kind.is_dir() => Kind::Directory,
                kind if kind.is_symlink() => Kind::Link,
                _ => Kind::File,
            };
            entries.push((entry.file_name().to_owned(), kind));
        }
        Ok((dir, entries))
    }

    fn entry(&mut self, dir: BorrowedFd<'_>, name: &OsStr, kind: Kind, place: Place) -> Result<()> {
        let Scanner { hide, protect, .. } = self.scanner;
        let hiding = hide.matched(&self.path, kind, place.in_dependencies);
        if name == ".git" && hiding.is_none() {
            return Ok(());
        }
        let protecting = match name {
            _ if name == PROJECT_FILE => Some(Origin::BuiltIn.of(PROJECT_FILE.into())),
            _ if kind == Kind::Link && protect.names_files_in(name) => {
                Some(Origin::BuiltIn.of(shown(name)))
            }
            _ => protect.matched(&self.path, kind, place.in_dependencies),
        };
        let protected = place.protected || protecting.is_some();
        if kind != Kind::Directory && (protected || protect.has_exception_for(&self.path, kind)) {
            self.survey
                .runnable
                .extend(stamp(dir, name.as_ref()).map(|stamp| (self.path.clone(), stamp)));
        }
        if kind == Kind::Link && (protected || hiding.is_some()) {
            self.survey.links.insert(self.path.clone());
        }
        if let Some(rule) = hiding {
            if kind == Kind::Directory && rule.origin == Origin::BuiltIn {
                self.survey.unsearched.insert(self.path.clone());
            }
            self.survey.hidden.insert(self.path.clone(), rule);
            return Ok(());
        }
        if let Some(rule) = protecting.filter(|_| !place.protected) {
            self.survey.protected.insert(self.path.clone(), rule);
        }
        if kind == Kind::Directory {
            self.descend(dir, name, Place { depth: place.depth + 1, protected, ..place })?;
        }
        Ok(())
    }

    fn descend(&mut self, parent: BorrowedFd<'_>, name: &OsStr, place: Place) -> Result<()> {
        let length = self.scanner.root.as_os_str().len() + self.path.as_os_str().len();
        let why = if place.depth > DEEPEST || length > LONGEST_PATH {
            "too deep to search"
        } else {
            // The final `.` also asks for the right to enter, which an app could give itself.
            match tree::open_below(parent, &Path::new(name).join("."), OFlags::DIRECTORY) {
                Ok(dir) => return self.directory(dir, place),
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(()),
                Err(Errno::ACCESS | Errno::PERM | Errno::NOTCONN | Errno::STALE) => "unreadable",
                Err(error) => return Err(self.failure(error.into())),
            }
        };
        self.survey.hidden.insert(self.path.clone(), Origin::BuiltIn.of(why.into()));
        self.survey.unsearched.insert(self.path.clone());
        Ok(())
    }

    fn failure(&self, error: std::io::Error) -> Error {
        let path = self.scanner.root.join(&self.path);
        Error::io(format!("cannot search {} for secrets", shown(path)), error)
            .hint("hide that directory with `--hide`")
    }
}

fn vanished(dir: BorrowedFd<'_>) -> bool {
    rustix::fs::fstat(dir).map_or(true, |stat| stat.st_nlink == 0)
}

fn has_cache_tag(dir: BorrowedFd<'_>) -> bool {
    let mut start = [0; CACHE_TAG.len()];
    tree::open_below(dir, "CACHEDIR.TAG".as_ref(), OFlags::NONBLOCK | OFlags::NOCTTY).is_ok_and(
        |tag| std::fs::File::from(tag).read_exact(&mut start).is_ok() && start == *CACHE_TAG,
    )
}

#[allow(clippy::unnecessary_cast, reason = "the fields' types differ between architectures")]
pub fn stamp(dir: BorrowedFd<'_>, name: &Path) -> Option<Stamp> {
    let stat = rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
    Some((stat.st_ino as u64, stat.st_size as i64, stat.st_ctime as i64, stat.st_ctime_nsec as u64))
}
