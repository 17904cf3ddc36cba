//! What uv's files and variables say about versions and downloads.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use toml::{Table, Value};

use super::pip::PipSettings;
use super::{Mirrors, variable};
use crate::error::Result;

/// The keys that say where packages are. Their values may be paths.
const PLACES: [&str; 4] = ["index", "index-url", "extra-index-url", "find-links"];
/// The keys that make uv choose as pip would not. Most have a variable too.
const CHOICES: [&str; 22] = [
    "index-strategy",
    "resolution",
    "prerelease",
    "prerelease-package",
    "fork-strategy",
    "dependency-metadata",
    "exclude-newer",
    "exclude-newer-package",
    "no-build",
    "no-build-package",
    "no-binary",
    "no-binary-package",
    "only-binary",
    "constraint-dependencies",
    "override-dependencies",
    "exclude-dependencies",
    "build-constraint-dependencies",
    "offline",
    "torch-backend",
    "minimum-libc-version",
    "require-hashes",
    "verify-hashes",
];
const OTHERS: [&str; 7] = [
    "no-index",
    "allow-insecure-host",
    "keyring-provider",
    "python-downloads",
    "python-install-mirror",
    "pypy-install-mirror",
    "python-downloads-json-url",
];
/// The variables that name files of requirements, which also make uv choose.
const REQUIREMENTS: [&str; 4] =
    ["UV_CONSTRAINT", "UV_OVERRIDE", "UV_EXCLUDE", "UV_BUILD_CONSTRAINT"];
/// For a key of pip's, the variables that mean the same to uv.
pub const EQUIVALENTS: [(&str, &[&str]); 4] = [
    ("index-url", &["UV_DEFAULT_INDEX", "UV_INDEX_URL"]),
    ("extra-index-url", &["UV_INDEX", "UV_EXTRA_INDEX_URL"]),
    ("find-links", &["UV_FIND_LINKS"]),
    ("trusted-host", &["UV_INSECURE_HOST"]),
];

/// Only the keys and variables that are named above. The two files stay apart, for uv to merge.
pub struct UvSettings {
    user: Table,
    system: Table,
    variables: BTreeMap<String, String>,
}

fn variable_for(key: &str) -> String {
    format!("UV_{}", key.to_uppercase().replace('-', "_"))
}

impl UvSettings {
    pub fn read(mirrors: &mut Mirrors<'_>) -> Result<Self> {
        let (mut user, mut system) = (Table::new(), Table::new());
        if let Some(file) = variable("UV_CONFIG_FILE") {
            user = mirrors.read(file.as_ref())?.parse()?;
        } else if variable("UV_NO_CONFIG").is_none_or(|value| ["0", "false"].contains(&&*value)) {
            user = mirrors.read(&mirrors.config_home().join("uv/uv.toml"))?.parse()?;
            let dirs = variable("XDG_CONFIG_DIRS").unwrap_or("/etc/xdg".into());
            let dirs = std::env::split_paths(&dirs).chain([PathBuf::from("/etc")]);
            if let Some(file) = dirs.map(|dir| dir.join("uv/uv.toml")).find(|file| file.exists()) {
                system = mirrors.read(&file)?.parse()?;
            }
        }
        let mut names: Vec<String> = CHOICES.into_iter().chain(OTHERS).map(variable_for).collect();
        names.extend(REQUIREMENTS.map(Into::into));
        names.extend(EQUIVALENTS.iter().flat_map(|(_, names)| *names).map(|&name| name.into()));
        let variables =
            names.into_iter().filter_map(|name| Some((name.clone(), variable(&name)?))).collect();
        // `uv tool install` would ask no index of the `[pip]` table. Alone, it is the best there is.
        if PLACES.iter().any(|&key| user.contains_key(key) || system.contains_key(key)) {
            for file in [&mut user, &mut system] {
                if let Some(Value::Table(of_pip)) = file.get_mut("pip") {
                    of_pip.retain(|key, _| !PLACES.contains(&key));
                }
            }
        }
        Ok(Self { user: allowed(user), system: allowed(system), variables })
    }

    /// The most important first.
    fn tables(&self) -> impl Iterator<Item = &Table> {
        let files = [&self.user, &self.system];
        files.into_iter().filter_map(|file| file.get("pip")?.as_table()).chain(files)
    }

