//! The table of recognised toolchains.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::error::Result;
use crate::manifest::Source;
use crate::names::UserPath;

const WRAPPERS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/wrappers.rs"));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    defaults: BTreeMap<String, UserPath>,
    pub hide_in_environments: Vec<PathBuf>,
    pub toolchains: BTreeMap<String, Toolchain>,
}

/// The keys are explained in the table itself.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Toolchain {
    pub show: Vec<UserPath>,
    pub also_show: Vec<UserPath>,
    pub commands: Vec<String>,
    pub also_commands: Vec<String>,
    pub hide: Vec<UserPath>,
    pub environments: Vec<UserPath>,
    pub pass: Vec<String>,
    pub set: BTreeMap<String, UserPath>,
    pub caches: BTreeMap<String, UserPath>,
    pub excerpts: BTreeMap<String, Excerpt>,
    wrapper: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Excerpt {
    pub file: UserPath,
    tables: Vec<String>,
}

impl Excerpt {
    pub fn of(&self, file: &Path) -> Option<String> {
        let mut whole: toml::Table = Source::read(file).ok()??.parse().ok()?;
        whole.retain(|key, _| self.tables.iter().any(|wanted| wanted == key));
        toml::to_string(&whole).ok()
    }
}

impl Table {
    pub fn load() -> Result<Self> {
        let text = include_str!("../../../share/toolchains.toml").into();
        Source { name: "share/toolchains.toml".into(), text }.parse()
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
    pub fn wrapper(&self) -> Option<(&'static str, &'static str)> {
        WRAPPERS.iter().copied().find(|(name, _)| Some(*name) == self.wrapper.as_deref())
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
