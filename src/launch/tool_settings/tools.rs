//! Where each tool keeps its settings, how they are read, and where a box gets them.

use std::path::{Path, PathBuf};

use super::values::Format;
use crate::machine::Machine;
use crate::manifest::Syntax;
use crate::names::UserPath;

macro_rules! keys {
    ($name:literal) => {
        include_str!(concat!("../../../share/settings/", $name, ".txt"))
    };
}

/// What pip itself uses to read its files, for users whose only pips are in virtualenvs.
const READ_INI: &str = "import configparser, json, sys
files = configparser.RawConfigParser()
files.read(['/etc/pip.conf'] + sys.argv[1:][::-1])
print(json.dumps({name: dict(files[name]) for name in files.sections()}))";
/// In a command, the files that the user has.
pub const FILES: &str = "{files}";
const DEFAULTS: [(&str, &str); 4] = [
    ("CARGO_HOME", ".cargo"),
    ("MISE_DATA_DIR", ".local/share/mise"),
    ("XDG_CONFIG_HOME", ".config"),
    ("MAVEN_USER_HOME", ".m2"),
];

pub struct Tool {
    pub name: &'static str,
    /// Its files, the most important first. A relative one starts above the `bin` that has its program.
    pub files: &'static [&'static str],
    pub reading: Reading,
    /// The list of those that a box gets.
    pub keys: &'static str,
    /// What the names of the variables for those keys start with.
    pub prefixes: &'static [&'static str],
    /// Where in the app's home the copy goes.
    pub copy: &'static str,
    pub format: Format,
}

