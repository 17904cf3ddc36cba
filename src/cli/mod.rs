//! The command line: a file for each command, and all of appbox's printing.

mod output;
mod flags;
mod help;
#[cfg(test)]
mod manual;
mod open_url;
mod paste_image;
mod usage;
mod boxes;
mod daemon;
mod download;
mod git_check;
mod git_helpers;
mod git_step;
mod homes;
mod info;
mod log;
mod r#override;
mod progress;
mod recover;
mod commits;
mod requests;
mod run;
mod search;
mod secret;
mod shell_init;
mod uninstall;
mod adopt;
mod allow;
mod check;
mod completions;
mod editor;
mod doctor;
mod explain;
mod export;
mod list;
mod proposal;
mod reset;
mod change_list;
mod review;
mod checkpoint_choice;
mod comparison;
mod changes;
mod undo;
mod restore;
mod snapshot;
mod import;
mod install;
mod update;
mod rootfs;

use std::ffi::OsString;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::dirs::Dirs;
use crate::error::{ErrorKind, Result};
use crate::sandbox::FirstProcess;

/// Give each app its own home, one project and a list of hosts
#[derive(Parser)]
#[command(name = "appbox", version,  max_term_width = 100, after_long_help = EXIT_STATUS)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXIT_STATUS: &str = "\
run, shell, exec and enter exit as the app did (128+N for signal N), with 125 when appbox \
failed, and with 126 or 127 when the command cannot run or is missing. The command that started the box \
exits with 124 when its time was up. Other commands exit with 0, with 1 on failure, and with 2 on wrong usage.

run, shell, exec and explain take flags from $APPBOX_FLAGS too, which so reach an app's shim.";

