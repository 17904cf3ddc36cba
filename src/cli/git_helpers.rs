//! What git runs inside a committing box in order to fetch, push and sign.

use std::io::{BufRead, Read};
use std::process::Command;

use super::output;
use crate::error::{Context, Error, Result};
use crate::launch::git::requests::{Connection, PushedRef, Request};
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
    let (mut is_dry, mut format) = (false, String::new());
    for line in std::io::stdin().lock().lines() {
        let (line, remote) = (line.context("cannot hear from git")?, remote.clone());
        let reply = match line.split(' ').collect::<Vec<_>>()[..] {
            ["capabilities"] => "fetch\npush\noption\nobject-format\n\n".into(),
            ["option", "dry-run", value] => {
                is_dry = value == "true";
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
            ["list"] => format!("{format}{}\n", ask(&broker, &Request::List { remote })?),
            // The remote judges the push, so git needs only names here, and the user no second prompt.
            ["list", "for-push"] => {
                let names = format!(
                    "--format=? {BRANCHES}%(refname:lstrip={})",
                    3 + remote.matches('/').count()
                );
                format!(
                    "{format}{}\n",
                    git(&["for-each-ref", &names, &format!("{TRACKING_REFS}{remote}/")])?
                )
            }
            ["fetch", object, name] => {
                wanted.push((object.into(), name.into()));
                continue;
            }
            ["push", ..] => {
                updates.push(pushed_ref(&line["push ".len()..])?);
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
