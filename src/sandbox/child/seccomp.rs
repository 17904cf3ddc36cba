//! The system calls that a box is refused, on the native ABI and on its 32-bit companion.

use super::config::InitConfig;
use crate::error::{Context, Result};
use crate::sys::security::{Instruction, install_filter};

#[derive(Clone, Copy)]
enum Rule {
    /// Fails with this error.
    Refuse(i32),
    /// As `Refuse`, unless the box may nest.
    Nesting(i32),
    /// Takes namespace flags as its first argument.
    NewNamespaces,
    Ioctl,
    Socket,
    /// i386's one call for all socket operations, whose arguments a filter cannot see.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    Socketcall,
}

const DENIED: Rule = Rule::Refuse(libc::EPERM);
/// For calls that programs can do without, once told that the kernel lacks them.
const ABSENT: Rule = Rule::Refuse(libc::ENOSYS);
const MOUNTING: Rule = Rule::Nesting(libc::EPERM);

/// The native number, then i386's and 32-bit Arm's.
const CALLS: &[(libc::c_long, u32, u32, Rule)] = &[
    (libc::SYS_ioctl, 54, 54, Rule::Ioctl),
    (libc::SYS_socket, 359, 281, Rule::Socket),
    (libc::SYS_socketpair, 360, 288, Rule::Socket),
    (libc::SYS_clone, 120, 120, Rule::NewNamespaces),
    (libc::SYS_unshare, 310, 337, Rule::NewNamespaces),
    // Its flags are in memory, out of a filter's sight. libc falls back to clone.
    (libc::SYS_clone3, 435, 435, Rule::Nesting(libc::ENOSYS)),
    (libc::SYS_setns, 346, 375, MOUNTING),
    (libc::SYS_mount, 21, 21, MOUNTING),
    (libc::SYS_umount2, 52, 52, MOUNTING),
    (libc::SYS_pivot_root, 217, 218, MOUNTING),
    (libc::SYS_open_tree, 428, 428, MOUNTING),
    (libc::SYS_move_mount, 429, 429, MOUNTING),
    (libc::SYS_fsopen, 430, 430, MOUNTING),
    (libc::SYS_fspick, 433, 433, MOUNTING),
    (libc::SYS_mount_setattr, 442, 442, MOUNTING),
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

/// The others either ignore network namespaces, as vsock does, or are rarely used kernel code.
const SOCKET_FAMILIES: [i32; 4] = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
/// These type into a terminal.
const REFUSED_IOCTLS: [u32; 2] = [libc::TIOCSTI as u32, libc::TIOCLINUX as u32];
const SOCKETCALL_SOCKET: u32 = 1;
const SOCKETCALL_SOCKETPAIR: u32 = 8;
/// x32 shares x86-64's audit value, and marks its calls with this bit.
const X32_BIT: u32 = 0x4000_0000;

#[cfg(target_arch = "x86_64")]
fn abis() -> [(u32, Vec<(u32, Rule)>); 2] {
    let i386 = CALLS.iter().map(|call| (call.1, call.3)).chain([(102, Rule::Socketcall)]);
    [(0xc000_003e, native_calls()), (0x4000_0003, i386.collect())]
}

#[cfg(target_arch = "aarch64")]
fn abis() -> [(u32, Vec<(u32, Rule)>); 2] {
    [
        (0xc000_00b7, native_calls()),
        (0x4000_0028, CALLS.iter().map(|call| (call.2, call.3)).collect()),
    ]
}

#[cfg(not(all(target_endian = "little", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("appbox has a seccomp filter only for x86-64 and little-endian AArch64");

fn native_calls() -> Vec<(u32, Rule)> {
    CALLS.iter().map(|call| (call.0 as u32, call.3)).collect()
}

pub fn install(config: &InitConfig) -> Result<()> {
    let nested = config.nested;
    let mut program = vec![load(ARCHITECTURE)];
    for (architecture, calls) in abis() {
        let mut section =
            vec![load(NUMBER), jump(libc::BPF_JGE, X32_BIT, 0, 1), refuse(libc::ENOSYS)];
        for (number, rule) in calls {
            section.extend(when_equal(number, checks(rule, nested)));
        }
        section.push(allow());
        program.extend(when_equal(architecture, section));
    }
    program.push(statement(libc::BPF_RET, libc::SECCOMP_RET_KILL_PROCESS));
    install_filter(&program).context("cannot install the seccomp filter")?;
    if config.pretends_root {
        let [(native, _), _] = abis();
        let pretend =
            OWNERSHIP_CALLS.iter().flat_map(|call| when_equal(*call as u32, vec![refuse(0)]));
        let section = [load(NUMBER)].into_iter().chain(pretend).chain([allow()]).collect();
        install_filter(
            &[vec![load(ARCHITECTURE)], when_equal(native, section), vec![allow()]].concat(),
        )
        .context("cannot stand in for root")?;
    }
    Ok(())
}

/// Instructions that decide one call. None at all leaves it allowed.
fn checks(rule: Rule, nested: bool) -> Vec<Instruction> {
    let by_argument = |index: u32, values: &[u32], listed: Instruction, otherwise: Instruction| {
        let cases = values.iter().flat_map(|&value| when_equal(value, vec![listed]));
        [load(argument(index))].into_iter().chain(cases).chain([otherwise]).collect()
    };
    match rule {
        Rule::Nesting(_) | Rule::NewNamespaces if nested => Vec::new(),
        Rule::Refuse(errno) | Rule::Nesting(errno) => vec![refuse(errno)],
        Rule::NewNamespaces => {
            vec![
                load(argument(0)),
                jump(libc::BPF_JSET, libc::CLONE_NEWUSER as u32, 0, 1),
                refuse(libc::EPERM),
                allow(),
            ]
        }
        Rule::Ioctl => by_argument(1, &REFUSED_IOCTLS, refuse(libc::EPERM), allow()),
        Rule::Socket => by_argument(
            0,
            &SOCKET_FAMILIES.map(|family| family as u32),
            allow(),
            refuse(libc::EAFNOSUPPORT),
        ),
        Rule::Socketcall => by_argument(
            0,
            &[SOCKETCALL_SOCKET, SOCKETCALL_SOCKETPAIR],
            refuse(libc::ENOSYS),
            allow(),
        ),
    }
}

/// Offsets in `seccomp_data`.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;

/// Only the low half, as the kernel reads these arguments: set high bits must not slip past.
fn argument(index: u32) -> u32 {
    16 + 8 * index
}

/// `body` must end in a verdict.
fn when_equal(value: u32, body: Vec<Instruction>) -> Vec<Instruction> {
    if body.is_empty() {
        return body;
    }
    let past_body = u8::try_from(body.len()).expect("a section of the filter fits a short jump");
    [vec![jump(libc::BPF_JEQ, value, 0, past_body)], body].concat()
}

fn jump(test: u32, k: u32, jt: u8, jf: u8) -> Instruction {
    Instruction { code: (libc::BPF_JMP | test | libc::BPF_K) as u16, jt, jf, k }
}

fn statement(code: u32, k: u32) -> Instruction {
    Instruction { code: code as u16, jt: 0, jf: 0, k }
}

fn load(offset: u32) -> Instruction {
    statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset)
}

fn allow() -> Instruction {
    statement(libc::BPF_RET, libc::SECCOMP_RET_ALLOW)
}

fn refuse(errno: i32) -> Instruction {
    statement(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32)
}
