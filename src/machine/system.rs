//! The system directories, and who the user is.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::resolve::{Symlink, resolve_existing};
use crate::error::{Context, Result};
use crate::text::list_entries;

/// Read-only in every box, where they exist. `/usr` comes first, since others may be symlinks into it.
const SYSTEM_DIRECTORIES: &[&str] = &[
    "/usr",
    "/etc",
    "/opt",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix/store",
    "/gnu/store",
    "/sys/devices/system/cpu",
];

const PACKAGE_DATA: &str = include_str!("../../share/system-data.txt");

/// What only root may read. A box that root starts has root's uid, and so could.
const ROOT_SECRETS: &[&str] = &[
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/security/opasswd",
    "/etc/krb5.keytab",
    "/etc/ssh/ssh_host_rsa_key",
    "/etc/ssh/ssh_host_ecdsa_key",
    "/etc/ssh/ssh_host_ed25519_key",
    "/etc/ssl/private",
    "/etc/pki/tls/private",
    "/etc/letsencrypt",
    "/etc/wireguard",
    "/etc/NetworkManager/system-connections",
];

/// The files in `/etc` that a box gets its own version of.
pub const GENERATED_ETC: [&str; 5] = ["passwd", "group", "hosts", "resolv.conf", "nsswitch.conf"];

#[derive(Clone)]
pub struct System {
    pub directories: Vec<PathBuf>,
    pub symlinks: Vec<Symlink>,
    pub secrets: Vec<PathBuf>,
    /// The entries of `/etc`, if it lacks a file to mount a generated one on.
    pub etc_entries: Option<Vec<PathBuf>>,
    pub memory: u64,
}

impl System {
    /// A launch asks twice, and must get the same answer.
    pub fn survey() -> Result<Self> {
        static SURVEYED: LazyLock<Result<System>> = LazyLock::new(System::look);
        SURVEYED.clone()
    }

    fn look() -> Result<Self> {
        let info = rustix::system::sysinfo();
        let mut system = Self {
            directories: Vec::new(),
            symlinks: Vec::new(),
            secrets: Vec::new(),
            etc_entries: None,
            memory: info.totalram as u64 * u64::from(info.mem_unit),
        };
        let wanted = SYSTEM_DIRECTORIES.iter().copied().chain(list_entries(PACKAGE_DATA));
        for resolved in wanted.filter_map(|dir| resolve_existing(dir.as_ref())) {
            system.symlinks.extend(resolved.symlinks);
            if !system.contains(&resolved.real) {
                system.directories.push(resolved.real);
            }
        }
        if rustix::process::geteuid().is_root() {
            let secrets = ROOT_SECRETS.iter().filter_map(|path| resolve_existing(path.as_ref()));
            system.secrets = secrets.map(|resolved| resolved.real).collect();
        }
        let etc = Path::new("/etc");
        if GENERATED_ETC.iter().any(|name| etc.join(name).symlink_metadata().is_err()) {
            let entries = std::fs::read_dir(etc).context("cannot list /etc")?;
            let own = entries
                .flatten()
                .map(|entry| entry.path())
                .filter(|path| !GENERATED_ETC.iter().any(|name| path.ends_with(name)));
            let (symlinks, entries): (Vec<PathBuf>, _) = own.partition(|path| path.is_symlink());
            system.symlinks.extend(
                symlinks
                    .into_iter()
                    .filter_map(|path| Some(Symlink { target: path.read_link().ok()?, path })),
            );
            system.etc_entries = Some(entries);
        }
        Ok(system)
    }

    pub fn contains(&self, real: &Path) -> bool {
        self.directories.iter().any(|dir| real.starts_with(dir))
    }
}

/// Whether a directory belongs to the machine, as opposed to holding somebody's work.
pub fn is_system_directory(real: &Path) -> bool {
    let parts: Vec<&str> = real.iter().skip(1).map(|part| part.to_str().unwrap_or("?")).collect();
    match parts[..] {
        ["usr", "src" | "home", _, ..] | ["usr", "local", "src", _, ..] => false,
        ["run", "media", _, _, ..] | ["dev", "shm", _, ..] => false,
        [] | ["home" | "media" | "mnt" | "opt" | "srv" | "tmp" | "var"] | ["var", _] => true,
        [top, ..] => {
            [
                "bin", "boot", "dev", "etc", "gnu", "nix", "proc", "run", "sbin", "sys", "usr",
                ".appbox",
            ]
            .contains(&top)
                || ["lib", "lib32", "lib64", "libx32"].contains(&top)
        }
    }
}

pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub name: String,
}

impl User {
    /// Containers often run under a uid that has no passwd entry.
    pub fn current() -> Self {
        let uid = nix::unistd::geteuid();
        let fits_passwd = |name: &String| !name.is_empty() && !name.contains([':', '\n']);
        let entry = nix::unistd::User::from_uid(uid).ok().flatten().map(|user| user.name);
        let name = entry.or_else(|| std::env::var("USER").ok()).filter(fits_passwd);
        Self {
            uid: uid.as_raw(),
            gid: nix::unistd::getegid().as_raw(),
            name: name.unwrap_or_else(|| "user".into()),
        }
    }
}
