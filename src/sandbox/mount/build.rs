//! Building a plan's file tree and moving into it. No path is resolved with symlinks allowed.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{MountAttrFlags, MountPropagationFlags, UnmountFlags};

use super::copies::Copies;
use super::filesystems::{overlay, proc, tmpfs};
use super::masks::{
    Handles, OpenMount, PLAIN, READ_ONLY, attach, copy_of, filesystem, mask_roots, pinned_roots,
};
use super::mount_points::Places;
use crate::error::{Context, Error, Result};
use crate::ipc::Fd;
use crate::plan::{Access, Content, Mask, MaskKind, Mount, Plan};
use crate::sandbox::diagnose;
use crate::sys::fs::restrict_mount;
use crate::text::shown;
use crate::tree::{make_parent_below, open_below, open_real, type_of};

const ROOT_SIZE: u64 = 16 << 20;
const DEVICES: MountAttrFlags =
    MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NOEXEC);

/// Where bubblewrap mounts the sources that init still needs.
pub const STAGING: &str = "/.appbox/staging";

/// A box's root, in which some of the plan's mounts have been made.
pub struct Started<'a> {
    /// The box's user namespace and mount namespace.
    pub namespaces: [Fd; 2],
    pub root: OwnedFd,
    /// Where each source is, if bubblewrap has made the root and the host's tree is out of view.
    pub staged: Option<Vec<(&'a Path, PathBuf)>>,
    /// If not, an OCI runtime mounts `/proc` later.
    pub has_own_proc: bool,
}

fn open_namespace(name: &str) -> Result<Fd> {
    File::open(format!("/proc/self/ns/{name}"))
        .map(Fd::new)
        .context("cannot open the box's namespaces")
}

/// An empty tmpfs on top of the old root. It hides nothing there, since look-ups still start beneath it.
fn new_root() -> Result<OwnedFd> {
    let root = tmpfs(ROOT_SIZE, 0o755)
        .map_err(|error| diagnose::refused("cannot make the box's root", error.into()))?;
    let old_root = open_real("/".as_ref(), OFlags::PATH).context("cannot open /")?;
    attach(&root, old_root).context("cannot mount the box's root")?;
    Ok(root)
}

/// Makes a new root, with `mounts` in it.
pub fn start(mounts: &[Mount]) -> Result<Started<'static>> {
    let namespaces = [open_namespace("user")?, open_namespace("mnt")?];
    let root = new_root()?;
    let mut builder = Builder::new(&root, None, true);
    for mount in mounts {
        builder.make(mount).map_err(|error| failure(mount, error))?;
    }
    drop(builder);
    Ok(Started { namespaces, root, staged: None, has_own_proc: true })
}

/// Makes those of the plan's mounts that are not `already_made`, in order, and then applies its masks.
/// Also returns notices for the user.
pub fn finish(
    plan: &Plan,
    started: Started<'_>,
    already_made: &[bool],
) -> Result<(Handles, Vec<String>)> {
    // Until now the host's new mounts have come through, such as one that planning has automounted.
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    if let Err(error) = rustix::mount::mount_change("/", private) {
        return Err(diagnose::refused(
            "cannot part the box's mounts from the host's",
            error.into(),
        ));
    }
    let Started { namespaces: [user_namespace, mount_namespace], root, staged, has_own_proc } =
        started;
    let is_staged = staged.is_some();
    let (masked, pinned) = (mask_roots(plan), pinned_roots(plan));
    let inner: Vec<&Mount> = plan.mounts.iter().filter(|mount| mount.on_host).collect();
    let mut builder = Builder::new(&root, staged, has_own_proc);
    let (mut mask_roots, mut pin_layers) = (Vec::new(), Vec::new());
    for (at, mount) in plan.mounts.iter().enumerate() {
        // Only a mount of the host's files is kept open afterwards.
        let made = match &mount.content {
            _ if already_made[at] => builder.take_over(mount),
            Content::Seed(text) => {
                // It protects nothing, so it may fail. What is in its way is the app's own business.
                let _ = seed(plan, &root, &mount.path, text);
                Ok(None)
            }
            Content::Host { source, access: Access::Write }
                if pinned.contains(mount.path.as_path()) =>
            {
                builder.share_over_layer(mount, source).map(|(layer, shared)| {
                    pin_layers.push(OpenMount { path: mount.path.clone(), mount: Fd::new(layer) });
                    Some(shared)
                })
            }
            _ => builder.make(mount),
        };
        let made = made.map_err(|error| failure(mount, error))?;
        if mount.content == Content::Processes && has_own_proc {
            protect_sysctls(plan, &root, &mount.path).map_err(|error| failure(mount, error))?;
        }
        let Some(shared) = made else { continue };
        let shared = Fd::new(shared);
        if masked.contains(mount.path.as_path()) {
            mask_roots.push(OpenMount { path: mount.path.clone(), mount: shared.clone() });
        }
        if inner.iter().any(|inner| inner.path.starts_with(&mount.path)) {
            builder.outer.push((&mount.path, shared));
        }
    }
    let mut notices = builder.places.notices;

    let root = Fd::new(root);
    let handles = Handles { user_namespace, mount_namespace, root, mask_roots, pin_layers };
    notices.extend(apply_masks(plan, &handles)?);
    if is_staged {
        let clear = || {
            rustix::mount::unmount(STAGING, UnmountFlags::DETACH)?;
            rustix::fs::rmdir(STAGING)?;
            finish_root(&handles.root)
        };
        clear().context("cannot finish the box's root")?;
    }
    Ok((handles, notices))
}

