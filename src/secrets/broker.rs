//! Releasing a secret to the programs that its manifest names.
//!
//! The broker is a child of the supervisor, outside the box. It sends each asker a random line, and
//! wants it back with the request. A process id alone would prove nothing: a process can connect,
//! leave the socket with a child, and only then become an allowed program. So the broker takes hold
//! of the asker's memory image first, and grants only if the answer comes from that process, and
//! the image is still the same.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ring::rand::SecureRandom;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, sockopt};
use rustix::process::{Pid, Signal};

use super::{Unlocked, Vault};
use crate::error::{Context, Error, Result};
use crate::names::EnvName;
use crate::plan::BROKER_SOCKET;
use crate::process::{self, KillOnDrop};
use crate::text::shown;
use crate::tree;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_REQUEST_BYTES: usize = 512;
/// With any of these, an allowed program runs the asker's own code.
const LOADER_VARIABLES: [&[u8]; 3] = [b"LD_PRELOAD=", b"LD_AUDIT=", b"LD_LIBRARY_PATH="];

/// Device and inode.
type FileId = (u64, u64);

fn id_of(path: impl AsRef<Path>) -> io::Result<FileId> {
    std::fs::metadata(path).map(|meta| (meta.dev(), meta.ino()))
}

/// Dropping it ends the broker.
pub struct Broker {
    _process: KillOnDrop,
}

struct Rules<'a> {
    secrets: Vec<Unlocked>,
    /// The real path of each program that a secret is for.
    programs: &'a [(EnvName, PathBuf)],
    /// appbox's own program, which asks on behalf of the program that it is about to become.
    appbox: FileId,
    mounts: FileId,
}

/// Is told the secret's name, and the program that got it or why none did.
pub type Witness<'a> = &'a dyn Fn(&str, Result<&Path, String>);

impl Broker {
    /// Before the app starts, so that the socket's place in `root` is not yet the app's to change.
    pub fn start(
        vault: &Vault,
        programs: &[(EnvName, PathBuf)],
        socket: &Path,
        mounts: &OwnedFd,
        witness: Witness<'_>,
    ) -> Result<Self> {
        let step = "cannot offer secrets to the box's programs";
        let listener = UnixListener::bind(socket).context(step)?;
        sockopt::set_socket_passcred(&listener, true).context(step)?;
        let (appbox, mounts) =
            (id_of("/proc/self/exe").context(step)?, id_of(tree::path_of(mounts)).context(step)?);
        let supervisor = rustix::process::getpid();
        let serve = || -> io::Result<()> {
            rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
            rustix::process::setsid()?;
            let rules = Rules { secrets: vault.for_programs.read()?, programs, appbox, mounts };
            process::close_inherited(&[listener.as_fd()])?;
            process::release_streams(true)?;
            while rustix::process::getppid() == Some(supervisor) {
                let _ = rules.answer(&listener.accept()?.0, witness);
            }
            Ok(())
        };
        let pid = process::fork(|| serve().is_err().into()).context(step)?;
        Ok(Self { _process: KillOnDrop(pid) })
    }
}

