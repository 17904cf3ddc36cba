//! A tool's settings as a tree of values: reading it, keeping what is allowed, and writing it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use crate::credentials;
use crate::facts::{Merge, Wish};
use crate::manifest::Syntax;
use crate::text::{fits_glob, list_entries};

/// These name files of packages or constraints that the tool reads.
const PLACES: [&str; 4] = ["findlinks", "constraint", "buildconstraint", "localregistry"];
const CA_FILES: [&str; 5] = ["cafile", "cert", "cainfo", "sslverify", "httpscafilepath"];
const STORES: [&str; 1] = ["storedir"];
/// Tools print these of their own accord.
const NOT_SETTINGS: [&str; 6] =
    ["json", "loghistory", "useragent", "userconfig", "lastupdatecheck", "goenv"];

#[derive(Clone, Copy)]
pub enum Format {
    Npmrc,
    Yarnrc,
    Ini,
    /// Lines that each stand alone.
    Variables,
    /// Lines whose meaning depends on those before them.
    Sections,
    Toml,
    Yaml,
    Xml,
}

/// `ignore-scripts`, `ignoreScripts` and `IGNORE_SCRIPTS` are one key.
pub fn normalized(key: &str) -> String {
    key.to_lowercase().replace(['-', '_', ':'], "")
}

fn fits(pattern: &str, key: &str) -> bool {
    fits_glob(normalized(pattern).as_bytes(), normalized(key).as_bytes())
}

/// Whether `list` allows a variable that stands for `key`, in whichever section.
pub fn allows_variable(list: &str, key: &str) -> bool {
    let patterns = list_entries(list).map(|line| line.trim_start_matches("*."));
    patterns.filter(|pattern| !pattern.contains('.')).any(|pattern| fits(pattern, key))
}

/// JSON, or lines of `key = "value"` from npm or `section.key='value'` from pip.
pub fn of_answer(text: &str) -> Option<Value> {
    if text.trim_start().starts_with('{') {
        return serde_json::from_str(text).ok().map(with_files_merged);
    }
    let mut table = Map::new();
    for line in text.lines().filter(|line| !line.starts_with([';', ':'])) {
        if let Some((key, value)) = line.split_once(" = ").filter(|(key, _)| !key.contains('=')) {
            table.insert(key.into(), serde_json::from_str(value).unwrap_or(Value::Null));
        } else if let Some((section, (key, value))) =
            line.split_once('.').and_then(|(section, rest)| Some((section, rest.split_once('=')?)))
        {
            let value = value.trim_matches(['\'', '"']).replace("\\n", " ");
            let section = table.entry(section).or_insert(Map::new().into());
            section.as_object_mut()?.insert(key.into(), value.trim().into());
        }
    }
    Some(table.into())
}

/// conda answers file by file. The user's own come first in a list, and win elsewhere.
fn with_files_merged(answer: Map<String, Value>) -> Value {
    if !answer.keys().any(|key| key.starts_with('/')) {
        return answer.into();
    }
    let mut files: Vec<(String, Value)> =
        answer.into_iter().filter(|(key, _)| key.starts_with('/')).collect();
    let home = std::env::home_dir().unwrap_or_default();
    files.sort_by_key(|(file, _)| {
        (Path::new(file).parent() == Some(&home), Path::new(file).starts_with(&home))
    });
    let mut merged = Map::new();
    for (_, file) in files {
        if let Value::Object(later) = file {
            merge_as_conda(&mut merged, later);
        }
    }
    merged.into()
}

/// A later file's list goes before an earlier one's, and tables are joined.
pub fn merge_as_conda(settings: &mut Map<String, Value>, later: Map<String, Value>) {
    for (key, value) in later {
        match (settings.entry(key).or_insert(Value::Null), value) {
            (Value::Array(earlier), Value::Array(later)) => drop(earlier.splice(..0, later)),
            (Value::Object(earlier), Value::Object(later)) => earlier.extend(later),
            (earlier, later) => *earlier = later,
        }
    }
}

/// yarn 1 has a word and a value on each line.
pub fn of_yarnrc(text: &str) -> Value {
    let pair = |line| {
        let [key, value] = <[String; 2]>::try_from(shlex::split(line)?).ok()?;
        Some((key, value.parse::<bool>().map_or(Value::from(value), Into::into)))
    };
    text.lines().filter_map(pair).collect()
}

/// Keeps the keys that `list` names, each by the path of names that leads to it.
pub fn allowed(values: Value, list: &str, left_out: &mut BTreeSet<String>) -> Map<String, Value> {
    let patterns: Vec<Vec<&str>> =
        list_entries(list).map(|line| line.split('.').collect()).collect();
    keep(values, &patterns.iter().map(Vec::as_slice).collect::<Vec<_>>(), "", left_out)
}