/// Copies lie on what is read-only, and what is hidden lies on them. Returns notices for the user.
fn apply_masks(plan: &Plan, handles: &Handles) -> Result<Vec<String>> {
    let (of_copies, others): (Vec<&Mask>, Vec<_>) =
        plan.masks.iter().partition(|it| it.how.is_copy());
    let (below, above): (Vec<&Mask>, _) =
        others.into_iter().partition(|mask| mask.how == MaskKind::ReadOnly);
    handles.apply(&below, false)?;
    let (mut copies, mut notices) = (Copies::new(&handles.root), Vec::new());
    for mask in of_copies {
        // Without its copy the path is only read-only, so the launch goes on.
        if let Err(error) = copies.apply(mask)
            && error.kind() != io::ErrorKind::NotFound
        {
            let step =
                format!("{} is read-only, since no copy can be mounted on it", shown(&mask.path));
            notices.push(Error::io(step, error).message);
        }
    }
    copies.finish().context("cannot finish the box's private copies")?;
    handles.apply(&above, false).map(|()| notices)
}

fn failure(mount: &Mount, error: io::Error) -> Error {
    let step = format!("cannot set up {} ({}) in the box", shown(&mount.path), mount.why);
    match mount.content {
        Content::Processes => diagnose::proc_refused(&step, error),
        Content::Layered { .. } => Error::io("--review needs overlayfs, which cannot be mounted over this project", error).hint(
            "it takes the kernel's overlay module, $XDG_DATA_HOME on a local filesystem that is no overlay itself, and no mount inside the project; or run without --review",
        ),
        _ => Error::io(step, error),
    }
}

pub fn finish_root(root: &OwnedFd) -> io::Result<()> {
    restrict_mount(root.as_fd(), READ_ONLY, false)
}

pub fn pivot_into(root: Fd) -> Result<()> {
    let enter = || {
        finish_root(&root)?;
        rustix::process::fchdir(&root)?;
        rustix::process::pivot_root(".", ".")?;
        Ok(rustix::mount::unmount(".", UnmountFlags::DETACH)?)
    };
    enter().map_err(diagnose::root_refused)
}

