//! `run`, `shell` and `exec`.

use std::ffi::OsString;

use super::flags::Flags;
use super::output;
use crate::dirs::Dirs;
use crate::error::Result;
use crate::launch::{Launch, Request, Start, Subject};

#[derive(clap::Args)]
pub struct RunArgs {
    /// The app, and then its own arguments, which are passed on untouched
    #[arg(required = true, trailing_var_arg = true, num_args = 1.., value_names = ["APP", "ARGS"])]
    words: Vec<OsString>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args)]
pub struct ShellArgs {
    /// The app, and then any arguments for the shell
    #[arg(required = true, trailing_var_arg = true, num_args = 1.., value_names = ["APP", "ARGS"])]
    words: Vec<OsString>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args)]
pub struct ExecArgs {
    /// The program, and then its arguments
    #[arg(required = true, trailing_var_arg = true, num_args = 1.., value_names = ["COMMAND", "ARGS"])]
    words: Vec<OsString>,
    #[command(flatten)]
    flags: Flags,
}

pub fn app(dirs: &Dirs, args: RunArgs) -> Result<u8> {
    installed(dirs, args.flags, Start::App, args.words)
}

pub fn shell(dirs: &Dirs, args: ShellArgs) -> Result<u8> {
    installed(dirs, args.flags, Start::Shell, args.words)
}

pub fn command(dirs: &Dirs, args: ExecArgs) -> Result<u8> {
    launch(dirs, Subject::OneShot, args.flags, Start::Command, args.words)
}

fn installed(dirs: &Dirs, flags: Flags, start: Start, mut words: Vec<OsString>) -> Result<u8> {
    let name = words.remove(0).to_string_lossy().parse()?;
    launch(dirs, Subject::installed(dirs, &name)?, flags, start, words)
}

fn launch(
    dirs: &Dirs,
    subject: Subject,
    flags: Flags,
    start: Start,
    arguments: Vec<OsString>,
) -> Result<u8> {
    let request =
        Request { subject, flags: flags.into_layer(dirs)?, start, arguments, is_dry: false };
    Launch::prepare(dirs, request)?.run(&output::notice)
}
