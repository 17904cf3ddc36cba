//! Running one more command in a box that is running.

use std::ffi::OsString;
use std::os::fd::AsFd;

use super::supervisor::{Duties, Ending, Supervisor};
use crate::error::{Context, Result};
use crate::plan::TERMINAL_AND_LOCALE;
use crate::runtime::{Sandbox, Visit};
use crate::store::{Call, RunningBox};
use crate::sys::channel::Channel;
use crate::tty::{Relay, Terminal};

/// Returns the command's exit status. With no command it is the box's shell.
pub fn visit(running: &RunningBox, command: Vec<OsString>) -> Result<u8> {
    let (ours, theirs) = Channel::pair().context("cannot make a channel to the box")?;
    running.call(&Call::Enter, &[theirs.as_fd()]).context("cannot reach the box's supervisor")?;
    drop(theirs);

    let terminal = Terminal::detect()?;
    let variable = |name: &&str| Some((OsString::from(name), std::env::var_os(name)?));
    let visit = Visit {
        command,
        variables: TERMINAL_AND_LOCALE.iter().filter_map(variable).collect(),
        directory: running.current_directory().map(Into::into),
        terminal: terminal.as_ref().map(Terminal::request),
    };
    let (guest, master) = Sandbox::visit(ours, &visit)?;
    let signals = Supervisor::intercept_signals()?;
    let relay = terminal.zip(master).map(|(terminal, master)| Relay::new(terminal, master));
    let ending = Supervisor::new(guest, signals, relay, Duties::default()).run();
    Supervisor::release_interrupts();
    ending.map(Ending::pass_on)
}
