//! Running the user's own git and signing programs outside any box, on a narrow request from one.
//!
//! They work in a repository made for the purpose. It has a copy of the user's refs, the real objects,
//! no hooks, and a config with nothing in it that a box can have made to run a program.

use std::cell::Cell;
use std::ffi::OsStr;
use std::io::{self, Seek};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, PidfdFlags, Signal};
use rustix::pty::OpenptFlags;

use super::steps::Steps;
use super::users_config::{Act, ForUsersGit};
use crate::credentials;
use crate::dirs::create_private;
use crate::error::{Context, Error, Result};
use crate::ipc::Fd;
use crate::ipc::channel::Channel;
use crate::launch::git_link::FromBroker;
use crate::process;
use crate::project::commits::{copy_of_refs, in_memory};
use crate::project::git::config::GitConfig;
use crate::sys::signals;
use crate::text::{fits_glob, shown};
use crate::tree;

const TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// So that an app cannot keep the keyboard from the user by asking again and again.
const REST_AFTER_REFUSAL: Duration = Duration::from_secs(20);
const MAX_OUTPUT_BYTES: u64 = 256 << 20;
const MAX_MESSAGE_BYTES: usize = 64 << 10;
/// git's other variables choose a repository or a config, or trace what is sent.
const KEPT_VARIABLES: [&str; 9] = [
    "GIT_ASKPASS",
    "GIT_COMMITTER_*",
    "GIT_CONFIG_NOSYSTEM",
    "GIT_EXEC_PATH",
    "GIT_HTTP_*",
    "GIT_PROXY_*",
    "GIT_SSH*",
    "GIT_SSL_*",
    "GIT_TERMINAL_PROMPT",
];
/// ssh writes this among its errors, and then waits for a security key to be touched.
const TOUCH_REQUEST: &[u8] = b"Confirm user presence";

/// Those whom a request concerns.
#[derive(Clone, Copy)]
pub struct User<'a> {
    pub supervisor: &'a Channel,
    pub has_terminal: bool,
    /// When the user last refused a prompt, or failed to answer one.
    pub refused_at: &'a Cell<Option<Instant>>,
    /// The git in the box that has asked.
    pub client: BorrowedFd<'a>,
}

pub struct UsersGit<'a> {
    pub steps: Steps<'a>,
    user: User<'a>,
    /// What it is for, to follow "wants to".
    purpose: String,
    pub dir: PathBuf,
    pub own_config: GitConfig,
    pub protocols: &'static str,
}

pub struct Ran {
    pub has_worked: bool,
    pub output: String,
    /// Without the logins in any address.
    pub messages: String,
}

impl Ran {
    pub fn or_error(self, what: &str) -> Result<Self> {
        if self.has_worked {
            return Ok(self);
        }
        Err(Error::new(format!("{what} failed outside the box:\n{}", self.messages.trim_end())))
    }
}

impl<'a> UsersGit<'a> {
    pub fn new(steps: Steps<'a>, user: User<'a>, act: Act, purpose: String) -> Result<Self> {
        let Steps { launch, layer, repository, .. } = steps;
        let project = launch.facts.project.as_ref().ok_or(Error::new("there is no project"))?;
        let dir = layer.path("outside");
        tree::remove_path(&dir)?;
        create_private(&dir)?;
        let settings = ForUsersGit { machine: &launch.machine, repository, act, dir: &dir };
        let (config, own_config) = settings.text(project)?;
        copy_of_refs(repository, &dir.join("git"), &config)?;
        Ok(Self { steps, user, purpose, dir, own_config, protocols: "ssh:https:http:git" })
    }

    pub fn command(&self, program: &str) -> Result<Command> {
        let Steps { launch, repository, .. } = self.steps;
        let mut command = Command::new(launch.machine.trusted_program(program)?);
        for (name, _) in std::env::vars_os().filter(|(it, _)| it.as_bytes().starts_with(b"GIT_")) {
            if !KEPT_VARIABLES.iter().any(|kept| fits_glob(kept.as_bytes(), name.as_bytes())) {
                command.env_remove(&name);
            }
            // The config has all that this file says.
            if name == "GIT_CONFIG_SYSTEM" {
                command.env("GIT_CONFIG_NOSYSTEM", "1");
            }
        }
        command.current_dir(&self.dir).env("PATH", launch.machine.trusted_path());
        command.env("GIT_DIR", self.dir.join("git").join(repository.own_part()));
        command.env("GIT_OBJECT_DIRECTORY", repository.common_dir.join("objects"));
        command.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_ALLOW_PROTOCOL", self.protocols);
        command.env("GIT_REF_PARANOIA", "0");
        Ok(command)
    }

    pub fn git(&self, args: &[impl AsRef<OsStr>], input: Option<&[u8]>) -> Result<Ran> {
        self.run(self.command("git")?.args(args), input)
    }

    pub fn setting(&self, key: &str) -> Result<Option<String>> {
        let ran = self.git(&["config", "--get", key], None)?;
        Ok(ran.has_worked.then(|| ran.output.trim_end().into()))
    }

