//! Walking a project for what must be hidden, protected or watched.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::OFlags;
use rustix::io::Errno;
use walkdir::cursor::{Dir, ReadDirBuffer};

use super::findings::{Survey, directory_hashes, stamp};
use super::listings::{Entries, Listing, Notes, Saved, Version};
use crate::error::{Context, Error, Result};
use crate::policy::{Condition, Kind, Origin, PROJECT_FILE, PathRules};
use crate::text::{shown, stable_hash};
use crate::{threads, tree};

/// Past either of these a directory is hidden whole, since it cannot be searched.
pub const DEEPEST: usize = 128;
pub const MAX_PATH_BYTES: usize = 3800;
/// A search that has met more directories than this shares out the rest.
const FEW_DIRECTORIES: usize = 200;
const SIGNS_OF_GIT: [&str; 5] = [".git", "HEAD", "commondir", "objects", "refs"];
/// What makes a directory a dependency tree: its own name, or one of two files in it.
pub const PACKAGES: [&str; 2] = ["node_modules", "site-packages"];
const VIRTUALENV_FILE: &str = "pyvenv.cfg";
pub const MARKERS: [&str; 2] = [VIRTUALENV_FILE, CACHE_FILE];
/// A directory with anything else in it was something else before it was a virtualenv.
pub const VIRTUALENV_PARTS: [&str; 11] = [
    VIRTUALENV_FILE,
    CACHE_FILE,
    ".gitignore",
    ".lock",
    "bin",
    "etc",
    "include",
    "lib",
    "lib64",
    "man",
    "share",
];
const OTHER_REPOSITORIES: [&str; 3] = [".hg", ".jj", ".sl"];
const CACHE_FILE: &str = "CACHEDIR.TAG";
const CACHE_TAG: &[u8; 43] = b"Signature: 8a477f597d28d172789f06886806bc55";

/// A question about a directory, by the hash of its path.
pub type Question<'a> = &'a (dyn Fn(u64) -> bool + Sync);

pub struct Scanner<'a> {
    pub root: &'a Path,
    pub hide: &'a PathRules,
    pub protect: &'a PathRules,
    /// Whether it is known to be ordinary, whatever marker it now holds.
    pub is_ordinary: Question<'a>,
    /// Whether a dependency tree is new, and so to be searched for repositories all the same.
    pub is_new_tree: Question<'a>,
    pub lists_names: bool,
    /// Where listings are kept from one search to the next.
    pub listings: Option<&'a Path>,
}

/// What a directory inherits from those above it.
#[derive(Clone, Copy, Default)]
struct Place {
    depth: usize,
    protected: bool,
    in_dependencies: bool,
    /// It is a dependency tree by a file in it, and may have held secrets before it got that.
    has_marker: bool,
}

impl Place {
    /// Only here does a name alone decide whether it matters.
    fn is_plain(self) -> bool {
        !self.protected && !self.in_dependencies
    }
}

/// A directory that is still to be opened.
struct Pending {
    parent: Arc<OwnedFd>,
    path: PathBuf,
    place: Place,
}

impl Scanner<'_> {
    pub fn survey(&self) -> Result<Survey> {
        let saved = self.listings.filter(|_| !self.lists_names).and_then(|dir| {
            Saved::load(
                dir,
                &(self.root.as_os_str(), self.hide.cache_key(), self.protect.cache_key()),
            )
        });
        let index = saved.as_ref().map(Saved::index).unwrap_or_default();
        let new_walk = || Walk {
            scanner: self,
            saved: saved.as_ref(),
            index: &index,
            survey: Survey::default(),
            notes: Notes::default(),
            path: PathBuf::new(),
            buffer: ReadDirBuffer::new(),
        };
        let root = tree::open_real(&self.root.join("."), OFlags::DIRECTORY)
            .with_context(|| format!("cannot search {} for secrets", shown(self.root)))?;
        let (mut first, mut pending) = (new_walk(), Vec::new());
        first.directory(root, Place::default(), &mut pending)?;
        while first.survey.searched.len() + pending.len() < FEW_DIRECTORIES
            && let Some(next) = pending.pop()
        {
            first.open(next, &mut pending)?;
        }
        let others = threads::share_out(pending, new_walk, Walk::open)?;

        let (mut survey, mut notes) = (first.survey, vec![first.notes]);
        for walk in others {
            survey.absorb(walk.survey);
            notes.push(walk.notes);
        }
        survey.searched.sort_unstable();
        saved.iter().for_each(|saved| saved.replace(&notes));
        Ok(survey)
    }
}

/// One thread's part.
struct Walk<'a> {
    scanner: &'a Scanner<'a>,
    saved: Option<&'a Saved>,
    index: &'a HashMap<&'a [u8], Listing<'a>>,
    survey: Survey,
    notes: Notes<'a>,
    /// Of the entry at hand.
    path: PathBuf,
    buffer: ReadDirBuffer,
}

