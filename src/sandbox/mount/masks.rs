//! Applying masks to a box's tree: when it is built, and again when the host has removed one.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, StatxAttributes, StatxFlags};
use rustix::io::Errno;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags,
};
use rustix::thread::LinkNameSpaceType;
use serde::{Deserialize, Serialize};

use crate::error::{Context, Result};
use crate::ipc::{Fd, bytes};
use crate::plan::{EMPTY_DIRECTORY, EMPTY_FILE, Mask, MaskKind, Plan};
use crate::process;
use crate::sys::fs::restrict_mount;
use crate::text::shown;
use crate::tree::{open_below, type_of};

pub const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY.union(PLAIN);
pub const PLAIN: MountAttrFlags =
    MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);

/// What it takes to change a box's mounts.
#[derive(Clone, Serialize, Deserialize)]
pub struct Handles {
    pub user_namespace: Fd,
    pub mount_namespace: Fd,
    pub root: Fd,
    /// Each of [`mask_roots`]. Another box of the app can rename a directory above one in the app's
    /// home, even while this box is being built. After that only the descriptor leads to it.
    pub mask_roots: Vec<OpenMount>,
    /// A second mount of each of [`pinned_roots`], lying out of reach beneath the first.
    ///
    /// A directory that is a mount point anywhere in a namespace cannot be renamed there. Mounting
    /// on it down here holds it in place, and keeps the mount boundary out of the app's way, where
    /// it would make `rename` fail with EXDEV.
    pub pin_layers: Vec<OpenMount>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct OpenMount {
    /// Where the plan has it in the box.
    #[serde(with = "bytes")]
    pub path: PathBuf,
    pub mount: Fd,
}

/// The mounts that masks lie in.
pub fn mask_roots(plan: &Plan) -> BTreeSet<&Path> {
    plan.masks.iter().map(|mask| mask.root.as_path()).collect()
}

/// Those that need a pin layer.
pub fn pinned_roots(plan: &Plan) -> BTreeSet<&Path> {
    let pinned = plan.masks.iter().filter(|mask| mask.pinned && !mask.parents().is_empty());
    pinned.map(|mask| mask.root.as_path()).collect()
}

impl Handles {
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let mut fds =
            vec![self.user_namespace.as_fd(), self.mount_namespace.as_fd(), self.root.as_fd()];
        for open in self.mask_roots.iter().chain(&self.pin_layers) {
            fds.push(open.mount.as_fd());
        }
        fds
    }

    /// Needs capabilities in the box's namespaces. A path that isn't there is passed over.
    pub fn apply(&self, masks: &[&Mask], is_repair: bool) -> Result<()> {
        for mask in masks {
            self.apply_everywhere(mask, is_repair).with_context(|| {
                let verb = if mask.how == MaskKind::ReadOnly { "protect" } else { "hide" };
                format!("cannot {verb} {}", shown(&mask.path))
            })?;
        }
        for layer in &self.pin_layers {
            for dir in directories_to_pin(layer, masks) {
                pin(layer, dir)
                    .or_else(unless_gone)
                    .with_context(|| format!("cannot hold {} in place", shown(dir)))?;
            }
        }
        Ok(())
    }

    fn apply_everywhere(&self, mask: &Mask, is_repair: bool) -> rustix::io::Result<()> {
        let mut targets = Vec::new();
        for place in self.places(mask) {
            match place {
                Ok(target) => targets.push(target),
                Err(error) => unless_gone(error)?,
            }
        }
        targets.dedup_by_key(|target| position_of(target));
        if is_repair {
            targets.retain(|target| is_mount(target) != Ok(true));
        }
        for target in &targets {
            self.apply_one(mask, target).or_else(unless_gone)?;
        }
        Ok(())
    }

    /// What the box finds at a mask's path: from its root, and from the mount that the path is in.
    /// The two differ if a directory above that mount has been renamed.
    fn places(&self, mask: &Mask) -> Vec<rustix::io::Result<OwnedFd>> {
        let mut places = vec![open_below(&self.root, &mask.path, OFlags::PATH)];
        if let Some(mask_root) = self.mask_roots.iter().find(|open| open.path == mask.root)
            && let Ok(below) = mask.path.strip_prefix(&mask.root)
            && below.file_name().is_some()
        {
            places.push(open_below(&mask_root.mount, below, OFlags::PATH));
        }
        places
    }

    fn apply_one(&self, mask: &Mask, target: &OwnedFd) -> rustix::io::Result<()> {
        let staged = match &mask.how {
            MaskKind::ReadOnly => return attach(&copy_of(target, READ_ONLY)?, target),
            MaskKind::Hidden if type_of(target)? == FileType::Directory => {
                Path::new(EMPTY_DIRECTORY)
            }
            MaskKind::Hidden => Path::new(EMPTY_FILE),
            MaskKind::Redacted(staged) | MaskKind::Replaced(staged) => staged,
            MaskKind::Private { .. } | MaskKind::Kept(_) => return Ok(()),
            MaskKind::Text(text) => return attach(&self.file_with(text)?, target),
        };
        attach(&copy_of(open_below(&self.root, staged, OFlags::PATH)?, READ_ONLY)?, target)
    }

    /// A detached mount of a new file. Only an attached mount can be copied, so the file's own tmpfs
    /// is attached for a moment.
    fn file_with(&self, text: &[u8]) -> rustix::io::Result<OwnedFd> {
        let tmpfs = filesystem("tmpfs", &[], PLAIN)?;
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = rustix::fs::openat(&tmpfs, "text", flags, Mode::RUSR)?;
        File::from(file).write_all(text).map_err(|_| Errno::NOSPC)?;
        restrict_mount(tmpfs.as_fd(), READ_ONLY, false).map_err(|_| Errno::INVAL)?;
        attach(&tmpfs, open_below(&self.root, EMPTY_DIRECTORY.as_ref(), OFlags::PATH)?)?;
        let copy = copy_of(open_below(&tmpfs, "text".as_ref(), OFlags::PATH)?, READ_ONLY)?;
        rustix::process::fchdir(&tmpfs)?;
        rustix::mount::unmount(".", UnmountFlags::DETACH)?;
        Ok(copy)
    }

