//! conda's and mamba's settings: a channel, and the text of a `.condarc`.

use std::path::PathBuf;

use serde_json::{Map, Value};

use super::{Mirrors, variable};
use crate::error::{Error, Result};
use crate::launch::merge_as_conda;
use crate::machine::Machine;

const CHANNEL: &str = "conda-forge";
/// What chooses a version or a download.
const FOLLOWED: [&str; 17] = [
    "channel_alias",
    "custom_channels",
    "custom_multichannels",
    "mirrored_channels",
    "allowlist_channels",
    "whitelist_channels",
    "denylist_channels",
    "exclude_newer",
    "exclude_newer_package",
    "pinned_packages",
    "disallowed_packages",
    "track_features",
    "channel_priority",
    "offline",
    "use_only_tar_bz2",
    "repodata_fns",
    "verify_artifacts",
];
const SYSTEM_FILES: [&str; 3] =
    ["/etc/conda/.condarc", "/etc/conda/condarc", "/etc/conda/.mambarc"];
const USER_FILES: [&str; 4] = [".config/conda/.condarc", ".conda/.condarc", ".condarc", ".mambarc"];

impl<'a> Mirrors<'a> {
    pub fn of_conda(machine: &'a Machine) -> Result<Self> {
        let mut mirrors = Self::of_archive(machine);
        let mut files = Vec::from(SYSTEM_FILES.map(PathBuf::from));
        files.extend(USER_FILES.map(|name| machine.dirs.home.join(name)));
        files.extend(["CONDARC", "MAMBARC"].into_iter().filter_map(variable).map(Into::into));
        let mut settings = Map::new();
        for file in files {
            let source = mirrors.read(&file)?;
            // The parser's own message might quote a token.
            let more: Option<Map<String, Value>> = serde_saphyr::from_str(&source.text)
                .map_err(|_| Error::new(format!("{} is not a YAML mapping", source.name)))?;
            merge_as_conda(&mut settings, more.unwrap_or_default());
        }

        let mut channels = vec![settings.remove("channels").unwrap_or_default()];
        let mut verify = settings.remove("ssl_verify").unwrap_or_default();
        settings.retain(|key, value| FOLLOWED.contains(&key.as_str()) && !value.is_null());
        for tool in ["MAMBA", "CONDA"] {
            let of = |key: &str| variable(&format!("{tool}_{}", key.to_uppercase()));
            if let Some(list) = of("channels") {
                channels.insert(0, list.split(',').map(str::trim).collect());
            }
            verify = of("ssl_verify").map_or(verify, Into::into);
            settings.extend(of("channel_alias").map(|url| ("channel_alias".into(), url.into())));
            for key in FOLLOWED {
                if let Some(value) = of(key) {
                    let value = mirrors.without_logins(&value);
                    mirrors.variables.insert(format!("{tool}_{}", key.to_uppercase()), value);
                }
            }
        }
        match verify {
            Value::Bool(false) => drop(settings.insert("ssl_verify".into(), false.into())),
            Value::String(word) if ["false", "no"].contains(&&*word.to_lowercase()) => {
                settings.insert("ssl_verify".into(), false.into());
            }
            Value::String(file) => mirrors.trust(&file),
            _ => {}
        }

        let is_a_copy = |url: &&str| {
            let name = url.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
            url.contains("://") && name.contains(CHANNEL)
        };
        let listed = channels.iter().filter_map(Value::as_array).flatten();
        let channel = listed.filter_map(Value::as_str).find(is_a_copy).unwrap_or(CHANNEL);
        // JSON is YAML too.
        let text = format!("{:#}", Value::from(settings));
        for (name, value) in [("CHANNEL", channel), ("CONDA_SETTINGS", &text)] {
            let value = mirrors.without_logins(value);
            mirrors.variables.insert(name.into(), value);
        }
        Ok(mirrors)
    }
}
