//! The wrapper for VS Code's panel.

use std::path::PathBuf;

use serde::Deserialize;

use crate::desktop::MARK;
use crate::desktop::shim::shim_file;
use crate::dirs::Dirs;
use crate::error::Result;
use crate::manifest::Source;
use crate::names::AppName;
use crate::text::shell_word;
use crate::tree;

/// `share/editors.toml`.
#[derive(Deserialize)]
pub struct Knowledge {
    pub plain_adapter: String,
    pub panel: Panel,
}

#[derive(Deserialize)]
pub struct Panel {
    pub program: String,
    pub extension: String,
    pub setting: String,
}

impl Knowledge {
    pub fn read() -> Result<Self> {
        let text = include_str!("../../../share/editors.toml").into();
        Source { name: "share/editors.toml".into(), text }.parse()
    }
}

pub fn wrapper_file(dirs: &Dirs, app: &AppName) -> PathBuf {
    dirs.data.join("wrappers").join(app.as_str())
}

/// Returns its path. It starts the shim, which knows where appbox is.
pub fn write_wrapper(dirs: &Dirs, app: &AppName) -> Result<PathBuf> {
    let start =
        format!("#!/bin/sh\n{MARK}\n{}exec ", include_str!("../../../share/panel-wrapper.sh"));
    let script = [start.as_bytes(), &shell_word(shim_file(dirs, app)), b" \"$@\"\n"].concat();
    let file = wrapper_file(dirs, app);
    tree::write_atomically(&file, &script, 0o755).map(|()| file)
}

pub fn remove_wrapper(dirs: &Dirs, app: &AppName) -> Result<()> {
    tree::remove_if_present(&wrapper_file(dirs, app))
}

/// VS Code and its forks: the directory of each one's settings, and that of its extensions in the home.
const FORKS: [(&str, &str); 5] = [
    ("Code", ".vscode"),
    ("Code - Insiders", ".vscode-insiders"),
    ("Code - OSS", ".vscode-oss"),
    ("VSCodium", ".vscode-oss"),
    ("Cursor", ".cursor"),
];
/// Its side on a machine that it reaches by ssh.
const SERVER: (&str, &str) = (".vscode-server/data/Machine/settings.json", ".vscode-server");

/// One profile of VS Code or of a fork.
pub struct Vscode {
    pub settings: PathBuf,
    pub has_extension: bool,
}

impl Vscode {
    pub fn all(dirs: &Dirs, panel: &Panel) -> Vec<Self> {
        let entries = |dir: PathBuf| dir.read_dir().into_iter().flatten().flatten();
        let has_extension = |dir: &str| {
            let mut installed = entries(dirs.home.join(dir).join("extensions"));
            installed.any(|it| {
                it.file_name().to_string_lossy().to_lowercase().starts_with(&panel.extension)
            })
        };
        let mut all = vec![Self {
            settings: dirs.home.join(SERVER.0),
            has_extension: has_extension(SERVER.1),
        }];
        for (name, extensions) in FORKS {
            let user = dirs.config.with_file_name(name).join("User");
            // Two forks share their extensions, and the user may have only one of them.
            let has_extension =
                has_extension(extensions) && (extensions != ".vscode-oss" || user.exists());
            all.push(Self { settings: user.join("settings.json"), has_extension });
            // A profile without that file has the settings of the first.
            let profiles = entries(user.join("profiles")).map(|it| it.path().join("settings.json"));
            all.extend(
                profiles
                    .filter(|file| file.exists())
                    .map(|settings| Self { settings, has_extension }),
            );
        }
        all
    }
}
