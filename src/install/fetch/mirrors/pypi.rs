//! The settings for pip and for uv. Each gets its own, and the other's mirror if it has none.
//! Neither stands in for the other where it might choose another release.

use super::pip::{self, PipSettings};
use super::uv::{self, UvSettings};
use super::{Mirrors, variable};
use crate::error::Result;
use crate::install::fetch::fetching_box::Failure;
use crate::machine::Machine;
use crate::names::WebUrl;

/// What means the same to both. Not so a second index: uv takes a package from the first index that
/// has it, and pip from the one with the highest version.
const COMMON: [&str; 4] = ["index-url", "find-links", "no-index", "trusted-host"];
/// Logins that cannot be had in a box.
const LEFT_OUT: [&str; 2] = ["keyring-provider", "client-cert"];
const PATHS: [&str; 5] =
    ["index-url", "extra-index-url", "find-links", "constraint", "build-constraint"];

impl<'a> Mirrors<'a> {
    pub fn of_pip(machine: &'a Machine) -> Result<Self, Failure> {
        let mut mirrors = Self::of_archive(machine);
        let (mut settings, of_uv) = (pip::read(&mut mirrors)?, UvSettings::read(&mut mirrors)?);
        let (uvs_places, mut choices) = (of_uv.places(), of_uv.choices());
        let second = uvs_places.get("extra-index-url");
        if second.is_some() && second != settings.get("extra-index-url") {
            choices.insert("order of indexes".into());
        }
        // Then uv has failed at one index, and pip would ask another.
        let address = |url: &String| WebUrl::without_login(url).0.trim_end_matches('/').to_owned();
        let default_of = |of: &PipSettings| of.get("index-url")?.first().map(address);
        if let (Some(uvs), Some(pips)) = (default_of(&uvs_places), default_of(&settings))
            && uvs != pips
            && machine.trusted_program("uv").is_ok()
        {
            choices.insert("index".into());
        }
        if !choices.is_empty() {
            return Err(Failure::OfSource(format!(
                "pip cannot follow your uv's {}, and might install another release. Use uv, or set UV_NO_CONFIG=1 and unset its variables",
                Vec::from_iter(choices).join(", ")
            )));
        }
        for (key, words) in uvs_places {
            if COMMON.contains(&key) {
                settings.entry(key).or_insert(words);
            }
        }

        mirrors.take_certificate_and_logins(&mut settings)?;
        for (key, words) in &settings {
            if PATHS.contains(key) {
                words.iter().try_for_each(|word| mirrors.share_if_local(word))?;
            }
            mirrors.set_words(&pip::variable_for(key), words, " ");
        }
        let keys = Vec::from_iter(settings.into_keys());
        mirrors.variables.insert("OPTIONS_OF_PIP".into(), keys.join(" "));
        mirrors.add_netrc()?;
        Ok(mirrors)
    }

    pub fn of_uv(machine: &'a Machine) -> Result<Self, Failure> {
        let mut mirrors = Self::of_archive(machine);
        let (of_pip, settings) = (pip::read(&mut mirrors)?, UvSettings::read(&mut mirrors)?);
        let mut places = settings.places();
        let has_choices = !settings.choices().is_empty();
        let has_index = places.keys().any(|key| PATHS.contains(key) || *key == "no-index");
        settings.pass_on(&mut mirrors)?;

        let mut choices = Vec::new();
        for (key, words) in of_pip {
            let is_a_place =
                ["index-url", "extra-index-url", "find-links", "no-index"].contains(&key);
            // A default index is the exception, or uv would ask the public one.
            if places.contains_key(key) || (has_index && is_a_place && key != "index-url") {
                continue;
            }
            if key == "extra-index-url" {
                // As pip does, which takes the highest version from any index.
                let strategy = mirrors.variables.entry("UV_INDEX_STRATEGY".into());
                strategy.or_insert("unsafe-best-match".into());
            }
            if let Some((_, names)) = uv::EQUIVALENTS.iter().find(|(pips, _)| *pips == key) {
                if PATHS.contains(&key) {
                    words.iter().try_for_each(|word| mirrors.share_if_local(word))?;
                }
                mirrors.set_words(names[0], &words, if key == "find-links" { "," } else { " " });
            } else if key == "no-index" {
                mirrors.variables.insert("NO_INDEX".into(), "1".into());
            } else if key != "cert" && !LEFT_OUT.contains(&key) {
                choices.push(key);
            }
            places.insert(key, words);
        }
        if !has_choices && !choices.is_empty() {
            let keys = choices.join(", ");
            return Err(Failure::OfSource(format!("uv does not follow your pip's {keys}")));
        }
        mirrors.take_certificate_and_logins(&mut places)?;
        mirrors.add_netrc()?;
        Ok(mirrors)
    }

    /// An index may hide its packages from strangers, and then the next one would supply them.
    fn take_certificate_and_logins(&mut self, settings: &mut PipSettings) -> Result<(), Failure> {
        if let Some(words) = settings.remove("cert") {
            self.trust(&words.join(" "));
        }
        self.has_several_indexes =
            settings.contains_key("extra-index-url") || settings.contains_key("find-links");
        for key in LEFT_OUT {
            if settings.remove(key).is_some() && self.has_several_indexes {
                return Err(Failure::OfSource(format!(
                    "a box cannot log in by your {key}, and another of your indexes might supply the package. Put the login in ~/.netrc, and turn {key} off for this command"
                )));
            }
        }
        Ok(())
    }

    fn set_words(&mut self, name: &str, words: &[String], separator: &str) {
        let plain: Vec<String> = words.iter().map(|word| self.without_logins(word)).collect();
        self.set(name, plain.join(separator), words.join(separator));
    }

    fn add_netrc(&mut self) -> Result<()> {
        let file = variable("NETRC").map_or(self.machine.dirs.home.join(".netrc"), Into::into);
        self.add_logins_from("NETRC_TEXT", &file)
    }
}
