//! Where in its home an app's login really is. The app may have put symlinks on the way.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, OFlags};
use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};
use crate::manifest::{DOCUMENT_LIMIT, Document, FileKey, HomePart, Syntax};
use crate::text::{fits_glob, shown};
use crate::tree::{self, Builder, Copier, Found};

/// The kernel's own limit.
const MAX_SYMLINKS: usize = 40;

/// Paths from the home, as `OsString`s so that any can cross to another process.
#[derive(Default, Serialize, Deserialize)]
pub struct Login {
    places: Vec<OsString>,
    mixed: Vec<MixedFile>,
    symlinks: Vec<OsString>,
}

/// A file that holds both a login and other things.
#[derive(Serialize, Deserialize)]
struct MixedFile {
    path: OsString,
    keys: Vec<FileKey>,
}

impl Login {
    /// Symlinks are read, not followed, and count only as far as they stay in the home at `root`. A
    /// box has that at `inside`.
    pub fn find(root: impl AsFd, inside: &Path, parts: &[HomePart]) -> Result<Self> {
        let root = root.as_fd();
        tree::despite_modes(|| {
            let mut login = Self::default();
            for part in parts {
                match part {
                    HomePart::Whole(path) => {
                        let Some((place, symlinks)) = locate(root, inside, path.as_path()) else {
                            continue;
                        };
                        login.places.push(place.into());
                        login.symlinks.extend(symlinks);
                    }
                    HomePart::InFile(key) => login.add_keys(root, inside, key),
                }
            }
            let places = &login.places;
            login.mixed.retain(|file| {
                !places.iter().any(|place| Path::new(&file.path).starts_with(place))
            });
            Ok(login)
        })
    }