#[derive(Clone, Copy)]
pub enum Reading {
    /// The first of these commands that answers.
    Ask(&'static [&'static [&'static str]]),
    /// The first of its files. Such a tool has no command that prints its settings.
    Parse(Syntax),
    Yarn,
    Maven,
    SshConfig,
    KnownHosts,
}

const NPM: Tool = Tool {
    name: "npm",
    files: &[
        "$NPM_CONFIG_USERCONFIG",
        "$npm_config_userconfig",
        "~/.npmrc",
        "$NPM_CONFIG_GLOBALCONFIG",
        "etc/npmrc",
    ],
    reading: Reading::Ask(&[&["npm", "config", "list"], &["pnpm", "config", "list", "--json"]]),
    keys: keys!("npm"),
    prefixes: &["NPM_CONFIG_", "npm_config_"],
    copy: ".npmrc",
    format: Format::Npmrc,
};
const PNPM_INI: Tool = Tool {
    name: "pnpm",
    reading: Reading::Ask(&[
        &["npm", "config", "list", "--userconfig", FILES],
        &["pnpm", "config", "list", "--json"],
    ]),
    prefixes: &[],
    ..NPM
};
const SSH: Tool = Tool {
    name: "ssh",
    files: &["~/.ssh/config"],
    reading: Reading::SshConfig,
    keys: "",
    prefixes: &[],
    copy: ".ssh/config",
    format: Format::Sections,
};

pub const TOOLS: &[Tool] = &[
    NPM,
    Tool { files: &["$XDG_CONFIG_HOME/pnpm/rc"], copy: ".config/pnpm/rc", ..PNPM_INI },
    Tool { files: &["$XDG_CONFIG_HOME/pnpm/auth.ini"], copy: ".config/pnpm/auth.ini", ..PNPM_INI },
    Tool {
        name: "pnpm",
        files: &["$XDG_CONFIG_HOME/pnpm/config.yaml"],
        reading: Reading::Parse(Syntax::Yaml),
        keys: keys!("npm"),
        prefixes: &["PNPM_CONFIG_", "pnpm_config_"],
        copy: ".config/pnpm/config.yaml",
        format: Format::Yaml,
    },
    Tool {
        name: "yarn",
        files: &["~/.yarnrc"],
        reading: Reading::Yarn,
        keys: keys!("npm"),
        prefixes: &["YARN_"],
        copy: ".yarnrc",
        format: Format::Yarnrc,
    },
    Tool {
        name: "yarn",
        files: &["~/.yarnrc.yml"],
        reading: Reading::Parse(Syntax::Yaml),
        keys: keys!("yarn"),
        prefixes: &["YARN_"],
        copy: ".yarnrc.yml",
        format: Format::Yaml,
    },
    // pip and conda read these places too, and write others, so the app's own settings stay apart.
    Tool {
        name: "pip",
        files: &[
            "$PIP_CONFIG_FILE",
            "$VIRTUAL_ENV/pip.conf",
            "$CONDA_PREFIX/pip.conf",
            "$XDG_CONFIG_HOME/pip/pip.conf",
            "~/.pip/pip.conf",
        ],
        reading: Reading::Ask(&[
            &["python3", "-Im", "pip", "config", "list"],
            &["python3", "-Ic", READ_INI, FILES],
        ]),
        keys: keys!("pip"),
        prefixes: &["PIP_"],
        copy: ".pip/pip.conf",
        format: Format::Ini,
    },
    Tool {
        name: "conda",
        files: &[
            "$CONDARC",
            "$MAMBARC",
            "$CONDA_PREFIX/.condarc",
            "~/.mambarc",
            "~/.condarc",
            "~/.conda/.condarc",
            "~/.conda/condarc.d",
            "$XDG_CONFIG_HOME/conda/.condarc",
            "$XDG_CONFIG_HOME/conda/condarc",
            ".condarc",
        ],
        reading: Reading::Ask(&[
            &["conda", "config", "--show-sources", "--json"],
            &["mamba", "config", "list", "--json"],
            &["micromamba", "config", "list", "--json"],
        ]),
        keys: keys!("conda"),
        prefixes: &["CONDA_", "MAMBA_"],
        copy: ".conda/.condarc",
        format: Format::Yaml,
    },
    Tool {
        name: "uv",
        files: &["$UV_CONFIG_FILE", "$XDG_CONFIG_HOME/uv/uv.toml"],
        reading: Reading::Parse(Syntax::Toml),
        keys: keys!("uv"),
        prefixes: &["UV_"],
        copy: ".config/uv/uv.toml",
        format: Format::Toml,
    },
    Tool {
        name: "cargo",
        files: &["$CARGO_HOME/config", "$CARGO_HOME/config.toml"],
        reading: Reading::Parse(Syntax::Toml),
        keys: keys!("cargo"),
        prefixes: &[],
        copy: ".cargo/config.toml",
        format: Format::Toml,
    },
    Tool {
        name: "go",
        files: &["$GOENV", "$XDG_CONFIG_HOME/go/env"],
        reading: Reading::Ask(&[&["go", "env", "-changed", "-json"], &["go", "env", "-json"]]),
        keys: keys!("go"),
        prefixes: &[],
        copy: ".config/go/env",
        format: Format::Variables,
    },
    Tool {
        name: "Maven",
        files: &["$MAVEN_USER_HOME/settings.xml"],
        reading: Reading::Maven,
        keys: "",
        prefixes: &[],
        copy: ".m2/settings.xml",
        format: Format::Xml,
    },
    Tool {
        name: "mise",
        files: &["$MISE_GLOBAL_CONFIG_FILE", "$XDG_CONFIG_HOME/mise/config.toml"],
        reading: Reading::Parse(Syntax::Toml),
        keys: keys!("mise"),
        prefixes: &[],
        copy: ".config/mise/config.toml",
        format: Format::Toml,
    },
    Tool {
        name: "mise",
        files: &["$MISE_DATA_DIR/installs/.mise-installs.toml"],
        reading: Reading::Parse(Syntax::Toml),
        keys: "*",
        prefixes: &[],
        copy: ".local/share/mise/installs/.mise-installs.toml",
        format: Format::Toml,
    },
    SSH,
    Tool {
        files: &["~/.ssh/known_hosts"],
        reading: Reading::KnownHosts,
        copy: ".ssh/known_hosts",
        format: Format::Variables,
        ..SSH
    },
];

/// A box reads such a file itself.
fn is_the_systems(file: &Path) -> bool {
    file.starts_with("/usr")
}

/// npm looks for it below its prefix, which a box has in the home.
pub fn npmrc_of_system(machine: &Machine) -> Option<PathBuf> {
    NPM.beside_program(machine, "etc/npmrc").filter(|file| is_the_systems(file) && file.exists())
}

impl Tool {
    /// Those that exist.
    pub fn files(&self, machine: &Machine) -> Vec<PathBuf> {
        let home = &machine.dirs.home;
        let variable = |name: &str| {
            let default = || {
                DEFAULTS
                    .iter()
                    .find(|(known, _)| *known == name)
                    .map(|(_, dir)| home.join(dir).into())
            };
            std::env::var_os(name).filter(|value| !value.is_empty()).or_else(default)
        };
        let locate = |file: &&str| match file.parse::<UserPath>() {
            Ok(path) => path.expand(home, variable).ok(),
            Err(_) => self.beside_program(machine, file).filter(|file| !is_the_systems(file)),
        };
        let is_there = |file: &PathBuf| file.metadata().is_ok_and(|it| it.is_file() || it.is_dir());
        let mut files: Vec<PathBuf> =
            self.files.iter().filter_map(locate).filter(is_there).collect();
        files.dedup();
        files
    }

    fn beside_program(&self, machine: &Machine, file: &str) -> Option<PathBuf> {
        let (program, _) = self.programs(machine).next()?;
        Some(program.parent()?.canonicalize().ok()?.parent()?.join(file))
    }

    /// The first of each name on `PATH`, with its arguments. It may be where a box has been able to write.
    pub fn programs<'a>(
        &self,
        machine: &'a Machine,
    ) -> impl Iterator<Item = (PathBuf, &'static [&'static str])> + 'a {
        let commands = if let Reading::Ask(commands) = self.reading { commands } else { &[] };
        commands
            .iter()
            .filter_map(|words| Some((machine.on_path(words[0].as_ref()).next()?, *words)))
    }

    /// The variables that name its files.
    pub fn variables_for_files(&self) -> impl Iterator<Item = &str> {
        self.files.iter().filter_map(|file| file.strip_prefix('$')?.split('/').next())
    }
}
