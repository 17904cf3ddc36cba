//! The TOML that people write: manifests, overrides, `.appbox.toml` and `config.toml`.

mod keywords;
mod lists;
mod path_flag;
mod paths;
mod source;
mod values;
mod limits;
mod menu_key;
mod config;
mod desktop;
mod host_lists;
mod package;
mod version;
mod acp;
mod setting;
mod document;
mod secret;
mod oauth;
mod layer;
mod edit;

use std::path::Path;

pub use self::acp::Acp;
pub use self::config::{Checkpoints as CheckpointConfig, Config};
pub use self::desktop::{BusName, DesktopTable};
pub use self::document::{DOCUMENT_LIMIT, Document};
pub use self::edit::{IsInherited, merge_into_override};
pub use self::host_lists::{HostLists, read_host_lists};
pub use self::keywords::{
    DotenvMode, FileAccess, GitAccess, HomeMode, NetworkMode, PasteAs, Preset, ProjectAccess,
    Runtime, Socket, TokenKind, words_for,
};
pub use self::layer::{Layer, Network as NetworkTable, ProjectFile};
pub use self::limits::{Cpus, LimitsTable, Processes, Time};
pub use self::lists::{Entry, HostEntry};
pub use self::menu_key::MenuKey;
pub use self::oauth::OAuthTable;
pub use self::package::{Package, Place};
pub use self::path_flag::PathFlag;
pub use self::paths::{CacheEntry, PathPattern, RelativePath};
pub use self::secret::{SecretSource, SecretTable};
pub use self::setting::{FileKey, HomePart, Setting, SettingsPart, Syntax};
pub use self::source::Source;
pub use self::values::{
    BranchPattern, Format, Port, ProgramName, RootName, Size, Text, is_branch_name,
};
pub use self::version::{Interpreter, Version};
use crate::error::{Error, Result};
use crate::names::AppName;

const CATALOGUE: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/apps.rs"));

#[derive(Clone)]
pub struct Manifest {
    pub name: AppName,
    pub layer: Layer,
    pub source: Source,
}