    /// Those at whose path the box sees the host's file.
    pub fn unmasked<'m>(&self, masks: &[&'m Mask]) -> Vec<&'m Mask> {
        masks
            .iter()
            .copied()
            .filter(|mask| self.places(mask).into_iter().any(lacks_mount))
            .collect()
    }

    /// Those whose file the box can move by renaming a directory above it.
    ///
    /// A mask moves along with its file, so it can be in place in a new directory that has no pin.
    pub fn unpinned<'m>(&self, masks: &[&'m Mask]) -> Vec<&'m Mask> {
        let mut movable = BTreeSet::new();
        for layer in &self.pin_layers {
            let directories = directories_to_pin(layer, masks).into_iter();
            movable.extend(directories.filter(|dir| lacks_mount(open_in(layer, dir))));
        }
        let can_move = |mask: &&Mask| {
            mask.pinned
                && mask.parents().iter().any(|dir| movable.contains(dir))
                && self.places(mask).iter().any(|place| place.is_ok())
        };
        masks.iter().copied().filter(can_move).collect()
    }

    /// The id of the mount that the box finds at exactly this path.
    pub fn mount_at(&self, path: &Path) -> rustix::io::Result<Option<u64>> {
        let file = open_below(&self.root, path, OFlags::PATH)?;
        Ok(if is_mount(&file)? { Some(position_of(&file)?.0) } else { None })
    }

    /// Applies `masks` from outside the box, through a helper that joins its namespaces. So nothing
    /// inside has to keep a capability.
    pub fn apply_from_outside(&self, masks: &[&Mask]) -> Result<()> {
        if masks.is_empty() {
            return Ok(());
        }
        let join = |namespace: &OwnedFd, kind| {
            rustix::thread::move_into_link_name_space(namespace.as_fd(), Some(kind))
        };
        let apply = || {
            join(&self.user_namespace, LinkNameSpaceType::User)
                .and_then(|()| join(&self.mount_namespace, LinkNameSpaceType::Mount))
                .context("cannot enter the box to cover a replaced file")?;
            self.apply(masks, true)
        };
        process::answer_of(apply).context("cannot start a helper to cover a replaced file")?
    }
}

fn unless_gone(error: Errno) -> rustix::io::Result<()> {
    if matches!(error, Errno::NOENT | Errno::NOTDIR | Errno::LOOP) { Ok(()) } else { Err(error) }
}

/// Whether something is there with no mount on it.
fn lacks_mount(opened: rustix::io::Result<OwnedFd>) -> bool {
    match opened.and_then(|file| is_mount(&file)) {
        Ok(is_mount) => !is_mount,
        // From outside we may lack the right to look, which the helper has.
        Err(error) => unless_gone(error).is_err(),
    }
}

/// Sorted, so that each directory comes before those in it.
fn directories_to_pin<'m>(layer: &OpenMount, masks: &[&'m Mask]) -> BTreeSet<&'m Path> {
    let pinned = masks.iter().filter(|mask| mask.pinned && mask.root == layer.path);
    pinned.flat_map(|mask| mask.parents()).collect()
}

fn open_in(layer: &OpenMount, dir: &Path) -> rustix::io::Result<OwnedFd> {
    let relative = dir.strip_prefix(&layer.path).unwrap_or(dir);
    open_below(&layer.mount, relative, OFlags::PATH | OFlags::DIRECTORY)
}

fn pin(layer: &OpenMount, dir: &Path) -> rustix::io::Result<()> {
    let dir = open_in(layer, dir)?;
    if is_mount(&dir)? { Ok(()) } else { attach(&copy_of(&dir, READ_ONLY)?, &dir) }
}

/// The mount and the inode.
fn position_of(file: &OwnedFd) -> rustix::io::Result<(u64, u64)> {
    let stat =
        rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID | StatxFlags::INO)?;
    Ok((stat.stx_mnt_id, stat.stx_ino))
}

fn is_mount(file: &OwnedFd) -> rustix::io::Result<bool> {
    let stat = rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::empty())?;
    Ok(stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

/// A detached bind mount of `source` and all below it, restricted before anything can see it.
pub fn copy_of(source: impl AsFd, restrictions: MountAttrFlags) -> rustix::io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    let copy = match rustix::mount::open_tree(&source, "", flags) {
        // Removing a directory on the host takes away the mount that it was found through.
        Err(Errno::INVAL) if rustix::fs::fstat(&source)?.st_nlink == 0 => Err(Errno::NOENT),
        copy => copy,
    }?;
    restrict_mount(copy.as_fd(), restrictions, true)
        .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::INVAL))?;
    Ok(copy)
}

pub fn attach(mount: &OwnedFd, target: impl AsFd) -> rustix::io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    rustix::mount::move_mount(mount, "", target, "", flags)
}

/// A detached mount of a new filesystem.
pub fn filesystem(
    kind: &str,
    options: &[(&str, &str)],
    flags: MountAttrFlags,
) -> rustix::io::Result<OwnedFd> {
    let context = rustix::mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in [("source", kind)].iter().chain(options) {
        match *value {
            "" => rustix::mount::fsconfig_set_flag(&context, *key)?,
            value => rustix::mount::fsconfig_set_string(&context, *key, value)?,
        }
    }
    rustix::mount::fsconfig_create(&context)?;
    rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags)
}
