//! The other names of hidden and protected files. A mask lies on one name only.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, FileType, OFlags};

use super::Project;
use crate::error::{Context, Result};
use crate::policy::Origin;
use crate::text::shown;
use crate::tree;

/// In one hidden directory.
pub const MAX_ENTRIES: usize = 2000;

/// In `.hg`, `.jj` and `.sl`. The rest is history, whose files clones often share.
const SETTINGS_OF_OTHER_REPOSITORIES: [&str; 6] = [
    "hgrc",
    "hgrc-not-shared",
    "sharedpath",
    "config",
    "repo/config.toml",
    "workspace-config.toml",
];

/// A masked file with several names.
struct File {
    name: String,
    is_hidden: bool,
    link_count: u64,
    /// Those of its names that are masked as it should be.
    masked: HashSet<PathBuf>,
}

/// By device and inode.
type Linked = HashMap<(u64, u64), File>;

impl Project {
    /// The project is searched only if some masked file has a name that is not accounted for.
    pub(super) fn mask_hard_links(&mut self) -> Result<()> {
        let mut linked = self.linked_files();
        linked.retain(|_, file| (file.masked.len() as u64) < file.link_count);
        if linked.is_empty() {
            return Ok(());
        }
        let root =
            tree::open_real(&self.root, OFlags::DIRECTORY).context("cannot open the project")?;
        let survey = &mut self.survey;
        tree::walk(root, |found| {
            if survey.hidden.contains_key(found.path) {
                return Ok(false);
            }
            if let Some(File { name, is_hidden, .. }) =
                found.shared_identity().and_then(|identity| linked.get(&identity))
            {
                let rule = Origin::BuiltIn.of(format!("a hard link to {name}"));
                if *is_hidden {
                    survey.hidden.insert(found.path.into(), rule);
                } else if !found.path.ancestors().any(|path| survey.protected.contains_key(path)) {
                    survey.protected.insert(found.path.into(), rule);
                }
            }
            let may_list = || {
                rustix::fs::accessat(
                    found.dir,
                    found.name,
                    Access::READ_OK | Access::EXEC_OK,
                    AtFlags::empty(),
                )
            };
            Ok(found.kind() == FileType::Directory && may_list().is_ok())
        })
        .map_err(|error| error.within("cannot search for hard links to hidden or read-only files"))
    }

    fn linked_files(&mut self) -> Linked {
        let (mut linked, survey) = (Linked::new(), &self.survey);
        let is_protected =
            |path: &&PathBuf| path.ancestors().any(|path| survey.protected.contains_key(path));
        let files = survey.runnable.keys().filter(is_protected).map(|path| self.root.join(path));
        // A bare repository's hooks are neither among those nor among what this repository obeys.
        let of_bare = survey
            .bare_repositories
            .iter()
            .flat_map(|dir| ["hooks", "config"].map(|part| self.root.join(dir).join(part)));
        let obeyed = survey.obeyed.iter().filter(|_| !self.git_writable).cloned();
        for real in files.chain(obeyed) {
            note_file(&real, false, &mut linked);
        }
        let of_others = survey.other_repositories.iter().flat_map(|dir| {
            SETTINGS_OF_OTHER_REPOSITORIES.map(|part| self.root.join(dir).join(part))
        });
        for real in of_bare.chain(of_others) {
            note_all(&real, false, &mut linked);
        }
        for path in survey.hidden.keys() {
            if !note_all(&self.root.join(path), true, &mut linked) {
                self.unchecked_for_hard_links.push(path.clone());
            }
        }
        linked
    }
}

/// Hidden files must be noted after read-only ones, since hiding wins.
fn note(
    real: PathBuf,
    identity: (u64, u64),
    link_count: u64,
    is_hidden: bool,
    linked: &mut Linked,
) {
    if linked.get(&identity).is_some_and(|file| file.is_hidden != is_hidden) {
        linked.remove(&identity);
    }
    let name = shown(real.file_name().unwrap_or_default());
    let new = File { name, is_hidden, link_count, masked: HashSet::new() };
    linked.entry(identity).or_insert(new).masked.insert(real);
}

/// Returns whether it is a directory instead.
fn note_file(real: &Path, is_hidden: bool, linked: &mut Linked) -> bool {
    let Ok(meta) = real.symlink_metadata() else { return false };
    if meta.is_file() && meta.nlink() > 1 {
        note(real.into(), (meta.dev(), meta.ino()), meta.nlink(), is_hidden, linked);
    }
    meta.is_dir()
}

/// Also what is in it. Returns whether that was little enough to look at.
fn note_all(real: &Path, is_hidden: bool, linked: &mut Linked) -> bool {
    if !note_file(real, is_hidden, linked) {
        return true;
    }
    let Ok(dir) = tree::open_real(real, OFlags::DIRECTORY) else { return true };
    let mut entries = 0;
    let _ = tree::walk(dir, |found| {
        entries += 1;
        if let Some(identity) = found.shared_identity() {
            note(real.join(found.path), identity, found.stat.st_nlink as _, is_hidden, linked);
        }
        if entries > MAX_ENTRIES { Err(std::io::ErrorKind::FileTooLarge.into()) } else { Ok(true) }
    });
    entries <= MAX_ENTRIES
}
