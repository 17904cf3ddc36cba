//! What pip's files and variables say about versions and downloads.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Mirrors, variable};
use crate::error::Result;

const KEYS: [&str; 18] = [
    "index-url",
    "extra-index-url",
    "find-links",
    "no-index",
    "trusted-host",
    "cert",
    "client-cert",
    "keyring-provider",
    "pre",
    "all-releases",
    "only-final",
    "uploaded-prior-to",
    "only-binary",
    "no-binary",
    "prefer-binary",
    "constraint",
    "build-constraint",
    "ignore-requires-python",
];
const OFF: [&str; 6] = ["", "0", "false", "no", "off", "disabled"];

/// The words of each setting that is on, by pip's key.
pub type PipSettings = BTreeMap<&'static str, Vec<String>>;

pub fn variable_for(key: &str) -> String {
    format!("PIP_{}", key.to_uppercase().replace('-', "_"))
}

pub fn read(mirrors: &mut Mirrors<'_>) -> Result<PipSettings> {
    let mut files: Vec<PathBuf> = vec![
        "/etc/xdg/pip/pip.conf".into(),
        "/etc/pip.conf".into(),
        mirrors.machine.dirs.home.join(".pip/pip.conf"),
        mirrors.config_home().join("pip/pip.conf"),
    ];
    match variable("PIP_CONFIG_FILE") {
        Some(file) if file == "/dev/null" => files.clear(),
        // pip then reads the system's files, and none of the user's.
        Some(file) if Path::new(&file).exists() => drop(files.splice(2.., [file.into()])),
        _ => {}
    }
    let mut entries = Vec::new();
    for file in files {
        entries.extend(ini(&mirrors.read(&file)?.text));
    }

    let mut settings = PipSettings::new();
    for key in KEYS {
        let in_section = |wanted: &str| {
            let entry = entries
                .iter()
                .rfind(|(section, name, _)| section == wanted && name.replace('_', "-") == key);
            entry.map(|(.., value)| value.clone())
        };
        let value = variable(&variable_for(key)).or(in_section("install")).or(in_section("global"));
        if let Some(value) = value.filter(|value| !OFF.contains(&&*value.to_lowercase())) {
            settings.insert(key, value.split_whitespace().map(Into::into).collect());
        }
    }
    Ok(settings)
}

/// The section, key and value of each setting. An indented line goes on with the value before it.
fn ini(text: &str) -> Vec<(String, String, String)> {
    let (mut section, mut entries) = ("", Vec::<(String, String, String)>::new());
    for line in text.lines().filter(|line| !line.trim_start().starts_with(['#', ';'])) {
        let pair = line.split_once(['=', ':']).filter(|(_, value)| !value.starts_with("//"));
        let goes_on = line.starts_with([' ', '\t']) && (pair.is_none() || !line.contains('='));
        match (
            line.trim().strip_prefix('[').and_then(|rest| rest.strip_suffix(']')),
            pair,
            entries.last_mut(),
        ) {
            (Some(name), ..) => section = name.trim(),
            (_, _, Some((.., value))) if goes_on => *value += &format!(" {}", line.trim()),
            (_, Some((key, value)), _) => {
                entries.push((section.into(), key.trim().into(), value.trim().into()))
            }
            _ => {}
        }
    }
    entries
}