    /// It gets a terminal of its own, which the user is shown as soon as anything is written there.
    pub fn run(&self, command: &mut Command, input: Option<&[u8]>) -> Result<Ran> {
        let step = format!("cannot run {}", shown(command.get_program()));
        let (prompts, errors) = (Pty::open().context(&step)?, Pty::open().context(&step)?);
        let mut output = in_memory(b"")?;
        command.stdout(output.try_clone().context(&step)?);
        // ssh asks for a touch only where its errors go to a terminal.
        command.stderr(errors.device.try_clone().context(&step)?);
        match input {
            None if self.user.has_terminal => {
                command.stdin(prompts.device.try_clone().context(&step)?)
            }
            _ => command.stdin(in_memory(input.unwrap_or_default())?),
        };
        match tree::place_of(&prompts.device).filter(|_| self.user.has_terminal) {
            Some(name) => command.env("GPG_TTY", name),
            None => command.env_remove("GPG_TTY"),
        };
        let child = process::fork_tied(|| {
            let _ = rustix::process::setsid();
            if self.user.has_terminal {
                let _ = rustix::process::ioctl_tiocsctty(&prompts.device);
            }
            signals::reset_for_exec();
            process::failed_to_start(Err(command.exec()))
        })
        .context(&step)?;

        let mut is_shown = false;
        let messages = self.attend(child, &prompts, &errors, &mut is_shown);
        if messages.is_err() {
            let _ = rustix::process::kill_process_group(child, Signal::KILL);
        }
        let status = process::wait_for(child).context(&step)?;
        if is_shown {
            self.user.supervisor.send(&FromBroker::EndOfPrompt).context(&step)?;
            self.user.refused_at.set((status.exit_status() != Some(0)).then(Instant::now));
            if status.terminating_signal() == Some(Signal::INT.as_raw()) {
                return Err(Error::new("the user has refused it"));
            }
        }
        let messages = String::from_utf8_lossy(&messages.context(&step)?).replace("\x1b[K", "");
        output.rewind().context(&step)?;
        let output = tree::read_limited(output, MAX_OUTPUT_BYTES).context(&step)?;
        Ok(Ran {
            has_worked: status.exit_status() == Some(0),
            output: String::from_utf8_lossy(&output).into(),
            messages: credentials::without_logins(&messages.replace('\r', "")),
        })
    }

    /// Returns the child's errors, once it has exited.
    fn attend(
        &self,
        child: Pid,
        prompts: &Pty,
        errors: &Pty,
        is_shown: &mut bool,
    ) -> io::Result<Vec<u8>> {
        let exit = rustix::process::pidfd_open(child, PidfdFlags::empty())?;
        let (deadline, mut messages) = (Instant::now() + TIMEOUT, Vec::new());
        let User { supervisor, refused_at, client, .. } = self.user;
        let wish = format!("{} wants to {}", self.steps.launch.policy.app, self.purpose);
        loop {
            let mut fds: Vec<PollFd<'_>> =
                [exit.as_fd(), errors.master.as_fd(), prompts.master.as_fd(), client]
                    .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
                    .into();
            // Once the prompt is shown, the supervisor reads it. It then stays, whatever the app does,
            // lest the rest of a passphrase go to the app.
            fds.truncate(if *is_shown { 2 } else { 4 });
            let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok();
            if rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, left.as_ref()))? == 0 {
                return Err(io::ErrorKind::TimedOut.into());
            }
            let is_ready = |at: usize| fds.get(at).is_some_and(|fd| !fd.revents().is_empty());
            let mut chunk = [0; 4096];
            while let Ok(length @ 1..) = rustix::io::read(&errors.master, &mut chunk) {
                if chunk.starts_with(TOUCH_REQUEST) {
                    supervisor
                        .send(&FromBroker::Notice(format!("{wish}: touch your security key")))?;
                }
                messages.extend(&chunk[..length.min(MAX_MESSAGE_BYTES - messages.len())]);
            }
            if is_ready(0) {
                return Ok(messages);
            }
            if is_ready(3) {
                return Err(io::Error::other("the app has given up"));
            }
            if is_ready(2) {
                if refused_at.get().is_some_and(|at| at.elapsed() < REST_AFTER_REFUSAL) {
                    return Err(io::Error::other("it needs the user, who has just refused"));
                }
                *is_shown = true;
                let title = format!(
                    "appbox: {wish}. It cannot see what you type here. Ctrl-C refuses.\n\n"
                );
                supervisor
                    .send(&FromBroker::Prompt { title, master: Fd::duplicate(&prompts.master)? })?;
            }
        }
    }

    pub fn write(&self, name: &str, content: &[u8]) -> Result<PathBuf> {
        let file = self.dir.join(name);
        std::fs::write(&file, content).context("cannot write a file for git")?;
        Ok(file)
    }
}

impl Drop for UsersGit<'_> {
    /// Its config may hold a login.
    fn drop(&mut self) {
        let _ = tree::remove_path(&self.dir);
    }
}

struct Pty {
    master: OwnedFd,
    device: OwnedFd,
}

impl Pty {
    fn open() -> io::Result<Self> {
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC | OFlags::NONBLOCK;
        let master = rustix::fs::open("/dev/ptmx", flags, Mode::empty())?;
        rustix::pty::unlockpt(&master)?;
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        Ok(Self { device: rustix::pty::ioctl_tiocgptpeer(&master, flags)?, master })
    }
}
