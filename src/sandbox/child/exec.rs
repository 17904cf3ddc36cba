//! Setting up one more command in a running box, for `appbox enter` or a second launch.

use std::os::fd::AsFd;

use rustix::fs::FileType;

use crate::error::{Context, Error, Result};
use crate::ipc::channel::Channel;
use crate::sandbox::messages::{ExecRequest, InitConfig, Report};
use crate::sandbox::streams::{Streams, Terminal};
use crate::{process, tree};

const NO_CLIENT: &str = "cannot reach the appbox that asked for the command";

/// Runs in a child of init, which is what puts the command under the same confinement as the app.
/// Returns what to run, or `None` if the client has gone.
pub fn accept(
    app: &InitConfig,
    client: &Channel,
) -> Result<Option<(InitConfig, Option<Terminal>)>> {
    process::close_inherited(&[client.as_fd()]).context("cannot close init's descriptors")?;
    let Some((request, fds)) = client.receive_bulky::<ExecRequest>().context(NO_CLIENT)? else {
        return Ok(None);
    };
    let support = app.runtime.support();
    let has_file = fds.iter().any(|fd| tree::type_of(fd) == Ok(FileType::RegularFile));
    if (request.terminal.is_some() && !support.init_makes_terminals)
        || (has_file && !support.file_streams)
    {
        let why =
            format!("{} cannot give a terminal or a file to a box that is running", support.title);
        return Err(Error::new(why)
            .hint("use pipes, as in: appbox enter APP COMMAND </dev/null 2>&1 | cat"));
    }
    Streams::from_list(request.terminal.as_ref(), fds).install()?;
    // Not every runtime returns the session's id, and rustix's version would panic then.
    nix::unistd::setsid().context("cannot leave the app's session")?;
    let opened = request.terminal.as_ref().map(Terminal::open).transpose();
    let (terminal, master) = opened.context("cannot make a terminal in the box")?.unzip();
    let master_side = Vec::from_iter(master.as_ref().map(AsFd::as_fd));
    client
        .send_with(&Report::ExecReady { notices: Vec::new() }, &master_side)
        .context(NO_CLIENT)?;

    let mut config = app.clone();
    config.environment.extend(request.variables);
    if let Some(dir) = request.directory
        && rustix::process::chdir(&dir).is_ok()
    {
        config.environment.push(("PWD".into(), dir));
    }
    config.command = request.command;
    if config.command.is_empty() {
        config.command.push(config.shell.clone().into());
    }
    Ok(Some((config, terminal)))
}
