//! Asking the host's programs for their versions.

use std::path::Path;

use crate::error::Result;
use crate::facts::needs_of;
use crate::launch::HelperBox;
use crate::machine::Machine;
use crate::manifest::{Interpreter, Version};
use crate::policy::Policy;
use crate::store::Fetched;

const TIME_LIMIT: &str = "30s";

/// Why the host's `program` will not do, if so. It may be an agent, so it is asked in a box.
fn shortfall(
    machine: &Machine,
    policy: &Policy,
    program: &Path,
    lowest: &Version,
) -> Result<Option<String>> {
    let helper = HelperBox {
        programs: vec![program.into()],
        command: vec![program.into(), "--version".into()],
        variables: [("NO_COLOR".into(), "1".into())].into(),
        runtime: Some(policy.runtime),
        asks_for_settings: true,
        time: Some(TIME_LIMIT.parse()?),
        ..HelperBox::default()
    };
    let (status, printed) = helper.prepare(&machine.dirs)?.status_and_output()?;
    let version = Version::find_in(&String::from_utf8_lossy(&printed)).filter(|_| status == 0);
    let what = match version {
        Some(version) if !version.is_below(lowest) => return Ok(None),
        Some(version) => format!("is version {version}"),
        None => "gives no version for --version".into(),
    };
    Ok(Some(format!(
        "{} {what}, and {} needs {lowest} or later",
        machine.dirs.short(program),
        policy.app
    )))
}

/// The same for the interpreter that a box would get.
pub fn shortfall_of_interpreter(machine: &Machine, policy: &Policy) -> Result<Option<String>> {
    let Some(Interpreter { name, min_version, .. }) = &policy.interpreter else { return Ok(None) };
    match machine.trusted_program(name.as_str()) {
        Ok(program) => shortfall(machine, policy, &program, min_version),
        Err(_) => Ok(Some(format!(
            "{name} is not on PATH, and {} needs {min_version} or later",
            policy.app
        ))),
    }
}

/// The same for what an installed app has now: the host's `program`, or a `fetched` one.
pub fn shortfall_of_app(
    machine: &Machine,
    policy: &Policy,
    program: &Path,
    fetched: Option<&Fetched>,
) -> Result<Option<String>> {
    // A root filesystem brings its own programs, which the host's say nothing about.
    if policy.rootfs.is_some() {
        return Ok(None);
    }
    let runs_on = |needed: &Interpreter| match fetched {
        Some(fetched) => fetched.interpreter.as_deref() == Some(needed.name.as_str()),
        None => is_script_for(program, needed.name.as_str()),
    };
    if policy.interpreter.as_ref().is_some_and(runs_on)
        && let Some(why) = shortfall_of_interpreter(machine, policy)?
    {
        return Ok(Some(why));
    }
    let lowest = policy.min_version.as_ref().filter(|_| fetched.is_none());
    lowest.map_or(Ok(None), |lowest| shortfall(machine, policy, program, lowest))
}

/// Any other program has an interpreter of its own, or none.
fn is_script_for(program: &Path, interpreter: &str) -> bool {
    let needs = program.canonicalize().ok().and_then(|real| needs_of(&real));
    needs.and_then(|needs| needs.from_path).is_some_and(|name| name.as_os_str() == interpreter)
}