// Their order makes the groups in `--help`: see `help.rs`.
#[derive(Subcommand)]
enum Command {
    /// Look for apps in the catalogue
    Search(search::Args),
    /// Show an app's permissions and files
    Info(info::Args),
    /// Show what an app may touch, then find or fetch it, and give it a home and a shim
    Install(install::Args),
    /// Bring apps' manifests and fetched programs up to date, or go back
    Update(update::Args),
    /// List the installed apps, with their sizes and last use
    List(list::Args),
    /// Remove an app's shim, manifest and fetched program
    Uninstall(uninstall::Args),
    /// Validate a manifest
    Check(check::Args),
    /// Run an installed app in its box
    Run(run::RunArgs),
    /// Start a shell with an app's permissions and home
    Shell(run::ShellArgs),
    /// Run a command in a box that has no lasting home and may reach no hosts
    Exec(run::ExecArgs),
    /// List the running boxes, with their memory, CPU and listening ports
    Ps(boxes::PsArgs),
    /// Run a shell or a command in a running box, behind the same walls
    Enter(boxes::EnterArgs),
    /// End running boxes, by force if they take over two seconds
    Kill(boxes::KillArgs),
    /// List the hosts and ports that wait for your answer, or were just refused
    Requests(requests::Args),
    /// Let an app reach hosts; running boxes obey at once
    Allow(allow::Args),
    /// Keep an app from hosts; open connections are cut
    Deny(allow::Args),
    /// Make flags permanent, for one app or for all
    Override(r#override::Args),
    /// Manage the secrets that apps can use but not read
    Secret(secret::Args),
    /// Show the network log
    Log(log::Args),
    /// Show what a box would get from here, or why one path or host is in or out
    Explain(explain::Args),
    /// Show what has changed in this project since a checkpoint, by default the start of the last run
    Changes(changes::Args),
    /// Put the project's files and index back as they were at that checkpoint
    Undo(undo::Args),
    /// Show the changes that an app has made to this project under --review
    Diff(review::DiffArgs),
    /// Make the changes under review to the project
    Apply(review::ApplyArgs),
    /// Drop the changes under review
    Discard(review::DiscardArgs),
    /// List an app's commits that were kept aside or still wait, or bring them onto your branch
    Commits(commits::Args),
    /// Get the commits of a box that was killed, or the work, checkpoints and homes of a project that has moved
    Recover(recover::Args),
    /// Copy an app's settings from your real home into its own
    Adopt(adopt::Args),
    /// Empty an app's home
    Reset(reset::Args),
    /// Save a copy of an app's home, or list or delete such copies
    Snapshot(snapshot::Args),
    /// Put a snapshot in the place of an app's home, saving that first
    Restore(restore::Args),
    /// Write an app's manifest and home, without its login, to a file
    Export(export::Args),
    /// Install an app with its home from an export
    Import(import::Args),
    /// Start a box, try its walls, and check the daemon, the shims, PATH and editors
    Doctor(doctor::Args),
    /// Print shell code that puts the shims first on PATH
    ShellInit(shell_init::Args),
    /// Print shell code that completes commands, flags and the names of apps
    Completions(completions::Args),
    /// Print the setting that makes an editor start an app in its box
    Editor(editor::Args),
    /// Manage root filesystems, which stand in for the host's system directories
    Rootfs(rootfs::Args),
    /// Control the shared proxy, which otherwise starts and stops by itself
    Daemon(daemon::Args),
    #[command(hide = true)]
    Complete(completions::CompleteArgs),
    #[command(hide = true)]
    Download(download::Args),
    #[command(hide = true)]
    GitStep(git_step::Args),
    #[command(hide = true)]
    GitCheck(git_check::Args),
    #[command(hide = true)]
    GitRemote(git_helpers::Args),
    #[command(hide = true)]
    GitSign(git_helpers::Args),
    #[command(hide = true, name = "open-link")]
    OpenUrl(open_url::Args),
    #[command(hide = true)]
    PasteImage(paste_image::Args),
    #[command(hide = true)]
    WriteLogin,
    #[command(hide = true)]
    BoxBuild,
    #[command(hide = true)]
    BoxInit,
}

impl Command {
    /// Whether it first clears up after commands that were killed. A launch has no time for that.
    fn keeps_house(&self) -> bool {
        matches!(
            self,
            Self::Install(_)
                | Self::Update(_)
                | Self::Uninstall(_)
                | Self::List(_)
                | Self::Reset(_)
                | Self::Snapshot(_)
                | Self::Restore(_)
                | Self::Export(_)
                | Self::Import(_)
                | Self::Adopt(_)
                | Self::Rootfs(_)
        )
    }
}

/// Returns the exit status.
pub fn main() -> u8 {
    let name = std::env::args_os().nth(1).unwrap_or_default();
    let builds_box = ["run", "shell", "exec"].iter().any(|command| name == *command);
    // This must come before anything reads the environment.
    let early = if builds_box { FirstProcess::start() } else { None };
    // These hand every other status on from the app.
    let runs_app = builds_box || name == "enter";
    let mut words: Vec<OsString> = std::env::args_os().collect();
    let run = || {
        if builds_box || name == "explain" {
            words.splice(2..2, flags::from_environment()?);
        }
        let whole_parser = || {
            let matches = help::grouped(Cli::command(), &words).try_get_matches_from(&words)?;
            Cli::from_arg_matches(&matches).map(|cli| cli.command)
        };
        match launch_alone(&words).map_or_else(whole_parser, Ok) {
            Ok(command) => dispatch(command, early).map(Ok),
            Err(error) => Ok(Err(error)),
        }
    };
    let kind = match run() {
        Ok(Ok(status)) => return status,
        Ok(Err(usage)) => {
            output::usage(&usage);
            if !usage.use_stderr() {
                return 0;
            }
            ErrorKind::Usage
        }
        Err(error) => {
            output::error(&error);
            error.kind
        }
    };
    match kind {
        ErrorKind::CommandCannotRun if runs_app => 126,
        ErrorKind::CommandMissing if runs_app => 127,
        _ if runs_app => 125,
        ErrorKind::Usage => 2,
        _ => 1,
    }
}

/// Describing every command to clap would take a tenth of a launch. Whatever is amiss, or asks for
/// help, is left to the whole parser.
fn launch_alone(words: &[OsString]) -> Option<Command> {
    fn parse<T: clap::Args + clap::FromArgMatches>(words: Vec<OsString>) -> Option<T> {
        let command = T::augment_args(clap::Command::new("").no_binary_name(true));
        T::from_arg_matches_mut(&mut command.try_get_matches_from(words).ok()?).ok()
    }
    let mut words = words.iter().skip(1).cloned();
    let (name, words) = (words.next()?, words.collect::<Vec<_>>());
    let has_flags = words.first()?.as_encoded_bytes().starts_with(b"-");
    match name.to_str()? {
        "run" if !has_flags => Some(Command::Run(run::RunArgs::plain(words))),
        "run" => parse(words).map(Command::Run),
        "exec" => parse(words).map(Command::Exec),
        _ => None,
    }
}

fn dispatch(command: Command, early: Option<FirstProcess>) -> Result<u8> {
    // These may have no home, and no variable at all.
    let dirs = &match command {
        Command::BoxBuild => return crate::sandbox::build_after_exec(),
        Command::BoxInit => return crate::sandbox::init_under_runtime(),
        Command::WriteLogin => return crate::proxy::daemon::login_writer::run().map(|()| 0),
        Command::OpenUrl(args) => return open_url::run(&args),
        Command::PasteImage(args) => return paste_image::run(&args).map(|()| 0),
        Command::GitCheck(args) => return git_check::run(&args).map(|()| 0),
        Command::GitRemote(args) => return git_helpers::remote(&args).map(|()| 0),
        Command::GitSign(args) => return git_helpers::sign(&args).map(|()| 0),
        _ => Dirs::from_environment()?,
    };
    if command.keeps_house() {
        crate::store::tidy(dirs);
    }
    match command {
        Command::Enter(args) => return boxes::enter(dirs, args),
        Command::Download(args) => return download::run(&args),
        Command::Run(args) => return run::app(dirs, args, early),
        Command::Shell(args) => return run::shell(dirs, args, early),
        Command::Exec(args) => return run::command(dirs, args, early),
        Command::Doctor(args) => return doctor::run(dirs, &args),
        Command::Daemon(args) => return daemon::run(dirs, &args),
        Command::Install(args) => install::run(dirs, &args),
        Command::Update(args) => update::run(dirs, &args),
        Command::Search(args) => search::run(dirs, &args),
        Command::Snapshot(args) => snapshot::run(dirs, &args),
        Command::Restore(args) => restore::run(dirs, &args),
        Command::Export(args) => export::run(dirs, &args),
        Command::Import(args) => import::run(dirs, &args),
        Command::Adopt(args) => adopt::run(dirs, &args),
        Command::Changes(args) => changes::run(dirs, &args),
        Command::Undo(args) => undo::run(dirs, &args),
        Command::Diff(args) => review::diff(dirs, &args),
        Command::Apply(args) => review::apply(dirs, &args),
        Command::Discard(args) => review::discard(dirs, &args),
        Command::Commits(args) => commits::run(dirs, &args),
        Command::Recover(args) => recover::run(dirs, &args),
        Command::GitStep(args) => git_step::run(&args),
        Command::BoxBuild | Command::BoxInit | Command::WriteLogin | Command::OpenUrl(_) => Ok(()),
        Command::GitCheck(_)
        | Command::GitRemote(_)
        | Command::GitSign(_)
        | Command::PasteImage(_) => Ok(()),
        Command::Rootfs(args) => rootfs::run(dirs, args),
        Command::Ps(args) => boxes::ps(dirs, &args),
        Command::Kill(args) => boxes::kill(dirs, &args),
        Command::Completions(args) => completions::script(&args),
        Command::Complete(args) => completions::complete(dirs, &args),
        Command::Reset(args) => reset::run(dirs, &args),
        Command::Uninstall(args) => uninstall::run(dirs, &args),
        Command::List(args) => list::run(dirs, &args),
        Command::Info(args) => info::run(dirs, &args),
        Command::Check(args) => check::run(dirs, &args),
        Command::Override(args) => r#override::run(dirs, args),
        Command::Requests(args) => requests::run(dirs, &args),
        Command::Allow(args) => allow::allow(dirs, &args),
        Command::Deny(args) => allow::deny(dirs, &args),
        Command::Secret(args) => secret::run(dirs, &args),
        Command::Log(args) => log::run(dirs, &args),
        Command::Explain(args) => explain::run(dirs, args),
        Command::Editor(args) => editor::run(dirs, &args),
        Command::ShellInit(args) => shell_init::run(dirs, &args),
    }
    .map(|()| 0)
}
