//! npm's settings, as the text of an `.npmrc`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use base64::Engine;

use super::Mirrors;
use crate::credentials::with_variables;
use crate::error::Result;
use crate::machine::Machine;
use crate::names::WebUrl;
use crate::text::percent_decoded;

/// What chooses a version or a download, and holds no login.
const FOLLOWED: [&str; 22] = [
    "strict-ssl",
    "ca",
    "replace-registry-host",
    "offline",
    "before",
    "min-release-age",
    "min-release-age-exclude",
    "tag",
    "omit",
    "include",
    "optional",
    "legacy-peer-deps",
    "strict-peer-deps",
    "engine-strict",
    "prefer-dedupe",
    "os",
    "cpu",
    "libc",
    "allow-git",
    "allow-remote",
    "allow-file",
    "allow-directory",
];
const LOGIN: [&str; 4] = ["_authToken", "_auth", "username", "_password"];

impl<'a> Mirrors<'a> {
    pub fn of_npm(machine: &'a Machine) -> Result<Self> {
        let mut mirrors = Self::of_archive(machine);
        let from_shell = std::env::vars_os().filter_map(|(name, value)| {
            let (prefix, key) = name.to_str()?.split_at_checked("npm_config_".len())?;
            let key = if key.starts_with(['/', '_']) {
                key.into()
            } else {
                key.to_lowercase().replace('_', "-")
            };
            prefix.eq_ignore_ascii_case("npm_config_").then_some((key, value.into_string().ok()?))
        });
        let from_shell: BTreeMap<String, String> = from_shell.collect();
        let beside_npm = machine
            .trusted_program("npm")
            .ok()
            .and_then(|npm| Some(npm.parent()?.parent()?.join("etc/npmrc")));
        let global = ["/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc"]
            .map(PathBuf::from)
            .into_iter()
            .chain(beside_npm);
        let global = global.chain(from_shell.get("globalconfig").map(Into::into));
        let own = from_shell.get("userconfig").map_or(machine.dirs.home.join(".npmrc"), Into::into);
        let prefix = from_shell.get("prefix").cloned().or(prefix_in(&mirrors.read(&own)?.text));
        let below_prefix =
            prefix.and_then(|dir| machine.expansions().expand(&dir.parse().ok()?).ok());
        let global = global.chain(below_prefix.map(|dir| dir.join("etc/npmrc")));
        let (mut settings, mut plain) = (BTreeMap::new(), String::new());
        for file in global.chain([own]) {
            let text = mirrors.read(&file)?.text;
            for (key, value) in text.lines().filter_map(|line| line.split_once('=')) {
                match key.trim() {
                    key if key.strip_suffix("[]").is_some_and(|list| FOLLOWED.contains(&list)) => {
                        plain += &format!("{key}={value}\n");
                    }
                    key if key.starts_with(['#', ';']) => {}
                    key => settings.extend([(key.to_owned(), with_variables(value.trim()).0)]),
                }
            }
        }
        settings.extend(from_shell);

        let mut logins = String::new();
        for (key, value) in &settings {
            let bare = value.trim_matches(['"', '\'']);
            if key == "registry" || key.ends_with(":registry") {
                plain += &format!("{key}={}\n", mirrors.without_logins(bare));
                logins += &logins_for(bare, key == "registry", &settings);
            } else if FOLLOWED.contains(&key.as_str()) {
                plain += &format!("{key}={value}\n");
            } else if key == "cafile" {
                mirrors.trust(bare);
            }
        }
        mirrors.set("NPMRC", plain.clone(), plain + &logins);
        Ok(mirrors)
    }
}

/// npm keeps its global settings below that directory.
fn prefix_in(npmrc: &str) -> Option<String> {
    let mut pairs = npmrc.lines().filter_map(|line| line.split_once('='));
    let (_, value) = pairs.rfind(|(key, _)| key.trim() == "prefix")?;
    Some(with_variables(value.trim().trim_matches(['"', '\''])).0)
}

/// Those for a mirror's host, and so not the token for npm's own registry, which is there to
/// publish with.
fn logins_for(registry: &str, is_default: bool, settings: &BTreeMap<String, String>) -> String {
    let (address, login) = WebUrl::without_login(registry);
    let Some((_, place)) = address.split_once("://") else { return String::new() };
    let (site, place) = (
        format!("//{}/", place.split('/').next().unwrap_or(place)),
        format!("//{}/", place.trim_end_matches('/')),
    );
    let line = |(key, value): (&String, &String)| match key.rsplit_once(':') {
        Some((scope, field))
            if LOGIN.contains(&field) && format!("{scope}/").starts_with(&site) =>
        {
            Some(format!("{key}={value}\n"))
        }
        None if is_default && LOGIN.contains(&key.as_str()) => {
            Some(format!("{place}:{key}={value}\n"))
        }
        _ => None,
    };
    // Not in the address, which npm would write into the cache that the next box reads.
    let encoded =
        login.map(|login| base64::engine::general_purpose::STANDARD.encode(percent_decoded(login)));
    settings
        .iter()
        .filter_map(line)
        .chain(encoded.map(|encoded| format!("{place}:_auth={encoded}\n")))
        .collect()
}