struct Builder<'a> {
    root: &'a OwnedFd,
    /// Where each source is, if the host's tree is out of view.
    staged: Option<Vec<(&'a Path, PathBuf)>>,
    has_own_proc: bool,
    /// The mounts of the host's files that others lie in. They are reached by descriptor, since another box may
    /// rename a directory above one in the app's home.
    outer: Vec<(&'a Path, Fd)>,
    places: Places<'a>,
}

impl<'a> Builder<'a> {
    fn new(
        root: &'a OwnedFd,
        staged: Option<Vec<(&'a Path, PathBuf)>>,
        has_own_proc: bool,
    ) -> Self {
        Self { root, staged, has_own_proc, outer: Vec::new(), places: Places::below(root) }
    }

    fn locate<'p>(&'p self, source: &'p Path) -> &'p Path {
        for (original, place) in self.staged.iter().flatten() {
            if *original == source {
                return place;
            }
        }
        source
    }

    /// Like [`Self::make`], for a mount that has been made already.
    fn take_over(&self, mount: &Mount) -> io::Result<Option<OwnedFd>> {
        if !mount.content.shows_the_hosts() {
            return Ok(None);
        }
        Ok(Some(open_below(self.root, &mount.path, OFlags::PATH)?))
    }

    /// Returns the mount, if it is one of the host's.
    fn make(&mut self, mount: &Mount) -> io::Result<Option<OwnedFd>> {
        match &mount.content {
            Content::Host { source, access: Access::Write } | Content::Home { source } => {
                return self.share(mount, source, PLAIN).map(Some);
            }
            Content::Host { source, .. } => return self.share(mount, source, READ_ONLY).map(Some),
            Content::Layered { source, layer } => {
                let overlay =
                    overlay(self.locate(source), self.locate(layer), self.staged.is_some())?;
                self.put(mount, &overlay)?;
                return Ok(Some(overlay));
            }
            // Read-only stops chmod, not reading and writing.
            Content::Device => {
                self.share(mount, &mount.path, DEVICES | MountAttrFlags::MOUNT_ATTR_RDONLY)?;
            }
            Content::Tmpfs { size, mode } => self.put(mount, &tmpfs(*size, *mode)?)?,
            Content::Terminals => {
                let options = [("ptmxmode", "0666"), ("mode", "0620"), ("max", "256")];
                self.put(mount, &filesystem("devpts", &options, DEVICES)?)?;
            }
            Content::Processes if self.has_own_proc => self.put(mount, &proc()?)?,
            Content::Directory | Content::Processes => {
                self.places.ensure(&mount.path, FileType::Directory)?;
            }
            Content::File { content, executable } => {
                let (dir, name) = self.places.parent_of(&mount.path)?;
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mode = Mode::from_raw_mode(if *executable { 0o755 } else { 0o644 });
                File::from(rustix::fs::openat(dir, name, flags, mode)?).write_all(content)?;
            }
            // `finish` writes these.
            Content::Seed(_) => {}
            Content::Symlink { target } => self.places.symlink(&mount.path, target)?,
        }
        Ok(None)
    }

    /// Returns the pin layer, and the mount on top of it. That mount is attached by descriptor,
    /// since a path could by now lead elsewhere and leave the layer, which has no masks, in view.
    fn share_over_layer(&mut self, mount: &Mount, source: &Path) -> io::Result<(OwnedFd, OwnedFd)> {
        let shared =
            copy_of(open_real(self.locate(source), OFlags::PATH | OFlags::DIRECTORY)?, PLAIN)?;
        let layer = self.share(mount, source, READ_ONLY)?;
        attach(&shared, &layer)?;
        Ok((layer, shared))
    }

    fn share(
        &mut self,
        mount: &Mount,
        source: &Path,
        restrictions: MountAttrFlags,
    ) -> io::Result<OwnedFd> {
        let copy = copy_of(open_real(self.locate(source), OFlags::PATH)?, restrictions)?;
        self.put(mount, &copy)?;
        Ok(copy)
    }

    fn put(&mut self, mount: &Mount, detached: &OwnedFd) -> io::Result<()> {
        let kind = match type_of(detached)? {
            // It has been swapped in since its path was resolved.
            FileType::Symlink => return Err(Errno::LOOP.into()),
            FileType::Directory => FileType::Directory,
            _ => FileType::RegularFile,
        };
        if !mount.on_host {
            return self.places.mount(detached, &mount.path, kind);
        }
        // The mount point is one of the host's files, so it exists, and nothing is created for it.
        for (outer_path, outer) in self.outer.iter().rev() {
            if let Ok(below) = mount.path.strip_prefix(outer_path) {
                return Ok(attach(detached, open_below(outer, below, OFlags::PATH)?)?);
            }
        }
        Ok(attach(detached, open_below(self.root, &mount.path, OFlags::PATH)?)?)
    }
}

/// The kernel lets the host's uid 0 write its settings in `/proc` without any capability.
fn protect_sysctls(plan: &Plan, root: &OwnedFd, path: &Path) -> io::Result<()> {
    if plan.identity.host_uid != 0 {
        return Ok(());
    }
    let proc = open_below(root, path, OFlags::DIRECTORY)?;
    if !plan.nested {
        return restrict_mount(proc.as_fd(), READ_ONLY, false);
    }
    // A nested sandbox must write its own id maps, so there all else is masked instead.
    for entry in rustix::fs::Dir::read_from(&proc)? {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if entry.file_type() != FileType::Symlink && !matches!(name.as_bytes(), b"." | b".." | b"1")
        {
            let file = open_below(&proc, name.as_ref(), OFlags::PATH)?;
            attach(&copy_of(&file, READ_ONLY)?, &file)?;
        }
    }
    Ok(())
}

fn seed(plan: &Plan, root: &OwnedFd, path: &Path, text: &str) -> io::Result<()> {
    let home = plan.mount_at(path).ok_or(Errno::NOENT)?;
    let path = path.strip_prefix(&home.path).unwrap_or(path);
    let name = path.file_name().ok_or(Errno::INVAL)?;
    let dir = make_parent_below(open_below(root, &home.path, OFlags::PATH)?, path)?;
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::openat(&dir, name, flags, Mode::RUSR | Mode::WUSR)?);
    file.write_all(text.as_bytes()).inspect_err(|_| {
        let _ = rustix::fs::unlinkat(&dir, name, AtFlags::empty());
    })
}
