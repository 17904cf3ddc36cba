//! What confines the daemon, and a login writer.
//!
//! Afterwards it can use the descriptors that it is handed, and connect to any internet address,
//! loopback included. It cannot open a file, run a program, reach a Unix socket or signal a process.
//! The user's other programs cannot read its memory, and it leaves no core dump.
//!
//! A login writer can also use the files in one directory, and can make no socket.

use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, Scope,
};
use rustix::process::{DumpableBehavior, Resource, Rlimit};
use rustix::thread::CapabilitySet;

use crate::error::{Context, Error, Result};
use crate::sandbox::{landlock_has_scopes, landlock_version};
use crate::seccomp::Action::{Allow, Errno};
use crate::seccomp::{Filter, Rule};

/// None of these takes a path, or acts on another process.
const ALLOWED: &[libc::c_long] = &[
    // Descriptors that it holds.
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_pread64,
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_pwrite64,
    libc::SYS_lseek,
    libc::SYS_fstat,
    libc::SYS_ftruncate,
    libc::SYS_pipe2,
    libc::SYS_splice,
    libc::SYS_close,
    // Sockets.
    libc::SYS_bind,
    libc::SYS_listen,
    libc::SYS_accept4,
    libc::SYS_connect,
    libc::SYS_shutdown,
    libc::SYS_getsockname,
    libc::SYS_getpeername,
    libc::SYS_getsockopt,
    libc::SYS_setsockopt,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    // Waiting.
    libc::SYS_epoll_ctl,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_epoll_wait,
    libc::SYS_epoll_pwait,
    libc::SYS_ppoll,
    libc::SYS_futex,
    libc::SYS_sched_yield,
    libc::SYS_restart_syscall,
    libc::SYS_wait4,
    // Memory.
    libc::SYS_brk,
    libc::SYS_madvise,
    libc::SYS_mremap,
    libc::SYS_munmap,
    // Its own threads and signal handlers.
    libc::SYS_rseq,
    libc::SYS_set_robust_list,
    libc::SYS_sigaltstack,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_exit,
    libc::SYS_exit_group,
    // Questions.
    libc::SYS_clock_gettime,
    libc::SYS_geteuid,
    libc::SYS_getpid,
    libc::SYS_gettid,
    libc::SYS_getrandom,
    libc::SYS_sched_getaffinity,
];

/// What it takes to replace a file durably.
const FOR_FILES: &[libc::c_long] = &[
    libc::SYS_openat,
    libc::SYS_statx,
    libc::SYS_flock,
    libc::SYS_fallocate,
    libc::SYS_fsync,
    libc::SYS_fdatasync,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rename,
    libc::SYS_renameat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_unlink,
    libc::SYS_unlinkat,
];

const NOT_EXECUTABLE: Rule = Rule::IfFlag {
    argument: 2,
    flag: libc::PROT_EXEC as u32,
    then: Errno(libc::EPERM),
    otherwise: Allow,
};
const THREADS_ONLY: Rule = Rule::IfFlag {
    argument: 0,
    flag: libc::CLONE_THREAD as u32,
    then: Allow,
    otherwise: Errno(libc::EPERM),
};
const FCNTL_COMMANDS: [u32; 6] = [
    libc::F_GET_SEALS as u32,
    libc::F_DUPFD_CLOEXEC as u32,
    libc::F_GETFD as u32,
    libc::F_GETFL as u32,
    libc::F_SETFL as u32,
    libc::F_SETPIPE_SZ as u32,
];

const RESTRICTED: &[(libc::c_long, Rule)] = &[
    (libc::SYS_socket, only(0, &[libc::AF_INET as u32, libc::AF_INET6 as u32])),
    (libc::SYS_ioctl, only(1, &[libc::FIONBIO as u32])),
    (libc::SYS_fcntl, only(1, &FCNTL_COMMANDS)),
    (libc::SYS_prctl, only(0, &[libc::PR_SET_NAME as u32])),
    // Process 0 is the caller.
    (libc::SYS_prlimit64, only(0, &[0])),
    (libc::SYS_mmap, NOT_EXECUTABLE),
    (libc::SYS_mprotect, NOT_EXECUTABLE),
    (libc::SYS_clone, THREADS_ONLY),
];

const fn only(argument: u32, values: &'static [u32]) -> Rule {
    Rule::IfOneOf { argument, values, then: Allow, otherwise: Errno(libc::EPERM) }
}

