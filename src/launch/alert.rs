//! Telling the user that something waits for them, while an app has the screen.

use std::os::unix::process::CommandExt;
use std::process::Command;

use super::prepared::Launch;
use crate::machine::Machine;
use crate::names::Target;
use crate::process;
use crate::sys::signals;
use crate::text::{is_listed, shown_word};

const NOTIFYING_TERMINALS: &str = include_str!("../../share/notifying-terminals.txt");

/// One line. `has_menu`: the user's keys reach this box's supervisor.
pub fn text(launch: &Launch, target: &Target, has_menu: bool) -> String {
    let (app, key) = (&launch.policy.app, launch.config.ask.menu_key);
    let command = format!("appbox allow {app} {} --once", shown_word(target.as_rule()));
    let how = match key.0 {
        Some(_) if has_menu => format!("Press {key} to answer"),
        _ => format!("To let it: {command}"),
    };
    format!("{app} waits to reach {target}. {how}")
}

/// The bell, and a notification for terminals that know one.
pub fn sequences(text: &str) -> String {
    format!("\x07\x1b]9;appbox: {text}\x1b\\")
}

/// For tmux, which passes no notification on, and for terminals that show none.
pub fn show_elsewhere(machine: &Machine, text: &str, has_terminal: bool) {
    let variable = |name: &str| std::env::var(name).unwrap_or_default().to_lowercase();
    let is_in_tmux = has_terminal && !variable("TMUX").is_empty();
    if is_in_tmux {
        // tmux would run the command in a `#(…)`, and a branch can have such a name.
        let message = format!("appbox: {}", text.replace('#', "##").replace('%', "%%"));
        start(machine, "tmux", &["display-message", "-d", "10000", &message]);
    }
    let notifies =
        ["TERM", "TERM_PROGRAM"].iter().any(|name| is_listed(NOTIFYING_TERMINALS, &variable(name)));
    if !has_terminal || is_in_tmux || !notifies {
        start(machine, "notify-send", &["--app-name=appbox", "appbox", text]);
    }
}

fn start(machine: &Machine, name: &str, arguments: &[&str]) {
    let Ok(program) = machine.trusted_program(name) else { return };
    let _ = process::detach(|| {
        signals::reset_for_exec();
        if process::close_inherited(&[]).and_then(|()| process::release_streams(true)).is_ok() {
            let _ = Command::new(program)
                .args(arguments)
                .env("PATH", machine.trusted_path())
                .current_dir("/")
                .exec();
        }
        1
    });
}
