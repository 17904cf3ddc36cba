//! What must hold whatever bytes a parser is given, by the name of its fuzz target. A check panics
//! if it doesn't.

use crate::{acp, archive, facts, names, project, proxy, secrets, tty};

pub type Check = fn(&[u8]);

pub const CHECKS: [(&str, Check); 10] = [
    ("archives", archive::checks::unpacking),
    ("sniffing", proxy::checks::sniffed),
    ("handshakes", proxy::checks::name_query_and_socks_request),
    ("urls", names::checks::host_and_url),
    ("project_files", facts::checks::git_files_and_program),
    ("settings", project::checks::settings_file),
    ("secrets", proxy::checks::secret_in_request_and_reply),
    ("logins", secrets::oauth::checks::token_request_and_reply),
    ("terminal", tty::checks::output_and_input),
    ("acp", acp::checks::line_from_either_side),
];

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn they_hold_for_the_fuzzers_seeds_and_for_all_that_it_has_found() {
        let inputs = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/fuzz");
        for (target, check) in CHECKS {
            for input in inputs.join(target).read_dir().unwrap() {
                let path = input.unwrap().path();
                println!("{}", path.display());
                check(&std::fs::read(path).unwrap());
            }
        }
    }
}
