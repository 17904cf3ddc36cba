//! Putting the shims first on a shell's `PATH`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::machine::Machine;
use crate::text::{shell_word, shown};

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Shell {
    Bash,
    Zsh,
    Fish,
    Sh,
}

impl Shell {
    pub fn of_user() -> Self {
        let shell = PathBuf::from(std::env::var_os("SHELL").unwrap_or_default());
        match shell.file_name().and_then(|name| name.to_str()) {
            Some("bash") => Self::Bash,
            Some("zsh") => Self::Zsh,
            Some("fish") => Self::Fish,
            _ => Self::Sh,
        }
    }

    /// Code that changes nothing when it is run again. Assigning `PATH` also makes a shell forget
    /// where it last found each program.
    pub fn init(self, shims: &Path) -> Vec<u8> {
        let template = match self {
            Self::Fish => "test \"$PATH[1]\" = @; or set -gx PATH @ $PATH\n",
            _ => "case \"$PATH\" in @:*) ;; *) export PATH=@:\"$PATH\" ;; esac\n",
        };
        template
            .split('@')
            .map(str::as_bytes)
            .collect::<Vec<_>>()
            .join(self.word(shims.as_ref()).as_slice())
    }

    /// fish takes a backslash for an escape even within single quotes.
    fn word(self, text: &OsStr) -> Vec<u8> {
        if self != Self::Fish {
            return shell_word(text);
        }
        let escaped = text
            .as_bytes()
            .iter()
            .flat_map(|&byte| b"\\'".contains(&byte).then_some(b'\\').into_iter().chain([byte]));
        [b'\''].into_iter().chain(escaped).chain([b'\'']).collect()
    }

    /// One line that fixes this shell and all later ones.
    pub fn cure(self, machine: &Machine) -> String {
        let appbox = super::stable_path(machine);
        let is_on_path =
            machine.on_path("appbox".as_ref()).next().is_some_and(|first| first == appbox);
        let quoted = |text: &OsStr| shown(OsStr::from_bytes(&self.word(text)));
        let appbox = if is_on_path { "appbox".into() } else { quoted(appbox.as_ref()) };
        let evaluated = |name: &str| format!("eval \"$({appbox} shell-init {name})\"");
        let (line, file) = match self {
            Self::Bash => (evaluated("bash"), "~/.bashrc"),
            Self::Zsh => (evaluated("zsh"), "${ZDOTDIR:-~}/.zshrc"),
            Self::Sh => (evaluated("sh"), "~/.profile"),
            Self::Fish => {
                (format!("{appbox} shell-init fish | source"), "$__fish_config_dir/config.fish")
            }
        };
        // On a line of its own, even if the file doesn't end with one.
        format!("printf '\\n%s\\n' {} >> {file} && {line}", quoted(line.as_ref()))
    }
}