fn keep(
    table: Value,
    patterns: &[&[&str]],
    above: &str,
    left_out: &mut BTreeSet<String>,
) -> Map<String, Value> {
    let mut kept = Map::new();
    let Value::Object(table) = table else { return kept };
    for (key, value) in table {
        let rests: Vec<&[&str]> =
            patterns.iter().filter(|it| fits(it[0], &key)).map(|it| &it[1..]).collect();
        let name = format!("{above}{}", credentials::without_tokens(&key));
        let value = if rests.iter().any(|rest| rest.is_empty()) {
            without_credentials(&key, value)
        } else if !rests.is_empty() && value.is_object() {
            let inner = keep(value, &rests, &format!("{name}."), left_out);
            if inner.is_empty() {
                continue;
            }
            Some(inner.into())
        } else {
            None
        };
        match value {
            Some(value) => drop(kept.insert(credentials::without_tokens(&key), value)),
            None if NOT_SETTINGS.contains(&&*normalized(&key)) => {}
            None => drop(left_out.insert(name)),
        }
    }
    kept
}

pub fn without_credentials(key: &str, value: Value) -> Option<Value> {
    Some(match value {
        Value::Null => return None,
        Value::String(text) => {
            let text = credentials::without_tokens(&text);
            let is_version = text.starts_with(|c: char| c.is_ascii_digit()) && text.contains('.')
                || text == "latest";
            let is_named_so =
                credentials::is_name_of_one(key) && !is_version && !text.contains("://");
            (!is_named_so && !credentials::are_in(&text)).then_some(text)?.into()
        }
        Value::Array(list) => {
            list.into_iter().filter_map(|it| without_credentials(key, it)).collect()
        }
        Value::Object(table) => {
            let clean = |(key, it): (String, Value)| {
                Some((credentials::without_tokens(&key), without_credentials(&key, it)?))
            };
            table.into_iter().filter_map(clean).collect()
        }
        other => other,
    })
}

/// What the settings name on this machine, and the CAs among that.
pub fn places_in(values: &Value, home: &Path) -> (Vec<Wish>, Vec<PathBuf>) {
    let (mut wishes, mut ca_files) = (Vec::new(), Vec::new());
    let mut pending = vec![(String::new(), values)];
    while let Some((key, value)) = pending.pop() {
        match value {
            Value::Object(table) => {
                pending.extend(table.iter().map(|(key, it)| (normalized(key), it)))
            }
            Value::Array(list) => pending.extend(list.iter().map(|it| (key.clone(), it))),
            Value::String(text) => {
                let paths = text.split_whitespace().filter_map(|word| {
                    let word = word.trim_start_matches("file://");
                    let path = word.strip_prefix("~/").map_or(word.into(), |rest| home.join(rest));
                    path.is_absolute().then_some(path)
                });
                if PLACES.contains(&&*key) || text.trim().starts_with("file://") {
                    wishes.extend(paths.map(Wish::Settings));
                } else if STORES.contains(&&*key) {
                    wishes.extend(paths.map(Wish::Room));
                } else if CA_FILES.contains(&&*key) {
                    ca_files.extend(paths);
                }
            }
            _ => {}
        }
    }
    (wishes, ca_files)
}

impl Format {
    pub fn merge(self) -> Merge {
        match self {
            Self::Npmrc | Self::Yarnrc | Self::Variables => Merge::Lines,
            Self::Toml => Merge::Keys(Syntax::Toml),
            Self::Yaml => Merge::Keys(Syntax::Yaml),
            Self::Xml => Merge::Xml,
            Self::Ini | Self::Sections => Merge::Never,
        }
    }

    pub fn text_of(self, table: &Map<String, Value>) -> String {
        let bare = |value: &Value| {
            value.as_str().map_or(value.to_string(), |text| text.replace(['\n', '\r'], " "))
        };
        // npm reads a value in quotes as JSON, and any other up to a comment.
        let for_npm = |value: &Value| {
            if bare(value).contains([';', '#', '"', '\\', ' ']) {
                value.to_string()
            } else {
                bare(value)
            }
        };
        let mut text = String::new();
        for (key, value) in table.iter().filter(|(key, _)| !key.contains(['\n', '\r'])) {
            match (self, value) {
                (Self::Toml, _) => return toml::to_string(table).unwrap_or_default(),
                // JSON is YAML too.
                (Self::Yaml, _) => return format!("{:#}\n", Value::from(table.clone())),
                (Self::Npmrc, Value::Array(list)) => {
                    text.extend(list.iter().map(|it| format!("{key}[]={}\n", for_npm(it))))
                }
                (Self::Npmrc, Value::Object(_)) => {}
                (Self::Npmrc, _) => text += &format!("{key}={}\n", for_npm(value)),
                (Self::Yarnrc, _) => text += &format!("{} {value}\n", Value::from(key.as_str())),
                (Self::Ini, Value::Object(section)) => {
                    text += &format!("[{key}]\n");
                    text.extend(
                        section
                            .iter()
                            .map(|(key, value)| format!("{key} = {}\n", bare(value).trim())),
                    );
                }
                (Self::Variables, _) if value != "" => text += &format!("{key}={}\n", bare(value)),
                _ => {}
            }
        }
        text
    }
}
