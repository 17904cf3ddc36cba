//! New filesystems, not yet mounted anywhere.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::mount::MountAttrFlags;

use super::masks::{PLAIN, READ_ONLY, attach, copy_of, filesystem};
use crate::project::review::review_parts::{MASK, UPPER, WORK};
use crate::tree::{open_below, open_real, path_of};

/// Empty files take kernel memory that `size` doesn't count.
const BYTES_PER_INODE: u64 = 4096;

pub fn tmpfs(size: u64, mode: u32) -> rustix::io::Result<OwnedFd> {
    let (inodes, size, mode) =
        ((size / BYTES_PER_INODE).to_string(), size.to_string(), format!("{mode:o}"));
    filesystem("tmpfs", &[("size", &size), ("nr_inodes", &inodes), ("mode", &mode)], PLAIN)
}

pub fn proc() -> rustix::io::Result<OwnedFd> {
    let mut flags = PLAIN | MountAttrFlags::MOUNT_ATTR_NOEXEC;
    for (_, flag) in proc_atime_options() {
        flags |= flag;
    }
    filesystem("proc", &[], flags)
}

/// How the host's `/proc` departs from `relatime`. The kernel refuses a new one that differs in this.
pub fn proc_atime_options() -> Vec<(&'static str, MountAttrFlags)> {
    let Ok(stat) = rustix::fs::statvfs("/proc") else { return Vec::new() };
    let has = |flag| stat.f_flag.bits() & flag != 0;
    let mut options = Vec::new();
    if has(libc::ST_NOATIME) {
        options.push(("noatime", MountAttrFlags::MOUNT_ATTR_NOATIME));
    } else if !has(libc::ST_RELATIME) {
        options.push(("strictatime", MountAttrFlags::MOUNT_ATTR_STRICTATIME));
    }
    if has(libc::ST_NODIRATIME) {
        options.push(("nodiratime", MountAttrFlags::MOUNT_ATTR_NODIRATIME));
    }
    options
}

/// Paths that are `staged` are nobody else's to change, and there is no `/proc/self` to go through.
pub fn overlay(source: &Path, layer: &Path, is_staged: bool) -> rustix::io::Result<OwnedFd> {
    let paths = [layer.join(MASK), source.into(), layer.join(UPPER), layer.join(WORK)];
    let dirs: Vec<OwnedFd> = paths
        .iter()
        .map(|path| open_real(path, OFlags::PATH | OFlags::DIRECTORY))
        .collect::<Result<_, _>>()?;
    let [mask, project, upper, work] = [0, 1, 2, 3].map(|at| {
        if is_staged { paths[at].clone() } else { path_of(&dirs[at]) }.display().to_string()
    });
    let options = [
        ("lowerdir", &*format!("{mask}:{project}")),
        ("upperdir", &upper),
        ("workdir", &work),
        ("userxattr", ""),
        // Both would tie the layer to the project's inodes, and the host goes on working there.
        ("index", "off"),
        ("xino", "off"),
        // Otherwise each exit would wait for the whole disk to be written out.
        ("volatile", ""),
    ];
    filesystem("overlay", &options, PLAIN)
}

/// An overlay on `lower`, whose changes go to the empty `dir`. Its layers are named from there, so
/// that no path of the host's is looked up again.
pub fn private_overlay(lower: &OwnedFd, dir: &OwnedFd) -> rustix::io::Result<OwnedFd> {
    rustix::process::fchdir(dir)?;
    for name in ["lower", "upper", "work"] {
        rustix::fs::mkdirat(dir, name, Mode::RWXU)?;
    }
    let mode = Mode::from_raw_mode(rustix::fs::fstat(lower)?.st_mode & 0o777);
    rustix::fs::chmodat(dir, "upper", mode, AtFlags::empty())?;
    attach(&copy_of(lower, READ_ONLY)?, open_below(dir, "lower".as_ref(), OFlags::PATH)?)?;
    let options = [
        ("lowerdir", "lower"),
        ("upperdir", "upper"),
        ("workdir", "work"),
        ("userxattr", ""),
        ("index", "off"),
        ("xino", "off"),
    ];
    filesystem("overlay", &options, PLAIN)
}