impl Rules<'_> {
    fn answer(&self, mut asker: &UnixStream, witness: Witness<'_>) -> io::Result<()> {
        asker.set_read_timeout(Some(REQUEST_TIMEOUT))?;
        asker.set_write_timeout(Some(REQUEST_TIMEOUT))?;
        let pid = Pid::from_raw(process::peer_of(asker)?.pid()).ok_or(io::ErrorKind::NotFound)?;
        // These two are tied to one process and one image, whatever later gets its id.
        let process = File::open(format!("/proc/{}", pid.as_raw_pid()))?;
        let of_process = |name: &str| tree::path_of(&process).join(name);
        let image = File::open(of_process("maps"))?;

        let mut random = [0; 16];
        ring::rand::SystemRandom::new().fill(&mut random).map_err(|_| io::ErrorKind::Other)?;
        let challenge = format!("{:032x}", u128::from_ne_bytes(random));
        asker.write_all(format!("{challenge}\n").as_bytes())?;
        let (request, sender) = receive(asker)?;
        let words: Vec<&str> = request.split_whitespace().collect();
        let name = words.get(1).and_then(|name| name.parse::<EnvName>().ok());

        let judge = || {
            let unreadable = |_| "the asker cannot be inspected".to_owned();
            let program = id_of(of_process("exe")).map_err(unreadable)?;
            let path = shown(std::fs::read_link(of_process("exe")).map_err(unreadable)?);
            let (status, environment) =
                (std::fs::read(of_process("status")), std::fs::read(of_process("environ")));
            let is_traced = !String::from_utf8_lossy(&status.map_err(unreadable)?)
                .contains("\nTracerPid:\t0\n");
            let is_preloaded = environment
                .map_err(unreadable)?
                .split(|&byte| byte == 0)
                .any(|entry| LOADER_VARIABLES.iter().any(|name| entry.starts_with(name)));
            let is_nested = id_of(of_process("ns/mnt")).map_err(unreadable)? != self.mounts;
            // Last, so that all of the above is known to be about this image.
            if words.first() != Some(&challenge.as_str())
                || sender != Some(pid)
                || !image.read_at(&mut [0], 0).is_ok_and(|length| length == 1)
            {
                return Err("the request did not come from the process that was checked".into());
            }
            if is_traced || is_preloaded || is_nested {
                return Err(format!(
                    "{path} is traced, has loader variables set, or has mounts of its own"
                ));
            }
            let wanted = match words[..] {
                [_, _, device, inode] if program == self.appbox => {
                    device.parse().ok().zip(inode.parse().ok())
                }
                _ => Some(program),
            };
            let secret = self.secrets.iter().find(|secret| Some(&secret.name) == name.as_ref());
            let listed = self
                .programs
                .iter()
                .find(|(of, path)| Some(of) == name.as_ref() && id_of(path).ok() == wanted);
            let asked_by = if program == self.appbox { "that program" } else { &path };
            secret.zip(listed).ok_or(format!("it is not for {asked_by}"))
        };
        let verdict = judge();
        witness(
            name.as_ref().map_or("?", EnvName::as_str),
            verdict.as_ref().map(|(_, (_, path))| path.as_path()).map_err(Clone::clone),
        );
        asker.write_all(
            verdict
                .map_or_else(
                    |why| format!("no {why}\n"),
                    |(secret, _)| format!("ok\n{}", secret.value.expose()),
                )
                .as_bytes(),
        )
    }
}

/// One write, and who the kernel says made it.
fn receive(asker: &UnixStream) -> io::Result<(String, Option<Pid>)> {
    let (mut request, mut space) =
        ([0; MAX_REQUEST_BYTES], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmCredentials(1))]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let length = rustix::io::retry_on_intr(|| {
        let data = &mut [IoSliceMut::new(&mut request)];
        rustix::net::recvmsg(asker, data, &mut control, RecvFlags::CMSG_CLOEXEC)
    })?
    .bytes;
    let sender = control.drain().find_map(|message| {
        if let RecvAncillaryMessage::ScmCredentials(of) = message { Some(of.pid) } else { None }
    });
    Ok((String::from_utf8_lossy(&request[..length]).into(), sender))
}

/// Inside a box: the value of `name`, for the `program` that this process is about to become.
pub fn ask_broker(name: &EnvName, program: &OwnedFd) -> Result<String> {
    let broker = UnixStream::connect(BROKER_SOCKET).map_err(|_| {
        Error::new("there is no secret to be had here")
            .hint("this works in a box, for a secret that has `programs` and a value")
    })?;
    let exchange = || -> io::Result<String> {
        let ((device, inode), mut reader) =
            (id_of(tree::path_of(program))?, BufReader::new(&broker));
        let (mut challenge, mut reply) = (String::new(), String::new());
        reader.read_line(&mut challenge)?;
        (&broker)
            .write_all(format!("{} {name} {device} {inode}\n", challenge.trim()).as_bytes())?;
        reader.read_to_string(&mut reply).map(|_| reply)
    };
    let reply = exchange().context("cannot ask for the secret")?;
    let refused = || {
        Error::new(format!("{name} was refused: {}", shown(reply.trim_start_matches("no ").trim())))
    };
    reply.strip_prefix("ok\n").map(str::to_owned).ok_or_else(refused)
}
