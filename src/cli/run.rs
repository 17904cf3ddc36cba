//! `run`, `shell` and `exec`.

use std::ffi::OsString;

use super::flags::Flags;
use super::output;
use crate::dirs::Dirs;
use crate::error::Result;
use crate::launch::{self, Request, Start, Subject};
use crate::sandbox::FirstProcess;

#[derive(clap::Args)]
pub struct RunArgs {
    /// The app, and then its own arguments, which are passed on untouched
    #[arg(required = true, trailing_var_arg = true, num_args = 1.., value_names = ["APP", "ARGS"])]
    words: Vec<OsString>,
    /// Give the app the files that its arguments name by a path or a file: address, apart from the first SKIP
    #[arg(long, value_name = "SKIP", num_args = 0..=1, require_equals = true, default_missing_value = "0")]
    files: Option<usize>,
    #[command(flatten)]
    flags: Flags,
}

impl RunArgs {
    pub fn plain(words: Vec<OsString>) -> Self {
        Self { words, files: None, flags: Flags::default() }
    }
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

pub fn app(dirs: &Dirs, mut args: RunArgs, early: Option<FirstProcess>) -> Result<u8> {
    let subject = installed(dirs, &mut args.words)?;
    let request = request(dirs, subject, args.flags, Start::App, args.words)?;
    launch(dirs, early, Request { first_file: args.files, ..request })
}

pub fn shell(dirs: &Dirs, mut args: ShellArgs, early: Option<FirstProcess>) -> Result<u8> {
    let subject = installed(dirs, &mut args.words)?;
    launch(dirs, early, request(dirs, subject, args.flags, Start::Shell, args.words)?)
}

pub fn command(dirs: &Dirs, args: ExecArgs, early: Option<FirstProcess>) -> Result<u8> {
    launch(dirs, early, request(dirs, Subject::OneShot, args.flags, Start::Command, args.words)?)
}

/// Takes the app's name off the front of `words`.
fn installed(dirs: &Dirs, words: &mut Vec<OsString>) -> Result<Subject> {
    Subject::installed(dirs, &words.remove(0).to_string_lossy().parse()?)
}

fn request(
    dirs: &Dirs,
    subject: Subject,
    flags: Flags,
    start: Start,
    arguments: Vec<OsString>,
) -> Result<Request> {
    let flags = flags.for_launch(dirs, false)?;
    Ok(Request { subject, flags, start, arguments, first_file: None, is_dry: false })
}

fn launch(dirs: &Dirs, early: Option<FirstProcess>, request: Request) -> Result<u8> {
    launch::run(&launch::prepare(dirs, request, &output::notice)?, early, &output::notice)
}
