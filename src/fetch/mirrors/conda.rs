//! conda's and mamba's settings: a channel, and the text of a `.condarc`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::{Mirrors, ends_word, variable};
use crate::error::Result;
use crate::host::Host;

const CHANNEL: &str = "conda-forge";
const MIRROR_KEYS: [&str; 4] =
    ["channel_alias", "custom_channels", "custom_multichannels", "mirrored_channels"];
const SYSTEM_FILES: [&str; 3] =
    ["/etc/conda/.condarc", "/etc/conda/condarc", "/etc/conda/.mambarc"];
const USER_FILES: [&str; 4] = [".config/conda/.condarc", ".conda/.condarc", ".condarc", ".mambarc"];

impl<'a> Mirrors<'a> {
    pub fn of_conda(host: &'a Host) -> Result<Self> {
        let mut mirrors = Self::of_archive(host);
        let named = ["CONDARC", "MAMBARC"].into_iter().filter_map(variable).map(Into::into);
        let mut blocks = BTreeMap::new();
        for file in SYSTEM_FILES
            .map(PathBuf::from)
            .into_iter()
            .chain(USER_FILES.map(|name| host.dirs.home.join(name)))
            .chain(named)
        {
            blocks.extend(yaml_blocks(&mirrors.read(&file)?));
        }
        for key in ["channel_alias", "channels", "ssl_verify"] {
            let value = ["CONDA", "MAMBA"]
                .iter()
                .find_map(|tool| variable(&format!("{tool}_{}", key.to_uppercase())));
            blocks.extend(value.map(|value| (key.into(), format!(" {value}\n"))));
        }

        let channels = mirrors.without_logins(blocks.get("channels").map_or("", String::as_str));
        let is_a_copy = |url: &&str| {
            url.contains("://")
                && url
                    .trim_end_matches('/')
                    .rsplit('/')
                    .next()
                    .is_some_and(|name| name.contains(CHANNEL))
        };
        let channel = channels
            .split(ends_word)
            .map(|word| word.trim_matches(['[', ']']))
            .find(is_a_copy)
            .unwrap_or(CHANNEL);
        let kept = blocks.iter().filter(|(key, _)| MIRROR_KEYS.contains(&key.as_str()));
        let mut text: String =
            kept.map(|(key, block)| format!("{key}:{}", mirrors.without_logins(block))).collect();
        match blocks.get("ssl_verify").map(|value| value.trim().trim_matches(['"', '\''])) {
            Some("false" | "False" | "no") => text += "ssl_verify: false\n",
            file => file.into_iter().for_each(|file| mirrors.trust(file)),
        }
        mirrors
            .variables
            .extend([("CHANNEL".into(), channel.into()), ("CONDA_SETTINGS".into(), text)]);
        Ok(mirrors)
    }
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
