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
use crate::names::{AppName, HostRule, RequestLine, Target};
use crate::plan::Plan;
use crate::sandbox::backend::{self, Invocation};
use crate::text::{shown, shown_word};

#[derive(clap::Args)]
pub struct Args {
    /// An installed app, or `exec` for a one-shot box
    app: AppName,
    /// A path, a host with an optional port, or a request like 'PUT https://HOST/PATH'; write ./NAME for a file that does not exist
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
    let launch = launch::prepare(
        dirs,
        Request::dry(subject, args.flags.for_launch(dirs, true)?),
        &output::notice,
    )?;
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
            Some((target, request)) => verdict::on_host(&launch, &target, request.as_ref())?,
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
fn as_host(question: &OsString) -> Option<Result<(Target, Option<RequestLine>)>> {
    let text = question.to_str()?;
    let is_method = |word: &str| word.bytes().all(|byte| byte.is_ascii_uppercase());
    let exists = Path::new(text).symlink_metadata().is_ok();
    match text.split_once(' ').filter(|(method, _)| is_method(method) && !exists) {
        Some((method, url)) if url.contains("://") => return Some(request_in(method, url)),
        Some((method, place)) if HostRule::with_requests(text).is_ok() => {
            return Some(request_in(method, &format!("https://{place}")));
        }
        _ if text.contains("://") => return Some(request_in("", text)),
        _ => {}
    }
    let is_path = text.contains('/') || text.starts_with(['.', '~', '$']) || exists;
    let target = || Ok((Target::with_default_port(text, 443)?, None));
    (!is_path && text.parse::<HostRule>().is_ok()).then(target)
}

/// An address with neither a method nor a path is a question about its host.
fn request_in(method: &str, text: &str) -> Result<(Target, Option<RequestLine>)> {
    let url = url::Url::parse(text)
        .map_err(|why| Error::new(format!("`{}` is not a URL: {why}", shown(text))))?;
    let usual_port = if url.scheme() == "ssh" { 22 } else { 443 };
    let port = url.port_or_known_default().unwrap_or(usual_port);
    let request = match method {
        "" if url.path().len() <= 1 || url.scheme() == "ssh" => None,
        "" => Some(RequestLine::new("GET", url.path(), false)),
        _ => Some(RequestLine::new(method, url.path(), false)),
    };
    Ok((format!("{}:{port}", url.host_str().unwrap_or_default()).parse()?, request))
}
