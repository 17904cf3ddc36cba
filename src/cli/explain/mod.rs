//! `explain`.

mod verdict;
mod overview;

use std::ffi::OsString;
use std::path::Path;

use super::flags::{self, Flags};
use super::output;
use crate::dirs::Dirs;
use crate::error::{Error, ErrorKind, Result};
use crate::launch::{self, Request, Subject};
use crate::names::{AppName, HostRule, Target};
use crate::plan::Plan;
use crate::sandbox::backend::{self, Invocation};
use crate::text::{shown, shown_word};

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
    /// Print what the runtime would be given: bubblewrap's command line, or the OCI config.json
    #[arg(long, conflicts_with = "question")]
    runtime_config: bool,
    #[command(flatten)]
    flags: Flags,
}

pub fn run(dirs: &Dirs, args: Args) -> Result<()> {
    let subject = Subject::named(dirs, &args.app)?;
    let launch = launch::prepare(dirs, Request::dry(subject, args.flags.into_layer(dirs)?))?;
    if args.runtime_config {
        return runtime_config(&launch.plan, args.json);
    }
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
                &launch.machine.expansions().expand(&flags::path(dirs, &question)?)?,
            )?,
        };
    if args.json { output::json(&answer) } else { output::line(&answer.text()) }
}

fn runtime_config(plan: &Plan, as_json: bool) -> Result<()> {
    let Some(Invocation { command, bundle_config }) = backend::invocation(plan) else {
        return Err(Error::new("the native runtime is given nothing: it is appbox itself")
            .hint("add `--runtime bwrap`, `runc` or `gvisor`"));
    };
    let command_line = command.iter().map(shown_word).collect::<Vec<_>>().join(" ");
    if let Some(config) = bundle_config {
        output::say(&format!("For: {command_line}"));
        output::line(&format!("{config:#}"))
    } else if as_json {
        output::json(&command.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>())
    } else {
        output::line(&command_line)
    }
}

/// `None` if it looks like a path, or is one.
fn as_host(question: &OsString) -> Option<Result<Target>> {
    let text = question.to_str()?;
    if text.contains("://") {
        return Some(target_of_url(text));
    }
    let is_path = text.contains('/')
        || text.starts_with(['.', '~', '$'])
        || Path::new(text).symlink_metadata().is_ok();
    (!is_path && text.parse::<HostRule>().is_ok()).then(|| Target::with_default_port(text, 443))
}

fn target_of_url(text: &str) -> Result<Target> {
    let url = url::Url::parse(text)
        .map_err(|why| Error::new(format!("`{}` is not a URL: {why}", shown(text))))?;
    let usual_port = if url.scheme() == "ssh" { 22 } else { 443 };
    let port = url.port_or_known_default().unwrap_or(usual_port);
    format!("{}:{port}", url.host_str().unwrap_or_default()).parse()
}
