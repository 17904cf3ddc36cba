//! Opening a URL in the user's own browser.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, PidfdFlags};

use crate::error::{Context, Error, Result};
use crate::machine::{Machine, is_runnable};
use crate::text::shown;

/// A browser that is still running after this is taken to have opened the URL.
const TIME_TO_FAIL: Duration = Duration::from_secs(1);

/// Run it in a process of its own: it waits for a moment, and leaves the browser running.
pub fn open(machine: &Machine, url: &str) -> Result<()> {
    let chosen = std::env::var("BROWSER").unwrap_or_default();
    let (program, arguments) = (chosen.split(':').chain(["xdg-open"]))
        .find_map(|choice| command(machine, choice, url))
        .ok_or(Error::new("there is no xdg-open, and BROWSER names no program"))?;
    let step = || format!("cannot run {}", shown(&program));
    let mut browser = Command::new(&program)
        .args(arguments)
        .env("PATH", machine.trusted_path())
        // Not the project, where a browser could find the app's files by a relative path.
        .current_dir("/")
        .stdin(Stdio::null())
        .spawn()
        .with_context(step)?;
    if let Ok(exit) = rustix::process::pidfd_open(Pid::from_child(&browser), PidfdFlags::empty()) {
        let timeout_after = Timespec::try_from(TIME_TO_FAIL).ok();
        let _ =
            rustix::event::poll(&mut [PollFd::new(&exit, PollFlags::IN)], timeout_after.as_ref());
    }
    match browser.try_wait().with_context(step)? {
        Some(status) if !status.success() => Err(Error::new(format!("{} failed", shown(&program)))),
        _ => Ok(()),
    }
}

/// One entry of `BROWSER`: a program, perhaps with arguments, in which `%s` is the URL.
fn command(machine: &Machine, choice: &str, url: &str) -> Option<(PathBuf, Vec<OsString>)> {
    let is_one_path = choice.starts_with('/') && is_runnable(choice.as_ref());
    let words: Vec<&str> =
        if is_one_path { vec![choice] } else { choice.split_whitespace().collect() };
    let (name, arguments) = words.split_first()?;
    let is_trusted = |path: &PathBuf| is_runnable(path) && machine.is_out_of_boxes_reach(path);
    // A shim will do: the user's browser may have a box of its own.
    let program = match name.contains('/') {
        true => Some(Path::new(name).into())
            .filter(|path: &PathBuf| path.is_absolute() && is_trusted(path)),
        false => machine.on_path(name.as_ref()).find(is_trusted),
    }?;
    let last = (!arguments.iter().any(|word| word.contains("%s"))).then_some(&"%s");
    Some((
        program,
        arguments.iter().chain(last).map(|word| word.replace("%s", url).into()).collect(),
    ))
}
