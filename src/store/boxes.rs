//! The boxes that are running.
//!
//! Each supervisor keeps a file in `boxes/` of the runtime directory, with a socket beside it. Its
//! lock on the file says that it lives, and the kernel tells any reader whose lock that is.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rustix::fs::FlockOperation;
use rustix::net::SocketAddrUnix;
use rustix::process::{Flock, FlockType, Pid, PidfdFlags};
use serde::{Deserialize, Serialize};

use crate::dirs::{Dirs, open_private};
use crate::error::{Context, Error, Result};
use crate::ipc::channel::Channel;
use crate::names::AppName;
use crate::tree;

const BOXES: &str = "boxes";

/// Later versions of appbox read it too, so it may only ever be added to.
#[derive(Serialize, Deserialize)]
pub struct Listing {
    pub app: AppName,
    pub started: Timestamp,
    pub project: Option<String>,
    pub command: Vec<String>,
    #[serde(default)]
    pub joining: Option<Joining>,
    /// A box of the first release does not.
    #[serde(default)]
    pub lists_mount_points: bool,
    /// The project whose own overrides it has, by its main work tree.
    #[serde(default)]
    pub here: Option<String>,
    /// The name by which `--worktree` knows its project.
    #[serde(default)]
    pub worktree: Option<String>,
}

/// By which a graphical app's next launch knows this box. Both are hashes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Joining {
    /// The project, the display and the flags.
    pub circumstances: u64,
    pub settings: u64,
}

/// What a supervisor can be asked. The same goes for this.
#[derive(Serialize, Deserialize)]
pub enum Call {
    /// With a channel, on which the box's init is to take one more command.
    Enter,
    /// The same, and the box stays until that command has ended.
    Join,
    /// With a channel, on which to send what it takes to give the box a file.
    #[serde(rename = "Lend")]
    ForwardFiles,
    End,
    /// With a channel on which a change to its settings waits. The reply is what the user should know.
    Change,
    /// With a channel, on which to send what the box wants of the user.
    Requests,
}

/// A supervisor's own entry, which goes when this is dropped.
pub struct Registered {
    dir: OwnedFd,
    name: String,
    calls: Channel,
    file: File,
}

pub struct Turn(File);

impl Drop for Turn {
    /// A child may still have the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

pub struct RunningBox {
    /// The supervisor's, and the box's id. `None` if it is outside our pid namespace.
    pub pid: Option<Pid>,
    pub listing: Listing,
    file: File,
    socket: (OwnedFd, PathBuf),
}

impl Registered {
    pub fn new(dirs: &Dirs, listing: &Listing) -> Result<Self> {
        let runtime = dirs.open_runtime()?;
        let register = || {
            let path = tree::path_of(&runtime).join(BOXES);
            let dir = File::open(&path).or_else(|_| {
                let _ = std::fs::create_dir(&path);
                File::open(&path)
            })?;
            let name = format!("{}-{}", std::process::id(), listing.started.as_microsecond());
            let path = tree::path_of(&dir).join(&name);
            let file = create_locked(&path)?;
            let calls = UnixDatagram::unbound()?;
            calls.set_nonblocking(true)?;
            let entry = Self { dir: dir.into(), name, calls: OwnedFd::from(calls).into(), file };
            rustix::net::bind(&entry.calls, &SocketAddrUnix::new(path.with_extension("calls"))?)?;
            (&entry.file).write_all(&serde_json::to_vec(listing)?)?;
            Ok::<_, io::Error>(entry)
        };
        register().context("cannot list the box among those that are running")
    }

    pub fn next_call(&self) -> Option<(Call, Vec<OwnedFd>)> {
        self.calls.receive().ok().flatten()
    }
}

/// Readable when there is a call.
impl AsFd for Registered {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.calls.as_fd()
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        remove_entry(&tree::path_of(&self.dir).join(&self.name));
    }
}

/// Until it is locked, it may be cleared away as a killed supervisor's.
fn create_locked(path: &Path) -> io::Result<File> {
    loop {
        let file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        rustix::fs::fcntl_lock(&file, FlockOperation::LockExclusive)?;
        if file.metadata()?.nlink() > 0 {
            return Ok(file);
        }
    }
}

