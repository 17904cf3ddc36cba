//! Random trees and random edits, undone and done again.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::support::*;

/// Few names, so that edits meet. Each is quoted for a shell.
const NAMES: [&str; 6] = ["a", "b", "a.b", "'-c d'", "\"$(printf '\\377\\n.')\"", "ignored.log"];

fn path() -> impl Strategy<Value = String> {
    let name =
        prop_oneof![2 => prop::sample::select(&NAMES[..2]), 1 => prop::sample::select(&NAMES[..])];
    prop::collection::vec(name, 1..4).prop_map(|names| format!("./{}", names.join("/")))
}

/// A command, which may well fail. No symlink leads out of the project or into `.git`.
fn edit() -> impl Strategy<Value = String> {
    let mode = prop::sample::select(&["0", "500", "644", "755", "2770", "4711"][..]);
    (0..12, path(), path(), 0..30_000, mode).prop_map(|(kind, path, other, size, mode)| {
        let parent = path.rsplit_once('/').unwrap().0;
        match kind {
            0..3 => format!("mkdir -p {parent}; seq {size} > {path}"),
            3 => format!("mkdir -p {path}"),
            4 => format!("rm -rf {path}"),
            5 => format!("mv -T {other} {path}"),
            6 => format!("rm -rf {path}; ln -sT {other} {path}"),
            7 => format!("ln -fT {other} {path}"),
            8 => format!("chmod {mode} {path}"),
            9 => format!(
                "test -f {path} && printf '\\0' | dd of={path} bs=1 seek={size} conv=notrunc"
            ),
            10 => format!("rm -rf {path}; : > {path}"),
            _ => format!("git add {path}"),
        }
    })
}

fn script() -> impl Strategy<Value = String> {
    let edits = prop::collection::vec(edit(), 10..40);
    edits.prop_map(|edits| {
        edits.iter().map(|it| format!("({it}) 2>/dev/null\n")).collect::<String>() + "true"
    })
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 100,
        cases: std::env::var("PROPTEST_CASES").map_or(12, |cases| cases.parse().unwrap()),
        ..Config::default()
    })]

    #[test]
    fn undo_restores_every_byte_and_so_does_undoing_it(has_git: bool, users in script(), apps in script()) {
        let world = if has_git { World::with_git() } else { World::new() };
        world.write(".gitignore", "*.log\n");
        // A directory that nobody can enter is hidden from the app, and so not saved.
        world.command("sh").args(["-c", &users]).ok();
        world.staged("find . -type d -exec chmod u+rx {} +").ok();
        let state = || (world.tree(), world.host("git ls-files --stage 2>/dev/null || true"));
        let before = state();
        world.inside(&["--checkpoint", "--git", "write"], &apps);
        let after = state();

        world.undo(&[]).ok();
        prop_assert_eq!(state(), before.clone());
        if after != before {
            world.undo(&["--to", "2"]).ok();
            prop_assert_eq!(state(), after);
        }
    }
}
