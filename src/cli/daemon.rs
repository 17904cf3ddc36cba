//! `daemon`.

use serde_json::json;

use super::output;
use crate::dirs::Dirs;
use crate::error::Result;
use crate::proxy;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Run it in the foreground until it is stopped
    Run {
        /// How a launch starts it: with its socket as standard input, to exit when idle
        #[arg(long, hide = true)]
        on_demand: bool,
    },
    /// Say whether it is running, and for whom; exits with 1 if it is not
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Stop it; a running box starts another with its next connection
    Stop,
}

pub fn run(dirs: &Dirs, args: &Args) -> Result<u8> {
    match args.action {
        Action::Run { on_demand } => proxy::daemon::run(dirs, on_demand)?,
        Action::Status { json } => return status(dirs, json),
        Action::Stop => output::say(if proxy::stop(dirs)? {
            "Stopped the daemon."
        } else {
            "No daemon was running."
        }),
    }
    Ok(0)
}

fn status(dirs: &Dirs, json: bool) -> Result<u8> {
    let daemons = proxy::status(dirs)?;
    if json {
        output::json(&json!({
            "running": !daemons.is_empty(),
            "pid": daemons.first().map(|daemon| daemon.pid),
            "version": daemons.first().map(|daemon| &daemon.version),
            "boxes": daemons.iter().flat_map(|daemon| &daemon.boxes).collect::<Vec<_>>(),
            "connections": daemons.iter().map(|daemon| daemon.connections).sum::<usize>(),
        }))?;
    } else if daemons.is_empty() {
        output::line("not running")?;
    } else {
        for proxy::Status { pid, version, boxes, connections } in &daemons {
            output::line(&format!(
                "running: pid {pid}, version {version}, boxes {}, connections {connections}",
                boxes.len()
            ))?;
        }
    }
    Ok(daemons.is_empty().into())
}
