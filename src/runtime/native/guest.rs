//! One more command in a running box.
//!
//! Init forks a stand-in for itself, which looks after that command as init does the app. Being
//! init's child is what puts it behind the very same walls.

use std::os::fd::AsFd;

use super::app::Invocation;
use super::init;
use super::setup::{self, Kept};
use crate::error::{Context, Result};
use crate::plan::Plan;
use crate::runtime::{Report, Visit};
use crate::sys::channel::Channel;
use crate::sys::process;

pub fn admit(plan: &Plan, visitor: &Channel) {
    let started = process::fork(|| {
        serve(plan, visitor).unwrap_or_else(|error| {
            let _ = visitor.send(&Report::Failed(error));
            125
        })
    });
    if let Err(error) = started.context("cannot start a process in the box") {
        let _ = visitor.send(&Report::Failed(error));
    }
}

fn serve(plan: &Plan, visitor: &Channel) -> Result<u8> {
    let lost = "cannot reach the visitor";
    process::close_inherited(&[visitor.as_fd()]).context("cannot close init's descriptors")?;
    let Some((visit, streams)) = visitor.receive::<Visit>().context(lost)? else { return Ok(125) };
    let is_passed =
        |number: &usize| visit.terminal.as_ref().is_none_or(|pty| !pty.streams[*number]);
    for (number, stream) in (0..3).filter(is_passed).zip(streams) {
        process::replace_stream(number, &stream).context("cannot take over the streams")?;
    }
    setup::refuse_directory_streams()?;
    rustix::process::setsid().context("cannot leave the app's session")?;
    let (master, terminal) = (visit.terminal.as_ref().map(setup::open_terminal).transpose())
        .context("cannot make a terminal in the box")?
        .unzip();
    let master_side = Vec::from_iter(master.as_ref().map(AsFd::as_fd));
    visitor.send_with(&Report::Built { notices: Vec::new() }, &master_side).context(lost)?;
    drop(master);

    let mut invocation = Invocation::of(plan);
    invocation.environment.extend(visit.variables);
    if let Some(dir) = visit.directory.filter(|dir| rustix::process::chdir(dir).is_ok()) {
        invocation.environment.insert("PWD".into(), dir);
    }
    invocation.command =
        if visit.command.is_empty() { vec![plan.shell.clone().into()] } else { visit.command };
    init::serve(None, &invocation, Kept { terminal, socket_source: None }, visitor)
}
