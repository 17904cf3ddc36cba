//! `git-step`, which appbox runs in a box to bring an app's commits across.

use std::path::PathBuf;

use super::output;
use crate::error::Result;
use crate::project::commits::Step;

#[derive(clap::Args)]
pub struct Args {
    step: Step,
    git: PathBuf,
}

pub fn run(args: &Args) -> Result<()> {
    output::json(&args.step.perform(&args.git))
}
