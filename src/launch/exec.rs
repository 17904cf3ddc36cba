//! Running one more command in a box that is running.

use std::ffi::OsString;
use std::os::fd::AsFd;

use super::supervisor::{EventSources, Exit, Supervisor};
use crate::error::{Context, Error, Result};
use crate::ipc::channel::Channel;
use crate::manifest::MenuKey;
use crate::plan::{ACTIVATION, TERMINAL_AND_LOCALE};
use crate::sandbox::{ExecRequest, Sandbox};
use crate::store::{Call, RunningBox};
use crate::tty::{Relay, Terminal};

/// Returns the command's exit status. With no command it is the box's shell.
pub fn enter(running: &RunningBox, command: Vec<OsString>) -> Result<u8> {
    exec(running, &Call::Enter, command)?.ok_or(Error::new("the box has just ended"))
}

/// `None` if the box has just ended.
pub(super) fn call(running: &RunningBox, call: &Call) -> Result<Option<Channel>> {
    if running.is_suspended() {
        return Err(Error::new(format!("that box of {} is suspended", running.listing.app))
            .hint("resume it first, with `fg`"));
    }
    let (ours, theirs) = Channel::pair().context("cannot make a channel to the box")?;
    match running.call(call, &[theirs.as_fd()]) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ECONNREFUSED)) => {
            Ok(None)
        }
        called => called.map(|()| Some(ours)).context("cannot reach the box's supervisor"),
    }
}

pub(super) fn exec(running: &RunningBox, how: &Call, command: Vec<OsString>) -> Result<Option<u8>> {
    let Some(channel) = call(running, how)? else { return Ok(None) };
    let terminal = Terminal::detect()?;
    let variable = |name: &&str| Some((OsString::from(name), std::env::var_os(name)?));
    let activation = ACTIVATION.iter().filter(|_| matches!(how, Call::Join));
    let request = ExecRequest {
        command,
        variables: TERMINAL_AND_LOCALE.iter().chain(activation).filter_map(variable).collect(),
        directory: running.current_directory().map(Into::into),
        terminal: terminal.as_ref().map(Terminal::request),
    };
    let Some((command, master)) = Sandbox::exec(channel, &request)? else { return Ok(None) };
    let signals = Supervisor::intercept_signals()?;
    let relay = terminal
        .zip(master)
        .map(|(terminal, master)| Relay::new(terminal, master, MenuKey(None), false));
    let exit = Supervisor::new(command, signals, relay, EventSources::default()).run();
    Supervisor::release_interrupts();
    exit.map(Exit::pass_on).map(Some)
}