impl Manifest {
    pub fn parse(source: Source) -> Result<Self> {
        let layer: Layer = source.parse()?;
        let missing = |key: &str, example: &str| {
            source
                .error_at(0..0, Error::new(format!("the manifest has no `{key}`")))
                .hint(format!("add `{key} = {example}` above the first [table]"))
        };
        let name = layer.name.clone().ok_or_else(|| missing("name", "\"demo\""))?;
        let command =
            layer.command.as_ref().ok_or_else(|| missing("command", &format!("[\"{name}\"]")))?;
        if layer.source.as_ref().is_some_and(|sources| !sources.is_empty()) {
            let program = &command.words()[0];
            program.parse::<ProgramName>().map_err(|error| {
                source.error_at_text(
                    program,
                    error.within("a program that is to be fetched goes by its name"),
                )
            })?;
        }
        source.refuse_keys(
            &[
                ("always_yolo", layer.always_yolo.is_some()),
                ("preset", layer.preset.is_some()),
                ("home.with_settings", layer.home.with_settings.is_some()),
                ("project.dir", layer.project.dir.is_some()),
            ],
            "belongs in an override, not a manifest",
        )?;
        for (name, secret) in &layer.secrets {
            source.refuse_keys(
                &[(&format!("secrets.{name}.from"), secret.from.is_some())],
                "belongs in an override, not a manifest",
            )?;
            let is_unclear = secret.hosts.is_empty() == secret.programs.is_empty();
            source
                .refuse_keys(
                    &[(&format!("secrets.{name}"), is_unclear)],
                    "needs either `hosts` or `programs`",
                )
                .map_err(|error| error.hint("give one of the two"))?;
        }
        Ok(Self { name, layer, source })
    }

    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(Source::read_required(path)?)
    }

    pub fn from_catalogue(name: &str) -> Option<Result<Self>> {
        let (_, text) = CATALOGUE.iter().find(|(known, _)| *known == name)?;
        Some(Source::decode(format!("apps/{name}.toml"), text.as_bytes()).and_then(Self::parse))
    }

    /// What the catalogue now knows of where this entry's keys and logins could go astray, of
    /// where it keeps what, and of how it speaks to an editor. That holds for an app that was installed
    /// from an older entry too, and opens no host or directory by itself.
    pub fn safeguards(&self, entry: &AppName) -> Result<Layer> {
        let mut layer = Layer::default();
        if CATALOGUE.contains(&(entry.as_str(), &self.source.text)) {
            return Ok(layer);
        }
        let Some(current) = Self::from_catalogue(entry.as_str()).transpose()? else {
            return Ok(layer);
        };
        let Layer {
            acp,
            acp_aliases,
            acp_program,
            path_flags,
            home,
            project,
            env,
            secrets,
            oauth,
            desktop,
            sandbox,
            ..
        } = current.layer;
        (layer.acp, layer.acp_aliases, layer.acp_program) = (acp, acp_aliases, acp_program);
        layer.desktop.paste_as = desktop.paste_as;
        layer.oauth = oauth;
        layer.path_flags = path_flags;
        layer.sandbox.user_tools = sandbox.user_tools;
        layer.project.private = project.private;
        layer.home.settings = home.settings;
        layer.home.elsewhere = home.elsewhere;
        layer.home.cache = home.cache;
        layer.home.login = home.login;
        layer.home.no_export = home.no_export;
        layer.env.stop_if_set = env.stop_if_set;
        for (name, SecretTable { base_url, base_url_args, .. }) in secrets {
            layer
                .secrets
                .insert(name, SecretTable { base_url, base_url_args, ..Default::default() });
        }
        Ok(layer)
    }

    /// Its layer, to go over those `safeguards`. An older entry's `adopt` took the history along
    /// with the settings, so only the logins that it took are left of it.
    pub fn layer_over(&self, safeguards: &Layer) -> Layer {
        let mut layer = self.layer.clone();
        if safeguards.home.settings.is_empty() || !layer.home.settings.is_empty() {
            return layer;
        }
        let adopted = std::mem::take(&mut layer.home.adopt);
        for entry in &safeguards.home.login {
            if let HomePart::Whole(path) = entry.value()
                && adopted.iter().any(|dir| path.as_path().starts_with(dir.value().as_path()))
            {
                layer.home.adopt.push(Entry::Add(path.clone()));
            }
        }
        layer
    }

    pub fn catalogue_names() -> impl Iterator<Item = &'static str> {
        CATALOGUE.iter().map(|(name, _)| *name)
    }
}

impl Preset {
    pub fn layer(self) -> Result<Layer> {
        let text = match self {
            Self::Strict => include_str!("../../share/presets/strict.toml"),
            Self::Work => include_str!("../../share/presets/work.toml"),
        };
        Source { name: format!("the preset {self}"), text: text.into() }.parse()
    }
}

pub fn parse_override(source: &Source) -> Result<Layer> {
    let layer: Layer = source.parse()?;
    source
        .refuse_keys(&[("name", layer.name.is_some())], "belongs in a manifest, not an override")?;
    Ok(layer)
}

/// An override that doesn't exist changes nothing.
pub fn read_override(path: &Path) -> Result<Layer> {
    Source::read(path)?.map_or(Ok(Layer::default()), |source| parse_override(&source))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_catalogue_entry_loads_under_its_own_name() {
        assert_ne!(Manifest::catalogue_names().count(), 0);
        for name in Manifest::catalogue_names() {
            assert_eq!(Manifest::from_catalogue(name).unwrap().unwrap().name.as_str(), name);
        }
    }

    #[test]
    fn an_entry_is_data_alone() {
        let mut grep = std::process::Command::new("grep");
        grep.current_dir(env!("CARGO_MANIFEST_DIR")).args(["-rwil", "src"]);
        let found =
            grep.args(Manifest::catalogue_names().flat_map(|name| ["-e", name])).output().unwrap();
        assert_eq!(
            (found.status.code(), String::from_utf8(found.stdout).unwrap()),
            (Some(1), String::new())
        );
    }
}
