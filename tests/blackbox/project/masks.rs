//! Hidden and read-only paths hold while a box runs, and what it left behind is named.

use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::support::*;

#[test]
fn a_masked_path_cannot_be_freed_by_renaming_a_parent_and_files_still_move() {
    let world = World::new();
    world.probe();
    for file in ["a/b/.env", "tools/.husky/pre-commit", "a/b/file", "a/free/file"] {
        world.write(file, "x");
    }
    for flags in [&[][..], &["--write", "~/src"], &["--write", "a"]] {
        let mut live = world.live(flags);
        let mut rename = |paths: &str| {
            live.ask(&format!("./probe rename {paths}")).trim().parse::<i32>().unwrap()
        };
        for paths in
            ["a moved", "a/b a/moved", "tools moved", "a/b/.env a/b/moved", "a/b/file a/b/.env"]
        {
            assert_eq!(rename(paths), libc::EBUSY, "{paths}");
        }
        for paths in [
            "a/b/file file",
            "file tools/file",
            "tools/file a/b/file",
            "a/free free",
            "free a/free",
        ] {
            assert_eq!(rename(paths), 0, "{paths}");
        }
    }
}

#[test]
fn files_that_the_host_would_run_are_read_only() {
    let world = World::with_git();
    let files = [
        ".husky/pre-commit",
        ".vscode/tasks.json",
        ".mcp.json",
        "sub/.claude/settings.json",
        "hooks/pre-push",
        "scripts/linked",
        "shared.gitconfig",
        "real/tasks.json",
        "Makefile",
    ];
    files.iter().chain(&[".vscode/extensions.json"]).for_each(|file| drop(world.write(file, "")));
    world.host("git config core.hooksPath hooks; git config include.path ../shared.gitconfig; ln -s ../scripts/linked hooks/pre-commit; ln -s ../real sub/.vscode");
    let script = format!(
        "for file in {} hooks/new .husky/new .vscode/extensions.json; do (echo x >> $file) 2>/dev/null && echo $file; done; rm sub/.vscode; true",
        files.join(" ")
    );
    assert_eq!(world.inside(&["--protect", "Makefile"], &script), ".vscode/extensions.json\n");
    assert!(world.exists("sub/.vscode"));

    let outcome = world.boxed(&["--protect", "!.mcp.json"], "echo x > .mcp.json").ok();
    outcome.stderr.has("changed files").has(".mcp.json");
}

#[test]
fn new_files_that_the_host_would_run_are_named_at_exit() {
    let world = World::with_git();
    world.host("git config core.hooksPath hooks; mkdir -p node_modules/x");
    assert_eq!(world.boxed(&[], "touch plain node_modules/x/.mcp.json").ok().stderr, "");

    let script = "mkdir -p .vscode hooks .husky/_ tagged; touch .vscode/tasks.json .envrc hooks/pre-commit .husky/_/h .appbox.toml tagged/pyvenv.cfg
                  git init -q nested; git init -q tagged; git init -q --bare bare; exit 3";
    let said = world.boxed(&[], script).exits(3).stderr;
    for named in [
        ".vscode/tasks.json",
        ".envrc",
        "hooks/pre-commit",
        ".husky/_/h",
        ".appbox.toml",
        "nested/.git",
        "tagged/.git",
        "bare",
    ] {
        said.has(named);
    }
    assert_eq!(world.boxed(&[], "true").ok().stderr, "");
}

#[test]
fn a_file_that_the_host_replaces_is_masked_again_however_often() {
    let world = World::with_git();
    world.probe();
    for file in [".env", "a/b/.env", "a/.ssh/key", ".mcp.json"] {
        world.write(file, "SECRET");
    }
    for flags in [&[][..], &["--network", "none"]] {
        let mut live = world.live(flags);
        let saves = [
            "echo SECRET > tmp; mv tmp .env; cp .mcp.json tmp; mv tmp .mcp.json",
            "mv .env ~/backup; echo SECRET > .env",
            "rm a/b/.env .mcp.json; echo SECRET | tee a/b/.env > .mcp.json",
            "cp -r a ~/copy; rm -r a; mv ~/copy a",
            "mv a/b ~/old; mkdir a/b; echo SECRET > a/b/.env; rm -r ~/old",
        ];
        for save in saves.iter().cycle().take(20) {
            world.host(save);
            let state = "cat .env a/b/.env a/.ssh/* 2>/dev/null; (: >> .mcp.json) 2>/dev/null && echo writable; cat .mcp.json";
            eventually(save, || live.ask(state) == "SECRET\n" || live.ask(state) == "SECRET");
        }
        await_pinned(&mut live, "a/b");
    }
}

/// It waits by `rmdir`, since a rename that came too early would move what is waited for.
#[track_caller]
fn await_pinned(live: &mut Live, dir: &str) {
    eventually(&format!("{dir} is held in place"), || {
        live.ask(&format!("rmdir {dir} 2>&1")).contains("busy")
    });
    assert_eq!(live.ask(&format!("./probe rename {dir} moved")), format!("{}\n", libc::EBUSY));
}

