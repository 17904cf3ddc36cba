//! Asking a tool for its settings. It runs in a box that has its files, and no network.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::tools::{FILES, Tool};
use super::values;
use crate::credentials;
use crate::error::{Error, Result};
use crate::facts::{Share, Sources};
use crate::launch::helper_box::HelperBox;
use crate::machine::Machine;
use crate::names::EnvName;
use crate::policy::Policy;

/// A tool that hangs must not hold a launch up for long. What it complains of could quote a token.
const SCRIPT: &str = "timeout 20 \"$@\" 2>/dev/null </dev/null && echo && echo answered";

/// Those that a settings file mentions as `$NAME` or `${NAME}`.
pub fn variables_in(text: &str) -> Vec<String> {
    let name = |rest: &str| {
        let name = rest
            .trim_start_matches('{')
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .next()?;
        name.parse::<EnvName>().ok().map(|_| name.to_owned())
    };
    text.split('$').skip(1).filter_map(name).collect()
}

/// `None` if the user has none of its programs.
pub fn values(
    machine: &Machine,
    policy: &Policy,
    tool: &Tool,
    files: &[PathBuf],
    mentioned: &[String],
    sources: &mut Sources,
) -> Result<Option<Value>> {
    let mut helper = HelperBox {
        runtime: Some(policy.runtime),
        asks_for_settings: true,
        ..HelperBox::default()
    };
    for file in files {
        let real = machine.resolve_trusted(file)?.real;
        helper.shares.extend((!machine.system.contains(file)).then(|| Share::readable(real, file)));
    }
    for name in tool.variables_for_files().chain(mentioned.iter().map(String::as_str)) {
        let Ok(value) = std::env::var(name) else { continue };
        let value =
            if credentials::is_name_of_one(name) { credentials::WITHHELD.into() } else { value };
        helper.variables.insert(name.into(), value);
    }
    helper.variables.retain(|name, _| name != "PATH");

    let mut failure = None;
    for (_, words) in tool.programs(machine) {
        let Ok(program) = machine.trusted_program(words[0]) else { continue };
        sources.note(&program);
        helper.command = command(&program, &words[1..], files);
        helper.programs = vec![program];
        let output = helper.prepare(&machine.dirs)?.output()?;
        let answer = String::from_utf8_lossy(&output);
        if let Some(values) = answer.strip_suffix("answered\n").and_then(values::of_answer) {
            return Ok(Some(values));
        }
        let why = format!("`{}` fails in a box without a network", words.join(" "));
        failure = failure.or(Some(Error::new(why).hint("see whether it works outside")));
    }
    failure.map_or(Ok(None), Err)
}

fn command(program: &Path, arguments: &[&str], files: &[PathBuf]) -> Vec<OsString> {
    let mut words: Vec<OsString> =
        vec!["/bin/sh".into(), "-c".into(), SCRIPT.into(), "sh".into(), program.into()];
    for argument in arguments {
        match *argument {
            FILES => words.extend(files.iter().map(Into::into)),
            word => words.push(word.into()),
        }
    }
    words
}
