//! Root filesystems: `rootfs/<name>` is a symlink to a directory beside it, which holds `root/`.
//!
//! Each box holds a lock on that directory. So one can be replaced while boxes go on using the old.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags};

use crate::dirs::{Dirs, create_private};
use crate::error::{Context, Error, Result};
use crate::facts::RootTree;
use crate::machine::GENERATED_ETC;
use crate::manifest::RootName;
use crate::text::{nearest, shown, stable_hash};
use crate::tree::{self, LockedDir};

const ROOT: &str = "root";

fn roots(dirs: &Dirs) -> PathBuf {
    dirs.data.join("rootfs")
}

fn symlink(dirs: &Dirs, name: &RootName) -> PathBuf {
    roots(dirs).join(name.to_string())
}

pub fn names(dirs: &Dirs) -> Vec<RootName> {
    let entries = std::fs::read_dir(roots(dirs)).into_iter().flatten().flatten();
    let mut names: Vec<RootName> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    names.sort();
    names
}

/// For a box, which may use it for as long as the file is open.
pub fn hold(dirs: &Dirs, name: &RootName) -> Result<(RootTree, File)> {
    let attempt = || {
        let dir = symlink(dirs, name).canonicalize().ok()?;
        Some((
            RootTree { source: dir.join(ROOT), is_writable: false },
            LockedDir::share(&dir).ok()?,
        ))
    };
    // It may have been replaced just now.
    attempt().or_else(attempt).ok_or_else(|| {
        let known: Vec<String> = names(dirs).iter().map(ToString::to_string).collect();
        let hint = nearest(&name.to_string(), known.iter().map(String::as_str)).map_or(
            "`appbox rootfs import` and `appbox rootfs bootstrap` make one".into(),
            |near| format!("did you mean `{near}`?"),
        );
        Error::new(format!("there is no root filesystem `{name}`")).hint(hint)
    })
}

pub fn remove(dirs: &Dirs, name: &RootName) -> Result<()> {
    let (tree, _) = hold(dirs, name)?;
    let _turn = take_turn(dirs)?;
    let busy = || {
        Error::new(format!("a running box is using the root filesystem {name}"))
            .hint("end it first; `appbox ps` shows them")
    };
    let locked = LockedDir::take(tree.source.parent().unwrap_or(&tree.source)).ok_or_else(busy)?;
    tree::remove_if_present(&symlink(dirs, name))?;
    locked.remove()
}

/// To change a symlink.
fn take_turn(dirs: &Dirs) -> Result<File> {
    let locked = File::open(roots(dirs)).and_then(|dir| dir.lock().map(|()| dir));
    locked.context("cannot lock the root filesystems")
}

/// One that is being made. It goes again unless it is put in place.
pub struct NewRoot<'a> {
    dirs: &'a Dirs,
    name: &'a RootName,
    locked: LockedDir,
    /// Where the name led when this was begun.
    replaced: Option<PathBuf>,
}

impl<'a> NewRoot<'a> {
    pub fn begin(dirs: &'a Dirs, name: &'a RootName) -> Result<Self> {
        let locked = LockedDir::create_numbered(
            &roots(dirs),
            &format!(".{name}.{}", jiff::Timestamp::now().as_microsecond()),
        )?;
        create_private(&locked.path().join(ROOT))?;
        tree::write_atomically(&locked.path().join("rootfs.toml"), b"format = 1\n", 0o600)?;
        Ok(Self { dirs, name, locked, replaced: symlink(dirs, name).read_link().ok() })
    }

    /// Beside the tree, for a tool's own files.
    pub fn scratch(&self) -> PathBuf {
        self.locked.path().join("scratch")
    }

    pub fn tree(&self) -> Result<RootTree> {
        let source = self
            .locked
            .path()
            .join(ROOT)
            .canonicalize()
            .context("cannot locate the new root filesystem")?;
        Ok(RootTree { source, is_writable: true })
    }