/// `dir` is a login writer's.
pub fn confine(dir: Option<&Path>) -> Result<()> {
    let step = "cannot confine the daemon";
    rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })
        .context(step)?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).context(step)?;
    rustix::thread::set_no_new_privs(true).context(step)?;
    drop_capabilities().context(step)?;
    apply_landlock(dir).map_err(|error| Error::new(format!("{step} with Landlock: {error}")))?;
    apply_seccomp(dir.is_some()).context("cannot confine the daemon with seccomp")
}

/// Root's daemon could otherwise make raw sockets. It keeps the right to a callback port below 1024.
fn drop_capabilities() -> rustix::io::Result<()> {
    let mut sets = rustix::thread::capabilities(None)?;
    for set in [&mut sets.effective, &mut sets.permitted, &mut sets.inheritable] {
        *set &= CapabilitySet::NET_BIND_SERVICE;
    }
    rustix::thread::set_capabilities(None, sets)
}

/// A ruleset without a rule denies every file. Where the kernel has no Landlock, seccomp alone does.
fn apply_landlock(dir: Option<&Path>) -> Result<(), Box<dyn std::error::Error>> {
    let Some(version) = landlock_version() else { return Ok(()) };
    let abi = ABI::from(version as i32);
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(abi))?;
    if landlock_has_scopes() {
        ruleset = ruleset.scope(Scope::from_all(abi))?;
    }
    let mut ruleset = ruleset.create()?;
    if let Some(dir) = dir {
        let access = AccessFs::ReadFile
            | AccessFs::WriteFile
            | AccessFs::Truncate
            | AccessFs::MakeReg
            | AccessFs::RemoveFile;
        ruleset = ruleset
            .add_rule(PathBeneath::new(PathFd::new(dir)?, access & AccessFs::from_all(abi)))?;
    }
    Ok(ruleset.restrict_self().map(drop)?)
}

fn apply_seccomp(is_writer: bool) -> std::io::Result<()> {
    let allowed = ALLOWED.iter().chain(if is_writer { FOR_FILES } else { &[] });
    let allowed = allowed.map(|call| (*call as u32, Rule::Always(Allow)));
    let restricted = RESTRICTED.iter().filter(|(call, _)| !is_writer || *call != libc::SYS_socket);
    let restricted = restricted.map(|(call, rule)| (*call as u32, *rule));
    // On this error, the C library and Rust's fall back from a newer call to an older one.
    let default = Errno(libc::ENOSYS);
    Filter { native: allowed.chain(restricted).collect(), compat: Vec::new(), default }.install()
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;
    use std::os::unix::net::UnixDatagram;

    use super::*;

    /// Landlock and seccomp each bind only the thread that sets them up.
    fn in_thread<T: Send>(confine: impl FnOnce() + Send, attempt: impl FnOnce() -> T + Send) -> T {
        let confined = || {
            rustix::thread::set_no_new_privs(true).unwrap();
            confine();
            attempt()
        };
        std::thread::scope(|scope| scope.spawn(confined).join().unwrap())
    }

    #[test]
    fn seccomp_leaves_internet_sockets_and_threads_and_no_more() {
        let attempts = || {
            [
                UdpSocket::bind("127.0.0.1:0").is_ok(),
                std::thread::Builder::new().spawn(|| ()).is_ok_and(|thread| thread.join().is_ok()),
                UnixDatagram::unbound().is_ok(),
                std::fs::File::open("/dev/null").is_ok(),
                rustix::fs::stat("/").is_ok(),
                std::process::Command::new("true").status().is_ok(),
                rustix::process::test_kill_process(rustix::process::getpid()).is_ok(),
                rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable).is_ok(),
            ]
        };
        assert_eq!(in_thread(|| (), attempts), [true; 8]);
        let confined = in_thread(|| apply_seccomp(false).unwrap(), attempts);
        assert_eq!(confined, [true, true, false, false, false, false, false, false]);
        let writer = in_thread(|| apply_seccomp(true).unwrap(), attempts);
        assert_eq!(writer, [false, true, false, true, false, false, false, false]);
    }

    #[test]
    fn landlock_leaves_no_file_where_the_kernel_has_it() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("file");
        let attempts = || [std::fs::write(&file, "").is_ok(), std::fs::read(&file).is_ok()];
        assert_eq!(in_thread(|| (), attempts), [true; 2]);
        let confined = in_thread(|| apply_landlock(None).unwrap(), attempts);
        assert_eq!(confined, [landlock_version().is_none(); 2]);

        let other = tempfile::tempdir().unwrap();
        let as_writer_of = |dir: &Path| in_thread(|| apply_landlock(Some(dir)).unwrap(), attempts);
        assert_eq!(as_writer_of(dir.path()), [true; 2]);
        assert_eq!(as_writer_of(other.path()), [landlock_version().is_none(); 2]);
    }
}