    fn add_keys(&mut self, root: BorrowedFd<'_>, inside: &Path, key: &FileKey) {
        for (place, symlinks) in files_of(root, inside, key) {
            match document_with(root, &place, key) {
                Some(document) if document.find(key).is_empty() => continue,
                Some(_) => match self.mixed.iter_mut().find(|file| file.path == place) {
                    Some(file) => file.keys.push(key.clone()),
                    None => {
                        self.mixed.push(MixedFile { path: place.into(), keys: vec![key.clone()] })
                    }
                },
                // What cannot be taken apart counts whole.
                None => self.places.push(place.into()),
            }
            self.symlinks.extend(symlinks);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.places.is_empty() && self.mixed.is_empty()
    }

    /// For the user.
    pub fn names(&self) -> Vec<String> {
        let whole = self.places.iter().map(|place| format!("~/{}", shown(place)));
        let mixed =
            self.mixed.iter().map(|file| format!("the credentials in ~/{}", shown(&file.path)));
        let mut names: Vec<String> = whole.chain(mixed).collect();
        names.dedup();
        names
    }

    /// Whether all of it is the login's.
    pub fn holds(&self, path: &Path) -> bool {
        self.places.iter().any(|place| path.starts_with(place))
    }

    pub fn is_mixed(&self, path: &Path) -> bool {
        self.mixed.iter().any(|file| file.path == path)
    }

    /// Whether it is all the login's, or on the way there.
    pub fn needs(&self, found: &Found<'_>) -> bool {
        let mut routes = self
            .places
            .iter()
            .chain(&self.symlinks)
            .chain(self.mixed.iter().map(|file| &file.path));
        self.holds(found.path)
            || (!self.is_mixed(found.path)
                && routes.any(|path| Path::new(path).starts_with(found.path)))
    }

    /// The path and text of each mixed file, without its login.
    pub fn remainders(&self, root: impl AsFd) -> Vec<(&Path, String)> {
        let remainder = |file: &MixedFile| {
            let mut document = document_with(root.as_fd(), file.path.as_ref(), &file.keys[0])?;
            for key in &file.keys {
                document.take(key);
            }
            document.to_text()
        };
        self.mixed.iter().filter_map(|file| Some((file.path.as_ref(), remainder(file)?))).collect()
    }

    /// Fills the empty `new` with this login from `home`, and with all of `other` but its own.
    pub fn copy(&self, home: impl AsFd, other: Option<(&File, &Login)>, new: &File) -> Result<()> {
        let mut copier = Copier::new(new)?;
        if let Some((root, theirs)) = other {
            copier.tree(root, Builder::ROOT, |found| !theirs.holds(found.path))?;
            for (path, text) in theirs.remainders(root) {
                replace_file(new, path, &text)?;
            }
        }
        copier.tree(&home, Builder::ROOT, |found| self.needs(found))?;
        for MixedFile { path, keys } in &self.mixed {
            let (path, unreadable) =
                (Path::new(path), || Error::new(format!("cannot read ~/{}", shown(path))));
            let source = document_with(home.as_fd(), path, &keys[0]).ok_or_else(unreadable)?;
            let syntax = Syntax::of(&keys[0].file).ok_or_else(unreadable)?;
            let mut target =
                document_with(new.as_fd(), path, &keys[0]).unwrap_or(Document::empty(syntax));
            for member in keys.iter().flat_map(|key| source.find(key)) {
                target.put(member);
            }
            replace_file(new, path, &target.to_text().ok_or_else(unreadable)?)?;
        }
        copier.finish()
    }
}

/// Where each file that `key` names really is, with the symlinks on the way there.
pub(super) fn files_of(
    root: BorrowedFd<'_>,
    inside: &Path,
    key: &FileKey,
) -> Vec<(PathBuf, Vec<OsString>)> {
    let (dir, pattern) = key.place();
    let real = locate(root, inside, dir).map(|(place, _)| place).unwrap_or_default();
    let Ok(opened) = tree::open_below(root, &real, OFlags::DIRECTORY) else { return Vec::new() };
    let entries = std::fs::read_dir(tree::path_of(&opened)).into_iter().flatten().flatten();
    let fitting = entries.filter(|it| fits_glob(pattern.as_bytes(), it.file_name().as_bytes()));
    fitting.filter_map(|entry| locate(root, inside, &dir.join(entry.file_name()))).collect()
}

pub(super) fn read_document(root: impl AsFd, path: &Path, syntax: Syntax) -> Option<Document> {
    let file = tree::open_below(root, path, OFlags::NONBLOCK | OFlags::NOCTTY).ok()?;
    Document::parse(syntax, &tree::read_limited(file, DOCUMENT_LIMIT).ok()?)
}

fn document_with(root: BorrowedFd<'_>, path: &Path, key: &FileKey) -> Option<Document> {
    read_document(root, path, Syntax::of(&key.file)?)
}

pub(super) fn replace_file(root: impl AsFd, path: &Path, text: &str) -> Result<()> {
    tree::replace_below(root, path, text.as_bytes())
        .with_context(|| format!("cannot write ~/{}", shown(path)))
}

/// Also returns the symlinks on the way.
fn locate(root: BorrowedFd<'_>, inside: &Path, path: &Path) -> Option<(PathBuf, Vec<OsString>)> {
    let (mut place, mut symlinks) = (PathBuf::new(), Vec::new());
    let mut remaining: Vec<OsString> = path.iter().rev().map(Into::into).collect();
    while let Some(name) = remaining.pop() {
        if name == ".." {
            place.pop().then_some(())?;
        } else if name != "." {
            let dir = tree::open_below(root, &place, OFlags::PATH).ok()?;
            let found = Found::at(dir.as_fd(), &name).ok()?;
            if found.kind() != FileType::Symlink {
                place.push(&name);
                continue;
            }
            let target = found.symlink_target().ok().filter(|_| symlinks.len() < MAX_SYMLINKS)?;
            symlinks.push(place.join(&name).into());
            let rest =
                if target.is_absolute() { target.strip_prefix(inside).ok()? } else { &target };
            target.is_absolute().then(|| place.clear());
            remaining.extend(rest.iter().rev().map(Into::into));
        }
    }
    place.file_name().is_some().then_some((place, symlinks))
}