impl<'a> Walk<'a> {
    fn open(&mut self, next: Pending, pending: &mut Vec<Pending>) -> Result<()> {
        let Pending { parent, path, place } = next;
        // The final `.` also asks for the right to enter, which an app could give itself.
        let name = Path::new(path.file_name().unwrap_or_default()).join(".");
        self.path = path;
        match tree::open_below(parent, &name, OFlags::DIRECTORY) {
            Ok(dir) => return self.directory(dir, place, pending),
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {}
            Err(Errno::ACCESS | Errno::PERM | Errno::NOTCONN | Errno::STALE) => {
                self.hide_unsearched("unreadable")
            }
            Err(error) => return Err(self.failure(error.into())),
        }
        Ok(())
    }

    fn earlier_listing(&self, place: Place) -> Option<Listing<'a>> {
        self.index.get(self.path.as_os_str().as_bytes()).copied().filter(|_| place.is_plain())
    }

    fn directory(&mut self, dir: OwnedFd, place: Place, pending: &mut Vec<Pending>) -> Result<()> {
        let version = self.saved.and_then(|_| Version::of(dir.as_fd(), "".as_ref()));
        let earlier = self.earlier_listing(place).filter(|listing| listing.is_of(version));
        let earlier = earlier.and_then(|listing| Some((listing, listing.entries()?)));
        let (mut entries, version) = match earlier {
            Some((listing, entries)) => {
                self.notes.keep(listing);
                (entries, None)
            }
            None => (self.list(&dir).map_err(|error| self.failure(error))?, version),
        };
        let is_unmarked = !PACKAGES.iter().any(|name| self.path.ends_with(name))
            && !entries.iter().any(|(name, _)| name == VIRTUALENV_FILE || name == CACHE_FILE);
        let place = self.classify(dir.as_fd(), place, &mut entries);
        if self.scanner.lists_names {
            let inode = rustix::fs::fstat(&dir).map_err(|error| self.failure(error.into()))?.st_ino;
            self.survey.names.extend(directory_hashes(&self.path, inode));
        }

        let (dir, names) = (Arc::new(dir), entries.len());
        entries.retain(|(name, kind)| {
            self.path.push(name);
            self.survey.names.extend(self.scanner.lists_names.then(|| stable_hash(&self.path)));
            let matters = self.entry(&dir, name, *kind, place, pending);
            self.path.pop();
            matters || SIGNS_OF_GIT.iter().any(|sign| name == sign)
        });
        if let Some((saved, version)) = self.saved.zip(version)
            && is_unmarked
            && place.is_plain()
            && self.notes.can_rely_on(saved, dir.as_fd(), version)
        {
            self.notes.add(&self.path, version, &entries, names);
        }
        Ok(())
    }

    /// Returns the place of its entries, and drops those that need no search.
    fn classify(&mut self, dir: BorrowedFd<'_>, mut place: Place, entries: &mut Entries) -> Place {
        let has = |name: &str| entries.iter().any(|(entry, _)| entry == name);
        let [git, head, commondir, objects, refs] = SIGNS_OF_GIT;
        if has(git) {
            self.survey.work_trees.insert(self.path.clone());
        } else if has(head) && (has(commondir) || (has(objects) && has(refs))) {
            self.survey.bare_repositories.insert(self.path.clone());
        }

        if has(VIRTUALENV_FILE) {
            self.survey.virtualenvs.insert(self.path.clone());
        }
        let hash = stable_hash(&self.path);
        let has_marker = match has(VIRTUALENV_FILE) {
            true => {
                entries.iter().all(|(name, _)| VIRTUALENV_PARTS.iter().any(|part| name == part))
            }
            false => has(CACHE_FILE) && has_cache_tag(dir),
        };
        let marked = has_marker || PACKAGES.iter().any(|name| self.path.ends_with(name));
        let Scanner { hide, protect, is_ordinary, is_new_tree, .. } = self.scanner;
        // An app could plant a marker to have the next launch pass over a secret or a hook.
        let holds_hooks = || protect.names_files_in(self.path.file_name().unwrap_or_default());
        if marked && place.depth > 0 && place.is_plain() && !holds_hooks() {
            if is_ordinary(hash) {
                self.survey.disbelieved.push(hash);
            } else {
                place.in_dependencies = true;
                place.has_marker = has_marker;
                self.survey.dependency_trees.insert(hash);
                if !(is_new_tree(hash)
                    || hide.reaches_into(&self.path)
                    || protect.reaches_into(&self.path))
                {
                    entries.retain(|(name, kind)| {
                        has_marker && hide.matched(&self.path.join(name), *kind, false).is_some()
                    });
                }
            }
        }
        if !place.in_dependencies {
            self.survey.searched.push(hash);
        }
        place
    }

    fn list(&mut self, dir: &OwnedFd) -> std::io::Result<Entries> {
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
                kind if kind.is_symlink() => Kind::Symlink,
                _ => Kind::File,
            };
            entries.push((entry.file_name().to_owned(), kind));
        }
        Ok(entries)
    }

    /// Returns whether a later search must look at it again.
    fn entry(
        &mut self,
        dir: &Arc<OwnedFd>,
        name: &OsStr,
        kind: Kind,
        place: Place,
        pending: &mut Vec<Pending>,
    ) -> bool {
        let Scanner { hide, protect, .. } = self.scanner;
        let (hiding, is_suspect) =
            match hide.matched(&self.path, kind, place.in_dependencies && !place.has_marker) {
                Some((rule, Condition::Always)) => (Some(rule), false),
                Some(suspicion) => {
                    self.survey.suspects.insert(self.path.clone(), suspicion);
                    (None, true)
                }
                None => (None, false),
            };
        if name == ".git" && hiding.is_none() {
            return true;
        }
        let protecting = match name {
            _ if name == PROJECT_FILE => Some(Origin::BuiltIn.of(PROJECT_FILE.into())),
            _ if kind == Kind::Symlink && protect.names_files_in(name) => {
                Some(Origin::BuiltIn.of(shown(name)))
            }
            _ => protect.matched(&self.path, kind, place.in_dependencies).map(|(rule, _)| rule),
        };
        // As with .git, what is in it changes all the time, and is read-only as a whole.
        let is_repository =
            protecting.is_some() && OTHER_REPOSITORIES.iter().any(|other| name == *other);
        let protected = place.protected || protecting.is_some();
        let is_runnable =
            kind != Kind::Directory && (protected || protect.has_exception_for(&self.path, kind));
        if is_runnable {
            self.survey
                .runnable
                .extend(stamp(dir.as_fd(), name.as_ref()).map(|stamp| (self.path.clone(), stamp)));
        }
        if kind == Kind::Symlink && (protected || hiding.is_some()) {
            self.survey.symlinks.insert(self.path.clone());
        }
        if let Some(rule) = hiding {
            if kind == Kind::Directory && rule.origin == Origin::BuiltIn {
                self.survey.unsearched.insert(self.path.clone());
            }
            self.survey.hidden.insert(self.path.clone(), rule);
            return true;
        }
        if let Some(rule) = protecting.filter(|_| !place.protected) {
            self.survey.protected.insert(self.path.clone(), rule);
        }
        if is_repository {
            self.survey.other_repositories.insert(self.path.clone());
        } else if kind == Kind::Directory {
            self.descend(
                dir,
                name,
                Place { depth: place.depth + 1, protected, has_marker: false, ..place },
                pending,
            );
        }
        is_runnable || is_suspect || kind == Kind::Directory
    }

    fn descend(
        &mut self,
        parent: &Arc<OwnedFd>,
        name: &OsStr,
        place: Place,
        pending: &mut Vec<Pending>,
    ) {
        let length = self.scanner.root.as_os_str().len() + self.path.as_os_str().len();
        if place.depth > DEEPEST || length > MAX_PATH_BYTES {
            return self.hide_unsearched("too deep to search");
        }
        // Most directories hold nothing that matters, and need not even be opened.
        match self.earlier_listing(place).filter(Listing::is_empty) {
            Some(listing) if listing.is_of(Version::of(parent.as_fd(), name)) => {
                self.notes.keep(listing);
                self.survey.searched.push(stable_hash(&self.path));
            }
            _ => pending.push(Pending { parent: parent.clone(), path: self.path.clone(), place }),
        }
    }

    fn hide_unsearched(&mut self, why: &str) {
        self.survey.hidden.insert(self.path.clone(), Origin::BuiltIn.of(why.into()));
        self.survey.unsearched.insert(self.path.clone());
    }

    fn failure(&self, error: std::io::Error) -> Error {
        let path = self.scanner.root.join(&self.path);
        Error::io(format!("cannot search {} for secrets", shown(path)), error)
            .hint("hide that directory with `--hide`")
    }
}

/// Whether `dir` holds a virtualenv and nothing else.
pub fn is_plain_virtualenv(dir: &Path) -> bool {
    let mut names =
        std::fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.file_name());
    dir.join(VIRTUALENV_FILE).is_file()
        && names.all(|name| VIRTUALENV_PARTS.iter().any(|part| name == *part))
}

fn vanished(dir: BorrowedFd<'_>) -> bool {
    rustix::fs::fstat(dir).map_or(true, |stat| stat.st_nlink == 0)
}

fn has_cache_tag(dir: BorrowedFd<'_>) -> bool {
    let mut start = [0; CACHE_TAG.len()];
    tree::open_below(dir, CACHE_FILE.as_ref(), OFlags::NONBLOCK | OFlags::NOCTTY).is_ok_and(|tag| {
        std::fs::File::from(tag).read_exact(&mut start).is_ok() && start == *CACHE_TAG
    })
}
