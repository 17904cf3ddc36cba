//! `ps`, `enter` and `kill`.

use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::Signal;
use serde_json::json;

use super::output;
use crate::dirs::Dirs;
use crate::error::{Error, Result};
use crate::sandbox::Usage;
use crate::store::{Call, Listing, RunningBox};
use crate::text::{byte_size, local_time, shown, shown_briefly, shown_word, some_of};

/// For each step of ending a box, before the next and harsher one.
const GRACE: Duration = Duration::from_secs(2);
const MAX_PORTS: usize = 6;

#[derive(clap::Args)]
pub struct PsArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct EnterArgs {
    /// The box, and then a command; without one, a shell
    #[arg(required = true, trailing_var_arg = true, num_args = 1.., value_names = ["APP|ID", "COMMAND"])]
    words: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct KillArgs {
    /// All boxes of an app, or one box
    #[arg(value_name = "APP|ID")]
    which: String,
}

pub fn id_of(running: &RunningBox) -> Option<String> {
    running.pid.map(|pid| pid.as_raw_pid().to_string())
}

pub fn ps(dirs: &Dirs, args: &PsArgs) -> Result<()> {
    let all = RunningBox::all(dirs);
    let usages = Usage::of_each(&all.iter().map(|running| running.pid).collect::<Vec<_>>());
    let state = |running: &RunningBox| if running.is_suspended() { "suspended" } else { "running" };
    if args.json {
        let describe = |(running, usage): (&RunningBox, &Option<Usage>)| {
            let usage = usage.as_ref();
            let (Listing { app, started, project, command, worktree, .. }, pid) =
                (&running.listing, running.pid.map(|pid| pid.as_raw_pid()));
            json!({
                "id": id_of(running),
                "pid": pid,
                "app": app,
                "state": state(running),
                "started": started,
                "project": project,
                "worktree": worktree,
                "command": command,
                "memory": usage.map(|it| it.memory),
                "cpu_seconds": usage.map(|it| it.cpu_seconds),
                "cpu_percent": usage.map(|it| it.cpu_percent),
                "ports": usage.map(|it| &it.ports),
            })
        };
        return output::json(&all.iter().zip(&usages).map(describe).collect::<Vec<_>>());
    }
    if all.is_empty() {
        output::say("No boxes are running.");
        return Ok(());
    }
    let row = |(running, usage): (&RunningBox, &Option<Usage>)| {
        let ports: Vec<String> =
            usage.iter().flat_map(|it| &it.ports).map(u16::to_string).collect();
        let Listing { app, started, project, command, .. } = &running.listing;
        let program = command
            .iter()
            .take(1)
            .map(|path| Path::new(path).file_name().unwrap_or_default().into());
        let words: Vec<String> =
            program.chain(command.iter().skip(1).map(OsString::from)).map(shown_word).collect();
        vec![
            id_of(running).unwrap_or("-".into()),
            app.to_string(),
            state(running).into(),
            local_time(*started),
            usage.as_ref().map_or("-".into(), |it| byte_size(it.memory)),
            usage.as_ref().map_or("-".into(), |it| format!("{}%", it.cpu_percent)),
            if ports.is_empty() { "-".into() } else { some_of(&ports, MAX_PORTS) },
            project.as_ref().map_or("-".into(), |project| dirs.short(project.as_ref())),
            shown_briefly(words.join(" ")),
        ]
    };
    output::line(&output::table(
        ["ID", "APP", "STATE", "STARTED", "MEMORY", "CPU", "PORTS", "PROJECT", "COMMAND"],
        all.iter().zip(&usages).map(row),
    ))
}

fn select(dirs: &Dirs, which: &str) -> Result<Vec<RunningBox>> {
    let mut all = RunningBox::all(dirs);
    let has_id = |running: &RunningBox| id_of(running).is_some_and(|id| id == which);
    let is_id = all.iter().any(has_id);
    all.retain(
        |running| if is_id { has_id(running) } else { running.listing.app.as_str() == which },
    );
    if all.is_empty() {
        return Err(Error::new(format!("`{}` is not running", shown(which)))
            .hint("`appbox ps` shows what is"));
    }
    Ok(all)
}

pub fn enter(dirs: &Dirs, mut args: EnterArgs) -> Result<u8> {
    let which = args.words.remove(0).to_string_lossy().into_owned();
    if args.words.first().is_some_and(|word| word == "--") {
        args.words.remove(0);
    }
    let all = select(dirs, &which)?;
    let here: Vec<&RunningBox> =
        all.iter().filter(|running| running.current_directory().is_some()).collect();
    let running = match (&all[..], &here[..]) {
        ([only], _) | (_, &[only]) => only,
        _ => {
            let ids: Vec<String> = all.iter().filter_map(id_of).collect();
            return Err(Error::new(format!("{} boxes of {which} are running", all.len())).hint(
                format!("name one by its id, as `appbox ps` shows them: {}", ids.join(", ")),
            ));
        }
    };
    crate::launch::enter(running, args.words)
}

pub fn kill(dirs: &Dirs, args: &KillArgs) -> Result<()> {
    let all = select(dirs, &args.which)?;
    let supervisors: Vec<_> = all.iter().map(|running| (running, running.supervisor())).collect();
    // The app may save its work first, and a supervisor that lives puts the terminal right.
    for (signal, call) in
        [(Some(Signal::TERM), None), (None, Some(Call::End)), (Some(Signal::KILL), None)]
    {
        let deadline = Instant::now() + GRACE;
        for (running, supervisor) in &supervisors {
            let _ = call.as_ref().map(|call| running.call(call, &[]));
            for signal in signal.into_iter().chain([Signal::CONT]) {
                let _ = supervisor
                    .as_ref()
                    .map(|pidfd| rustix::process::pidfd_send_signal(pidfd, signal));
            }
        }
        for (running, supervisor) in &supervisors {
            let mut exit =
                Vec::from_iter(supervisor.as_ref().map(|pidfd| PollFd::new(pidfd, PollFlags::IN)));
            while running.is_running() && Instant::now() < deadline {
                let _ =
                    rustix::event::poll(&mut exit, Timespec::try_from(GRACE / 50).ok().as_ref());
            }
        }
        if !all.iter().any(RunningBox::is_running) {
            let (app, boxes) = (&all[0].listing.app, if all.len() == 1 { "box" } else { "boxes" });
            output::say(&format!("Ended {} {boxes} of {app}.", all.len()));
            return Ok(());
        }
    }
    Err(Error::new(format!("{} does not end", args.which))
        .hint("it may be waiting for a disk or a network filesystem"))
}
