//! The variables that a box starts with.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::box_fds::PROXY_ADDRESS;
use super::{Inputs, generated};
use crate::facts::{FetchedTree, ROOTFS_PATH};
use crate::manifest::NetworkMode;
use crate::policy::EnvValue;

/// Named in full: other `LC_` variables are a common way to carry secrets through ssh.
pub const TERMINAL_AND_LOCALE: &[&str] = &[
    "TERM",
    "COLORTERM",
    "COLORFGBG",
    "TERM_PROGRAM",
    "TERM_PROGRAM_VERSION",
    "NO_COLOR",
    "TZ",
    "LANG",
    "LANGUAGE",
    "LC_ALL",
    "LC_ADDRESS",
    "LC_COLLATE",
    "LC_CTYPE",
    "LC_IDENTIFICATION",
    "LC_MEASUREMENT",
    "LC_MESSAGES",
    "LC_MONETARY",
    "LC_NAME",
    "LC_NUMERIC",
    "LC_PAPER",
    "LC_TELEPHONE",
    "LC_TIME",
];

/// OpenSSL and Go read the first. The others' owners bring their own roots, or don't ask OpenSSL.
const TRUST_STORE_VARIABLES: [&str; 9] = [
    "SSL_CERT_FILE",
    "AWS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
];

const SYSTEM_PATH: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];

pub fn build(
    inputs: &Inputs<'_>,
    working_directory: &Path,
    desktop: Vec<(&str, OsString)>,
) -> Vec<(OsString, OsString)> {
    let Inputs { machine, policy, facts, .. } = inputs;
    let mut variables = BTreeMap::new();
    let mut set =
        |name: &str, value: &OsStr| drop(variables.insert(OsString::from(name), value.to_owned()));
    let launching = |name: &str| facts.variables.get(OsStr::new(name));

    set("HOME", machine.dirs.home.as_ref());
    set("USER", machine.user.name.as_ref());
    set("LOGNAME", machine.user.name.as_ref());
    set("SHELL", facts.shell.as_ref());
    set("PWD", working_directory.as_ref());
    set("PATH", &search_path(inputs));
    set("XDG_RUNTIME_DIR", generated::runtime_directory(inputs.identity).as_ref());
    set("APPBOX_APP", policy.app.as_str().as_ref());
    set("GIT_CONFIG_SYSTEM", generated::GIT_CONFIG.as_ref());
    if facts.terminfo.is_some() {
        set("TERMINFO", generated::TERMINFO.as_ref());
    }
    if inputs.run.certificates.is_some() {
        for name in TRUST_STORE_VARIABLES {
            set(name, generated::CERTIFICATES.as_ref());
        }
    }
    let of_settings = facts.tool_settings.variables.iter().map(|(name, it)| (name, OsStr::new(it)));
    let of_toolchains = facts.tools.variables.iter().map(|(name, it)| (name, it.as_os_str()));
    for (name, value) in
        of_settings.chain(of_toolchains).filter(|(name, _)| !policy.has_word_on(name))
    {
        set(name, value);
    }

    let passed = policy.env.iter().filter(|(_, value)| matches!(value, EnvValue::Passed));
    for name in TERMINAL_AND_LOCALE.iter().copied().chain(passed.map(|(name, _)| name.as_str())) {
        if let Some(value) = launching(name) {
            set(name, value);
        }
    }
    // After those that are passed, since the host's own addresses lead nowhere inside.
    for (name, value) in desktop {
        set(name, &value);
    }
    if policy.network.value == NetworkMode::Proxy {
        for (name, value) in proxy_variables(inputs) {
            set(name, value.as_ref());
        }
    }
    for (name, value) in &policy.env {
        if let EnvValue::Set(text) = value {
            set(name.as_str(), &inputs.with_state(text));
        }
    }
    for (name, url) in policy.gateways.iter().flat_map(|gateway| &gateway.variables) {
        set(name.as_str(), url.as_ref());
    }
    for (name, cleaned) in inputs.run.secrets.iter().flat_map(|secrets| &secrets.cleaned) {
        variables.entry(name.clone()).and_modify(|value| value.clone_from(cleaned));
    }
    // Last, since one secret's value may be, or hold, another's.
    for (name, placeholder) in inputs.run.secrets.iter().flat_map(|secrets| &secrets.placeholders) {
        variables.insert(name.as_str().into(), placeholder.into());
    }
    variables.into_iter().collect()
}

fn proxy_variables(inputs: &Inputs<'_>) -> Vec<(&'static str, String)> {
    // Python prefers the lower-case `all_proxy`, and httpx, which the model SDKs are built on,
    // refuses to start if that names SOCKS and an optional package is missing.
    let as_http = ["HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy", "all_proxy"];
    let mut variables = as_http.map(|name| (name, format!("http://{PROXY_ADDRESS}"))).to_vec();
    variables.push(("ALL_PROXY", format!("socks5h://{PROXY_ADDRESS}")));
    let mut local = vec!["localhost", ".localhost", "127.0.0.1", "0.0.0.0", "::1"];
    // Tools take an entry for all names below it as well, which then go the transparent way.
    for (_, name) in &inputs.facts.etc.loopback_names {
        if !local.contains(&name.as_str()) {
            local.push(name);
        }
    }
    variables.extend(["NO_PROXY", "no_proxy"].map(|name| (name, local.join(","))));
    variables
}

/// The host's `PATH`, as far as it leads anywhere, and then where the app can install its own.
fn search_path(inputs: &Inputs<'_>) -> OsString {
    let tools = &inputs.facts.tools;
    let own = inputs.machine.dirs.user_bin();
    let fetched = inputs.facts.fetched.as_ref().map(|_| Path::new(FetchedTree::PROGRAMS));
    let wrappers = (!tools.wrappers.is_empty()
        || !inputs.facts.secret_programs.is_empty()
        || fetched.is_some()
        || inputs.policy.desktop.open_urls
        || inputs.has_clipboard_stand_ins()
        || inputs.facts.rootfs.is_some())
    .then_some(Path::new(generated::WRAPPERS));
    let mut dirs: Vec<&Path> =
        wrappers.into_iter().chain(tools.path.iter().map(AsRef::as_ref)).collect();
    let system: &[&str] = if inputs.facts.rootfs.is_some() { &ROOTFS_PATH } else { &SYSTEM_PATH };
    for dir in system.iter().map(Path::new).chain(fetched).chain([own.as_path()]) {
        if !dirs.contains(&dir) {
            dirs.push(dir);
        }
    }
    dirs.iter().map(|dir| dir.as_os_str()).collect::<Vec<_>>().join(OsStr::new(":"))
}
