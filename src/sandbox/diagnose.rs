//! Why a kernel refuses to make a box, and the narrowest cure.

use std::io;

use crate::error::{Error, ErrorKind, Result};

/// For `mount_setattr`.
const OLDEST_KERNEL: (u32, u32) = (5, 12);
const NAMESPACES: [&str; 7] = ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"];

pub fn check_kernel() -> Result<()> {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let mut numbers =
        release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    if numbers.next().zip(numbers.next()).is_some_and(|version| version < OLDEST_KERNEL) {
        let (major, minor) = OLDEST_KERNEL;
        return Err(Error::new(format!("Linux {release} is too old for a box"))
            .hint(format!("appbox needs {major}.{minor} or later")));
    }
    Ok(())
}

/// For a step that needs a user namespace, or the capabilities that come with it.
pub fn refused(step: &str, error: io::Error) -> Error {
    let read = |path: &str| std::fs::read_to_string(path).ok();
    let cause = error.raw_os_error().and_then(|errno| cause_and_cure(errno, &read));
    let error = Error::io(step, error);
    match cause {
        Some((cause, cure)) => Error::new(format!("{}: {cause}", error.message))
            .hint(cure)
            .kind(ErrorKind::NamespacesRefused),
        None => error,
    }
}

/// In the box's user namespace, from where the host's limits cannot be read.
pub fn network_refused(error: io::Error) -> Error {
    let (step, setting) = ("cannot create the box's network", "user.max_net_namespaces");
    match error.raw_os_error() {
        Some(libc::ENOSPC) => Error::new(format!("{step}: the limit {setting} is 0 or used up"))
            .hint(how_to_raise(setting))
            .kind(ErrorKind::NamespacesRefused),
        _ => refused(step, error),
    }
}

fn how_to_raise(setting: &str) -> String {
    format!("raise it: sudo sysctl {setting}=16384 (and keep that in /etc/sysctl.d/)")
}

fn cause_and_cure(errno: i32, read: &dyn Fn(&str) -> Option<String>) -> Option<(String, String)> {
    let setting_is = |name: &str, value: &str| {
        read(&format!("/proc/sys/{name}")).is_some_and(|text| text.trim() == value)
    };
    let is_filtered = || {
        read("/proc/self/status")
            .is_some_and(|status| status.lines().any(|line| line == "Seccomp:\t2"))
    };
    let (cause, cure) = match errno {
        libc::ENOSPC | libc::EUSERS => {
            let zero = NAMESPACES
                .iter()
                .find(|kind| setting_is(&format!("user/max_{kind}_namespaces"), "0"));
            let setting = format!("user.max_{}_namespaces", zero.unwrap_or(&"user"));
            let cause =
                format!("the limit {setting} is {}", if zero.is_some() { "0" } else { "used up" });
            return Some((cause, how_to_raise(&setting)));
        }
        libc::EINVAL => {
            ("this kernel was built without user namespaces", "use a kernel with CONFIG_USER_NS")
        }
        libc::ENOENT => ("/proc is not mounted", "mount it: sudo mount -t proc proc /proc"),
        libc::EPERM | libc::EACCES | libc::ENOSYS => {
            if read("/.appbox/empty-file").is_some() {
                ("this is already a box", "give the outer app `nested = true` under [sandbox]")
            } else if setting_is("kernel/apparmor_restrict_unprivileged_userns", "1") {
                (
                    "AppArmor lets only programs with a profile use user namespaces",
                    "`appbox doctor` prints the command that installs a profile for appbox",
                )
            } else if setting_is("kernel/unprivileged_userns_clone", "0") {
                (
                    "kernel.unprivileged_userns_clone is 0",
                    "sudo sysctl kernel.unprivileged_userns_clone=1 (and keep that in /etc/sysctl.d/)",
                )
            } else if is_filtered() {
                (
                    "a seccomp filter, probably a container's, forbids user namespaces",
                    "give the container a seccomp profile that allows clone, mount and pivot_root, \
                     or else start it with `--security-opt seccomp=unconfined`",
                )
            } else {
                (
                    "user namespaces are refused here, as they are in a chroot or under a security module",
                    "run appbox outside the chroot, or allow it user namespaces in that module's policy",
                )
            }
        }
        _ => return None,
    };
    Some((cause.into(), cure.into()))
}

/// The kernel gives out a new `/proc` only where the old one is wholly in view.
pub fn proc_refused(step: &str, error: io::Error) -> Error {
    if error.raw_os_error() != Some(libc::EPERM) {
        return Error::io(step, error);
    }
    Error::new(format!("{step}: parts of /proc are masked, as a container does"))
        .hint("start the container with `--security-opt systempaths=unconfined` (podman: `--security-opt unmask=/proc/*`)")
}

pub fn root_refused(error: io::Error) -> Error {
    let is_initramfs = error.raw_os_error() == Some(libc::EINVAL);
    let error = Error::io("cannot move into the box's root", error);
    if is_initramfs {
        error.hint("appbox cannot run straight from an initramfs; use switch_root first")
    } else {
        error
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The causes that need another distribution's kernel. The others have black-box tests.
    #[test]
    fn a_distributions_switch_is_named_with_its_own_cure() {
        let cure = |setting: &'static str, value: &'static str| {
            cause_and_cure(libc::EACCES, &|path| path.ends_with(setting).then(|| value.into()))
                .unwrap()
                .1
        };
        assert!(cure("apparmor_restrict_unprivileged_userns", "1\n").contains("appbox doctor"));
        assert!(!cure("apparmor_restrict_unprivileged_userns", "0\n").contains("appbox doctor"));
        assert!(cure("unprivileged_userns_clone", "0\n").contains("unprivileged_userns_clone=1"));
    }
}
