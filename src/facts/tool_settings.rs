//! What a box gets of the settings of the user's package managers, ssh, editor and pager.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::tools::Wish;
use crate::manifest::Syntax;

const EDITOR_VARIABLES: [&str; 5] = ["EDITOR", "VISUAL", "GIT_EDITOR", "PAGER", "GIT_PAGER"];

#[derive(Default, Clone)]
pub struct ToolSettings {
    pub copies: Vec<SettingsCopy>,
    pub variables: BTreeMap<String, String>,
    /// The files, directories and programs that they name.
    pub wishes: Vec<Wish>,
    pub ca_files: Vec<PathBuf>,
    /// The keys and variables that a box does not get, by their tools.
    pub left_out: BTreeMap<&'static str, BTreeSet<String>>,
    pub notices: Vec<String>,
}

/// A file for the app's home.
#[derive(Clone)]
pub struct SettingsCopy {
    pub tool: &'static str,
    /// The user's files that it comes from.
    pub sources: Vec<PathBuf>,
    pub path: PathBuf,
    /// Empty if the user has no such settings.
    pub text: String,
    pub merge: Merge,
}

/// How the user's settings get into a file that the app has changed.
#[derive(Clone, Copy, PartialEq)]
pub enum Merge {
    Lines,
    Keys(Syntax),
    /// They cannot, and its comments are XML's.
    Xml,
    Never,
}

impl ToolSettings {
    /// The names of the programs that are the user's editors and pagers.
    pub(super) fn editors<'a>(&'a self, of_git: Option<&'a str>) -> Vec<&'a str> {
        let commands = EDITOR_VARIABLES.iter().filter_map(|name| self.variables.get(*name));
        let programs = commands
            .map(String::as_str)
            .chain(of_git)
            .filter_map(|it| it.split_whitespace().next());
        programs.filter_map(|program| Path::new(program).file_name()?.to_str()).collect()
    }

    pub fn wish_for_editors(&mut self, home: &Path) {
        let commands = EDITOR_VARIABLES.iter().filter_map(|name| self.variables.get(*name));
        self.wishes.extend(commands.filter_map(|command| Wish::for_command(command, home)));
    }
}
