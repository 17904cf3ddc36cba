//! The table of recognised toolchains.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::error::Result;
use crate::manifest::Source;
use crate::names::UserPath;

const WRAPPERS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/wrappers.rs"));
pub const START_OF_WRAPPERS: &str = include_str!("../../../share/start-of-wrappers.sh");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    defaults: BTreeMap<String, UserPath>,
    pub hide_in_environments: Vec<PathBuf>,
    pub check_in_environments: Vec<PathBuf>,
    pub beside_programs: Vec<String>,
    pub signs_of_installations: Vec<Vec<PathBuf>>,
    /// The variables that name an installation, each with whether its tools write there.
    pub installations: BTreeMap<String, bool>,
    editors: Vec<Editor>,
    pub toolchains: BTreeMap<String, Toolchain>,
}

/// The keys are explained in the table itself.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Toolchain {
    pub show: Vec<UserPath>,
    pub also_show: Vec<UserPath>,
    pub private: Vec<UserPath>,
    pub commands: Vec<String>,
    pub also_commands: Vec<String>,
    pub hide: Vec<UserPath>,
    pub environments: Vec<UserPath>,
    pub pass: Vec<String>,
    pub set: BTreeMap<String, UserPath>,
    pub caches: BTreeMap<String, UserPath>,
    pub fixed: BTreeMap<String, String>,
    wrapper: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Editor {
    names: Vec<String>,
    settings: Vec<UserPath>,
}

impl Table {
    pub fn load() -> Result<Self> {
        let text = include_str!("../../../share/toolchains.toml").into();
        Source { name: "share/toolchains.toml".into(), text }.parse()
    }

    /// Of the editor or pager with this name.
    pub fn settings_of(&self, name: &str) -> impl Iterator<Item = &UserPath> {
        let named =
            self.editors.iter().filter(move |editor| editor.names.iter().any(|it| it == name));
        named.flat_map(|editor| &editor.settings)
    }

    pub fn expand(&self, path: &UserPath, home: &Path) -> Option<PathBuf> {
        let variable = |name: &str| {
            let default = || self.expand(self.defaults.get(name)?, home).map(OsString::from);
            std::env::var_os(name).filter(|value| !value.is_empty()).or_else(default)
        };
        path.expand(home, variable).ok()
    }
}

impl Toolchain {
    /// The name and text of its wrapper.
    pub fn wrapper(&self) -> Option<(String, String)> {
        let (name, script) =
            WRAPPERS.iter().find(|(name, _)| Some(*name) == self.wrapper.as_deref())?;
        Some(((*name).into(), format!("{START_OF_WRAPPERS}\n{script}\nrun_real \"$@\"\n")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_loads_and_its_wrappers_exist() {
        for (name, toolchain) in Table::load().unwrap().toolchains {
            assert_eq!(toolchain.wrapper().is_some(), toolchain.wrapper.is_some(), "{name}");
            assert!(
                !toolchain.show.is_empty() || !toolchain.commands.is_empty(),
                "{name} never applies"
            );
        }
    }
}