fn remove_entry(path: &Path) {
    let _ = std::fs::remove_file(path.with_extension("calls"));
    let _ = std::fs::remove_file(path);
}

fn lock_on(file: &File) -> io::Result<Option<Flock>> {
    Ok(rustix::process::fcntl_getlk(file, &FlockType::ReadLock.into())?)
}

impl RunningBox {
    /// Oldest first, from whichever shell they were started. Clears away what killed ones left.
    pub fn all(dirs: &Dirs) -> Vec<Self> {
        let mut all = Vec::new();
        for runtime in dirs.runtime_directories().iter().filter_map(|dir| open_private(dir).ok()) {
            let entries = std::fs::read_dir(tree::path_of(&runtime).join(BOXES));
            let names = entries
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| Path::new(BOXES).join(entry.file_name()));
            all.extend(
                names
                    .filter(|name| name.extension().is_none())
                    .filter_map(|name| Self::read(&runtime, &name)),
            );
        }
        all.sort_by_key(|running| running.listing.started);
        all.dedup_by_key(|running| (running.listing.started, running.pid));
        all
    }

    /// Makes launches of a graphical app take turns, so that the second finds the first listed.
    pub fn take_turn(dirs: &Dirs, app: &AppName) -> Result<Turn> {
        let runtime = dirs.open_runtime()?;
        let file = File::create(tree::path_of(&runtime).join(format!("{app}.turn")));
        file.and_then(|file| file.lock().map(|()| Turn(file)))
            .context("cannot look for a box to join")
    }

    pub fn any_of(dirs: &Dirs, app: &AppName) -> bool {
        Self::all(dirs).iter().any(|running| running.listing.app == *app)
    }

    pub fn refuse_any_of(dirs: &Dirs, app: &AppName) -> Result<()> {
        if Self::any_of(dirs, app) {
            return Err(Error::new(format!("{app} is running"))
                .hint(format!("quit it, or: appbox kill {app}")));
        }
        Ok(())
    }

    fn read(runtime: &OwnedFd, name: &Path) -> Option<Self> {
        let path = tree::path_of(runtime).join(name);
        let file = File::open(&path).ok()?;
        if rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockShared).is_ok() {
            // If another reader has removed it, the name may be a supervisor's second try.
            file.metadata().ok().filter(|meta| meta.nlink() > 0)?;
            remove_entry(&path);
            return None;
        }
        let listing = serde_json::from_reader(io::BufReader::new(&file)).ok()?;
        let lock = lock_on(&file).ok()??;
        let socket = (runtime.try_clone().ok()?, name.with_extension("calls"));
        Some(Self { pid: lock.pid, listing, file, socket })
    }

    pub fn is_running(&self) -> bool {
        lock_on(&self.file).is_ok_and(|lock| lock.is_some())
    }

    /// Ours, if it is in this box's project.
    pub fn current_directory(&self) -> Option<PathBuf> {
        let project = self.listing.project.as_ref()?;
        std::env::current_dir().ok().filter(|dir| dir.starts_with(project))
    }

    /// By Ctrl-Z, as a rule.
    pub fn is_suspended(&self) -> bool {
        self.pid
            .and_then(|pid| crate::process::state_of(pid.as_raw_pid()))
            .is_some_and(|(state, _)| state == 'T')
    }

    /// A descriptor for the supervisor, and for no process that has its id later.
    pub fn supervisor(&self) -> Option<OwnedFd> {
        rustix::process::pidfd_open(self.pid?, PidfdFlags::empty())
            .ok()
            .filter(|_| self.is_running())
    }

    pub fn call(&self, call: &Call, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        let socket = UnixDatagram::unbound()?;
        socket.set_nonblocking(true)?;
        socket.connect(tree::path_of(&self.socket.0).join(&self.socket.1))?;
        Channel::from(OwnedFd::from(socket)).send_with(call, fds)
    }
}
