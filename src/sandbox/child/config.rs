//! All that init needs to know of a plan.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::manifest::Runtime;
use crate::plan::{Access, Content, Plan};

#[derive(Clone, Serialize, Deserialize)]
pub struct InitConfig {
    pub command: Vec<OsString>,
    /// Of two with one name, the later counts.
    pub environment: Vec<(OsString, OsString)>,
    pub working_directory: OsString,
    pub shell: OsString,
    pub nested: bool,
    pub pretends_root: bool,
    pub runtime: Runtime,
    /// For Landlock. Everything may be read.
    pub rights: Vec<(OsString, Right)>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Right {
    All,
    Connect,
    Device,
}

impl InitConfig {
    pub fn of(plan: &Plan) -> Self {
        let right = |content: &Content| match content {
            Content::Host { access: Access::Write, .. }
            | Content::Layered { .. }
            | Content::Home { .. }
            | Content::Tmpfs { .. } => Some(Right::All),
            Content::Host { access: Access::Read, .. } => Some(Right::Connect),
            Content::Processes | Content::Terminals | Content::Device => Some(Right::Device),
            _ => None,
        };
        Self {
            command: plan.command.clone(),
            environment: plan.environment.clone(),
            working_directory: plan.working_directory.clone().into(),
            shell: plan.shell.clone().into(),
            nested: plan.nested,
            pretends_root: plan.pretends_root,
            runtime: plan.runtime,
            rights: plan
                .mounts
                .iter()
                .filter_map(|mount| Some((mount.path.clone().into(), right(&mount.content)?)))
                .collect(),
        }
    }
}
