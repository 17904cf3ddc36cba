//! The settings that the launching shell has in its variables.

use std::path::Path;

use serde_json::{Value, json};

use super::tools::{TOOLS, npmrc_of_system};
use super::values::{allows_variable, places_in, without_credentials};
use crate::facts::ToolSettings;
use crate::machine::Machine;
use crate::text::is_listed;

const ALLOWED: &str = include_str!("../../../share/settings/variables.txt");
/// These hand the file to a window or a server that is outside the box.
const EDITORS_OUTSIDE: [&str; 14] = [
    "code",
    "code-insiders",
    "codium",
    "cursor",
    "emacsclient",
    "gedit",
    "gvim",
    "idea",
    "kate",
    "mate",
    "nvr",
    "subl",
    "windsurf",
    "zed",
];

pub fn add(machine: &Machine, settings: &mut ToolSettings) {
    for (name, value) in std::env::vars_os() {
        let (Some(name), Some(value)) = (name.to_str(), value.to_str()) else { continue };
        let mut keys = TOOLS.iter().flat_map(|tool| {
            tool.prefixes.iter().filter_map(move |prefix| Some((tool, name.strip_prefix(prefix)?)))
        });
        let owner = keys.clone().next();
        let is_allowed =
            keys.any(|(tool, key)| allows_variable(tool.keys, key)) || is_listed(ALLOWED, name);
        if let Some((_, key)) = owner {
            let (wishes, ca_files) = places_in(&json!({ key: value }), &machine.dirs.home);
            settings.wishes.extend(wishes);
            settings.ca_files.extend(ca_files);
        }
        let is_usable = is_allowed && !is_editor_outside(name, value);
        match is_usable.then(|| without_credentials(name, value.into())).flatten() {
            Some(Value::String(value)) => drop(settings.variables.insert(name.into(), value)),
            _ if is_allowed || owner.is_some() => {
                let tool = owner.map_or("variables", |(tool, _)| tool.name);
                settings.left_out.entry(tool).or_default().insert(format!("${name}"));
            }
            _ => {}
        }
    }
    if let Some(file) = npmrc_of_system(machine) {
        settings.variables.insert("NPM_CONFIG_GLOBALCONFIG".into(), file.to_string_lossy().into());
    }
    settings.wish_for_editors(&machine.dirs.home);
}

fn is_editor_outside(name: &str, command: &str) -> bool {
    let program = Path::new(command.split_whitespace().next().unwrap_or_default());
    (name.ends_with("EDITOR") || name == "VISUAL")
        && EDITORS_OUTSIDE.iter().any(|editor| program.ends_with(editor))
}
