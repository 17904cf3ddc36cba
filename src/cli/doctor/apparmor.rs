//! The profile that Ubuntu wants before it lets a program create user namespaces.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::Finding;
use crate::machine::Machine;
use crate::text::shown_word;

const SHIPPED: &str = include_str!("../../../share/apparmor-profile");
const SHIPPED_PATH: &str = "/usr/bin/appbox";
const SWITCH: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";

/// The path is a pattern to AppArmor, so all that could be special is written as a number.
pub fn profile(executable: &Path) -> String {
    let literal = executable.as_os_str().as_bytes().iter().map(|&byte| match byte {
        _ if byte.is_ascii_alphanumeric() || b"/._-+ ".contains(&byte) => {
            char::from(byte).to_string()
        }
        _ => format!("\\x{byte:02x}"),
    });
    let profile = SHIPPED.replace(SHIPPED_PATH, &literal.collect::<String>());
    format!("{profile}\n# To install it: {}\n", install_command(executable))
}

fn install_command(executable: &Path) -> String {
    let (appbox, file) = (shown_word(executable), "/etc/apparmor.d/appbox");
    format!(
        "{appbox} doctor --apparmor-profile | sudo tee {file} >/dev/null && sudo apparmor_parser -r {file}"
    )
}

/// Only where the rule is in force.
pub fn finding(machine: &Machine, box_works: bool) -> Option<Finding> {
    let is_on = std::fs::read_to_string(SWITCH).ok()?.trim() == "1";
    is_on.then(|| match box_works {
        true => Finding::ok("AppArmor lets this binary create user namespaces"),
        false => Finding::failed(
            "AppArmor keeps user namespaces for programs with a profile",
            install_command(&machine.own.executable),
        ),
    })
}
