//! The system calls that a box is refused, on the native ABI and on its 32-bit companion.

use crate::error::{Context, Result};
use crate::sandbox::messages::InitConfig;
use crate::seccomp::Action::{Allow, Errno};
use crate::seccomp::{Filter, Rule};

const DENIED: Rule = Rule::Always(Errno(libc::EPERM));
/// For calls that programs can do without, once told that the kernel lacks them.
const ABSENT: Rule = Rule::Always(Errno(libc::ENOSYS));
/// These two requests type into a terminal.
const IOCTL: Rule = Rule::IfOneOf {
    argument: 1,
    values: &[libc::TIOCSTI as u32, libc::TIOCLINUX as u32],
    then: Errno(libc::EPERM),
    otherwise: Allow,
};
/// The other families either ignore network namespaces, as vsock does, or are rarely used kernel code.
const SOCKET: Rule = Rule::IfOneOf {
    argument: 0,
    values: &[
        libc::AF_UNIX as u32,
        libc::AF_INET as u32,
        libc::AF_INET6 as u32,
        libc::AF_NETLINK as u32,
    ],
    then: Allow,
    otherwise: Errno(libc::EAFNOSUPPORT),
};
/// Without a user namespace of its own, an app can make no other namespace either.
const NO_USER_NAMESPACE: Rule = Rule::IfFlag {
    argument: 0,
    flag: libc::CLONE_NEWUSER as u32,
    then: Errno(libc::EPERM),
    otherwise: Allow,
};
/// i386 has one call for all socket operations, whose arguments a filter cannot see. Operations 1
/// and 8 make sockets.
const SOCKETCALL: (u32, Rule) = (
    102,
    Rule::IfOneOf { argument: 0, values: &[1, 8], then: Errno(libc::ENOSYS), otherwise: Allow },
);

/// A call's native number, its numbers on i386 and 32-bit Arm, and its rule.
type Call = (libc::c_long, u32, u32, Rule);

const CALLS: &[Call] = &[
    (libc::SYS_ioctl, 54, 54, IOCTL),
    (libc::SYS_socket, 359, 281, SOCKET),
    (libc::SYS_socketpair, 360, 288, SOCKET),
    // Keyrings belong to no namespace.
    (libc::SYS_add_key, 286, 309, DENIED),
    (libc::SYS_request_key, 287, 310, DENIED),
    (libc::SYS_keyctl, 288, 311, DENIED),
    (libc::SYS_bpf, 357, 386, DENIED),
    (libc::SYS_perf_event_open, 336, 364, DENIED),
    (libc::SYS_userfaultfd, 374, 388, DENIED),
    (libc::SYS_syslog, 103, 103, DENIED),
    (libc::SYS_open_by_handle_at, 342, 371, DENIED),
    (libc::SYS_kexec_load, 283, 347, DENIED),
    (libc::SYS_init_module, 128, 128, DENIED),
    (libc::SYS_finit_module, 350, 379, DENIED),
    (libc::SYS_delete_module, 129, 129, DENIED),
    // A ring makes sockets without passing through this filter.
    (libc::SYS_io_uring_setup, 425, 425, ABSENT),
    (libc::SYS_io_uring_enter, 426, 426, ABSENT),
    (libc::SYS_io_uring_register, 427, 427, ABSENT),
];

/// These rules are left out for a box that may nest.
const NESTING_CALLS: &[Call] = &[
    (libc::SYS_clone, 120, 120, NO_USER_NAMESPACE),
    (libc::SYS_unshare, 310, 337, NO_USER_NAMESPACE),
    // Its flags are in memory, out of a filter's sight. libc falls back to clone.
    (libc::SYS_clone3, 435, 435, ABSENT),
    (libc::SYS_setns, 346, 375, DENIED),
    (libc::SYS_mount, 21, 21, DENIED),
    (libc::SYS_umount2, 52, 52, DENIED),
    (libc::SYS_pivot_root, 217, 218, DENIED),
    (libc::SYS_open_tree, 428, 428, DENIED),
    (libc::SYS_move_mount, 429, 429, DENIED),
    (libc::SYS_fsopen, 430, 430, DENIED),
    (libc::SYS_fspick, 433, 433, DENIED),
    (libc::SYS_mount_setattr, 442, 442, DENIED),
];

/// A box has one user and one group, and package managers insist on more. So while a root
/// filesystem is edited, these do nothing and succeed.
const OWNERSHIP_CALLS: &[libc::c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_setgroups,
    libc::SYS_setuid,
    libc::SYS_setgid,
    libc::SYS_setreuid,
    libc::SYS_setregid,
    libc::SYS_setresuid,
    libc::SYS_setresgid,
];

pub fn install(config: &InitConfig) -> Result<()> {
    let is_x86 = cfg!(target_arch = "x86_64");
    let mut filter = Filter { native: Vec::new(), compat: Vec::new(), default: Allow };
    let nesting_calls = if config.nested { &[] } else { NESTING_CALLS };
    for &(native, i386, arm, rule) in CALLS.iter().chain(nesting_calls) {
        filter.native.push((native as u32, rule));
        filter.compat.push((if is_x86 { i386 } else { arm }, rule));
    }
    if is_x86 {
        filter.compat.push(SOCKETCALL);
    }
    if config.pretends_root {
        for &call in OWNERSHIP_CALLS {
            filter.native.push((call as u32, Rule::Always(Errno(0))));
        }
    }
    filter.install().context("cannot install the seccomp filter")
}
