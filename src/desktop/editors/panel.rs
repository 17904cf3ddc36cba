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
