//! `completions`, and the `complete` that its scripts call at each Tab.

use clap::{Arg, Command, CommandFactory};

use super::{Cli, boxes, output};
use crate::dirs::Dirs;
use crate::error::Result;
use crate::manifest::Manifest;
use crate::store::{Installed, RunningBox, Snapshot, markers};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Shell {
    Bash,
    Zsh,
    Fish,
}

#[derive(clap::Args)]
#[command(after_help = "In ~/.bashrc:  source <(appbox completions bash)
In ~/.zshrc, after compinit:  source <(appbox completions zsh)
In config.fish:  appbox completions fish | source")]
pub struct Args {
    /// The shell that will run the code
    shell: Shell,
}

#[derive(clap::Args)]
pub struct CompleteArgs {
    /// Those after `appbox`, ending with the one that is being typed
    #[arg(last = true)]
    words: Vec<String>,
}

pub fn script(args: &Args) -> Result<()> {
    output::bytes(match args.shell {
        Shell::Bash => include_bytes!("../../share/completions/appbox.bash"),
        Shell::Zsh => include_bytes!("../../share/completions/_appbox"),
        Shell::Fish => include_bytes!("../../share/completions/appbox.fish"),
    })
}

/// Where it prints nothing, the shell offers files.
pub fn complete(dirs: &Dirs, args: &CompleteArgs) -> Result<()> {
    let Some((typed, before)) = args.words.split_last() else { return Ok(()) };
    let mut root = Cli::command();
    root.build();
    let all = candidates(dirs, &root, before, typed.starts_with('-'));
    all.iter()
        .filter(|candidate| candidate.starts_with(typed))
        .try_for_each(|candidate| output::line(candidate))
}

fn candidates(dirs: &Dirs, mut command: &Command, before: &[String], is_flag: bool) -> Vec<String> {
    let (mut operands, mut words) = (Vec::new(), before.iter());
    while let Some(word) = words.next() {
        let takes_value = |flag: &&Arg| {
            flag.get_long() == word.strip_prefix("--")
                && !flag.is_positional()
                && flag.get_action().takes_values()
                && !flag.is_require_equals_set()
        };
        if let Some(flag) = command.get_arguments().find(takes_value) {
            if words.next().is_none() {
                return values(dirs, command, flag, &operands);
            }
        } else if let Some(subcommand) = command.find_subcommand(word) {
            command = subcommand;
        } else if command.get_positionals().any(Arg::is_trailing_var_arg_set)
            && !word.starts_with('-')
        {
            // All that follows is the app's own.
            return Vec::new();
        } else if !word.starts_with('-') {
            operands.push(word.as_str());
        }
    }
    if is_flag {
        let flags = command.get_arguments().filter(|flag| !flag.is_hide_set());
        return flags.filter_map(|flag| Some(format!("--{}", flag.get_long()?))).collect();
    }
    let subcommands = command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set());
    let repeated = command.get_positionals().find(|operand| operand.get_id() == "sources");
    let operand = command.get_positionals().nth(operands.len()).or(repeated);
    let values = operand.map(|operand| values(dirs, command, operand, &operands));
    subcommands
        .map(|subcommand| subcommand.get_name().into())
        .chain(values.into_iter().flatten())
        .collect()
}

fn values(dirs: &Dirs, command: &Command, argument: &Arg, operands: &[&str]) -> Vec<String> {
    let installed = || Installed::names(dirs).into_iter().map(|name| name.to_string());
    let catalogue = || Manifest::catalogue_names().map(String::from);
    let and =
        |words: &[&str]| installed().chain(words.iter().map(|word| word.to_string())).collect();
    let kind = argument.get_value_names().and_then(<[_]>::first).map_or("", |name| name.as_str());
    let mut values: Vec<String> = match (command.get_name(), argument.get_id().as_str(), kind) {
        (_, "snapshot", _) => {
            let snapshots = operands
                .first()
                .and_then(|app| app.parse().ok())
                .map(|app| Snapshot::of(dirs, &markers::homes_of(dirs, &app)));
            snapshots.into_iter().flatten().map(|snapshot| snapshot.name).collect()
        }
        (.., "APP|ID") => {
            let all = RunningBox::all(dirs);
            all.iter()
                .map(|running| running.listing.app.to_string())
                .chain(all.iter().filter_map(boxes::id_of))
                .collect()
        }
        ("rm" | "set", "name", _) => {
            crate::secrets::store::names(dirs).iter().map(ToString::to_string).collect()
        }
        (.., "ROOTFS") => {
            crate::store::roots::names(dirs).iter().map(ToString::to_string).collect()
        }
        ("install", "sources", _) => catalogue().collect(),
        ("info", _, "APP") => installed().chain(catalogue()).collect(),
        ("explain" | "log" | "requests", _, "APP") => and(&["exec"]),
        (.., "APP|global") => and(&["exec", "global"]),
        (.., "APP") => and(&[]),
        (_, key, _) => match crate::manifest::words_for(key) {
            Some(words) => words.iter().map(|word| word.to_string()).collect(),
            None => {
                argument.get_possible_values().iter().map(|value| value.get_name().into()).collect()
            }
        },
    };
    values.sort();
    values.dedup();
    values
}
