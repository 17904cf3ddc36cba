//! pip's and uv's settings, each as variables for both.

use std::collections::BTreeMap;
use std::path::PathBuf;

use toml::Value;

use super::{Mirrors, variable};
use crate::error::Result;
use crate::host::Host;

/// pip's key, its variable, and uv's variables.
const SETTINGS: [(&str, &str, &[&str]); 5] = [
    ("index-url", "PIP_INDEX_URL", &["UV_DEFAULT_INDEX", "UV_INDEX_URL"]),
    ("extra-index-url", "PIP_EXTRA_INDEX_URL", &["UV_INDEX", "UV_EXTRA_INDEX_URL"]),
    ("trusted-host", "PIP_TRUSTED_HOST", &["UV_INSECURE_HOST"]),
    ("find-links", "PIP_FIND_LINKS", &["UV_FIND_LINKS"]),
    ("no-index", "PIP_NO_INDEX", &[]),
];

impl<'a> Mirrors<'a> {
    pub fn of_pypi(host: &'a Host) -> Result<Self> {
        let mut mirrors = Self::of_archive(host);
        let config = host.dirs.config.parent().unwrap_or(&host.dirs.config);
        let mut settings = BTreeMap::new();
        for file in ["/etc/uv/uv.toml".into(), config.join("uv/uv.toml")] {
            settings.extend(of_uv(&mirrors.read(&file)?.parse().unwrap_or_default()));
        }
        let files = ["/etc/xdg/pip/pip.conf", "/etc/pip.conf"].map(PathBuf::from).into_iter();
        let files =
            files.chain([host.dirs.home.join(".pip/pip.conf"), config.join("pip/pip.conf")]);
        let mut entries = Vec::new();
        for file in files.chain(variable("PIP_CONFIG_FILE").map(Into::into)) {
            entries.extend(ini(&mirrors.read(&file)?));
        }
        for wanted in ["global", "install"] {
            let of_section = entries.iter().filter(|(section, ..)| section == wanted);
            settings
                .extend(of_section.map(|(_, key, value)| (key.replace('_', "-"), value.clone())));
        }

        for (key, pips, uvs) in SETTINGS {
            let value =
                [pips].iter().chain(uvs).find_map(|name| variable(name)).or(settings.remove(key));
            let is_off =
                |value: &String| ["0", "false", "no", "off"].contains(&&*value.to_lowercase());
            let Some(value) = value.filter(|value| !is_off(value)) else { continue };
            // uv lets an index have a name: `corp=https://…`.
            let unnamed = |word| {
                str::split_once(word, '=')
                    .filter(|(name, _)| !name.contains('/'))
                    .map_or(word, |(_, url)| url)
            };
            let words: Vec<&str> = value.split_whitespace().map(unnamed).collect();
            for (name, separator) in [(pips, " ")]
                .into_iter()
                .chain(uvs.first().map(|name| (*name, if key == "find-links" { "," } else { " " })))
            {
                let plain: Vec<String> =
                    words.iter().map(|word| mirrors.without_logins(word)).collect();
                mirrors.set(name, plain.join(separator), words.join(separator));
            }
        }
        settings.get("cert").inspect(|file| mirrors.trust(file));
        Ok(mirrors)
    }
}

/// Under pip's keys.
fn of_uv(top: &toml::Table) -> Vec<(String, String)> {
    let tables = [Some(top), top.get("pip").and_then(Value::as_table)];
    let texts = |key: &str| -> Vec<&str> {
        let values = tables.iter().flatten().filter_map(|table| table.get(key));
        values
            .flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice))
            .filter_map(Value::as_str)
            .collect()
    };
    let is_set = |index: &Value, key: &str| index.get(key) == Some(&true.into());
    let indexes = |is_default: bool| {
        let all = top.get("index").and_then(Value::as_array).into_iter().flatten();
        all.filter(move |index| {
            is_set(index, "default") == is_default && !is_set(index, "explicit")
        })
        .filter_map(|index| index.get("url")?.as_str())
    };
    let lists = [
        ("index-url", indexes(true).chain(texts("index-url")).take(1).collect()),
        ("extra-index-url", indexes(false).chain(texts("extra-index-url")).collect()),
        ("trusted-host", texts("allow-insecure-host")),
        ("find-links", texts("find-links")),
    ];
    lists
        .into_iter()
        .filter(|(_, list)| !list.is_empty())
        .map(|(key, list)| (key.into(), list.join(" ")))
        .collect()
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
