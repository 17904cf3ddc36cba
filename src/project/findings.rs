//! What a search of a project finds.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsStr;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::AtFlags;

use crate::policy::{Condition, Sourced};
use crate::text::stable_hash;

/// Paths, relative to the project, with the rule that caught each.
pub type Caught = BTreeMap<PathBuf, Sourced<String>>;

/// Inode, size and change time: differs once a file has been touched in any way.
pub type Stamp = (u64, i64, i64, u64);

#[derive(Debug, Default)]
pub struct Survey {
    pub hidden: Caught,
    pub protected: Caught,
    /// Files whose names say that they may be secret. Those that turn out so are in `hidden` too.
    pub suspects: BTreeMap<PathBuf, (Sourced<String>, Condition)>,
    /// What a box gets of the hidden files that hold settings beside their tokens.
    pub redacted: BTreeMap<PathBuf, Vec<u8>>,
    /// Directories of other version control systems.
    pub other_repositories: BTreeSet<PathBuf>,
    /// Those that are hidden or protected and are symlinks, and whose targets need the same treatment.
    pub symlinks: BTreeSet<PathBuf>,
    /// Files that the host would run.
    pub runnable: BTreeMap<PathBuf, Stamp>,
    /// Directories that hold a `.git`.
    pub work_trees: BTreeSet<PathBuf>,
    /// Directories that hold a `pyvenv.cfg`.
    pub virtualenvs: BTreeSet<PathBuf>,
    /// Directories that git would take for a bare repository.
    pub bare_repositories: BTreeSet<PathBuf>,
    /// Directories that are hidden, and so not searched, without the user's having asked.
    pub unsearched: BTreeSet<PathBuf>,
    /// Hashes of the ordinary directories: all but dependency trees. In order, once complete.
    pub searched: Vec<u64>,
    /// Hashes of the dependency trees.
    pub dependency_trees: HashSet<u64>,
    /// Those of the ordinary ones that claim to be dependency trees.
    pub disbelieved: Vec<u64>,
    /// Hashes of all the paths that were met, if those were asked for, and [`directory_hashes`].
    pub names: Vec<u64>,
    /// Real paths that git or a protected symlink leads to, whether they exist or not.
    pub obeyed: BTreeSet<PathBuf>,
}

impl Survey {
    pub fn has_searched(&self, hash: u64) -> bool {
        self.searched.binary_search(&hash).is_ok()
    }

    pub fn absorb(&mut self, other: Self) {
        let Self {
            hidden,
            protected,
            suspects,
            redacted,
            other_repositories,
            symlinks,
            runnable,
            work_trees,
            virtualenvs,
            bare_repositories,
            unsearched,
            searched,
            dependency_trees,
            disbelieved,
            names,
            obeyed,
        } = other;
        self.hidden.extend(hidden);
        self.protected.extend(protected);
        self.suspects.extend(suspects);
        self.redacted.extend(redacted);
        self.other_repositories.extend(other_repositories);
        self.symlinks.extend(symlinks);
        self.runnable.extend(runnable);
        self.work_trees.extend(work_trees);
        self.virtualenvs.extend(virtualenvs);
        self.bare_repositories.extend(bare_repositories);
        self.unsearched.extend(unsearched);
        self.searched.extend(searched);
        self.dependency_trees.extend(dependency_trees);
        self.disbelieved.extend(disbelieved);
        self.names.extend(names);
        self.obeyed.extend(obeyed);
    }
}

/// Of `dir` itself, if `name` is empty.
#[allow(clippy::unnecessary_cast, reason = "the fields' types differ between architectures")]
pub fn stamp(dir: BorrowedFd<'_>, name: &Path) -> Option<Stamp> {
    let stat =
        rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH).ok()?;
    Some((stat.st_ino as u64, stat.st_size as i64, stat.st_ctime as i64, stat.st_ctime_nsec as u64))
}

/// One says that a directory was searched, and the other which it was. Review layers store them.
pub fn directory_hashes(path: &Path, inode: u64) -> [u64; 2] {
    let name = path.as_os_str().as_encoded_bytes();
    [b"//".to_vec(), format!("//{inode}").into_bytes()]
        .map(|end| stable_hash(OsStr::from_bytes(&[name, &end].concat())))
}
