//! The desktop entry that the host has for an app's program.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::exec_line;
use crate::machine::Machine;
use crate::manifest::Source;

pub const MAIN_GROUP: &str = "Desktop Entry";

/// Groups, each with its keys and their values as they were written.
pub struct Original(Vec<(String, Vec<(String, String)>)>);

impl Original {
    /// None that a box could have written, since a launcher acts on it.
    pub fn find(machine: &Machine, program: &str, fixed: &[String]) -> Option<Self> {
        let system = std::env::var_os("XDG_DATA_DIRS").filter(|dirs| !dirs.is_empty());
        let system = system.unwrap_or("/usr/local/share:/usr/share".into());
        let system = std::env::split_paths(&system).map(|dir| dir.join("applications"));
        let dirs = [machine.dirs.desktop_entries.clone()].into_iter().chain(system);
        let files = dirs.filter(|dir| dir.is_absolute()).flat_map(|dir| {
            let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
            entries.map(|entry| entry.path()).collect::<BTreeSet<_>>()
        });
        let rank = |file: PathBuf| {
            let id = file.file_name()?.to_str()?.strip_suffix(".desktop")?;
            let entry = Self::parse(&Source::read(&file).ok()??.text);
            let words = exec_line::words(entry.value(MAIN_GROUP, "Exec")?)?;
            let (runs, arguments) = exec_line::command(&words)?;
            let is_named = id.rsplit('.').next()?.eq_ignore_ascii_case(program);
            // Such as the script that an interpreter is to run.
            let subject = |words: &'_ [String]| {
                words.iter().find(|word| !word.starts_with(['-', '%'])).cloned()
            };
            let is_same =
                runs == program && subject(fixed).is_none_or(|own| arguments.contains(&own));
            let fits = (is_same || (is_named && subject(fixed).is_none()))
                && !id.starts_with("appbox-")
                && !entry.is("Hidden")
                && machine.is_out_of_boxes_reach(&file);
            let order =
                (!is_named, entry.is("NoDisplay"), if is_named { 0 } else { arguments.len() });
            fits.then_some((order, entry))
        };
        files.filter_map(rank).min_by_key(|(order, _)| *order).map(|(_, entry)| entry)
    }

    fn parse(text: &str) -> Self {
        let mut groups: Vec<(String, Vec<(String, String)>)> = Vec::new();
        for line in text.lines().map(str::trim).filter(|line| !line.starts_with('#')) {
            if let Some(name) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
                groups.push((name.into(), Vec::new()));
            } else if let Some(((_, keys), (key, value))) =
                groups.last_mut().zip(line.split_once('='))
            {
                keys.retain(|(earlier, _)| earlier != key.trim());
                keys.push((key.trim().into(), value.trim().into()));
            }
        }
        Self(groups)
    }

    pub fn keys(&self, group: &str) -> &[(String, String)] {
        self.0.iter().find(|(name, _)| name == group).map_or(&[], |(_, keys)| keys)
    }

    pub fn value(&self, group: &str, key: &str) -> Option<&str> {
        self.keys(group).iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    pub fn is(&self, key: &str) -> bool {
        matches!(self.value(MAIN_GROUP, key), Some("true" | "1"))
    }
}
