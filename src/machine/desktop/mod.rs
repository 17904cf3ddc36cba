//! Where the user's desktop has the things that `[desktop]` grants.

mod gpu;
mod wayland;
mod x11;

use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use self::gpu::Gpu;
pub use self::wayland::Compositor;
use self::x11::Display;
use super::Machine;
use super::grants::GrantedPath;
use crate::error::{Error, Result};
use crate::ipc::bytes;
use crate::manifest::Socket;
use crate::names::UserPath;
use crate::policy::{DesktopPolicy, Grant, Origin, Policy, Sourced, SummaryLine};
use crate::text::{list_entries, shown};

const APPEARANCE: &str = include_str!("../../../share/appearance.txt");

/// Its paths are real ones.
#[derive(Default)]
pub struct DesktopFacts {
    pub wayland: Option<Wayland>,
    pub x11: Option<Display>,
    pub pulse: Option<PathBuf>,
    pub pipewire: Option<PathBuf>,
    pub ssh_agent: Option<PathBuf>,
    pub gpu: Gpu,
    pub bus: Option<Bus>,
    /// In words, what is granted and not to be had.
    pub missing: Vec<Sourced<String>>,
    /// What is amiss besides, which the user should fix.
    pub trouble: Option<String>,
}

pub enum Wayland {
    /// The compositor's own socket goes into the box.
    Shared(PathBuf),
    /// The compositor there will serve a socket of the box's own.
    Confined(PathBuf),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Bus {
    #[serde(with = "bytes")]
    pub address: OsString,
    /// The path of xdg-dbus-proxy.
    #[serde(with = "bytes")]
    pub filter: PathBuf,
}

fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// `name` may be a whole path already.
fn in_runtime_directory(name: impl AsRef<Path>) -> PathBuf {
    PathBuf::from(variable("XDG_RUNTIME_DIR").unwrap_or_default()).join(name)
}

impl Machine {
    pub fn desktop_facts(&self, policy: &DesktopPolicy) -> Result<DesktopFacts> {
        let mut facts = DesktopFacts::default();
        for Sourced { value: socket, origin } in &policy.sockets {
            let within = |error: Error| error.within(format!("the socket `{socket}`"));
            let lack = self.find_socket(*socket, &mut facts).map_err(within)?;
            facts.missing.extend(lack.map(|why| origin.of(format!("no `{socket}`: {why}"))));
        }
        if let Some(address) = session_bus().filter(|_| !policy.talk.is_empty()) {
            match self.trusted_program("xdg-dbus-proxy") {
                Ok(filter) => facts.bus = Some(Bus { address, filter }),
                Err(error) => {
                    facts.trouble = Some(error.within("going without the session bus").to_string());
                }
            }
        }
        Ok(facts)
    }

    /// Returns why there is none, if so.
    fn find_socket(&self, socket: Socket, facts: &mut DesktopFacts) -> Result<Option<&str>> {
        let (is_found, why) = match socket {
            Socket::Wayland => {
                facts.wayland = self.wayland()?;
                (facts.wayland.is_some(), "WAYLAND_DISPLAY leads to no compositor")
            }
            Socket::X11 => {
                facts.x11 = self.x11_display()?;
                (facts.x11.is_some(), "DISPLAY names no socket in /tmp/.X11-unix")
            }
            Socket::Audio => {
                facts.pulse = self.socket_at(&pulse_socket())?;
                facts.pipewire = self.socket_at(&pipewire_socket())?;
                let is_found = facts.pulse.is_some() || facts.pipewire.is_some();
                (is_found, "neither PulseAudio nor PipeWire has a socket here")
            }
            Socket::Gpu => {
                facts.gpu = Gpu::find();
                (!facts.gpu.devices.is_empty(), "this machine has no device for one")
            }
            Socket::SshAgent => {
                facts.ssh_agent =
                    self.socket_at(variable("SSH_AUTH_SOCK").unwrap_or_default().as_ref())?;
                (facts.ssh_agent.is_some(), "SSH_AUTH_SOCK names no socket")
            }
        };
        Ok((!is_found).then_some(why))
    }

    /// Its real path, if there is a socket.
    fn socket_at(&self, path: &Path) -> Result<Option<PathBuf>> {
        if !(path.is_absolute() && path.metadata().is_ok_and(|meta| meta.file_type().is_socket())) {
            return Ok(None);
        }
        let real = self.resolve_trusted(path)?.real;
        if self.own.is_private(&real) {
            return Err(Error::new(format!("{} is one of appbox's own files", shown(path))));
        }
        Ok(Some(real))
    }

    fn wayland(&self) -> Result<Option<Wayland>> {
        let name = variable("WAYLAND_DISPLAY").unwrap_or("wayland-0".into());
        let Some(socket) = self.socket_at(&in_runtime_directory(name))? else { return Ok(None) };
        Ok(Compositor::connect(&socket)?.map(|compositor| match compositor.can_confine() {
            true => Wayland::Confined(socket),
            false => Wayland::Shared(socket),
        }))
    }

    /// The user's fonts and themes, as far as a grant could name them.
    pub fn appearance(&self) -> impl Iterator<Item = GrantedPath> {
        let grant = |line: &str| {
            let path: UserPath = line.parse().ok()?;
            let grant =
                self.check_grant(&Origin::Display.of(Grant { path, writable: false })).ok()?;
            let is_too_wide = self.home.real.starts_with(&grant.resolved.real);
            (grant.resolved.exists && !is_too_wide).then_some(grant)
        };
        list_entries(APPEARANCE).filter_map(grant)
    }

    /// What `policy` comes to on this desktop.
    pub fn permissions(&self, policy: &Policy) -> Vec<SummaryLine> {
        policy.permissions(
            policy.desktop.grants(Socket::Wayland)
                && matches!(self.wayland(), Ok(Some(Wayland::Confined(_)))),
        )
    }
}

/// `PULSE_SERVER` lists addresses, each perhaps after the `{id}` of a machine.
fn pulse_socket() -> PathBuf {
    let Some(servers) = variable("PULSE_SERVER") else {
        let own = variable("PULSE_RUNTIME_PATH").map_or(in_runtime_directory("pulse"), Into::into);
        return own.join("native");
    };
    let servers = servers.to_string_lossy();
    let addresses = servers.split_whitespace().filter_map(|server| server.rsplit('}').next());
    let mut paths = addresses.map(|address| address.trim_start_matches("unix:"));
    paths.find(|path| path.starts_with('/')).unwrap_or_default().into()
}

fn pipewire_socket() -> PathBuf {
    let name = variable("PIPEWIRE_REMOTE").unwrap_or("pipewire-0".into());
    match variable("PIPEWIRE_RUNTIME_DIR") {
        Some(dir) => Path::new(&dir).join(name),
        None => in_runtime_directory(name),
    }
}

fn session_bus() -> Option<OsString> {
    variable("DBUS_SESSION_BUS_ADDRESS").or_else(|| {
        let socket =
            Some(in_runtime_directory("bus")).filter(|path| path.is_absolute() && path.exists())?;
        let escaped = crate::text::percent_encoded(socket.as_os_str().as_encoded_bytes());
        Some(format!("unix:path={escaped}").into())
    })
}
