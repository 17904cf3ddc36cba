//! `shell-init`.

use super::output;
use crate::desktop::Shell;
use crate::dirs::Dirs;
use crate::error::Result;

#[derive(clap::Args)]
#[command(after_help = "Put this at the end of ~/.bashrc: eval \"$(appbox shell-init bash)\"")]
pub struct Args {
    /// The shell that will run the code
    shell: Shell,
}

pub fn run(dirs: &Dirs, args: &Args) -> Result<()> {
    output::bytes(&args.shell.init(&dirs.shims()))
}
