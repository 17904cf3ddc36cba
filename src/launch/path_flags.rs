//! The directories that the user names in an app's own arguments.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::machine::Machine;
use crate::policy::Policy;

/// Those that exist. The app itself complains of the others, or takes them for other words.
pub fn named_directories(
    machine: &Machine,
    policy: &Policy,
    arguments: &[OsString],
) -> Vec<PathBuf> {
    let locate = |value: &OsStr| {
        // A shell leaves `~` alone after `=` and `,`, and apps expand it.
        let in_home = Path::new(value).strip_prefix("~").map(|rest| machine.dirs.home.join(rest));
        let path = in_home.or_else(|_| std::path::absolute(value)).ok()?;
        path.is_dir().then_some(path)
    };
    let mut dirs = Vec::new();
    for value in policy.path_flags.value.iter().flat_map(|flag| flag.values_in(arguments)) {
        match locate(value) {
            Some(dir) => dirs.push(dir),
            None => {
                let parts = value.as_bytes().split(|byte| *byte == b',');
                dirs.extend(parts.filter_map(|part| locate(OsStr::from_bytes(part.trim_ascii()))));
            }
        }
    }
    dirs
}
