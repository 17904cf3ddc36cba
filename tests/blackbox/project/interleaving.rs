//! Commits, rebases, gc and kills on both sides, in an order that a seed decides.

use rustix::process::Signal;

use super::commits::COMMIT;
use crate::support::*;

const STEPS: u32 = 40;

/// Both sides work on `main` in one directory, and wait for nothing. A command may fail for that.
fn interleave(world: &World, mut seed: u64) {
    let mut below = |bound: u64| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33) % bound
    };
    world.host("git config --global gc.auto 0; git config --global rebase.autoStash false");
    let (mut user, mut app) = (world.live_shell(), world.live(COMMIT));
    let mut made: [Vec<String>; 2] = Default::default();
    for step in 0..STEPS {
        let side = below(2) as usize;
        let (shell, name) = (if side == 0 { &mut user } else { &mut app }, format!("file{step}"));
        let script = match below(10) {
            0..5 => commit(&name),
            5 => "git commit -q --amend --only --no-edit --date=now".into(),
            6 => "git rebase -qf HEAD~ || git rebase --abort; false".into(),
            7 => "git gc -q --prune=now; false".into(),
            8 if side == 1 => {
                app.0.signal(Signal::KILL);
                app.0.finish();
                app = world.live(COMMIT);
                continue;
            }
            // The user's git is killed while its editor is open.
            8 => format!(
                "echo > {name}; git add {name}; git -c core.editor='kill -9 $PPID #' commit; false"
            ),
            _ => {
                let _ = world.appbox(&["commits", "--take"]).run();
                continue;
            }
        };
        if shell.ask(&format!("{script} && echo made")).ends_with("made\n")
            && script.contains(&name)
        {
            made[side].push(name);
        }
    }
    app.0.finish().stderr.lacks("NOT brought");
    let _ = world.appbox(&["commits", "--take"]).run();

    assert_eq!(world.host("git fsck --strict --no-dangling --no-reflogs 2>&1; ls ~/.local/share/appbox/commits; find .git -name '*.lock'"), "");
    assert!(made.iter().all(|names| !names.is_empty()));
    for (names, revisions) in made.iter().zip(["main", "--all"]) {
        let subjects = world.host(&format!("git log --format=%s {revisions}"));
        for name in names {
            subjects.has(&format!("{name}\n"));
        }
    }
}

#[test]
fn no_commit_is_lost() {
    for seed in 1..=3 {
        interleave(&World::with_git(), seed);
    }
}

#[test]
#[ignore = "needs git 2.45 or later, linked as git-with-reftable"]
fn none_is_with_reftable() {
    for seed in 4..=6 {
        interleave(&World::with_reftable(), seed);
    }
}
