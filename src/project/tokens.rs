//! Taking the logins out of npm's and yarn's settings.

use std::path::Path;

use serde_json::Value;

use crate::names::WebUrl;

/// Of a copy without its tokens. A larger file is hidden whole.
const MAX_REDACTED: usize = 64 << 10;
/// In the keys of npm's and yarn's files, in lower case.
const CREDENTIAL_KEYS: [&str; 5] = ["_auth", "_password", "npmauthtoken", "npmauthident", "_token"];

pub fn has_tokens(path: &Path, text: &str) -> bool {
    text.lines().any(has_token)
        || (is_yaml(path) && text.lines().any(awaits_token))
        || as_yaml(path, text).is_some_and(|mut root| take_tokens(&mut root))
}

/// `None` if no useful copy can be made.
pub fn without_tokens(path: &Path, text: &str) -> Option<String> {
    // Only the first and the last line of such a key would be recognised.
    let splits_key = |line: &str| line.matches("PRIVATE KEY-----").count() == 1;
    if text.len() > MAX_REDACTED || text.contains('\0') || text.lines().any(splits_key) {
        return None;
    }
    let mut kept = String::new();
    for line in text.split_inclusive('\n') {
        // An address stays, lest a private package be asked of a public registry.
        let (address, _) = WebUrl::without_login(line);
        if !has_token(&address) {
            kept += &address;
        }
    }
    if is_yaml(path) {
        // Lines in npm's syntax would load as one string, with their tokens in it.
        let mut root = as_yaml(path, text).filter(|root| root.is_object() || root.is_null())?;
        take_tokens(&mut root);
        if text.lines().any(awaits_token) || as_yaml(path, &kept).as_ref() != Some(&root) {
            // JSON is YAML too.
            kept = format!("{root:#}\n");
        }
    }
    (!has_tokens(path, &kept)).then_some(kept)
}

fn is_yaml(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().contains(".yml"))
}

/// There a value can span lines, or share one with other settings.
fn as_yaml(path: &Path, text: &str) -> Option<Value> {
    if is_yaml(path) && text.len() <= MAX_REDACTED {
        serde_saphyr::from_str(text).ok()
    } else {
        None
    }
}

/// Whether the token is on the next line, where no parser finds it in a comment or a broken file.
fn awaits_token(line: &str) -> bool {
    let line = line.trim_end_matches(|c: char| c.is_whitespace() || ">|+-[".contains(c));
    let key = line.strip_suffix(':').unwrap_or_default().trim_end_matches([' ', '"', '\'']);
    key.ends_with("npmAuthToken") || key.ends_with("npmAuthIdent")
}

/// Returns whether there were any.
fn take_tokens(value: &mut Value) -> bool {
    let mut had_any = false;
    match value {
        Value::Object(table) => {
            for (mut key, mut inner) in std::mem::take(table) {
                // The keys of `npmRegistries` are addresses.
                had_any |= take_login(&mut key) | take_tokens(&mut inner);
                let setting =
                    if inner.is_object() { key.clone() } else { format!("{key}={inner}") };
                if has_token(&setting) {
                    had_any = true;
                } else {
                    table.insert(key, inner);
                }
            }
        }
        Value::Array(list) => list.iter_mut().for_each(|inner| had_any |= take_tokens(inner)),
        Value::String(text) => had_any = take_login(text),
        _ => {}
    }
    had_any
}

/// Returns whether that took a token away.
fn take_login(address: &mut String) -> bool {
    let had_token = has_token(address);
    *address = WebUrl::without_login(address).0;
    had_token && !has_token(address)
}

/// Also in a comment. A value that only names a variable is no token, but its default may be.
fn has_token(line: &str) -> bool {
    let mut pieces = line.split("${");
    let mut text = pieces.next().unwrap_or_default().to_lowercase();
    for piece in pieces {
        let (variable, rest) = piece.split_once('}').unwrap_or(("", piece));
        let default = variable.split_once('-').map_or("", |(_, default)| default);
        text += &format!("{default}{rest}").to_lowercase();
    }
    let is_value =
        |text: &str| text.contains(|c: char| !c.is_whitespace() && !"\"'=:,{}[]".contains(c));
    let values = CREDENTIAL_KEYS.iter().filter_map(|key| Some(text.split_once(key)?.1));
    let login = text
        .split_once("://")
        .and_then(|(_, rest)| Some(rest.split('/').next()?.rsplit_once('@')?.0));
    // A password may be a variable, and its user's name is then no secret.
    let password = login.map(|login| login.split_once(':').map_or(login, |(_, password)| password));
    values
        .map(|rest| rest.trim_start_matches(|c: char| c.is_ascii_alphabetic()))
        .chain(password)
        .any(is_value)
        || text.contains("private key")
}
