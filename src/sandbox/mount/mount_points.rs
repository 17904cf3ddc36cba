//! Making room in a box's tree: mount points, directories and symlinks.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use rustix::mount::MoveMountFlags;

use super::masks::attach;
use crate::text::shown;
use crate::tree::{open_below, type_at, type_of};

const MAX_KEPT_OPEN: usize = 8;

pub struct Places<'a> {
    root: &'a OwnedFd,
    /// The parents that were used last, each of which would take several calls to reach again.
    directories: Vec<(PathBuf, Rc<OwnedFd>)>,
    /// For the user.
    pub notices: Vec<String>,
}

impl<'a> Places<'a> {
    pub fn below(root: &'a OwnedFd) -> Self {
        Self { root, directories: Vec::new(), notices: Vec::new() }
    }

    pub fn mount(&mut self, detached: &OwnedFd, path: &Path, kind: FileType) -> io::Result<()> {
        let (dir, name) = self.parent_of(path)?;
        match create_mount_point(&dir, name, kind) {
            // This follows no symlink either, should one have taken its place.
            Ok(()) => rustix::mount::move_mount(
                detached,
                "",
                dir,
                name,
                MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
            )?,
            Err(_) => attach(detached, self.ensure(path, kind)?)?,
        }
        self.directories.retain(|(known, _)| !known.starts_with(path));
        Ok(())
    }

    pub fn symlink(&mut self, path: &Path, target: &Path) -> io::Result<()> {
        let (dir, name) = self.parent_of(path)?;
        if rustix::fs::symlinkat(target, &dir, name).is_ok() {
            return Ok(());
        }
        match rustix::fs::readlinkat(&dir, name, Vec::new()) {
            Ok(existing) if existing.as_bytes() == target.as_os_str().as_bytes() => return Ok(()),
            // An earlier launch's, from before the host's symlink changed.
            Ok(_) => rustix::fs::unlinkat(&dir, name, AtFlags::empty()).or_else(already_done)?,
            Err(Errno::NOENT) => {}
            Err(_) => self.move_aside(&dir, path)?,
        }
        Ok(rustix::fs::symlinkat(target, &dir, name).or_else(already_done)?)
    }

    pub fn parent_of<'p>(&mut self, path: &'p Path) -> io::Result<(Rc<OwnedFd>, &'p OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        if let Some((_, dir)) =
            self.directories.iter().find(|(known, _)| known.as_os_str() == parent)
        {
            return Ok((Rc::clone(dir), name));
        }
        let dir = Rc::new(self.ensure(parent, FileType::Directory)?);
        self.directories.truncate(MAX_KEPT_OPEN - 1);
        self.directories.insert(0, (parent.into(), Rc::clone(&dir)));
        Ok((dir, name))
    }

    /// Opens `path`, making it and its parents as needed. Whatever the app left in the way in its
    /// home, such as a symlink, is moved aside and never followed.
    pub fn ensure(&mut self, path: &Path, wanted: FileType) -> io::Result<OwnedFd> {
        let is_directory = wanted == FileType::Directory;
        let open = |root: &OwnedFd| {
            let file = open_below(root, path, OFlags::PATH)?;
            let found = type_of(&file)?;
            let fits = found == wanted
                || !(is_directory || matches!(found, FileType::Directory | FileType::Symlink));
            if fits { Ok(file) } else { Err(Errno::NOTDIR) }
        };
        match open(self.root) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {}
            opened => return Ok(opened?),
        }
        let (dir, name) = self.parent_of(path)?;
        if create(&dir, path, wanted).is_err() {
            if type_at(&dir, name).is_ok_and(|found| found != wanted) {
                self.move_aside(&dir, path)?;
            }
            create(&dir, path, wanted).or_else(already_done)?;
        }
        Ok(open(self.root)?)
    }

    fn move_aside(&mut self, dir: &OwnedFd, path: &Path) -> io::Result<()> {
        let name = path.file_name().ok_or(Errno::INVAL)?;
        // An empty one is an earlier launch's mount point.
        if rustix::fs::unlinkat(dir, name, AtFlags::REMOVEDIR).is_ok()
            || (is_empty_file(dir, name)
                && rustix::fs::unlinkat(dir, name, AtFlags::empty()).is_ok())
        {
            return Ok(());
        }
        let stamp = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        let mut aside = OsString::from(OsStr::from_bytes(&name.as_bytes()[..name.len().min(200)]));
        aside.push(format!(".moved-{stamp}"));
        rustix::fs::renameat_with(dir, name, dir, &aside, RenameFlags::NOREPLACE)
            .or_else(already_done)?;
        let moved: PathBuf = path.with_file_name(aside);
        self.notices.push(format!(
            "in the app's home, {} was in the way and is now {}",
            shown(path),
            shown(moved)
        ));
        Ok(())
    }
}

/// In a home, the app's other boxes see it bare, and must not take it for the real thing and write there.
fn create_mount_point(dir: &OwnedFd, name: &OsStr, kind: FileType) -> rustix::io::Result<()> {
    match kind {
        FileType::Directory => rustix::fs::mkdirat(dir, name, Mode::from_raw_mode(0o555)),
        _ => rustix::fs::mknodat(dir, name, kind, Mode::from_raw_mode(0o444), 0),
    }
}

/// An empty file or directory, under the last name of `path`.
fn create(dir: &OwnedFd, path: &Path, kind: FileType) -> rustix::io::Result<()> {
    let name = path.file_name().ok_or(Errno::INVAL)?;
    let is_runtime_dir = path.parent() == Some("/run/user".as_ref());
    match kind {
        FileType::Directory if is_runtime_dir => rustix::fs::mkdirat(dir, name, Mode::RWXU),
        FileType::Directory => rustix::fs::mkdirat(dir, name, Mode::from_raw_mode(0o755)),
        _ => rustix::fs::mknodat(dir, name, kind, Mode::from_raw_mode(0o644), 0),
    }
}

fn is_empty_file(dir: &OwnedFd, name: &OsStr) -> bool {
    rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|stat| {
        FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile && stat.st_size == 0
    })
}

/// Another box of the same app may be doing the same in the same home.
fn already_done(error: Errno) -> rustix::io::Result<()> {
    if matches!(error, Errno::EXIST | Errno::NOENT) { Ok(()) } else { Err(error) }
}
