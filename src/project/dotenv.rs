//! Stand-ins for hidden dotenv files: every name, and no value that the user has not revealed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::Project;
use crate::machine::{read_real, resolve};
use crate::manifest::Source;
use crate::names::EnvName;
use crate::policy::Origin;
use crate::text::fits_glob;
use crate::tree::SETTINGS_LIMIT;

const FILE_NAMES: [&str; 8] =
    [".env", ".env.*", "*.env", ".env-*", ".env_*", ".flaskenv", ".dev.vars", ".dev.vars.*"];
/// Those that are sources, or encrypted, under such a name.
const OTHER_ENDINGS: [&str; 8] = ["ts", "js", "json", "yaml", "yml", "gpg", "age", "swp"];
/// In the order in which loaders prefer them.
pub const LOADED_BY_DEFAULT: [&str; 2] = [".env.local", ".env"];
/// A stand-in is in memory for as long as its box runs.
const MAX_STAND_INS: usize = 256;
const HEADER: &str = "# A stand-in from appbox. The names are real, and most values are not.\n";
/// Programs take only certain values for these.
const USUAL_VALUES: [(&str, &str); 5] = [
    ("*_ENV", "development"),
    ("ENVIRONMENT", "development"),
    ("*LOG_LEVEL", "info"),
    ("PORT", "8080"),
    ("*_PORT", "8080"),
];
const BOOLEANS: [&str; 6] = ["true", "false", "yes", "no", "on", "off"];

/// A file's variables, in order.
pub struct StandIn(Vec<(String, String)>);

impl StandIn {
    pub(super) fn new(variables: Vec<(String, String)>, revealed: &[EnvName]) -> Self {
        let keep_or_replace = |(name, value): (String, String)| {
            let is_revealed = revealed.iter().any(|other| other.as_str() == name);
            let usual = USUAL_VALUES
                .iter()
                .find(|(pattern, _)| fits_glob(pattern.as_bytes(), name.as_bytes()));
            match usual {
                _ if is_revealed || value.is_empty() => (name, value),
                Some((_, usual)) => (name, (*usual).into()),
                None => (name, harmless(&value)),
            }
        };
        Self(variables.into_iter().map(keep_or_replace).collect())
    }

    /// `instead` has the last word on a variable's value.
    pub fn text<'a>(&self, instead: impl Fn(&str) -> Option<&'a str>) -> String {
        let mut text = String::from(HEADER);
        for (name, value) in &self.0 {
            text += &format!("{name}={}\n", quoted(instead(name).unwrap_or(value)));
        }
        text
    }
}

/// One of the same type, since programs check their settings' types as they start.
fn harmless(value: &str) -> String {
    let is_scheme = |text: &&str| {
        text.len() <= 24
            && text
                .chars()
                .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "+:".contains(c))
    };
    if BOOLEANS.contains(&&*value.to_lowercase()) {
        "false".into()
    } else if value.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
        && value.parse::<f64>().is_ok()
    {
        "0".into()
    } else if let Some(scheme) = value.split_once("://").map(|(scheme, _)| scheme).filter(is_scheme)
    {
        format!("{scheme}://stand-in.invalid/stand-in")
    } else {
        "appbox-stand-in".into()
    }
}

/// Loaders and shells agree on little but single quotes. A reference needs double ones.
fn quoted(value: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "%+,-./:=@_".contains(c);
    if value.chars().all(is_plain) {
        value.into()
    } else if !value.contains('\'') && !value.contains("${") {
        format!("'{value}'")
    } else {
        format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\""))
    }
}

/// `None` if it is empty too.
pub fn value_in(real: &Path, name: &EnvName) -> Option<String> {
    let (_, value) = read(real).ok()?.into_iter().find(|(other, _)| other == name.as_str())?;
    Some(value).filter(|value| !value.is_empty())
}

/// The error says why not, and quotes nothing. `real` has no symlinks.
fn read(real: &Path) -> Result<Vec<(String, String)>, String> {
    parse(&read_real(real, SETTINGS_LIMIT).map_err(|error| error.to_string())?)
}

pub(super) fn parse(bytes: &[u8]) -> Result<Vec<(String, String)>, String> {
    let text = Source::decode(String::new(), bytes).map_err(|_| "it is not text")?.text;
    let malformed = |line| format!("line {line} is not NAME=VALUE");
    // dotenvy, which reads an app's settings, would fill references in from appbox's own variables.
    let entries = dotenvor::parse_str(&text).map_err(|error| match error {
        dotenvor::Error::Parse(error) => malformed(error.line),
        _ => "it is not text".into(),
    })?;
    // The last line of a key in Base64 that lacks its quotes passes for a name.
    let is_base64 = |entry: &&dotenvor::Entry| {
        let has = |test: fn(&char) -> bool| entry.key.chars().any(|c| test(&c));
        entry.key.len() >= 20
            && !entry.key.contains('_')
            && has(char::is_ascii_lowercase)
            && has(char::is_ascii_uppercase)
            && entry.value.trim_matches('=').is_empty()
    };
    if let Some(entry) = entries.iter().find(is_base64) {
        return Err(malformed(entry.line));
    }
    Ok(entries.into_iter().map(|entry| (entry.key, entry.value)).collect())
}

impl Project {
    /// An error says why that file stays empty.
    pub(super) fn make_stand_ins(
        &self,
        revealed: &[EnvName],
    ) -> BTreeMap<PathBuf, Result<StandIn, String>> {
        let mut stand_ins = BTreeMap::new();
        for path in self.survey.hidden.keys().filter(|path| self.is_hidden_dotenv(path)) {
            let real = resolve(&self.root.join(path)).map(|resolved| resolved.real);
            // Otherwise an app could have any file's names shown, by a link.
            let is_dotenv = |real: &PathBuf| {
                real.strip_prefix(&self.root).is_ok_and(|path| self.is_hidden_dotenv(path))
            };
            let variables = match real.ok().filter(is_dotenv) {
                _ if stand_ins.len() >= MAX_STAND_INS => {
                    Err(format!("only {MAX_STAND_INS} files get a stand-in"))
                }
                Some(real) => read(&real),
                None => {
                    Err("it is a link to something other than a dotenv file of the project".into())
                }
            };
            stand_ins.insert(path.clone(), variables.map(|all| StandIn::new(all, revealed)));
        }
        stand_ins
    }

    /// What the user has hidden by name stays empty.
    fn is_hidden_dotenv(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        FILE_NAMES.iter().any(|pattern| fits_glob(pattern.as_bytes(), name))
            && !OTHER_ENDINGS.iter().any(|ending| path.extension() == Some(ending.as_ref()))
            && self.survey.hidden.get(path).is_some_and(|rule| rule.origin == Origin::BuiltIn)
            && !self.root.join(path).is_dir()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_revealed_value_reads_back_as_it_was(value in "[ -\\[\\]-~\n]{0,24}") {
            let text = StandIn(vec![("A".into(), value.clone())]).text(|_| None);
            prop_assert_eq!(&dotenvor::parse_str(&text).unwrap()[0].value, &value);
        }
    }
}