    /// The keys and variables that pip has no way to follow.
    pub fn choices(&self) -> BTreeSet<String> {
        let mut found = BTreeSet::new();
        for key in CHOICES {
            if self.tables().any(|table| table.get(key).is_some_and(|value| *value != false.into()))
            {
                found.insert(key.to_owned());
            }
        }
        for name in CHOICES.map(variable_for).into_iter().chain(REQUIREMENTS.map(Into::into)) {
            if self.variables.contains_key(&name) {
                found.insert(name);
            }
        }
        if self.values("index").any(|index| index.get("exclude-newer").is_some()) {
            found.insert("exclude-newer".into());
        }
        found
    }

    /// Those of every table, with lists opened.
    fn values(&self, key: &str) -> impl Iterator<Item = &Value> {
        self.tables()
            .filter_map(move |table| table.get(key))
            .flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice))
    }

    /// Where packages come from, in pip's terms.
    pub fn places(&self) -> PipSettings {
        let texts = |key| self.values(key).filter_map(Value::as_str).map(str::to_owned);
        let mut places = PipSettings::new();
        let mut add = |key, word: String| places.entry(key).or_default().push(word);
        for (key, names) in EQUIVALENTS {
            for value in names.iter().filter_map(|&name| self.variables.get(name)) {
                words(value).for_each(|word| add(key, unnamed(word).into()));
            }
        }
        for index in self.values("index") {
            let is = |key| index.get(key) == Some(&true.into());
            if let Some(url) = index.get("url").and_then(Value::as_str).filter(|_| !is("explicit"))
            {
                add(if is("default") { "index-url" } else { "extra-index-url" }, url.into());
            }
        }
        for key in ["index-url", "extra-index-url", "find-links"] {
            texts(key).for_each(|word| add(key, word));
        }
        texts("allow-insecure-host").for_each(|word| add("trusted-host", word));
        if self.values("no-index").next() == Some(&true.into()) {
            add("no-index", "1".into());
        }
        let keyring = self.variables.get("UV_KEYRING_PROVIDER").cloned();
        if keyring.or(texts("keyring-provider").next()).is_some_and(|name| name != "disabled") {
            add("keyring-provider", "subprocess".into());
        }
        places.entry("index-url").and_modify(|urls| urls.truncate(1));
        places
    }

    pub fn pass_on(mut self, mirrors: &mut Mirrors<'_>) -> Result<()> {
        for word in self
            .places()
            .into_iter()
            .flat_map(|(key, words)| if PLACES.contains(&key) { words } else { Vec::new() })
        {
            mirrors.share_if_local(&word)?;
        }
        // The box has no keyring.
        self.variables.insert("UV_KEYRING_PROVIDER".into(), "disabled".into());
        for (name, value) in self.variables {
            if REQUIREMENTS.contains(&name.as_str()) {
                value.split_whitespace().try_for_each(|file| mirrors.share_if_local(file))?;
            }
            let plain = mirrors.without_logins(&value);
            mirrors.set(&name, plain, value);
        }
        for (name, table) in [("USER_UV_TOML", self.user), ("SYSTEM_UV_TOML", self.system)] {
            let plain = mirrors.without_logins(&table.to_string());
            mirrors.set(name, plain, table.to_string());
        }
        for (name, value) in std::env::vars_os() {
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
            let is_login = name.ends_with("_USERNAME") || name.ends_with("_PASSWORD");
            if name.starts_with("UV_INDEX_") && is_login {
                mirrors.logins.insert(name.into(), value.into());
            }
        }
        let data = mirrors.machine.dirs.data.with_file_name("uv");
        let dir = variable("UV_CREDENTIALS_DIR").map_or(data.join("credentials"), Into::into);
        mirrors.add_logins_from("UV_CREDENTIALS", &dir.join("credentials.toml"))
    }
}

fn allowed(mut table: Table) -> Table {
    let of_pip = table.remove("pip");
    table.retain(|key, _| [&PLACES[..], &CHOICES, &OTHERS].iter().any(|keys| keys.contains(&key)));
    if let Some(Value::Table(of_pip)) = of_pip {
        table.insert("pip".into(), allowed(of_pip).into());
    }
    table
}

/// uv takes commas between links, and spaces between all else. A password may have a comma in it.
fn words(value: &str) -> impl Iterator<Item = &str> {
    value.split_whitespace().flat_map(|word| word.split(move |c| c == ',' && !word.contains('@')))
}

/// uv lets an index have a name: `corp=https://…`.
fn unnamed(word: &str) -> &str {
    word.split_once('=').filter(|(name, _)| !name.contains('/')).map_or(word, |(_, url)| url)
}
