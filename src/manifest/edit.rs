//! Adding to an override while keeping its comments and layout.

use toml_edit::{Array, DocumentMut, Item, Table, TableLike, Value};

use super::layer::Layer;
use super::lists::{Entry, HostEntry};
use super::source::Source;
use crate::error::{Error, Result};

/// Keys of one table that contradict each other: a new entry in one leaves the other.
const OPPOSITES: [(&str, &str); 3] = [("allow", "deny"), ("read", "write"), ("pass", "set")];

/// Whether, for a key, a layer below may have an entry.
pub type IsInherited<'a> = &'a dyn Fn(&str, &str) -> bool;

/// The text of `existing`, which has been checked, with `changes` made to it.
pub fn merge_into_override(
    existing: Option<&Source>,
    changes: &Layer,
    is_inherited: IsInherited<'_>,
) -> Result<String> {
    let failed =
        |error: &dyn std::error::Error| Error::new(format!("cannot edit the override: {error}"));
    let text = existing.map_or("format = 1\n", |source| &source.text);
    let mut document: DocumentMut = text.parse().map_err(|error| failed(&error))?;
    // An earlier `!NAME` there would take the secret away again.
    if let Some(passed) = list_at(&mut document, "env", "pass") {
        remove_entries(passed, |old| changes.secrets.keys().any(|name| old == format!("!{name}")));
    }
    let changes = toml::Table::try_from(changes).map_err(|error| failed(&error))?;
    merge_table(document.as_table_mut(), &changes, true, is_inherited);
    Ok(document.to_string())
}

fn list_at<'a>(document: &'a mut DocumentMut, table: &str, key: &str) -> Option<&'a mut Array> {
    document.as_table_mut().get_mut(table)?.as_table_like_mut()?.get_mut(key)?.as_array_mut()
}

fn merge_table(
    table: &mut dyn TableLike,
    changes: &toml::Table,
    is_root: bool,
    is_inherited: IsInherited<'_>,
) {
    for (key, change) in changes.iter().filter(|(_, change)| !is_empty(change)) {
        match change {
            toml::Value::Table(inner) => {
                inner.keys().for_each(|name| leave_opposite(table, key, name));
                let mut fresh = Table::new();
                fresh.set_implicit(true);
                if let Some(table) =
                    table.entry(key).or_insert(Item::Table(fresh)).as_table_like_mut()
                {
                    merge_table(table, inner, false, is_inherited);
                }
            }
            // The lists at the top are command lines, which replace rather than add up.
            toml::Value::Array(entries) if !is_root => {
                entries
                    .iter()
                    .for_each(|entry| add_entry(table, key, converted(entry), is_inherited));
            }
            _ => {
                let mut value = converted(change);
                let slot = table.entry(key).or_insert(Item::None);
                if let Some(old) = slot.as_value() {
                    *value.decor_mut() = old.decor().clone();
                }
                *slot = Item::Value(value);
            }
        }
    }
}

fn add_entry(
    table: &mut dyn TableLike,
    key: &str,
    mut entry: Value,
    is_inherited: IsInherited<'_>,
) {
    let text = text_of(&entry);
    if !text.starts_with('!') {
        leave_opposite(table, key, &text);
    }
    let Some(list) = table.entry(key).or_insert(toml_edit::value(Array::new())).as_array_mut()
    else {
        return;
    };
    let bare = text.trim_start_matches('!');
    let undoes_own = bare != text && list.iter().any(|old| same(key, &text_of(old), bare));
    remove_entries(list, |old| same(key, old.trim_start_matches('!'), bare));
    // A needless `!x` would lie in wait, and cancel an `x` that the user later adds for all apps.
    if undoes_own && !is_inherited(key, bare) {
        return;
    }

    // A list with an entry on each line stays that way.
    let last_prefix = list.iter().last().and_then(|last| last.decor().prefix()?.as_str());
    match last_prefix.and_then(|prefix| prefix.rsplit_once('\n')) {
        Some((_, indent)) => {
            let indent = indent.to_owned();
            let trailing = list.trailing().as_str().unwrap_or_default().trim_end().to_owned();
            entry.decor_mut().set_prefix(format!("{trailing}\n{indent}"));
            list.push_formatted(entry);
            list.set_trailing("\n");
            list.set_trailing_comma(true);
        }
        None => list.push(entry),
    }
}

fn leave_opposite(table: &mut dyn TableLike, key: &str, entry: &str) {
    let opposite = OPPOSITES.iter().find_map(|&(a, b)| match key {
        _ if key == a => Some(b),
        _ if key == b => Some(a),
        _ => None,
    });
    let Some(item) = opposite.and_then(|opposite| table.get_mut(opposite)) else { return };
    if let Some(list) = item.as_array_mut() {
        remove_entries(list, |old| same(key, old, entry));
    } else if let Some(variables) = item.as_table_like_mut() {
        variables.remove(entry);
    }
}

/// A comment is stored in front of the next entry, so a leaving entry hands its own on.
fn remove_entries(list: &mut Array, matches: impl Fn(&str) -> bool) {
    loop {
        let Some(at) = list.iter().position(|old| matches(&text_of(old))) else { return };
        let old = list.remove(at);
        let prefix = old.decor().prefix().and_then(|raw| raw.as_str()).unwrap_or_default();
        let joined = |next: &str| match prefix.contains('#') {
            true if next.contains('\n') => {
                format!("{}\n{}", prefix.trim_end(), next.trim_start_matches('\n'))
            }
            false if next.contains('\n') => next.to_owned(),
            _ => prefix.to_owned(),
        };
        if let Some(next) = list.get_mut(at) {
            let own = next.decor().prefix().and_then(|raw| raw.as_str()).unwrap_or_default();
            let prefix = joined(own);
            next.decor_mut().set_prefix(prefix);
        } else if prefix.contains('#') {
            list.set_trailing(joined(list.trailing().as_str().unwrap_or_default()));
        }
    }
}

/// `old` was typed by hand, and may spell a host or a directory another way.
fn same(key: &str, old: &str, new: &str) -> bool {
    match key {
        "allow" | "deny" => old.parse::<Entry<HostEntry>>().is_ok_and(|old| old.to_string() == new),
        "read" | "write" | "add_dirs" => old.trim_end_matches('/') == new,
        _ => old == new,
    }
}

fn text_of(value: &Value) -> String {
    value
        .as_str()
        .map(str::to_owned)
        .or(value.as_integer().map(|n| n.to_string()))
        .unwrap_or_default()
}

fn converted(value: &toml::Value) -> Value {
    match value {
        toml::Value::Array(items) => Value::Array(items.iter().map(converted).collect()),
        toml::Value::Boolean(flag) => (*flag).into(),
        toml::Value::Integer(number) => (*number).into(),
        other => other.as_str().unwrap_or_default().into(),
    }
}

fn is_empty(value: &toml::Value) -> bool {
    match value {
        toml::Value::Array(items) => items.is_empty(),
        toml::Value::Table(table) => table.values().all(is_empty),
        _ => false,
    }
}
