//! Where package managers keep their logins.
//!
//! These are read here since no tool will print its own: npm refuses, and the others cannot.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::Value as Tree;

use crate::credentials::{are_in, ends_word, with_variables};
use crate::facts::{Ecosystem, Registries};
use crate::machine::{Machine, read_settings};
use crate::manifest::{Document, Syntax};
use crate::names::WebUrl;
use crate::text::percent_decoded;

#[derive(Clone)]
pub struct Login {
    /// The address that it is for, and for all below, without the scheme.
    pub place: String,
    /// What an `Authorization` header says.
    pub header: String,
    /// The token or the password.
    pub secret: String,
    /// Those that hold it, or that the tool would want it in.
    pub variables: Vec<String>,
}

impl Login {
    fn new(url: &str, header: String, secret: &str) -> Self {
        let place = url.split_once("//").map_or(url, |(_, place)| place).into();
        Self { place, header, secret: secret.into(), variables: Vec::new() }
    }

    fn bearer(url: &str, token: &str) -> Self {
        Self::new(url, format!("Bearer {token}"), token)
    }

    /// A token may also stand in the user's place, with no password.
    fn basic(url: &str, user: &str, password: &str) -> Self {
        let secret = if password.is_empty() { user } else { password };
        Self::new(url, format!("Basic {}", BASE64.encode(format!("{user}:{password}"))), secret)
    }

    /// From `user:password`, which may be in base64.
    fn of_pair(url: &str, pair: &str) -> Option<Self> {
        let pair = if pair.contains(':') { pair.into() } else { decoded(pair)? };
        pair.split_once(':').map(|(user, password)| Self::basic(url, user, password))
    }
}

/// Those that the tools of `ecosystem` would use, the most important first.
pub fn of(machine: &Machine, registries: &Registries, ecosystem: Ecosystem) -> Vec<Login> {
    let variables: Vec<(String, String)> = std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
        .collect();
    let mut logins: Vec<Login> = Vec::new();
    let (mut trees, mut npmrc) = (Vec::new(), String::new());
    for (name, value) in &variables {
        if registries.variables.contains(&(ecosystem, name.clone())) {
            logins.extend(in_addresses(value));
        }
        if let Some(key) = name.strip_prefix("npm_config_").or(name.strip_prefix("NPM_CONFIG_")) {
            npmrc += &format!("{key}={value}\n");
        }
    }
    for (_, file) in registries.files.iter().filter(|(owner, _)| *owner == ecosystem) {
        let Some(text) = text_of(machine, file) else { continue };
        logins.extend(in_addresses(&with_variables(&text).0));
        let tree = |syntax| Document::parse(syntax, text.as_bytes()).map(Document::into_value);
        match ecosystem {
            Ecosystem::Npm if file.ends_with(".yarnrc.yml") => {
                logins.extend(tree(Syntax::Yaml).iter().flat_map(of_yarn))
            }
            // In one file, the last word counts.
            Ecosystem::Npm => npmrc.extend(text.lines().rev().map(|line| format!("{line}\n"))),
            Ecosystem::Maven => logins.extend(of_maven(&text).unwrap_or_default()),
            _ => trees.extend(tree(Syntax::Toml)),
        }
    }
    match ecosystem {
        Ecosystem::Npm => logins.extend(of_npmrc(&npmrc)),
        Ecosystem::Cargo => logins.extend(of_cargo(machine, &trees, &variables)),
        Ecosystem::Python => logins.extend(of_uv(&trees).into_iter().chain(of_netrc(machine))),
        Ecosystem::Conda | Ecosystem::Go => logins.extend(of_netrc(machine)),
        Ecosystem::Maven => {}
    }
    logins.retain(|login| !login.secret.is_empty());
    logins
}

fn text_of(machine: &Machine, file: &Path) -> Option<String> {
    let real =
        machine.resolve_trusted(file).ok().filter(|_| machine.is_out_of_boxes_reach(file))?.real;
    read_settings(&real).ok()
}

fn decoded(text: &str) -> Option<String> {
    String::from_utf8(BASE64.decode(text).ok()?).ok()
}

/// As in `https://user:password@host/path`.
fn in_addresses(text: &str) -> Vec<Login> {
    let login_in = |rest: &str| {
        let address = format!("https://{}", rest.split_whitespace().next()?);
        let (url, login) = WebUrl::without_login(&address);
        // A name alone is a token only if it looks like one. Else its password is in `.netrc`.
        let token = || Some((login?, "")).filter(|_| are_in(&address));
        let (user, password) = login?.split_once(':').or_else(token)?;
        let plain = |text| String::from_utf8(percent_decoded(text)).ok();
        let url = url.split(|c| ends_word(c) || "<]}?#".contains(c)).next()?;
        Some(Login::basic(url, &plain(user)?, &plain(password)?))
    };
    let lines = text.lines().filter(|line| !line.trim_start().starts_with(['#', ';']));
    let after = |scheme| lines.clone().flat_map(move |line| line.split(scheme).skip(1));
    after("https://").chain(after("http://")).filter_map(login_in).collect()
}

