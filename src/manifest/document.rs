//! An app's own settings file, as a tree of values whatever its syntax.

use serde_json::{Map, Value};

use super::setting::{FileKey, Syntax};
use super::source::Source;
use crate::credentials;
use crate::text::fits_glob;

/// Some apps keep their history in the file with their settings.
pub const DOCUMENT_LIMIT: u64 = 64 << 20;

#[derive(Clone, PartialEq)]
pub struct Document {
    syntax: Syntax,
    root: Value,
}

/// A value, with the keys that lead to it.
pub type Member = (Vec<String>, Value);

impl Document {
    pub fn empty(syntax: Syntax) -> Self {
        Self { syntax, root: Map::new().into() }
    }

    /// `None` if it is malformed. A parser's own message might quote a key.
    pub fn parse(syntax: Syntax, bytes: &[u8]) -> Option<Self> {
        let text = Source::decode(String::new(), bytes).ok()?.text;
        let root = match syntax {
            Syntax::Json => jsonc_parser::parse_to_serde_value(&text, &Default::default()).ok()?,
            Syntax::Toml => toml::from_str(&text).ok()?,
            Syntax::Yaml => serde_saphyr::from_str(&text).ok()?,
            Syntax::Dotenv => {
                let lines = dotenvy::from_read_iter(text.as_bytes());
                lines.flatten().collect()
            }
        };
        Some(Self { syntax, root })
    }

    /// Replaces each text that holds a credential, or is one by its key. Returns how many there were.
    pub fn withhold_credentials(&mut self) -> usize {
        fn withhold(key: &str, value: &mut Value) -> usize {
            match value {
                Value::Object(table) => table.iter_mut().map(|(key, it)| withhold(key, it)).sum(),
                Value::Array(list) => {
                    // As in `["--token", "x"]`.
                    let mut before = key.to_owned();
                    let each = list.iter_mut().map(|it| {
                        let flag = it
                            .as_str()
                            .filter(|it| it.starts_with('-') && !it.contains('='))
                            .unwrap_or_default()
                            .to_owned();
                        withhold(&std::mem::replace(&mut before, flag), it)
                    });
                    each.sum()
                }
                Value::String(text) if credentials::are_in(&format!("{key}=\"{text}\"")) => {
                    let address = credentials::without_tokens(text);
                    let is_clean = address != *text && !credentials::are_in(&address);
                    *text = if is_clean { address } else { credentials::WITHHELD.into() };
                    1
                }
                _ => 0,
            }
        }
        withhold("", &mut self.root)
    }

    pub fn into_value(self) -> Value {
        self.root
    }

    /// Takes all of `other` in, table by table.
    pub fn absorb(&mut self, other: Self) {
        fn merge(own: &mut Value, other: Value) {
            match (own, other) {
                (Value::Object(own), Value::Object(other)) => {
                    for (key, value) in other {
                        merge(own.entry(key).or_insert(Value::Null), value);
                    }
                }
                (own, other) => *own = other,
            }
        }
        merge(&mut self.root, other.root);
    }

    /// All that `wanted` names.
    pub fn find(&self, wanted: &FileKey) -> Vec<Member> {
        let mut found = vec![(Vec::new(), &self.root)];
        for pattern in &wanted.key {
            let mut below = Vec::new();
            for (path, value) in found {
                for (name, inner) in value.as_object().into_iter().flatten() {
                    if fits_glob(pattern.as_bytes(), name.as_bytes()) {
                        below.push(([&path[..], std::slice::from_ref(name)].concat(), inner));
                    }
                }
            }
            found = below;
        }
        found.retain(|(_, value)| {
            !wanted.default.as_deref().is_some_and(|default| *value == default)
        });
        found.into_iter().map(|(path, value)| (path, value.clone())).collect()
    }

    /// Removes and returns all that `wanted` names.
    pub fn take(&mut self, wanted: &FileKey) -> Vec<Member> {
        let members = self.find(wanted);
        for (path, _) in &members {
            self.remove(path);
        }
        members
    }

    pub fn remove(&mut self, path: &[String]) {
        if let Some((table, name)) = self.table_for(path) {
            table.remove(name);
        }
    }

    pub fn put(&mut self, (path, value): Member) {
        if let Some((table, name)) = self.table_for(&path) {
            table.insert(name.clone(), value);
        }
    }

    /// Whether it has the table that `member` belongs in.
    pub fn has_table_for(&self, (path, _): &Member) -> bool {
        let above = &path[..path.len().saturating_sub(1)];
        above.iter().try_fold(&self.root, |table, name| table.get(name)).is_some()
    }

    /// The table that holds the last of `path`, made if need be.
    fn table_for<'p>(
        &mut self,
        path: &'p [String],
    ) -> Option<(&mut Map<String, Value>, &'p String)> {
        let (name, above) = path.split_last()?;
        let mut table = self.root.as_object_mut()?;
        for name in above {
            table = table.entry(name).or_insert_with(|| Map::new().into()).as_object_mut()?;
        }
        Some((table, name))
    }

    /// Without the comments that it had. JSON is YAML too.
    pub fn to_text(&self) -> Option<String> {
        match self.syntax {
            Syntax::Json | Syntax::Yaml => Some(format!("{:#}\n", self.root)),
            Syntax::Toml => toml::to_string(&self.root).ok(),
            Syntax::Dotenv => None,
        }
    }
}
