//! The daemon's socket: finding it, and starting a daemon behind it.
//!
//! Whoever binds the socket or removes it holds a lock on its directory. So of any number of
//! simultaneous launches one starts a daemon, and the others connect to that.

use std::ffi::CString;
use std::os::fd::BorrowedFd;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{FlockOperation, Mode, OFlags};
use rustix::io::Errno;
use rustix::net::SocketAddrUnix;
use rustix::net::sockopt::{Timeout, set_socket_timeout};

use super::protocol::VERSION;
use crate::dirs::{Dirs, open_private};
use crate::error::{Context, Result};
use crate::ipc::channel::{self, Channel};
use crate::sys::signals;
use crate::{process, tree};

const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
/// All that a daemon gets of its starter's environment: enough to find this directory again.
const KEPT_VARIABLES: [&str; 3] = ["HOME", "XDG_RUNTIME_DIR", "XDG_STATE_HOME"];

pub struct SocketDir(OwnedFd);

pub enum Listening {
    Ours(OwnedFd),
    Taken(Channel),
}

impl SocketDir {
    pub fn open(dirs: &Dirs) -> Result<Self> {
        dirs.open_runtime().map(Self)
    }

    /// Through the descriptor, since a socket's path can be only 107 bytes long.
    fn path(&self) -> PathBuf {
        tree::path_of(&self.0).join(format!("daemon-{VERSION}.sock"))
    }

    pub fn connect_or_start(&self) -> Result<Channel> {
        loop {
            if let Some(channel) = connect(&self.path())? {
                return Ok(channel);
            }
            match self.connect_or_listen()? {
                Listening::Taken(channel) => return Ok(channel),
                Listening::Ours(listener) => {
                    // Queued before the daemon exists, so that if it fails to start we hear of it.
                    let channel = connect(&self.path())?;
                    start_daemon(&listener).context("cannot start the daemon")?;
                    if let Some(channel) = channel {
                        return Ok(channel);
                    }
                }
            }
        }
    }

    pub fn connect_or_listen(&self) -> Result<Listening> {
        let _lock = self.lock()?;
        if let Some(channel) = connect(&self.path())? {
            return Ok(Listening::Taken(channel));
        }
        tree::remove_if_present(&self.path())?;
        let listener = channel::listen(&self.path(), 1024);
        listener.map(Listening::Ours).context("cannot create the daemon's socket")
    }

    /// Leaves it if another daemon has taken its place.
    pub fn remove_dead_socket(&self) -> Result<()> {
        let _lock = self.lock()?;
        if connect(&self.path())?.is_none() {
            tree::remove_if_present(&self.path())?;
        }
        Ok(())
    }

    fn lock(&self) -> Result<OwnedFd> {
        let lock = tree::open_below(&self.0, ".".as_ref(), OFlags::DIRECTORY).and_then(|dir| {
            rustix::io::retry_on_intr(|| rustix::fs::flock(&dir, FlockOperation::LockExclusive))
                .map(|()| dir)
        });
        lock.context("cannot lock the daemon's directory")
    }
}

impl AsFd for SocketDir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A connection to each daemon that the user has running, of whatever version, from whatever shell.
pub fn connect_to_all(dirs: &Dirs) -> Result<Vec<(Option<u32>, Channel)>> {
    let mut channels = Vec::new();
    for dir in dirs.runtime_directories().iter().filter_map(|dir| open_private(dir).ok()) {
        let entries =
            std::fs::read_dir(tree::path_of(&dir)).context("cannot list the daemon's directory")?;
        for socket in entries
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| path.extension().is_some_and(|ext| ext == "sock"))
        {
            let name = socket.file_stem().and_then(|name| name.to_str());
            let version = name.and_then(|name| name.strip_prefix("daemon-")?.parse().ok());
            channels.extend(connect(&socket)?.map(|daemon| (version, daemon)));
        }
    }
    Ok(channels)
}

/// `None` if nothing listens there.
fn connect(path: &Path) -> Result<Option<Channel>> {
    let attempt = || {
        let socket = channel::packet_socket()?;
        set_socket_timeout(&socket, Timeout::Send, Some(REPLY_TIMEOUT))?;
        set_socket_timeout(&socket, Timeout::Recv, Some(REPLY_TIMEOUT))?;
        rustix::net::connect(&socket, &SocketAddrUnix::new(path)?).map(|()| socket)
    };
    match rustix::io::retry_on_intr(attempt) {
        Err(Errno::NOENT | Errno::CONNREFUSED) => Ok(None),
        connected => {
            connected.map(|socket| Some(socket.into())).context("cannot connect to the daemon")
        }
    }
}

/// Starts this very program, even if it has since been upgraded, with the listener as its input
/// and nothing else of ours: no session, directory, descriptor or secret.
fn start_daemon(listener: &OwnedFd) -> std::io::Result<()> {
    let become_daemon = || -> std::io::Result<()> {
        let null = rustix::fs::open("/dev/null", OFlags::RDWR, Mode::empty())?;
        rustix::stdio::dup2_stdin(listener.as_fd())?;
        rustix::stdio::dup2_stdout(&null)?;
        rustix::stdio::dup2_stderr(&null)?;
        std::mem::forget(null);
        process::close_inherited(&[])?;
        rustix::process::chdir("/")?;
        signals::reset_for_exec();
        let variable = |name: &str| {
            CString::new(
                [name.as_bytes(), b"=", std::env::var_os(name)?.as_encoded_bytes()].concat(),
            )
            .ok()
        };
        let environment: Vec<CString> = KEPT_VARIABLES.into_iter().filter_map(variable).collect();
        let Err(error) = nix::unistd::execve(
            c"/proc/self/exe",
            &[c"appbox", c"daemon", c"run", c"--on-demand"],
            &environment,
        );
        Err(error.into())
    };
    process::detach(|| become_daemon().is_err().into())
}
