//! What each runtime supports. Other code asks this table, and does not test for a runtime by name.

use crate::manifest::Runtime;

/// How appbox tells a runtime what to build. Each has a module in `sandbox/backend`.
#[derive(Clone, Copy, PartialEq)]
pub enum Interface {
    /// appbox builds the box itself.
    Native,
    /// bubblewrap's command line.
    Bubblewrap,
    /// An OCI bundle, and these arguments for the runtime's program.
    Oci(&'static [&'static str]),
}

pub struct Support {
    /// Its name in a sentence.
    pub title: &'static str,
    pub interface: Interface,
    /// Its program, and the package that has that.
    pub program: Option<(&'static str, &'static str)>,
    /// The app's system calls go straight to the host's kernel.
    pub host_kernel: bool,
    pub landlock: bool,
    pub openat2: bool,
    /// The app can build sandboxes of its own.
    pub nesting: bool,
    /// Shared memory and devices pass between the box and the host, as Wayland, audio and GPUs need.
    pub desktop_sockets: bool,
    /// The host's kernel says which program in the box has connected to a socket.
    pub peer_credentials: bool,
    /// Init can make a terminal. Otherwise the runtime makes one, and only when the box starts.
    pub init_makes_terminals: bool,
    /// A standard stream that is a file shares its offset with the shell that opened it.
    pub file_streams: bool,
    /// The box has the plan's `/dev` and the host's kind of `/proc`, not the runtime's own.
    pub host_dev_and_proc: bool,
    /// `statvfs` tells whether a mount is read-only.
    pub mount_flags: bool,
    /// A library for init to preload into the app, if it finds that the runtime is too old.
    pub compat_library: Option<&'static [u8]>,
    /// What `explain` warns of.
    pub caveat: Option<&'static str>,
}

const NATIVE: Support = Support {
    title: "the native runtime",
    interface: Interface::Native,
    program: None,
    host_kernel: true,
    landlock: true,
    openat2: true,
    nesting: true,
    desktop_sockets: true,
    peer_credentials: true,
    init_makes_terminals: true,
    file_streams: true,
    host_dev_and_proc: true,
    mount_flags: true,
    compat_library: None,
    caveat: None,
};

const BUBBLEWRAP: Support = Support {
    title: "bubblewrap",
    interface: Interface::Bubblewrap,
    program: Some(("bwrap", "bubblewrap")),
    ..NATIVE
};

const RUNC: Support = Support {
    title: "runc",
    interface: Interface::Oci(&["--rootless=true", "run", "--no-new-keyring"]),
    program: Some(("runc", "runc")),
    ..NATIVE
};

const GVISOR: Support = Support {
    title: "gVisor",
    // Its "host" network is the box's own namespace. The host and other boxes go on changing the files.
    interface: Interface::Oci(&[
        "--network=host",
        "--ignore-cgroups",
        "--file-access=shared",
        "--overlay2=none",
        "--host-uds=all",
        "--host-fifo=open",
        "run",
    ]),
    program: Some(("runsc", "runsc")),
    host_kernel: false,
    landlock: false,
    openat2: false,
    nesting: false,
    desktop_sockets: false,
    peer_credentials: false,
    init_makes_terminals: false,
    file_streams: false,
    host_dev_and_proc: false,
    mount_flags: false,
    compat_library: Some(include_bytes!(concat!(env!("OUT_DIR"), "/libold_gvisor.so"))),
    caveat: Some("no size limit on gVisor's /dev, and its file locks hold only within one box"),
};

impl Runtime {
    pub fn support(self) -> &'static Support {
        match self {
            Self::Native => &NATIVE,
            Self::Bwrap => &BUBBLEWRAP,
            Self::Runc => &RUNC,
            Self::Gvisor => &GVISOR,
        }
    }
}
