//! Where a setting came from, so that every verdict can name it.

use std::ffi::OsString;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::ipc::bytes;
use crate::manifest::Preset;
use crate::names::EnvName;
use crate::text::shown;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    BuiltIn,
    Manifest(#[serde(with = "bytes")] OsString),
    Override(#[serde(with = "bytes")] OsString),
    Preset(Preset),
    Flags,
    /// What the user has allowed or denied for as long as the box runs.
    Once,
    Project(#[serde(with = "bytes")] OsString),
    /// A host of a secret that has a value.
    Secret(EnvName),
    /// A gateway that this setting of the user's names.
    Gateway(String),
    /// `network.fallback`, while no secret has one.
    Fallback,
    /// What `@packages` stands for. By itself such a layer allows and denies nothing.
    Registries,
    /// The fonts and themes that come with a display.
    Display,
}

#[derive(Debug, Clone)]
pub struct Sourced<T> {
    pub value: T,
    pub origin: Origin,
}

impl Origin {
    pub fn of<T>(&self, value: T) -> Sourced<T> {
        Sourced { value, origin: self.clone() }
    }

    /// Whether the user wrote it, rather than accepted it.
    pub fn is_the_users(&self) -> bool {
        matches!(self, Self::Override(_) | Self::Flags | Self::Once)
    }

    /// For a box, which is not told where appbox keeps its files.
    pub fn without_path(&self) -> &'static str {
        match self {
            Self::BuiltIn => "appbox's defaults",
            Self::Manifest(_) => "the manifest",
            Self::Override(_) => "an override",
            Self::Preset(_) => "a preset",
            Self::Once => "your answer for this run",
            Self::Flags => "the command line",
            Self::Secret(_) => "a secret's `hosts`",
            Self::Gateway(_) => "your gateway's setting",
            Self::Fallback => "`fallback`, while no secret has a value",
            Self::Registries => "your package managers",
            Self::Display => "a display's socket",
            Self::Project(_) => "the project's .appbox.toml",
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Manifest(path) | Self::Override(path) | Self::Project(path) => {
                f.write_str(&shown(path))
            }
            Self::Secret(name) => write!(f, "the `hosts` of {name}"),
            Self::Gateway(setting) => write!(f, "your {}", shown(setting)),
            Self::Preset(preset) => write!(f, "the preset {preset}"),
            Self::BuiltIn
            | Self::Flags
            | Self::Once
            | Self::Fallback
            | Self::Registries
            | Self::Display => f.write_str(self.without_path()),
        }
    }
}
