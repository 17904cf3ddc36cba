//! The user's mirror and CA settings, picked out of the package managers' own files.
//!
//! Those files also hold tokens, so nothing is passed on that is not named here.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::host::{Certificates, Host};
use crate::launch::Online;
use crate::manifest::Source;
use crate::names::{self, AddressClass, Target, WebUrl};

const CA_VARIABLES: [&str; 5] =
    ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "PIP_CERT"];
const NPM_KEYS: [&str; 4] = ["strict-ssl", "replace-registry-host", "before", "min-release-age"];
const NPM_LOGIN_KEYS: [&str; 4] = [":_authToken", ":_auth", ":username", ":_password"];
const CONDA_KEYS: [&str; 4] =
    ["channel_alias", "custom_channels", "custom_multichannels", "mirrored_channels"];

pub struct Mirrors<'a> {
    host: &'a Host,
    /// For the fetching script. None holds a login.
    pub variables: BTreeMap<String, String>,
    /// Those that differ with their logins.
    logins: BTreeMap<String, String>,
    pub online: Online,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

impl<'a> Mirrors<'a> {
    pub fn of_archive(host: &'a Host) -> Self {
        let mut mirrors = Self {
            host,
            variables: BTreeMap::new(),
            logins: BTreeMap::new(),
            online: Online::default(),
        };
        CA_VARIABLES.into_iter().filter_map(variable).for_each(|file| mirrors.trust(&file));
        mirrors
    }

    pub fn of_npm(host: &'a Host) -> Self {
        let mut mirrors = Self::of_archive(host);
        let from_shell = std::env::vars_os().filter_map(|(name, value)| {
            let (prefix, key) = name.to_str()?.split_at_checked("npm_config_".len())?;
            let key = if key.starts_with("//") {
                key.into()
            } else {
                key.to_lowercase().replace('_', "-")
            };
            prefix.eq_ignore_ascii_case("npm_config_").then_some((key, value.into_string().ok()?))
        });
        let from_shell: BTreeMap<String, String> = from_shell.collect();
        // The global file of an npm under the home, which boxes don't see.
        let global = host
            .trusted_program("npm")
            .ok()
            .and_then(|npm| Some(npm.parent()?.parent()?.join("etc/npmrc")));
        let own = from_shell.get("userconfig").map_or(host.dirs.home.join(".npmrc"), Into::into);
        let files = global.into_iter().chain([own]).flat_map(|file| ini(&mirrors.read(&file)));
        let settings: BTreeMap<String, String> =
            files.map(|(_, key, value)| (key, with_variables(&value))).chain(from_shell).collect();

        let (mut plain, mut logged_in) = (String::new(), String::new());
        for (key, value) in &settings {
            if key == "registry" || key.ends_with(":registry") {
                plain += &format!("{key}={}\n", mirrors.without_logins(value));
                logged_in += &format!("{key}={value}\n");
                // Not the token for npm's own registry, which is there to publish with.
                let is_for_mirror = |(key, _): &(&String, &String)| {
                    let place = NPM_LOGIN_KEYS.iter().find_map(|end| key.strip_suffix(end));
                    place.is_some_and(|place| {
                        place.starts_with("//") && format!("{value}/").contains(place)
                    })
                };
                logged_in.extend(
                    settings
                        .iter()
                        .filter(is_for_mirror)
                        .map(|(key, value)| format!("{key}={value}\n")),
                );
            } else if NPM_KEYS.contains(&key.as_str()) {
                [&mut plain, &mut logged_in]
                    .into_iter()
                    .for_each(|text| *text += &format!("{key}={value}\n"));
            } else if key == "cafile" {
                mirrors.trust(value);
            }
        }
        mirrors.set("NPMRC", plain, logged_in);
        mirrors
    }

