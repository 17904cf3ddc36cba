//! `download`, which appbox runs in a box to fetch an archive.

use std::fs::File;
use std::path::PathBuf;

use super::output;
use crate::error::{Context, Result};
use crate::names::WebUrl;
use crate::text::byte_size;

#[derive(clap::Args)]
pub struct Args {
    url: WebUrl,
    file: PathBuf,
}

/// Its last line becomes a part of another error, so a failure is said plainly.
pub fn run(args: &Args) -> Result<u8> {
    let file = File::create_new(&args.file).context("cannot create the download")?;
    let report = |received, total: Option<u64>| {
        let total = total.map(|total| format!(" of {}", byte_size(total)));
        output::say(&format!("{}{}", byte_size(received), total.unwrap_or_default()));
    };
    Ok(crate::install::fetch::download(&args.url, file, report)
        .inspect_err(|error| output::say(&error.message))
        .is_err()
        .into())
}