#[test]
fn a_new_directory_around_a_file_that_is_still_masked_is_held_in_place() {
    let world = World::new();
    world.probe();
    for file in ["a/b/.env", "tools/.husky/pre-commit", "old/.env"] {
        world.write(file, "x");
    }
    let mut live = world.live(&[]);
    // A mask goes along with a file that is moved, so none is missing here at any moment.
    let replace = |dir: &str| {
        world.host(&format!("mv {dir} ~/old; mkdir {dir}; mv ~/old/.[a-z]* {dir}; rmdir ~/old"))
    };
    for dir in ["a/b", "tools"] {
        replace(dir);
        await_pinned(&mut live, dir);
    }
    // One that no longer has a masked file is the app's to move.
    world.host("mv old ~/gone; mkdir old");
    replace("tools");
    await_pinned(&mut live, "tools");
    assert_eq!(live.ask("./probe rename old moved"), "0\n");
}

#[test]
fn a_checkout_on_the_host_leaves_protected_files_protected() {
    let world = World::with_git();
    world.write(".husky/pre-push", "one");
    world.host("git add .; git commit -qm one; git checkout -qb other; git rm -qr .husky; git commit -qm none; git checkout -q main");
    let mut live = world.live(&[]);
    world.host("git checkout -q other");
    assert_eq!(live.ask("ls -A"), ".git\nREADME\n");
    world.host("git checkout -q main");
    eventually("it is read-only", || {
        live.ask("touch .husky/new 2>/dev/null && rm .husky/new || cat .husky/pre-push") == "one"
    });
}

#[test]
fn a_marker_or_a_dangling_symlink_keeps_nothing_from_being_named() {
    let world = World::with_git();
    world.host("ln -s real.json .mcp.json");
    let script = "mkdir .vscode tree; touch .vscode/pyvenv.cfg .vscode/tasks.json tree/pyvenv.cfg real.json; git init -q tree/a/b";
    world
        .boxed(&[], script)
        .ok()
        .stderr
        .has(".vscode/tasks.json")
        .has("tree/a/b/.git")
        .has("real.json");
    world.boxed(&[], "tee .vscode/tasks.json").fails(1, "Read-only");
}

#[test]
fn bare_repositories_and_pips_clones_have_read_only_hooks() {
    let world = World::with_git();
    world.host(
        "git init -q --bare bare; git init -q .venv/src/lib; touch .venv/pyvenv.cfg; mkdir docs",
    );
    let script = "for place in bare/hooks/x bare/config .venv/src/lib/.git/config docs/x bare/refs/x; do (: >> $place) && echo $place; done";
    assert_eq!(world.inside(&["--read", "docs"], script), "bare/refs/x\n");
}

#[test]
fn with_nested_a_masked_path_that_is_replaced_is_named() {
    let world = World::new();
    world.write(".env", "old");
    let mut live = Live::start(world.boxed(&["--nested"], "exec sh"));
    world.host("rm .env; echo new > .env");
    live.0.finish().stderr.has("moved or replaced: .env");
    assert_eq!(world.boxed(&["--nested"], "true").ok().stderr, "");
}

#[test]
fn what_an_app_does_above_the_project_in_its_home_changes_nothing() {
    let world = World::new();
    world.write(".env", "SECRET");
    world.install("demo", "");
    let mut live = Live::start(world.run("demo", "exec sh"));
    assert_eq!(live.ask("mkdir ~/src/other; chmod 0 ~/src"), "");
    world.host("echo SECRET > new; mv new .env");
    eventually("it is covered again", || live.ask("cat .env").is_empty());
    assert_eq!(world.run("demo", "cat .env; ls -A").ok().stdout, ".env\n");
}

#[test]
fn renames_in_the_shared_home_during_a_launch_unmask_nothing() {
    let world = World::new();
    world.write("sub/.env", "SECRET");
    world.install("demo", "");
    let look =
        || world.run("demo", "cat sub/.env ~/*/shop/sub/.env 2>/dev/null; echo ran").run().stdout;
    assert_eq!(look(), "ran\n");
    world.host("mkdir -p ~/.var/app/demo/aside/shop");
    let (home, stop) = (world.path("~/.var/app/demo"), AtomicBool::new(false));
    let seen: String = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !stop.load(Ordering::Relaxed) {
                let _ = renameat_with(
                    CWD,
                    home.join("src"),
                    CWD,
                    home.join("aside"),
                    RenameFlags::EXCHANGE,
                );
            }
        });
        // A launch may notice the rename and stop. Only those that ran show anything.
        let until_enough_ran = || {
            let (mut seen, mut launches) = (String::new(), 0);
            while launches < 60 || seen.matches("ran").count() < 5 {
                assert!(launches < 1000, "hardly any launch got past the renames");
                seen += &look();
                launches += 1;
            }
            seen
        };
        let seen = std::panic::catch_unwind(std::panic::AssertUnwindSafe(until_enough_ran));
        stop.store(true, Ordering::Relaxed);
        seen.unwrap()
    });
    seen.lacks("SECRET");
}