    /// pip's and uv's settings, each for both.
    pub fn of_pypi(host: &'a Host) -> Self {
        let mut mirrors = Self::of_archive(host);
        let config = host.dirs.config.parent().unwrap_or(&host.dirs.config);
        let mut settings = mirrors.of_uv(&config.join("uv/uv.toml"));
        let files = [
            "/etc/pip.conf".into(),
            host.dirs.home.join(".pip/pip.conf"),
            config.join("pip/pip.conf"),
        ];
        for file in files.into_iter().chain(variable("PIP_CONFIG_FILE").map(Into::into)) {
            let entries = ini(&mirrors.read(&file))
                .into_iter()
                .filter(|(section, ..)| ["global", "install"].contains(&&**section));
            settings.extend(entries.map(|(_, key, value)| (key.replace('_', "-"), value)));
        }
        for (key, names) in [
            ("index-url", &["PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"][..]),
            ("extra-index-url", &["PIP_EXTRA_INDEX_URL", "UV_EXTRA_INDEX_URL"]),
            ("trusted-host", &["PIP_TRUSTED_HOST", "UV_INSECURE_HOST"]),
        ] {
            let Some(value) = names.iter().find_map(|name| variable(name)).or(settings.remove(key))
            else {
                continue;
            };
            let plain = mirrors.without_logins(&value);
            for name in names.iter().take(2) {
                mirrors.set(name, plain.clone(), value.clone());
            }
        }
        settings.get("cert").inspect(|file| mirrors.trust(file));
        mirrors
    }

    fn of_uv(&self, file: &Path) -> BTreeMap<String, String> {
        let table: toml::Table = self.read(file).parse().unwrap_or_default();
        let indexes = table.get("index").and_then(toml::Value::as_array).into_iter().flatten();
        let default = indexes
            .filter(|index| index.get("default") == Some(&true.into()))
            .find_map(|index| index.get("url"));
        let url = default
            .or(table.get("index-url"))
            .or(table.get("pip").and_then(|pip| pip.get("index-url")));
        url.and_then(toml::Value::as_str)
            .map(|url| ("index-url".into(), url.into()))
            .into_iter()
            .collect()
    }

    pub fn of_conda(host: &'a Host) -> Self {
        let mut mirrors = Self::of_archive(host);
        let files = [".config/conda/.condarc", ".conda/.condarc", ".condarc", ".mambarc"]
            .map(|name| host.dirs.home.join(name));
        let files = files
            .into_iter()
            .chain(["CONDARC", "MAMBARC"].into_iter().filter_map(variable).map(Into::into));
        let mut blocks: BTreeMap<String, String> =
            files.flat_map(|file| yaml_blocks(&mirrors.read(&file))).collect();
        for (key, name) in [
            ("channel_alias", "CHANNEL_ALIAS"),
            ("channels", "CHANNELS"),
            ("ssl_verify", "SSL_VERIFY"),
        ] {
            let value = variable(&format!("CONDA_{name}")).or(variable(&format!("MAMBA_{name}")));
            blocks.extend(value.map(|value| (key.into(), format!(" {value}\n"))));
        }

        let channels = blocks.get("channels").map_or("", String::as_str).split(ends_word);
        let mut copies = channels.filter(|word| {
            word.contains("://") && word.trim_end_matches('/').ends_with("/conda-forge")
        });
        let channel = copies.next().map_or("conda-forge".into(), |url| mirrors.without_logins(url));
        blocks
            .get("ssl_verify")
            .inspect(|file| mirrors.trust(file.trim().trim_matches(['"', '\''])));
        let kept = blocks.iter().filter(|(key, _)| CONDA_KEYS.contains(&key.as_str()));
        let text: String =
            kept.map(|(key, block)| format!("{key}:{}", mirrors.without_logins(block))).collect();
        mirrors.variables.extend([("CHANNEL".into(), channel), ("CONDA_SETTINGS".into(), text)]);
        mirrors
    }

    /// All the variables, if any is different with its login.
    pub fn with_logins(&self) -> Option<BTreeMap<String, String>> {
        (!self.logins.is_empty())
            .then(|| self.variables.clone().into_iter().chain(self.logins.clone()).collect())
    }

    /// For after a failure that would otherwise be a riddle.
    pub fn remark(&self) -> String {
        let is_local = |server: &&Target| match &server.host {
            names::Host::Name(name) => name == "localhost",
            names::Host::Address(address) => matches!(
                AddressClass::of(*address),
                AddressClass::Loopback | AddressClass::LinkLocal
            ),
        };
        self.online.servers.iter().find(is_local).map_or(String::new(), |server| {
            format!("\n{server} is on this machine or its link, which a fetch may not reach; give it a name under [proxy.resolve]")
        })
    }

