//! Giving one home what another has of the shared parts. No symlink in either is followed.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::fs::{AtFlags, FileType};
use rustix::io::Errno;

use super::parts::{Item, Parts, Version, modified, read_document, syntax_of};
use crate::manifest::Document;
use crate::tree::{self, Attributes, ContentCopier, DraftFile, Found};

pub struct Change<'a> {
    pub item: &'a Item,
    /// As it was found in the home that is to change.
    pub old: Option<&'a Version>,
    /// `None` if it is to go.
    pub new: Option<&'a Version>,
}

pub struct Transfer<'a> {
    pub from: BorrowedFd<'a>,
    pub to: BorrowedFd<'a>,
    pub parts: &'a Parts,
    /// Whether each file is written out by itself.
    pub syncs_each: bool,
}

impl Transfer<'_> {
    /// `changes` are all at `path`.
    pub fn apply(&self, path: &Path, changes: &[Change<'_>]) -> io::Result<()> {
        match changes {
            [Change { item: Item { key: None, .. }, new: None, .. }] => self.remove(path),
            [Change { item: Item { key: None, .. }, old, .. }] => self.copy(path, *old),
            _ => self.change_keys(path, changes),
        }
    }

    /// With the shared directories that are then empty.
    fn remove(&self, path: &Path) -> io::Result<()> {
        let unlink = |path: &Path, flags| {
            let (dir, name) = tree::parent_below(self.to, path)?;
            io::Result::Ok(rustix::fs::unlinkat(dir, name, flags)?)
        };
        unlink(path, AtFlags::empty())?;
        let top = self.parts.top_of(path);
        for dir in path.ancestors().skip(1).take_while(|dir| dir.starts_with(top)) {
            let _ = unlink(dir, AtFlags::REMOVEDIR);
        }
        Ok(())
    }

    fn copy(&self, path: &Path, old: Option<&Version>) -> io::Result<()> {
        let (source_dir, name) = tree::parent_below(self.from, path)?;
        let found = Found::at(source_dir.as_fd(), name)?;
        let dir = tree::make_parent_below(self.to, path)?;
        // An empty directory is no item, so nothing has removed one that is in the way.
        let _ = rustix::fs::unlinkat(&dir, name, AtFlags::REMOVEDIR);
        if found.kind() == FileType::Symlink {
            match rustix::fs::unlinkat(&dir, name, AtFlags::empty()) {
                Ok(()) | Err(Errno::NOENT) => {}
                Err(error) => return Err(error.into()),
            }
            return Ok(rustix::fs::symlinkat(found.symlink_target()?, &dir, name)?);
        }
        let ((source, stat), target) = (found.open()?, tree::path_of(&dir).join(name));
        let draft = DraftFile::beside(&target, 0o600)?;
        ContentCopier::default().copy(&source, &stat, &draft.file)?;
        Attributes::of(&stat).apply_to(&draft.file)?;
        if self.syncs_each {
            draft.file.sync_data()?;
        }
        // That takes long enough for the app to save a newer one.
        let now = Found::at(dir.as_fd(), name).ok().map(|found| modified(&found.stat));
        if now.is_some() && now != old.map(|version| version.modified) {
            return Err(io::Error::other("something else has taken its place"));
        }
        draft.replace_without_syncing(&target)
    }

    fn change_keys(&self, path: &Path, changes: &[Change<'_>]) -> io::Result<()> {
        let mut document = match read_document(self.to, path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Document::empty(syntax_of(path)?)
            }
            read => read?.0,
        };
        for Change { item, new, .. } in changes {
            let key = item.key.clone().unwrap_or_default();
            match new.and_then(|version| version.value.clone()) {
                Some(value) => document.put((key, value)),
                None => document.remove(&key),
            }
        }
        let text =
            document.to_text().ok_or(io::Error::other("its syntax cannot hold its values"))?;
        tree::replace_below(self.to, path, text.as_bytes())
    }
}
