//! One more command in a running box.
//!
//! Init forks a stand-in for itself, which looks after that command as init does the app. Being
//! init's child is what puts it behind the very same walls.

use std::os::fd::AsFd;

use rustix::fs::FileType;
use rustix::process::Pid;

use super::config::InitConfig;
use super::init;
use super::setup::{self, Kept};
use crate::error::{Context, Error, Result};
use crate::ipc::channel::Channel;
use crate::manifest::Runtime;
use crate::process;
use crate::sandbox::{ExecRequest, Report};

/// Returns the stand-in.
pub fn admit(config: &InitConfig, visitor: &Channel) -> Option<Pid> {
    let started = process::fork(|| Report::outcome(serve(config.clone(), visitor), visitor))
        .context("cannot start a process in the box");
    Report::outcome(started.clone().map(|_| 0), visitor);
    started.ok()
}

fn serve(mut config: InitConfig, visitor: &Channel) -> Result<u8> {
    let lost = "cannot reach the visitor";
    process::close_inherited(&[visitor.as_fd()]).context("cannot close init's descriptors")?;
    let Some((visit, streams)) = visitor.receive_bulky::<ExecRequest>().context(lost)? else {
        return Ok(125);
    };
    let has_file = streams.iter().any(|fd| crate::tree::type_of(fd) == Ok(FileType::RegularFile));
    if config.runtime == Runtime::Gvisor && (visit.terminal.is_some() || has_file) {
        return Err(Error::new("gVisor cannot give a terminal or a file to a box that is running")
            .hint("use pipes, as in: appbox enter APP COMMAND </dev/null 2>&1 | cat"));
    }
    setup::take_streams(visit.terminal.as_ref(), &mut streams.into_iter())?;
    // gVisor answers 0, which rustix takes for impossible.
    nix::unistd::setsid().context("cannot leave the app's session")?;
    let (master, terminal) = (visit.terminal.as_ref().map(setup::open_terminal).transpose())
        .context("cannot make a terminal in the box")?
        .unzip();
    let master_side = Vec::from_iter(master.as_ref().map(AsFd::as_fd));
    visitor.send_with(&Report::Built { notices: Vec::new() }, &master_side).context(lost)?;
    drop(master);

    config.environment.extend(visit.variables);
    let entered = visit.directory.filter(|dir| rustix::process::chdir(dir).is_ok());
    config.environment.extend(entered.map(|dir| ("PWD".into(), dir)));
    config.command =
        if visit.command.is_empty() { vec![config.shell.clone()] } else { visit.command };
    init::serve(&config, false, Kept { terminal, socket_source: None }, visitor)
}
