//! Starting the app's own program, and saying why if it cannot start.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::execve;
use rustix::process::Pid;

use crate::error::{Context, Error, ErrorKind, Result};
use crate::ipc::channel::Channel;
use crate::process;
use crate::sandbox::messages::InitConfig;
use crate::sandbox::messages::{Order, Report};
use crate::sandbox::streams::Terminal;
use crate::sys::signals;
use crate::text::shown;

/// Waits for [`Order::Start`], and starts the app. Returns `None` if the supervisor has gone instead.
pub fn start(
    config: &InitConfig,
    terminal: Option<&Terminal>,
    supervisor: &Channel,
) -> Result<Option<Pid>> {
    let Ok(Some((Order::Start, _))) = supervisor.receive() else { return Ok(None) };
    // Setting a terminal's foreground group from the background would otherwise stop the caller.
    SigSet::from(Signal::SIGTTOU).thread_block().context("cannot start the app")?;
    let app =
        process::fork(|| execute(config, terminal, supervisor)).context("cannot start the app")?;
    // The app does this too. Whichever is first, the group exists before it is signalled.
    let _ = rustix::process::setpgid(Some(app), Some(app));
    process::release_streams(true).context("init cannot let go of the app's streams")?;
    Ok(Some(app))
}

/// Returns only if the program could not be started.
fn execute(config: &InitConfig, terminal: Option<&Terminal>, supervisor: &Channel) -> u8 {
    // A group of its own under init, so that the kernel applies job control to it.
    let _ = rustix::process::setpgid(None, None);
    if let Some(terminal) = terminal.filter(|terminal| terminal.foreground) {
        let _ = rustix::termios::tcsetpgrp(&terminal.device, rustix::process::getpid());
    }
    signals::reset_for_exec();

    let name = config.command.first().map_or(OsStr::new(""), AsRef::as_ref);
    let is_path = name.as_bytes().contains(&b'/');
    let program = if is_path { Some(name.into()) } else { search(config, name) };
    let cause = program.as_deref().map_or(Errno::ENOENT, |program| exec(config, program));
    let error = match cause {
        Errno::ENOENT
            if program
                .as_ref()
                .is_some_and(|program| program.is_symlink() && !program.exists()) =>
        {
            let target = program.and_then(|symlink| symlink.read_link().ok()).unwrap_or_default();
            Error::new(format!(
                "{} is a link to {}, which the box does not have",
                shown(name),
                shown(target)
            ))
            .hint("grant the directory that it leads to, with `--read`")
            .kind(ErrorKind::CommandMissing)
        }
        Errno::ENOENT if program.is_some_and(|program| program.exists()) => {
            Error::new(format!("{} needs an interpreter that the box does not have", shown(name)))
                .hint("grant the directory that its first line names, with `--read`")
                .kind(ErrorKind::CommandMissing)
        }
        Errno::ENOENT | Errno::ENOTDIR => Error::new(format!("{}: command not found", shown(name)))
            .hint(if is_path {
                "check the path, and that the box may read it"
            } else {
                "install it, or put it on PATH"
            })
            .kind(ErrorKind::CommandMissing),
        _ => Error::io(format!("cannot run {}", shown(name)), cause)
            .kind(ErrorKind::CommandCannotRun),
    };
    let _ = supervisor.send(&Report::Failed(error));
    127
}

/// For a program that only the box has, such as one that the app installed in its home.
fn search(config: &InitConfig, name: &OsStr) -> Option<PathBuf> {
    let (_, path) = config.environment.iter().rfind(|(variable, _)| variable == "PATH")?;
    std::env::split_paths(path).map(|dir| dir.join(name)).find(|program| program.is_file())
}

fn exec(config: &InitConfig, program: &Path) -> Errno {
    let c_string = |bytes: &[u8]| CString::new(bytes).unwrap_or_default();
    let program = c_string(program.as_os_str().as_bytes());
    let mut arguments: Vec<CString> =
        config.command.iter().map(|word| c_string(word.as_bytes())).collect();
    let variables: BTreeMap<_, _> = config.environment.iter().cloned().collect();
    let environment: Vec<CString> = variables
        .iter()
        .map(|(name, value)| c_string(&[name.as_bytes(), b"=", value.as_bytes()].concat()))
        .collect();

    let Err(cause) = execve(&program, &arguments, &environment);
    let is_text = || {
        let mut start = [0; 64];
        let read = std::fs::File::open(OsStr::from_bytes(program.as_bytes()))
            .and_then(|mut file| std::io::Read::read(&mut file, &mut start));
        read.is_ok_and(|length| !start[..length].contains(&0))
    };
    if cause != Errno::ENOEXEC || !is_text() {
        return cause;
    }
    // A script without `#!`, which shells run themselves.
    arguments.splice(..1, [c"/bin/sh".into(), program]);
    let Err(cause) = execve(c"/bin/sh", &arguments, &environment);
    cause
}
