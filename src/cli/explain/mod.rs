//! `explain`.

mod overview;
mod verdict;

use std::ffi::OsString;
use std::path::Path;

use super::flags::{self, Flags};
use super::output;
use crate::dirs::Dirs;
use crate::error::{ErrorKind, Result};
use crate::launch::{Launch, Request, Start, Subject};
use crate::names::{AppName, HostRule, Target};

#[derive(clap::Args)]
pub struct Args {
    /// An installed app, or `exec` for a one-shot box
    app: AppName,
    /// A path, or a host with an optional port; write ./NAME for a file that does not exist
    #[arg(value_name = "PATH|HOST")]
    question: Option<OsString>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: Flags,
}

pub fn run(dirs: &Dirs, args: Args) -> Result<()> {
    let subject = Subject::named(dirs, &args.app)?;
    let start = if matches!(subject, Subject::OneShot) { Start::Shell } else { Start::App };
    let request = Request {
        subject,
        flags: args.flags.into_layer(dirs)?,
        start,
        arguments: Vec::new(),
        is_dry: true,
    };
    let launch = Launch::prepare(dirs, request)?;
    let Some(question) = args.question else {
        return if args.json {
            output::json(&overview::json(&launch)?)
        } else {
            output::line(&overview::text(&launch)?)
        };
    };

    let answer =
        match as_host(&question).transpose().map_err(|error| error.kind(ErrorKind::Usage))? {
            Some(target) => verdict::on_host(&launch, &target)?,
            None => verdict::on_path(
                &launch,
                &launch.host.expansions().expand(&flags::path(dirs, &question)?)?,
            )?,
        };
    if args.json { output::json(&answer) } else { output::line(&answer.text()) }
}

/// `None` if it looks like a path, or is one.
fn as_host(question: &OsString) -> Option<Result<Target>> {
    let text = question.to_str()?;
    if let Some((scheme, rest)) = text.split_once("://") {
        let port = if matches!(scheme, "http" | "ws") {
            80
        } else if scheme == "ssh" {
            22
        } else {
            443
        };
        let authority = rest.split(['/', '?', '#']).next().unwrap_or(rest);
        return Some(Target::with_default_port(
            authority.rsplit('@').next().unwrap_or(authority),
            port,
        ));
    }
    let is_path = text.contains('/')
        || text.starts_with(['.', '~', '$'])
        || Path::new(text).symlink_metadata().is_ok();
    (!is_path && text.parse::<HostRule>().is_ok()).then(|| Target::with_default_port(text, 443))
}
