//! `doctor`.

mod apparmor;
mod probe;
mod setup;
mod trial;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::output::{self, Colour};
use crate::dirs::Dirs;
use crate::error::{Error, Result};
use crate::machine::Machine;
use crate::text::shown_lines;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Only print an AppArmor profile that lets this binary create user namespaces
    #[arg(long, conflicts_with = "json")]
    apparmor_profile: bool,
    /// How doctor runs itself inside its trial box
    #[arg(long, hide = true)]
    probe: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Ok,
    /// Worth knowing, but no fault.
    Note,
    Failed,
}

#[derive(Serialize, Deserialize)]
struct Finding {
    status: State,
    check: String,
    cure: Option<String>,
}

impl Finding {
    fn ok(check: impl Into<String>) -> Self {
        Self { status: State::Ok, check: check.into(), cure: None }
    }

    fn note(check: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { status: State::Note, check: check.into(), cure: Some(cure.into()) }
    }

    fn failed(check: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { status: State::Failed, ..Self::note(check, cure) }
    }

    fn of_error(error: Error) -> Self {
        Self::failed(
            error.message,
            error.hint.unwrap_or("mend that, and run `appbox doctor` again".into()),
        )
    }
}

pub fn run(dirs: &Dirs, args: &Args) -> Result<u8> {
    if let Some(targets) = &args.probe {
        return output::json(&probe::try_walls(targets)?).map(|()| 0);
    }
    let machine = Machine::survey(dirs)?;
    if args.apparmor_profile {
        return output::bytes(apparmor::profile(&machine.own.executable).as_bytes()).map(|()| 0);
    }

    // These start boxes, which cannot be done once the trial has a thread for its server.
    let versions = setup::versions(&machine);
    let mut findings = trial::run(&machine);
    let box_works = findings.iter().all(|finding| finding.status != State::Failed);
    findings.extend(apparmor::finding(&machine, box_works));
    findings.extend(setup::check(&machine));
    findings.extend(versions);
    let healthy = findings.iter().all(|finding| finding.status != State::Failed);
    if args.json {
        output::json(&json!({ "ok": healthy, "checks": findings }))?;
    } else {
        findings.iter().try_for_each(print)?;
    }
    Ok((!healthy).into())
}

fn print(finding: &Finding) -> Result<()> {
    let (label, colour) = match finding.status {
        State::Ok => ("ok  ", Colour::Green),
        State::Note => ("note", Colour::Yellow),
        State::Failed => ("FAIL", Colour::Red),
    };
    let text = [&finding.check]
        .into_iter()
        .chain(&finding.cure)
        .map(|text| shown_lines(text))
        .collect::<Vec<_>>()
        .join("\n");
    output::bytes(
        format!(
            "{}  {}\n",
            output::paint(label, colour, &std::io::stdout()),
            text.replace('\n', "\n      ")
        )
        .as_bytes(),
    )
}