/// Its keys are like `//host/path/:_authToken`.
fn of_npmrc(text: &str) -> Vec<Login> {
    let setting = |line: &str| {
        let (key, value) = line.split_once('=')?;
        let value = value.trim();
        let quoted =
            value.strip_prefix(['"', '\'']).and_then(|rest| rest.split(['"', '\'']).next());
        let value = quoted.or(value.split([';', '#']).next())?.trim();
        Some((with_variables(key.trim()).0, value.to_owned()))
    };
    let mut settings: Vec<(String, String)> = text.lines().filter_map(setting).collect();
    settings.sort_by_key(|(key, _)| !key.ends_with(":_authToken"));
    let login_in = |(key, value): &(String, String)| {
        let (url, kind) = key.rsplit_once(':').filter(|_| key.starts_with("//"))?;
        let (value, variables) = with_variables(value);
        let login = match kind {
            "_authToken" => Login::bearer(url, &value),
            "_auth" => Login::of_pair(url, &value)?,
            "_password" => {
                let (_, user) =
                    settings.iter().find(|(key, _)| *key == format!("{url}:username"))?;
                Login::basic(url, &with_variables(user).0, &decoded(&value)?)
            }
            _ => return None,
        };
        Some(Login { variables, ..login })
    };
    settings.iter().filter_map(login_in).collect()
}

/// A scope or a registry has a login of its own, or else the one at the top.
fn of_yarn(top: &Tree) -> Vec<Login> {
    let login_in = |table: &Tree, url: &str| {
        let value = |key: &str| table[key].as_str().map(with_variables);
        match value("npmAuthToken") {
            Some((token, variables)) => Some(Login { variables, ..Login::bearer(url, &token) }),
            None => Login::of_pair(url, &value("npmAuthIdent")?.0),
        }
    };
    let tables = |key: &str| top[key].as_object().into_iter().flatten();
    let scopes = tables("npmScopes").map(|(_, table)| table).chain([top]);
    let mut servers: Vec<_> =
        scopes.filter_map(|it| Some((it["npmRegistryServer"].as_str()?, it))).collect();
    servers.extend(tables("npmRegistries").map(|(url, table)| (url.as_str(), table)));
    let own = servers.iter().filter_map(|(url, table)| login_in(table, url));
    own.chain(servers.iter().filter_map(|(url, _)| login_in(top, url))).collect()
}

fn as_in_variables(name: &str) -> String {
    name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

fn of_cargo(machine: &Machine, configs: &[Tree], variables: &[(String, String)]) -> Vec<Login> {
    let home = std::env::var_os("CARGO_HOME").map_or(machine.dirs.home.join(".cargo"), Into::into);
    let stored = ["credentials", "credentials.toml"].into_iter().filter_map(|file| {
        Document::parse(Syntax::Toml, text_of(machine, &home.join(file))?.as_bytes())
    });
    // Any setting can also be a variable, so all are read by those names.
    let mut settings = variables.to_vec();
    for tree in stored.map(Document::into_value).chain(configs.iter().cloned()) {
        for (name, table) in tree["registries"].as_object().into_iter().flatten() {
            for key in ["index", "token"] {
                let variable = as_in_variables(&format!("CARGO_REGISTRIES_{name}_{key}"));
                settings.extend(table[key].as_str().map(|value| (variable, value.into())));
            }
        }
    }
    let login_for = |(name, url): &(String, String)| {
        let registry =
            name.strip_suffix("_INDEX").filter(|it| it.starts_with("CARGO_REGISTRIES_"))?;
        let (variable, token) =
            settings.iter().find(|(name, _)| *name == format!("{registry}_TOKEN"))?;
        let secret = token.rsplit(' ').next()?;
        Some(Login { variables: vec![variable.clone()], ..Login::new(url, token.clone(), secret) })
    };
    settings.iter().filter_map(login_for).collect()
}

fn of_uv(configs: &[Tree]) -> Vec<Login> {
    let login_for = |index: &Tree| {
        let prefix = format!("UV_INDEX_{}", as_in_variables(index["name"].as_str()?));
        let user = std::env::var(format!("{prefix}_USERNAME")).unwrap_or_default();
        let variable = format!("{prefix}_PASSWORD");
        let login = Login::basic(index["url"].as_str()?, &user, &std::env::var(&variable).ok()?);
        Some(Login { variables: vec![variable], ..login })
    };
    configs
        .iter()
        .filter_map(|tree| tree["index"].as_array())
        .flatten()
        .filter_map(login_for)
        .collect()
}

/// Its `default` is passed over, which names no registry.
fn of_netrc(machine: &Machine) -> Vec<Login> {
    let file = std::env::var_os("NETRC").map_or(machine.dirs.home.join(".netrc"), Into::into);
    let netrc = text_of(machine, &file).and_then(|text| text.parse::<netrc::Netrc>().ok());
    let hosts = netrc.into_iter().flat_map(|netrc| netrc.hosts);
    hosts.map(|(host, it)| Login::basic(&format!("{host}:*"), &it.login, &it.password)).collect()
}

/// A server's login is for the mirror or repository with its id. An encrypted one is in braces.
fn of_maven(text: &str) -> Option<Vec<Login>> {
    let document = roxmltree::Document::parse(text).ok()?;
    let field = |node: roxmltree::Node<'_, '_>, name: &str| {
        Some(with_variables(node.children().find(|it| it.has_tag_name(name))?.text()?.trim()).0)
    };
    let login_for = |repository| {
        let (id, url) = (field(repository, "id")?, field(repository, "url")?);
        let mut servers = document.descendants().filter(|node| node.has_tag_name("server"));
        let server = servers.find(|server| field(*server, "id").as_ref() == Some(&id))?;
        let password = field(server, "password").filter(|it| !it.starts_with('{'))?;
        Some(Login::basic(&url, &field(server, "username")?, &password))
    };
    Some(document.descendants().filter_map(login_for).collect())
}