    pub fn open(&self) -> Result<File> {
        File::open(self.locked.path().join(ROOT)).context("cannot open the new root filesystem")
    }

    /// A box's root has no capability to override modes, so this gives the owner what such a
    /// capability would. Returns the old modes, by the hash of each path.
    pub fn loosen_modes(&self) -> Result<HashMap<u64, u32>> {
        let root = self.open()?;
        tree::despite_modes(|| {
            let mut old = HashMap::new();
            tree::walk(&root, |found| {
                let mode = found.stat.st_mode;
                if loosened(mode) != mode {
                    old.insert(stable_hash(found.path), mode);
                    set_mode(found, loosened(mode))?;
                }
                Ok(true)
            })?;
            Ok(old)
        })
    }

    /// Undoes [`Self::loosen_modes`], except where the edit has chosen another mode.
    pub fn restore_modes(&self, old: &HashMap<u64, u32>) -> Result<()> {
        let root = self.open()?;
        tree::despite_modes(|| {
            tree::walk(&root, |found| {
                if let Some(&mode) = old.get(&stable_hash(found.path))
                    && found.stat.st_mode == loosened(mode)
                {
                    set_mode(found, mode)?;
                }
                Ok(true)
            })
        })
    }

    pub fn put_in_place(mut self) -> Result<()> {
        let root = self.open()?;
        tree::despite_modes(|| {
            make_room_for_generated_files(&root).context("cannot prepare its /etc")
        })?;
        tree::remove_path(&self.scratch())?;
        let (draft, symlink) = (self.locked.path().join("link"), symlink(self.dirs, self.name));
        rustix::fs::syncfs(&root).context("cannot write the root filesystem")?;
        let turn = take_turn(self.dirs)?;
        if symlink.read_link().ok() != self.replaced {
            return Err(Error::new(format!(
                "another command has changed or removed {} meanwhile, and that stands",
                self.name
            ))
            .hint("run this one again"));
        }
        let switch = || {
            std::os::unix::fs::symlink(self.locked.name(), &draft)?;
            std::fs::rename(&draft, &symlink)
        };
        switch().with_context(|| format!("cannot write {}", shown(&symlink)))?;
        self.locked.keep();
        drop(turn);
        sweep(self.dirs);
        Ok(())
    }
}

fn loosened(mode: u32) -> u32 {
    match FileType::from_raw_mode(mode) {
        FileType::Directory => mode | 0o700,
        FileType::RegularFile => mode | 0o600,
        _ => mode,
    }
}

fn set_mode(found: &tree::Found<'_>, mode: u32) -> std::io::Result<()> {
    let file = tree::open_below(found.dir, found.name.as_ref(), OFlags::PATH)?;
    Ok(rustix::fs::chmod(tree::path_of(&file), Mode::from_raw_mode(mode))?)
}

/// A box's own are mounted on these, and nothing can be created at that time.
fn make_room_for_generated_files(root: &File) -> std::io::Result<()> {
    if tree::type_at(root, "etc") != Ok(FileType::Directory) {
        tree::remove_tree(root, "etc".as_ref())?;
        rustix::fs::mkdirat(root, "etc", Mode::from_raw_mode(0o755))?;
    }
    let etc = tree::open_below(root, Path::new("etc"), OFlags::PATH)?;
    for name in GENERATED_ETC
        .into_iter()
        .filter(|name| tree::type_at(&etc, name) != Ok(FileType::RegularFile))
    {
        let _ = rustix::fs::unlinkat(&etc, name, AtFlags::empty());
        tree::remove_tree(&etc, name.as_ref())?;
        rustix::fs::mknodat(&etc, name, FileType::RegularFile, Mode::from_raw_mode(0o644), 0)?;
    }
    Ok(())
}

pub(super) fn sweep(dirs: &Dirs) {
    tree::sweep_unlinked(&roots(dirs));
}
