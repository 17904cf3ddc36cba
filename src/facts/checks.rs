//! For the fuzzer.

use std::fs::File;
use std::io::Write;

use rustix::fs::MemfdFlags;

use super::tools::executable;
use crate::project::git::payload::Payload;
use crate::project::git::{config, index};

/// What an app can leave in a project costs no more to read than its size.
pub fn git_files_and_program(bytes: &[u8]) {
    let settings = config::parse(bytes);
    // Each setting runs to the end of its line.
    assert!(settings.len() <= bytes.split(|byte| *byte == b'\n').count());
    for (_, value) in settings {
        let written = [b"[a]\nb = ", &config::quoted(&value)[..], b"\n"].concat();
        assert_eq!(config::parse(&written), [("a.b".into(), value)]);
    }

    // Whoever checks a signature finds the one identity that was judged.
    if let Ok(payload) = Payload::parse(bytes) {
        let headers = bytes.split(|byte| *byte == b'\n').take_while(|line| !line.is_empty());
        let mut signers =
            headers.filter_map(|it| it.strip_prefix(b"committer ").or(it.strip_prefix(b"tagger ")));
        assert!(signers.next().is_some_and(|line| line.starts_with(payload.signer.as_bytes())));
        assert!(signers.next().is_none());
    }

    for hash_bytes in [20, 32] {
        let mut paths = 0;
        index::for_each_entry(bytes, hash_bytes, |index::Entry { path, .. }| {
            assert!(path.len() <= index::MAX_PATH_BYTES && !path.contains(&0));
            paths += 1;
        });
        assert!(paths <= bytes.len() / 62);
    }

    let file = rustix::fs::memfd_create("program", MemfdFlags::CLOEXEC).map(File::from);
    let mut file = file.expect("a file in memory");
    file.write_all(bytes).expect("room in memory");
    let needs = executable::needs_in(&file, "/origin".as_ref()).expect("a readable file");
    assert!(needs.libraries.iter().all(|dir| dir.is_absolute()));
}
