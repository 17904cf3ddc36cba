//! `secret`.

use std::ffi::OsString;
use std::io::{IsTerminal, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use rustix::fs::{Mode, OFlags};
use rustix::termios::{LocalModes, OptionalActions, SpecialCodeIndex, tcgetattr, tcsetattr};

use super::output;
use crate::dirs::Dirs;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::machine::{is_runnable, is_system_directory};
use crate::names::{AppName, EnvName, LoginName};
use crate::secrets::{Value, ask_broker, store};
use crate::store::hidden_login;
use crate::text::shown;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Store a secret; its value is read from standard input
    Set {
        /// The variable that apps know it by
        name: String,
        /// Only so that a value put here is refused without being repeated
        #[arg(hide = true, allow_hyphen_values = true)]
        misplaced: Vec<OsString>,
    },
    /// List the names in the store, and the hidden logins as APP/NAME
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove a secret from the store, or end a hidden login
    Rm {
        /// Its name
        name: String,
    },
    /// In a box: run one of a secret's `programs` with the value in its environment
    Run {
        /// The secret
        name: EnvName,
        /// The program, and then its arguments
        #[arg(required = true, trailing_var_arg = true, num_args = 1.., value_names = ["PROGRAM", "ARGS"])]
        words: Vec<OsString>,
    },
}

pub fn run(dirs: &Dirs, args: &Args) -> Result<()> {
    match &args.action {
        Action::Set { name, misplaced } => {
            if !misplaced.is_empty() || name.contains('=') {
                return Err(Error::new(
                    "a value in the arguments would show in `ps` and in your shell's history",
                )
                .hint("give just the name, and type or pipe the value in")
                .kind(ErrorKind::Usage));
            }
            let name = parse_name(name)?;
            store::set(
                dirs,
                &name,
                Value::from_text(read_value(&name).context("cannot read the value")?)?,
            )?;
            output::say(&format!("Stored {name}. Apps that start from now on use it."));
            Ok(())
        }
        Action::List { json } => list(dirs, *json),
        Action::Rm { name } => match name
            .split_once('/')
            .and_then(|(app, login)| app.parse().ok().zip(login.parse().ok()))
        {
            Some((app, login)) => end_login(dirs, &app, &login),
            None => store::remove(dirs, &parse_name(name)?),
        },
        Action::Run { name, words } => become_program(name, words),
    }
}

fn list(dirs: &Dirs, as_json: bool) -> Result<()> {
    let mut names: Vec<String> = store::names(dirs).iter().map(ToString::to_string).collect();
    names.extend(hidden_login::all(dirs)?.iter().map(|(app, login)| format!("{app}/{login}")));
    if as_json {
        output::json(&names)
    } else {
        names.iter().try_for_each(|name| output::line(name))
    }
}

fn end_login(dirs: &Dirs, app: &AppName, login: &LoginName) -> Result<()> {
    if !hidden_login::end(dirs, app, Some(login))? {
        return Err(
            Error::new("there is no such hidden login").hint("`appbox secret list` shows them")
        );
    }
    output::say(&format!("Forgot the tokens of {app}/{login}. The provider has not been told."));
    Ok(())
}

/// Its error doesn't repeat the text, which may be a value.
fn parse_name(text: &str) -> Result<EnvName> {
    text.parse().map_err(|_| {
        Error::new("that is not a variable name")
            .hint("give only the secret's name here")
            .kind(ErrorKind::Usage)
    })
}

fn read_value(name: &EnvName) -> std::io::Result<Vec<u8>> {
    let (input, mut value) = (std::io::stdin(), Vec::new());
    if !input.is_terminal() {
        return input.take(Value::MAX_BYTES + 1).read_to_end(&mut value).map(|_| value);
    }
    // Ctrl-C ends the line instead of the process, which would leave the echo off.
    let modes = tcgetattr(&input)?;
    let (mut silent, interrupt) = (modes.clone(), modes.special_codes[SpecialCodeIndex::VINTR]);
    silent.local_modes.remove(LocalModes::ECHO | LocalModes::ISIG);
    silent.special_codes[SpecialCodeIndex::VEOL] = interrupt;
    tcsetattr(&input, OptionalActions::Now, &silent)?;
    let _ = write!(std::io::stderr(), "Value of {name} (not shown): ");
    value.resize(4096, 0);
    let length = rustix::io::read(&input, &mut value[..]);
    // Flushed, so that the rest of a pasted value doesn't go to the shell.
    tcsetattr(&input, OptionalActions::Flush, &modes)?;
    output::say("");
    match &value[..length?] {
        [.., last] if *last == interrupt => Err(std::io::Error::other("interrupted")),
        line if line.len() == value.len() => {
            Err(std::io::Error::other("it is too long to type; pipe it in"))
        }
        line => Ok(line.to_vec()),
    }
}

fn become_program(name: &EnvName, words: &[OsString]) -> Result<()> {
    let on_path = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .map(|dir| dir.join(&words[0]))
        .find(|path| is_runnable(path));
    let typed = PathBuf::from(&words[0]);
    let path =
        if words[0].as_encoded_bytes().contains(&b'/') { typed } else { on_path.unwrap_or(typed) };
    let step = || format!("cannot run {}", shown(&path));
    // Left open, since a script's interpreter opens it again by this descriptor.
    let file = rustix::fs::open(&path, OFlags::PATH, Mode::empty()).with_context(step)?;
    let value = ask_broker(name, &file)?;

    // Anywhere else, the path could lead to another file by now. Some scripts need their real name.
    let is_fixed = crate::machine::resolve(&path).is_ok_and(|resolved| {
        let steps = resolved.symlinks.iter().map(|symlink| &symlink.path).chain([&resolved.real]);
        let is_read_only = |step: &PathBuf| {
            is_system_directory(step)
                && !step.starts_with("/run")
                && !step.starts_with("/proc")
                && !step.starts_with("/dev")
        };
        path.is_absolute()
            && steps.into_iter().all(is_read_only)
            && std::fs::read_link(crate::tree::path_of(&file))
                .is_ok_and(|opened| opened == resolved.real)
    });
    let mut command = std::process::Command::new(if is_fixed {
        path.clone()
    } else {
        crate::tree::path_of(&file)
    });
    Err(Error::io(step(), command.arg0(&path).args(&words[1..]).env(name.as_str(), value).exec()))
}
