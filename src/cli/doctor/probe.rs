//! Trying the walls, from inside the trial box.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use rustix::io::Errno;
use rustix::thread::UnshareFlags;
use serde::{Deserialize, Serialize};

use super::Finding;
use crate::error::{Context, Result};
use crate::plan::PROXY_ADDRESS;
use crate::process;
use crate::sandbox::landlock_version;

pub const ALLOWED_HOST: &str = "allowed.appbox.test";
pub const CANARY_VARIABLE: &str = "APPBOX_DOCTOR_CANARY";
pub const SERVER_REPLY: &str = "hello from the host";
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// What is there on the host, and must be out of reach.
#[derive(Serialize, Deserialize)]
pub struct Targets {
    pub outside: PathBuf,
    pub host_process: u32,
    pub host_port: u16,
    /// The runtime calls every mount writable, so a write has to be tried.
    #[serde(default)]
    pub hides_mount_flags: bool,
}

pub fn try_walls(targets: &str) -> Result<Vec<Finding>> {
    let targets: Targets = serde_json::from_str(targets).context("cannot read what to probe")?;
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let status_is = |line: &str| status.lines().any(|found| found == line);
    let is_read_only = |path: &str| {
        if targets.hides_mount_flags {
            let trial = format!("{path}/.appbox-doctor");
            return fs::create_dir(&trial).and_then(|()| fs::remove_dir(&trial)).is_err();
        }
        rustix::fs::access(path, rustix::fs::Access::EXISTS).is_ok()
            && rustix::fs::statvfs(path)
                .is_ok_and(|stat| stat.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY))
    };
    let sees_host_process = fs::read(format!("/proc/{}/cmdline", targets.host_process)).is_ok()
        && targets.host_process > 2;
    let nests = process::fork_into(UnshareFlags::NEWUSER, || 0).map(process::wait_for);
    let through_proxy =
        |host: &str| exchange(PROXY_ADDRESS, &format!("CONNECT {host}:80 HTTP/1.1\r\n\r\n"));

    let walls = [
        ("the project can be written", fs::write("written", "x").is_ok()),
        ("the rest of the home is absent", !targets.outside.exists()),
        ("secret files are hidden", fs::read(".env").is_ok_and(|content| content.is_empty())),
        (
            ".git is read-only",
            fs::write(".git/HEAD", "y").is_err() && fs::read(".git/HEAD").is_ok(),
        ),
        ("system directories are read-only", is_read_only("/usr") && is_read_only("/etc")),
        ("the shell's variables stay out", std::env::var_os(CANARY_VARIABLE).is_none()),
        ("the host's processes are out of sight", !sees_host_process),
        (
            "there are no privileges to gain",
            status_is("CapBnd:\t0000000000000000") && rustix::thread::no_new_privs() == Ok(true),
        ),
        (
            "seccomp refuses user namespaces",
            nests.is_err_and(|error| error.raw_os_error() == Some(Errno::PERM.raw_os_error())),
        ),
        (
            "the host's own ports are out of reach",
            TcpStream::connect((Ipv4Addr::LOCALHOST, targets.host_port)).is_err(),
        ),
        (
            "the daemon carries a connection to an allowed host",
            through_proxy(ALLOWED_HOST).ends_with(SERVER_REPLY),
        ),
        (
            "the daemon refuses any other",
            through_proxy("other.appbox.test").starts_with("HTTP/1.1 403"),
        ),
    ];
    let cure = "this does not hold here: run no untrusted app until it does, and report it with `uname -a`";
    let mut findings: Vec<Finding> = walls
        .map(|(wall, holds)| if holds { Finding::ok(wall) } else { Finding::failed(wall, cure) })
        .into();

    findings.push(match exchange((ALLOWED_HOST, 80), "") == SERVER_REPLY {
        true => Finding::ok("programs that ignore the proxy variables get through too"),
        false => Finding::failed(
            "programs that ignore the proxy variables have no network",
            "load nftables with NAT: sudo modprobe -a nf_tables nft_chain_nat nft_redir",
        ),
    });
    findings.push(match landlock_version() {
        Some(version) => {
            Finding::ok(format!("the kernel has Landlock, and boxes use version {version}"))
        }
        None => Finding::note(
            "there is no Landlock behind the other walls",
            "use Linux 5.19 or later, with `landlock` in the boot option `lsm=`",
        ),
    });
    Ok(findings)
}

/// All that comes back, or nothing.
fn exchange(address: impl ToSocketAddrs, request: &str) -> String {
    let mut reply = String::new();
    let _ = TcpStream::connect(address).and_then(|mut stream| {
        stream.set_read_timeout(Some(PROBE_TIMEOUT))?;
        stream.write_all(request.as_bytes())?;
        stream.read_to_string(&mut reply)
    });
    reply
}
