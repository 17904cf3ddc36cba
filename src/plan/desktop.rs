//! Where a box finds what it has of the desktop.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::{Access, Content, Inputs, generated};
use crate::machine::Wayland;

/// These are in the box's runtime directory.
pub const WAYLAND_SOCKET: &str = "wayland-0";
pub const BUS_SOCKET: &str = "bus";
const PULSE_SOCKET: &str = "pulse/native";
const PIPEWIRE_SOCKET: &str = "pipewire-0";
const AGENT_SOCKET: &str = "ssh-agent";

/// Below this are the files that a launcher has passed.
pub const FORWARDED_FILES: &str = "/run/appbox-files";
const GPU: &str = "the GPU";
const X_AUTHORITY: &str = "/.appbox/Xauthority";
const PULSE_CONFIG: &str = "/.appbox/pulse-client.conf";

/// They let a new window take the focus, once.
pub const ACTIVATION: [&str; 2] = ["XDG_ACTIVATION_TOKEN", "DESKTOP_STARTUP_ID"];
const APPEARANCE: [&str; 10] = [
    "XDG_CURRENT_DESKTOP",
    "XCURSOR_THEME",
    "XCURSOR_SIZE",
    "GTK_THEME",
    "GDK_SCALE",
    "GDK_DPI_SCALE",
    "QT_QPA_PLATFORMTHEME",
    "QT_STYLE_OVERRIDE",
    "QT_SCALE_FACTOR",
    "QT_SCREEN_SCALE_FACTORS",
];

#[derive(Default)]
pub struct Parts {
    pub mounts: Vec<(PathBuf, Content, &'static str)>,
    pub variables: Vec<(&'static str, OsString)>,
}

impl Parts {
    pub fn of(inputs: &Inputs<'_>) -> Self {
        let (facts, run) = (&inputs.facts.desktop, generated::runtime_directory(inputs.identity));
        let mut parts = Self::default();
        parts.display(inputs, &run);
        if let Some(socket) = &facts.pulse {
            parts.socket(socket, run.join(PULSE_SOCKET), "the sound server");
            parts.set("PULSE_SERVER", format!("unix:{}", run.join(PULSE_SOCKET).display()));
            // The server cannot see the box's /dev/shm.
            parts.file(PULSE_CONFIG, "autospawn = no\nenable-shm = no\n", false);
            parts.set("PULSE_CLIENTCONFIG", PULSE_CONFIG);
        }
        if let Some(socket) = &facts.pipewire {
            parts.socket(socket, run.join(PIPEWIRE_SOCKET), "the sound server");
        }
        if let Some(socket) = &facts.ssh_agent {
            parts.socket(socket, run.join(AGENT_SOCKET), "your ssh-agent");
            parts.set("SSH_AUTH_SOCK", run.join(AGENT_SOCKET));
        }
        for path in &facts.gpu.devices {
            parts.mounts.push((path.clone(), Content::Device, GPU));
        }
        for path in &facts.gpu.descriptions {
            let content = Content::Host { source: path.clone(), access: Access::System };
            parts.mounts.push((path.clone(), content, GPU));
        }
        if facts.bus.is_some() {
            let address = format!("unix:path={}", run.join(BUS_SOCKET).display());
            parts.set("DBUS_SESSION_BUS_ADDRESS", address);
        }
        if inputs.policy.desktop.open_urls {
            let appbox = inputs.facts.runtime.own_command_line();
            let script = format!("#!/bin/sh\nexec {appbox} open-link -- \"$@\"\n");
            let opener = Path::new(generated::WRAPPERS).join("xdg-open");
            parts.file(&opener, script.into_bytes(), true);
            parts.set("BROWSER", opener);
        }
        if inputs.has_clipboard_stand_ins() {
            parts.clipboard(inputs);
        }
        parts
    }

    fn clipboard(&mut self, inputs: &Inputs<'_>) {
        let appbox = inputs.facts.runtime.own_command_line();
        for tool in ["wl-paste", "xclip"] {
            let script = format!("#!/bin/sh\nexec {appbox} paste-image {tool} -- \"$@\"\n");
            self.file(Path::new(generated::WRAPPERS).join(tool), script, true);
        }
        // Some apps run neither tool unless this variable names its display.
        let is_set = |name: &str| {
            inputs.facts.variables.get(OsStr::new(name)).is_some_and(|it| !it.is_empty())
        };
        if is_set("WAYLAND_DISPLAY") {
            self.set("XDG_SESSION_TYPE", "wayland");
        } else if is_set("DISPLAY") {
            self.set("XDG_SESSION_TYPE", "x11");
        }
    }

    fn display(&mut self, inputs: &Inputs<'_>, run: &Path) {
        let facts = &inputs.facts.desktop;
        if let Some(display) = &facts.x11 {
            self.socket(&display.socket, display.path.clone(), "the X server");
            self.file(X_AUTHORITY, display.authority.clone(), false);
            self.set("DISPLAY", &display.name);
            self.set("XAUTHORITY", X_AUTHORITY);
            // The server cannot see the box's shared memory.
            self.set("QT_X11_NO_MITSHM", "1");
        }
        if let Some(wayland) = &facts.wayland {
            if let Wayland::Shared(socket) = wayland {
                self.socket(socket, run.join(WAYLAND_SOCKET), "the Wayland compositor");
            }
            self.set("WAYLAND_DISPLAY", WAYLAND_SOCKET);
        }
        if facts.wayland.is_some() || facts.x11.is_some() {
            self.set("XDG_SESSION_TYPE", if facts.wayland.is_some() { "wayland" } else { "x11" });
            for name in APPEARANCE.into_iter().chain(ACTIVATION) {
                let value = inputs.facts.variables.get(OsStr::new(name));
                self.variables.extend(value.map(|value| (name, value.clone())));
            }
        }
    }

    fn set(&mut self, name: &'static str, value: impl Into<OsString>) {
        self.variables.push((name, value.into()));
    }

    fn socket(&mut self, source: &Path, inside: PathBuf, why: &'static str) {
        let content = Content::Host { source: source.into(), access: Access::Read };
        self.mounts.push((inside, content, why));
    }

    fn file(&mut self, path: impl Into<PathBuf>, content: impl Into<Vec<u8>>, executable: bool) {
        let content = Content::File { content: content.into(), executable };
        self.mounts.push((path.into(), content, "generated"));
    }
}
