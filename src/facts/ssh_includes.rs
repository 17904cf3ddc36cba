//! The files that the system's ssh settings include.
//!
//! ssh refuses one whose owner is neither root nor the user, and in a box root's files look like
//! nobody's. So a box gets copies.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::machine::{Machine, matching, read_real, resolve_existing};
use crate::tree::SETTINGS_LIMIT;

/// The second is openSUSE's.
const MAIN_FILES: [&str; 2] = ["/etc/ssh/ssh_config", "/usr/etc/ssh/ssh_config"];
const MAX_FILES: usize = 64;

/// Each that is not the user's own, by its real path.
pub fn read(machine: &Machine) -> BTreeMap<PathBuf, Vec<u8>> {
    let main_file = MAIN_FILES.iter().find_map(|path| resolve_existing(path.as_ref()));
    let main_text = main_file.and_then(|found| read_real(&found.real, SETTINGS_LIMIT).ok());
    let mut waiting = included_by(&main_text.unwrap_or_default());
    let mut copies = BTreeMap::new();
    for _ in 0..MAX_FILES {
        let Some(path) = waiting.pop() else { break };
        if let Some(found) = resolve_existing(&path)
            && machine.system.contains(&found.real)
            && let Ok(text) = read_real(&found.real, SETTINGS_LIMIT)
        {
            waiting.extend(included_by(&text));
            if found.real.metadata().is_ok_and(|file| file.uid() != machine.user.uid) {
                copies.insert(found.real, text);
            }
        }
    }
    copies
}

fn included_by(text: &[u8]) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for line in String::from_utf8_lossy(text).lines() {
        let (keyword, value) = ssh_setting(line);
        if keyword.eq_ignore_ascii_case("include") {
            for pattern in shlex::split(value).unwrap_or_default() {
                paths.extend(matching(&Path::new("/etc/ssh").join(pattern)));
            }
        }
    }
    paths
}

/// Splits a line of ssh's settings into its keyword and its value.
pub fn ssh_setting(line: &str) -> (&str, &str) {
    let separators = [' ', '\t', '='];
    let (keyword, value) = line.trim().split_once(separators).unwrap_or((line.trim(), ""));
    (keyword, value.trim_start_matches(separators))
}
