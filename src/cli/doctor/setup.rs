//! The user's own set-up: settings, daemon, shims, `PATH` and editors.

use super::Finding;
use crate::cli::editor::installed_agents;
use crate::cli::info::Description;
use crate::desktop::editors::{Knowledge, audit};
use crate::desktop::{self, Reach, Shell};
use crate::error::Result;
use crate::install::shortfall_of_app;
use crate::launch::{Request, Subject, Waiting, check_policy, prepare};
use crate::machine::Machine;
use crate::manifest::{Config, Layer, read_override};
use crate::names::AppName;
use crate::proxy::{self, Routes};
use crate::store::{Home, Installed, markers};
use crate::text::{shown, shown_word};

pub fn check(machine: &Machine) -> Vec<Finding> {
    let mut findings = vec![settings(machine), daemon(machine)];
    findings.extend(Installed::names(&machine.dirs).iter().map(|name| app(machine, name)));
    let mut findings: Vec<Finding> =
        findings.into_iter().map(|finding| finding.unwrap_or_else(Finding::of_error)).collect();
    findings.extend(homes(machine));
    findings.extend(tools(machine));
    findings.extend(editors(machine));
    for waiting in Waiting::all(machine) {
        let (what, cure) = waiting.in_words(&machine.dirs);
        findings.push(Finding::note(what, cure));
    }
    if let Some(root) = machine.tainted.writable_root(&machine.own.executable) {
        findings.push(Finding::note(
            format!("this binary is in {}, which has been an app's project", machine.dirs.short(root)),
            "install appbox somewhere that no box writes, as `cargo install --locked --path .` does",
        ));
    }
    findings
}

fn settings(machine: &Machine) -> Result<Finding> {
    let config = Config::read(&machine.dirs.config_file())?;
    Routes::from_settings(&config, |name| std::env::var(name).ok())?;
    read_override(&machine.dirs.override_file(None))?;
    machine.all_roots(&config.proxy.ca_files)?.require_roots()?;
    Ok(Finding::ok("your settings load"))
}

/// If no box can start here, other findings say why.
fn tools(machine: &Machine) -> Vec<Finding> {
    let Ok(launch) =
        prepare(&machine.dirs, Request::dry(Subject::OneShot, Layer::default()), &|_| {})
    else {
        return Vec::new();
    };
    let cure = "if apps may have it: appbox override global --read PATH";
    let programs = launch.programs_that_differ().into_iter().map(|line| Finding::note(line, cure));
    let troubles = launch
        .facts
        .tool_settings
        .notices
        .iter()
        .map(|line| Finding::note(line, "`appbox explain exec` shows the rest"));
    let findings: Vec<Finding> = programs.chain(troubles).collect();
    if findings.is_empty() {
        vec![Finding::ok("a box runs the programs that your shell does")]
    } else {
        findings
    }
}

/// Of the programs and interpreters that have become too old for their apps.
pub fn versions(machine: &Machine) -> Vec<Finding> {
    let mut findings = Vec::new();
    for name in Installed::names(&machine.dirs) {
        // Another finding says what else is wrong with it.
        let Ok(Description { policy, program: Some(program), fetched, .. }) =
            Description::of(machine, &name)
        else {
            continue;
        };
        match shortfall_of_app(machine, &policy, &program, fetched.as_ref()) {
            Ok(why) => {
                findings.extend(why.map(|why| Finding::note(why, format!("appbox update {name}"))))
            }
            Err(error) => findings.push(Finding::note(
                format!("{name}: its version was not checked: {}", error.message),
                error.hint.unwrap_or_default(),
            )),
        }
    }
    findings
}

fn editors(machine: &Machine) -> Vec<Finding> {
    let agents = installed_agents(machine);
    let troubles = match Knowledge::read() {
        _ if agents.is_empty() => Vec::new(),
        Ok(knowledge) => audit(machine, &knowledge.panel, &agents),
        Err(error) => vec![error],
    };
    troubles.into_iter().map(|it| Finding::note(it.message, it.hint.unwrap_or_default())).collect()
}

fn daemon(machine: &Machine) -> Result<Finding> {
    Ok(match proxy::status(&machine.dirs)?.first() {
        None => Finding::ok("your daemon is not running, and will start when a box needs it"),
        Some(daemon) if daemon.version == env!("CARGO_PKG_VERSION") => {
            Finding::ok(format!("your daemon answers (pid {})", daemon.pid))
        }
        Some(daemon) => Finding::note(
            format!("your daemon is still version {}", shown(&daemon.version)),
            "it exits after its last box, or at once with: appbox daemon stop",
        ),
    })
}

fn app(machine: &Machine, name: &AppName) -> Result<Finding> {
    let Description { policy, program, fetched, manifest_file } = Description::of(machine, name)?;
    check_policy(machine, &policy, None)?;
    let reinstall =
        format!("appbox install {} --as {name}", shown_word(manifest_file.unwrap_or_default()));
    let cure = Shell::of_user().cure(machine);
    Ok(match desktop::reach(machine, name) {
        _ if program.is_none() => Finding::failed(
            format!("{name}: its program `{}` is gone", shown(&policy.command[0])),
            if fetched.is_some() {
                format!("appbox update {name}")
            } else {
                format!("install that again, or: appbox uninstall {name}")
            },
        ),
        _ if !desktop::shim_is_current(machine, name) => Finding::failed(
            format!("{name}: its shim is missing, or starts another appbox"),
            reinstall,
        ),
        Reach::Shadowed(first) => Finding::failed(
            format!(
                "{name}: the shim is shadowed on PATH by {}, which runs in no box",
                shown(first)
            ),
            cure,
        ),
        Reach::Nothing => Finding::failed(format!("{name}: the shim is not on PATH"), cure),
        Reach::Shim => Finding::ok(format!("{name}: typing it runs the shim")),
    })
}

fn homes(machine: &Machine) -> Vec<Finding> {
    let dirs = &machine.dirs;
    let mut kept = markers::all(dirs);
    kept.retain(|home| Installed::exists(dirs, &home.app));
    let vanished = kept
        .iter()
        .filter(|home| Home::has_vanished(dirs, home))
        .map(|home| Home::vanished(dirs, home));
    let mut findings: Vec<Finding> = vanished
        .map(|error| Finding::note(error.message, error.hint.unwrap_or_default()))
        .collect();
    let neighbours = std::fs::read_dir(dirs.app_homes()).into_iter().flatten().flatten();
    let is_flatpaks = |name: std::ffi::OsString| {
        name.to_str().is_some_and(|name| name.contains('.') && !name.starts_with('.'))
    };
    let uses_flatpak = machine.on_path("flatpak".as_ref()).next().is_some()
        || neighbours.map(|entry| entry.file_name()).any(is_flatpaks);
    let warning = "`flatpak uninstall --delete-data` without an app's name would delete your apps' homes in ~/.var/app";
    if uses_flatpak {
        findings.push(Finding::note(
            warning,
            "always name the app to flatpak; `appbox snapshot APP` keeps a copy out of its reach",
        ));
    } else if !kept.is_empty() {
        findings.push(Finding::ok(format!("flatpak is not in use here ({warning})")));
    }
    findings
}
