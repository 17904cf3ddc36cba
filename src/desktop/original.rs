//! The desktop entry that the host has for an app's program.

use std::path::{Path, PathBuf};

use super::exec_line;
use crate::host::Host;
use crate::manifest::Source;

pub const MAIN_GROUP: &str = "Desktop Entry";

/// Groups, each with its keys and their values as they were written.
pub struct Original(Vec<(String, Vec<(String, String)>)>);

impl Original {
    /// None that a box could have written, since a launcher acts on it.
    pub fn find(host: &Host, program: &str) -> Option<Self> {
        let system = std::env::var_os("XDG_DATA_DIRS").filter(|dirs| !dirs.is_empty());
        let system = system.unwrap_or("/usr/local/share:/usr/share".into());
        let system = std::env::split_paths(&system).map(|dir| dir.join("applications"));
        let dirs = [host.dirs.desktop_entries.clone()].into_iter().chain(system);
        dirs.filter(|dir| dir.is_absolute()).find_map(|dir| Self::best_in(host, &dir, program))
    }

    fn best_in(host: &Host, dir: &Path, program: &str) -> Option<Self> {
        let files = std::fs::read_dir(dir).ok()?.flatten().map(|entry| entry.path());
        let rank = |file: PathBuf| {
            let entry = Self::parse(&Source::read(&file).ok()??.text);
            let id = file.file_stem()?.to_str()?;
            let is_named = id.rsplit('.').next()?.eq_ignore_ascii_case(program);
            let words = exec_line::words(entry.value(MAIN_GROUP, "Exec")?)?;
            let arguments = exec_line::arguments_of(&words, program).map(<[_]>::len);
            let fits = (is_named || arguments.is_some())
                && !id.starts_with("appbox-")
                && !entry.is("Hidden")
                && host.is_out_of_boxes_reach(&file);
            fits.then_some(((!is_named, entry.is("NoDisplay"), arguments, id.to_owned()), entry))
        };
        let entries = files.filter(|file| file.extension().is_some_and(|end| end == "desktop"));
        entries.filter_map(rank).min_by(|a, b| a.0.cmp(&b.0)).map(|(_, entry)| entry)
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

pub fn unescaped(value: &str) -> String {
    let (mut text, mut letters) = (String::new(), value.chars());
    while let Some(letter) = letters.next() {
        match (letter == '\\').then(|| letters.next()).flatten() {
            None | Some('\\') => text.push(letter),
            Some('s') => text.push(' '),
            Some('t') => text.push('\t'),
            Some('n' | 'r') => text.push('\n'),
            Some(other) => text.extend(['\\', other]),
        }
    }
    text
}
