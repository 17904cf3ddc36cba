//! What git runs inside a committing box in order to fetch, push and sign.

use std::io::{BufRead, Read};
use std::process::Command;

use super::output;
use crate::error::{Context, Error, Result};
use crate::launch::git::requests::{Connection, LOOKS_AHEAD, PushedRef, Request};
use crate::project::commits::{BRANCHES, TRACKING_REFS};

#[derive(clap::Args)]
pub struct Args {
    words: Vec<String>,
}

/// Speaks the protocol of gitremote-helpers(7).
pub fn remote(args: &Args) -> Result<()> {
    let remote = args.words.first().ok_or(Error::new("git names no remote"))?;
    let broker = Connection::open()?;
    let (mut wanted, mut updates) = (Vec::new(), Vec::new());
    let (mut is_dry, mut has_lease, mut format) = (false, false, String::new());
    let comes_again = std::env::var_os(LOOKS_AHEAD).is_some();
    for line in std::io::stdin().lock().lines() {
        let (line, remote) = (line.context("cannot hear from git")?, remote.clone());
        let reply = match line.split(' ').collect::<Vec<_>>()[..] {
            ["capabilities"] => "fetch\npush\noption\nobject-format\n\n".into(),
            ["option", "dry-run", value] => {
                is_dry = value == "true";
                "ok\n".into()
            }
            ["option", "cas", ..] => {
                has_lease = true;
                "ok\n".into()
            }
            ["option", "object-format", ..] => {
                format = format!(":object-format {}", git(&["rev-parse", "--show-object-format"])?);
                "ok\n".into()
            }
            // Otherwise git would fetch all of the history without a word.
            ["option", name @ ("depth" | "deepen-since" | "deepen-not"), ..] => {
                return Err(Error::new(format!("a fetch through appbox cannot set {name}")));
            }
            ["option", ..] => "unsupported\n".into(),
            ["list"] => {
                format!("{format}{}\n", ask(&broker, &Request::List { remote, comes_again })?)
            }
            ["list", "for-push"] => format!("{format}{}\n", known_branches(&remote)?),
            ["fetch", object, name] => {
                wanted.push((object.into(), name.into()));
                continue;
            }
            ["push", ..] => {
                let update = pushed_ref(&line["push ".len()..])?;
                updates.push(PushedRef { is_forced: update.is_forced || has_lease, ..update });
                continue;
            }
            [""] if !wanted.is_empty() => {
                ask(&broker, &Request::Fetch { remote, wanted: std::mem::take(&mut wanted) })?
                    + "\n"
            }
            [""] if !updates.is_empty() => {
                let updates = std::mem::take(&mut updates);
                ask(&broker, &Request::Push { remote, updates, is_dry })? + "\n"
            }
            _ => break,
        };
        output::bytes(reply.as_bytes())?;
    }
    Ok(())
}

/// The remote judges a push, so git needs only names, and the user is spared a second prompt.
fn known_branches(remote: &str) -> Result<String> {
    // Without values, git would call a lease stale, and the app would not learn why it is refused.
    let (mut has_lease, mut pid) = (false, std::os::unix::process::parent_id().to_string());
    for _ in 0..2 {
        let read =
            |name| std::fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default();
        has_lease |= read("cmdline").contains("\0--force-with-lease");
        pid = read("status")
            .lines()
            .find_map(|it| it.strip_prefix("PPid:"))
            .unwrap_or_default()
            .trim()
            .into();
    }
    let (value, depth) =
        (if has_lease { "%(objectname)" } else { "?" }, 3 + remote.matches('/').count());
    let format = format!("--format={value} {BRANCHES}%(refname:lstrip={depth})");
    git(&["for-each-ref", &format, &format!("{TRACKING_REFS}{remote}/")])
}

fn pushed_ref(refspec: &str) -> Result<PushedRef> {
    let (source, target) = refspec.trim_start_matches('+').rsplit_once(':').unwrap_or_default();
    let mut object = None;
    if !source.is_empty() {
        object = Some(git(&["rev-parse", "--verify", source])?.trim().into());
    }
    Ok(PushedRef { object, target: target.into(), is_forced: refspec.starts_with('+') })
}

/// Stands in for gpg.
pub fn sign(args: &Args) -> Result<()> {
    if !args.words.iter().any(|word| word == "-bsau") {
        return Err(Error::new("a box has no keys to check a signature with"));
    }
    let mut payload = Vec::new();
    std::io::stdin().read_to_end(&mut payload).context("cannot hear from git")?;
    output::bytes(ask(&Connection::open()?, &Request::Sign { payload })?.as_bytes())?;
    output::say("\n[GNUPG:] SIG_CREATED ");
    Ok(())
}

fn ask(broker: &Connection, request: &Request) -> Result<String> {
    let answer = broker.ask(request)?;
    answer.messages.lines().for_each(output::say);
    Ok(answer.output)
}

fn git(args: &[&str]) -> Result<String> {
    let ran = Command::new("git").args(args).output().context("cannot run git")?;
    Ok(String::from_utf8_lossy(&ran.stdout).into())
}
