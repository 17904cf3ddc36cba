//! Mount attributes, directory notification and leases.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::mount::{MountAttrFlags, MountPropagationFlags};

use super::checked;

/// Adds `flags` to the mount at `mount`, and to those below it if `recursive`. They also become
/// private: what the host mounts there later would otherwise appear too, and without the flags.
pub fn restrict_mount(
    mount: BorrowedFd<'_>,
    flags: MountAttrFlags,
    recursive: bool,
) -> io::Result<()> {
    // struct mount_attr: attr_set, attr_clr, propagation, userns_fd.
    let attributes: [u64; 4] =
        [flags.bits().into(), 0, MountPropagationFlags::PRIVATE.bits().into(), 0];
    let at = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    // SAFETY: the kernel only reads the empty path and `attributes`, whose size is passed with it.
    checked(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            at,
            attributes.as_ptr(),
            size_of_val(&attributes),
        )
    })
    .map(drop)
}

/// Raises SIGIO whenever a name in `directory` comes or goes, for as long as it stays open. With
/// `of_content`, a write to a file there raises it too.
///
/// This is dnotify. Unlike inotify it has no limit of 128 users, and closing it doesn't wait for
/// a grace period, which would add several milliseconds to every run.
pub fn signal_on_changes(directory: BorrowedFd<'_>, of_content: bool) -> io::Result<()> {
    const DN_MODIFY: u32 = 0x2;
    const DN_CREATE: u32 = 0x4;
    const DN_DELETE: u32 = 0x8;
    const DN_RENAME: u32 = 0x10;
    const DN_MULTISHOT: u32 = 0x8000_0000;
    let writes = if of_content { DN_MODIFY } else { 0 };
    let events = libc::c_ulong::from(writes | DN_CREATE | DN_DELETE | DN_RENAME | DN_MULTISHOT);
    // SAFETY: F_NOTIFY takes an integer, and touches no memory of ours.
    checked(unsafe { libc::fcntl(directory.as_raw_fd(), libc::F_NOTIFY, events) }).map(drop)
}

/// Whether any process has `file` open or mapped for writing. False where the kernel will not say.
///
/// The kernel grants a read lease only if none has. The lease goes as `file` is closed.
pub fn is_open_for_writing(file: std::fs::File) -> bool {
    const F_SETSIG: libc::c_int = 10;
    let set = |command, value: libc::c_int| {
        // SAFETY: both commands take an integer, and touch no memory of ours.
        checked(unsafe { libc::fcntl(file.as_raw_fd(), command, value) })
    };
    // A writer that comes just now raises a signal. SIGIO would kill us, and SIGURG does nothing.
    let leased = set(F_SETSIG, libc::SIGURG).and_then(|_| set(libc::F_SETLEASE, libc::F_RDLCK));
    leased.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

/// The user namespace that `namespace` belongs to.
pub fn owner_of_namespace(namespace: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    // SAFETY: this request takes no argument, and returns a new descriptor that is ours alone.
    unsafe {
        Ok(OwnedFd::from_raw_fd(
            checked(libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_USERNS))? as i32
        ))
    }
}
