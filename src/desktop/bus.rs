//! A box's session bus: xdg-dbus-proxy, running outside, which lets only some names through.

use std::ffi::OsString;
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use rustix::io::FdFlags;

use crate::error::{Context, Error, Result};
use crate::machine::Bus;
use crate::manifest::BusName;

use crate::process::{self, KillOnDrop};

/// Dropping it ends the filter.
pub struct BusFilter {
    _process: KillOnDrop,
    /// It says there that it is ready, and exits when that is closed.
    tie: PipeReader,
}

impl BusFilter {
    /// Its socket is made in `dir`, by descriptor, so the app cannot steer that elsewhere.
    pub fn start(bus: &Bus, names: &[BusName], dir: &OwnedFd, socket: &Path) -> Result<Self> {
        let step = "cannot start xdg-dbus-proxy";
        let (tie, ready) = io::pipe().context(step)?;
        let mut words: Vec<OsString> = vec![
            bus.filter.clone().into(),
            format!("--fd={}", ready.as_raw_fd()).into(),
            bus.address.clone(),
            socket.into(),
            "--filter".into(),
        ];
        words.extend(names.iter().flat_map(rules).map(Into::into));
        let run = || {
            rustix::process::setsid()?;
            process::release_streams(true)?;
            let kept = [ready.as_fd(), dir.as_fd()];
            process::close_inherited(&kept)?;
            kept.iter().try_for_each(|fd| rustix::io::fcntl_setfd(fd, FdFlags::empty()))?;
            process::become_program(&words, &[])
        };
        let pid = process::fork_tied(|| run().is_err().into()).context(step)?;
        drop(ready);
        let mut filter = Self { _process: KillOnDrop(pid), tie };
        filter.tie.read_exact(&mut [0]).map_err(|_| {
            Error::new("xdg-dbus-proxy exits as soon as it starts")
                .hint("check DBUS_SESSION_BUS_ADDRESS, or go without the bus: --talk '!NAME'")
        })?;
        Ok(filter)
    }
}

/// A name leads to all that its owner offers. The owner of notifications is often the desktop's
/// shell, which also runs scripts on request, so there only that one object is let through.
fn rules(name: &BusName) -> Vec<String> {
    match name.is_notifications() {
        true => ["call", "broadcast"]
            .map(|kind| format!("--{kind}={name}=*@/org/freedesktop/Notifications"))
            .to_vec(),
        false => vec![format!("--talk={name}")],
    }
}