    fn set(&mut self, name: &str, plain: String, logged_in: String) {
        self.logins.extend((logged_in != plain).then(|| (name.into(), logged_in)));
        self.variables.insert(name.into(), plain);
    }

    /// Also notes the server of each address in `text`.
    fn without_logins(&mut self, text: &str) -> String {
        let clean = |word: &str| {
            let (mut word, _) = WebUrl::without_login(word);
            // anaconda.org's tokens are a part of the path.
            if let Some((before, rest)) =
                word.split_once("/t/").filter(|(before, _)| before.contains("://"))
            {
                word = format!(
                    "{before}{}",
                    rest.find(|c| c == '/' || ends_word(c)).map_or("", |end| &rest[end..])
                );
            }
            self.online.servers.extend(
                word.trim_end_matches(ends_word).parse::<WebUrl>().ok().map(|url| url.target),
            );
            word
        };
        text.split_inclusive(ends_word).map(clean).collect()
    }

    /// A setting that names no usable file is one that its own program would complain of, not ours.
    fn trust(&mut self, file: &str) {
        let path = file.parse().and_then(|path| self.host.expansions().expand(&path));
        let real = path
            .and_then(|path| self.host.resolve_trusted(&path))
            .ok()
            .map(|resolved| resolved.real);
        let adds = |real: &PathBuf| {
            Certificates::read(vec![real.clone()])
                .is_ok_and(|read| read.system_file.as_ref() != Some(real))
        };
        self.online
            .ca_files
            .extend(real.filter(|real| !self.online.ca_files.contains(real) && adds(real)));
    }

    /// Empty if it is missing, or where a box could have written it.
    fn read(&self, file: &Path) -> String {
        let source =
            self.host.is_out_of_boxes_reach(file).then(|| Source::read(file).ok().flatten());
        source.flatten().map(|source| source.text).unwrap_or_default()
    }
}

fn ends_word(c: char) -> bool {
    c.is_whitespace() || "\"',".contains(c)
}

/// The section, key and value of each setting. An indented line goes on with the value before it.
fn ini(text: &str) -> Vec<(String, String, String)> {
    let (mut section, mut entries) = ("", Vec::<(String, String, String)>::new());
    for line in text.lines().filter(|line| !line.trim_start().starts_with(['#', ';'])) {
        let pair =
            line.split_once('=').filter(|(key, _)| !key.contains("://")).or(line.split_once(": "));
        match (
            line.trim().strip_prefix('[').and_then(|rest| rest.strip_suffix(']')),
            pair,
            entries.last_mut(),
        ) {
            (Some(name), ..) => section = name.trim(),
            (_, Some((key, value)), _) => entries.push((
                section.into(),
                key.trim().into(),
                value.trim().trim_matches(['"', '\'']).into(),
            )),
            (_, _, Some((.., value))) if line.starts_with([' ', '\t']) => {
                *value = format!("{value} {}", line.trim()).trim().into()
            }
            _ => {}
        }
    }
    entries
}

/// Fills in each `${NAME}`, as npm does.
fn with_variables(value: &str) -> String {
    let mut pieces = value.split("${");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, piece| {
        let (name, rest) = piece.split_once('}').unwrap_or(("", piece));
        text + &variable(name.trim_end_matches('?')).unwrap_or_default() + rest
    })
}

/// Each key at the top level, with all that follows its colon.
fn yaml_blocks(text: &str) -> Vec<(String, String)> {
    let mut blocks: Vec<(String, String)> = Vec::new();
    for line in text.lines().filter(|line| !line.trim_start().starts_with('#')) {
        let line = line.split(" #").next().unwrap_or(line);
        match (
            line.split_once(':').filter(|_| line.starts_with(char::is_alphabetic)),
            blocks.last_mut(),
        ) {
            (Some((key, rest)), _) => blocks.push((key.trim().into(), format!("{rest}\n"))),
            (None, Some((_, block))) => *block += &format!("{line}\n"),
            (None, None) => {}
        }
    }
    blocks
}
