//! What unit tests share, and a test of the whole tree.

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run, and nothing written to the source tree.
pub fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 512,
        ..Config::default()
    }
}

#[test]
fn a_module_imports_only_from_those_above_it() {
    let declared = include_str!("main.rs").lines().filter_map(|line| line.strip_prefix("mod "));
    let order: Vec<&str> = declared.map(|name| name.trim_end_matches(';')).collect();
    let source = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut paths: Vec<_> =
        order.iter().enumerate().map(|(at, name)| (at, source.join(name))).collect();
    while let Some((at, path)) = paths.pop() {
        if let Ok(entries) = path.read_dir() {
            paths.extend(entries.map(|entry| (at, entry.unwrap().path())));
            continue;
        }
        let text = std::fs::read_to_string(path.with_extension("rs")).unwrap();
        for later in order[at + 1..].iter().filter(|name| **name != "testing") {
            assert!(
                !text.contains(&format!("crate::{later}")),
                "{} imports {later}",
                path.display()
            );
        }
    }
}
