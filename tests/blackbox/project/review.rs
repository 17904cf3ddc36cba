//! `--review`: changes wait in a layer until the user applies them.

use rustix::process::{Pid, Signal, kill_process};

use super::watching::watcher_of;
use crate::support::*;

const REVIEW: &[&str] = &["--review"];
const TREE: &str = "find . -path ./.git -prune -o -printf '%p %y %m %l\\n' | LC_ALL=C sort; find . -path ./.git -prune -o -type f -exec cksum {} + | LC_ALL=C sort";
const FILES: &str = "mkdir -p gone/deep remade becomes-file closed; for f in edited deleted tool becomes-dir same gone/a gone/deep/b remade/old remade/kept becomes-file/x; do seq 20 > $f; done
    ln -s edited link; head -c 99 /dev/zero > binary";
const EDITS: &str = "set -e; sed -i s/^7$/seven/ edited; rm deleted; chmod +x tool; rm -r gone; rm -r remade; mkdir remade; seq 20 > remade/kept; printf new > remade/new
    ln -sfn tool link; printf '\\1' >> binary; touch same; rm becomes-dir; mkdir -p becomes-dir new/empty; echo x > becomes-dir/x; rm -r becomes-file; echo x > becomes-file
    echo odd > \"new/$(printf 'a b\\377\\033')\"; chmod 700 closed";

fn waiting(world: &World) -> String {
    let describe = |change: &serde_json::Value| {
        let marks = [("conflict", "!"), ("host_would_run", "*")]
            .map(|(key, mark)| if change[key] == true { mark } else { "" });
        format!("{}{}{}", &change["change"].as_str().unwrap()[..1], marks.concat(), change["path"])
            .replace('"', ":")
    };
    world
        .json(&["diff", "exec"])
        .as_array()
        .unwrap()
        .iter()
        .map(describe)
        .collect::<Vec<_>>()
        .join(" ")
}

fn apply(world: &World, more: &[&str]) -> std::process::Command {
    world.appbox(&[&["apply", "exec", "-y"], more].concat())
}

#[test]
fn the_project_stays_as_it_is_until_all_kinds_of_change_are_applied() {
    let world = World::with_git();
    world.host(FILES);
    let before = world.host(TREE);
    world.boxed(REVIEW, EDITS).ok().stderr.has("changes wait").has("appbox diff exec");
    assert_eq!(world.host(TREE), before);
    assert_eq!(world.inside(&[], TREE), before);
    let after = world.inside(REVIEW, TREE);
    assert_ne!(after, before);

    let summary = world.appbox(&["diff", "exec", "--summary"]).ok().stdout;
    summary
        .has("deleted  gone/deep/b")
        .has("deleted  remade/old")
        .has("changed  closed/")
        .has("added    new/empty/")
        .lacks("same")
        .lacks("kept")
        .lacks("\x1b");
    world.appbox(&["apply", "exec"]).fails(1, "pass -y");
    assert_eq!(world.host(TREE), before);
    apply(&world, &[]).ok();
    assert_eq!(world.host(TREE), after);
    assert_eq!(world.host("$APPBOX diff exec; ls -A ~/.local/share/appbox/reviews/exec"), "");
    assert_eq!(world.boxed(REVIEW, "touch same").ok().stderr, "");
}

#[test]
fn the_patch_is_one_that_git_applies() {
    let world = World::with_git();
    world.host(FILES);
    let edits = EDITS
        .replace("printf '\\1' >> binary", "printf 'a\\r\\nb\\rc' >> same")
        .replace("new/empty", "new")
        .replace("chmod 700 closed", "true");
    let after = world.inside(REVIEW, &format!("{edits}; {TREE}"));
    world
        .appbox(&["diff", "exec", "edited"])
        .ok()
        .stdout
        .has("--- a/edited\n+++ b/edited\n@@ -4,7 +4,7 @@\n 4\n 5\n 6\n-7\n+seven\n")
        .lacks("tool");
    world.host("$APPBOX diff exec > ~/patch; git apply --whitespace=nowarn ~/patch");
    assert_eq!(world.host(TREE), after);
    assert_eq!(waiting(&world), "");
}

#[test]
fn chosen_paths_are_applied_and_the_rest_goes_on_waiting_until_it_is_discarded() {
    let world = World::new();
    world.host(FILES);
    world.inside(
        REVIEW,
        "echo its > edited; mkdir -p a/b; echo x | tee a/b/one a/b/two; rm -r gone",
    );
    apply(&world, &["missing"]).fails(1, "changed nothing at missing");
    apply(&world, &["../edited", "../a/b/one", "a"])
        .current_dir(world.path("gone"))
        .arg("--project=..")
        .ok();
    assert_eq!(
        world.host("cat edited; find a gone -type f | sort | xargs"),
        "its\na/b/one gone/deep/b\n"
    );
    assert_eq!(waiting(&world), "a:a/b/two: d:gone/deep/b:");

    world.write("edited", "mine again\n");
    assert_eq!(
        world.inside(REVIEW, "cat edited; ls a/b; test ! -e gone"),
        "mine again\none\ntwo\n"
    );
    world.appbox(&["discard", "exec"]).fails(1, "pass -y");
    world.appbox(&["discard", "exec", "-y"]).ok();
    assert_eq!(world.inside(REVIEW, "ls a/b gone | xargs"), "a/b: one gone: deep\n");
}

#[test]
fn where_the_host_changed_the_same_file_nothing_is_applied() {
    for (its, mine, path) in [
        ("echo its >> edited", "echo mine >> edited", "edited"),
        ("echo its >> edited", "chmod +x edited", "edited"),
        ("echo its > draft; mv draft edited", "rm edited", "edited"),
        ("rm edited", "echo mine >> edited", "edited"),
        ("echo its > new", "echo mine > new", "new"),
        ("mkdir new; echo its > new/kept", "mv remade new", "new/kept"),
        ("rm -r gone", "echo mine >> gone/deep/b", "gone/deep/b"),
        ("rm -r gone", "echo mine > gone/deep/new", "gone/deep/new"),
        ("rm -r gone; mkdir gone", "mv remade gone/", "gone/remade"),
        ("echo its > gone/a", "mv gone ~/outside; ln -s ~/outside gone", "gone"),
    ] {
        for is_meanwhile in [true, false] {
            let world = World::new();
            world.host(FILES);
            let mut live = world.live(REVIEW);
            live.ask(&format!("echo harmless > other; {its}"));
            is_meanwhile.then(|| world.host(mine));
            live.0.finish();
            (!is_meanwhile).then(|| world.host(mine));
            // A later run must not take the host's version for the one that the app had.
            world.inside(REVIEW, "true");

            let before = world.host(&format!("cd; {TREE}").replace("./.git", "./.local"));
            apply(&world, &[]).fails(1, "nothing was applied").has(path);
            assert_eq!(
                world.host(&format!("cd; {TREE}").replace("./.git", "./.local")),
                before,
                "{its} / {mine}"
            );
            apply(&world, &["other"]).ok();
            let wanted = world.inside(REVIEW, TREE);
            apply(&world, &["--force"]).ok();
            assert_eq!(world.host(TREE), wanted, "{its} / {mine}");
            assert_eq!(world.host("cat ~/outside/a 2>/dev/null | grep -c its || true"), "0\n");
        }
    }
}

#[test]
fn other_work_on_the_host_is_no_conflict() {
    let world = World::new();
    world.host(FILES);
    let mut live = world.live(REVIEW);
    live.ask("echo its >> edited; echo same > tool; echo its > remade/new; echo its > gone/new");
    world.host("echo mine >> same; echo same > tool; echo mine > remade/mine; chmod 700 closed; rm -r gone");
    live.0.finish();
    world.host("cp edited copy; mv copy edited; echo mine >> deleted");
    world.inside(REVIEW, "rm deleted");
    assert_eq!(waiting(&world), "d:deleted: c:edited: a:gone/new: a:remade/new:");
    apply(&world, &[]).ok();
}

#[test]
fn files_that_the_host_would_run_are_marked_and_a_terminal_is_shown_all() {
    let world = World::with_git();
    world.host("git config core.hooksPath tools/hooks; echo x > .mcp.json");
    let script = "mkdir -p .husky tools/hooks sub/.git; echo x | tee .husky/pre-commit tools/hooks/pre-push sub/.git/config .envrc; ln -s sub .vscode
        printf 'evil\\r\\033[2Kfine\\n' > plain; ! echo y > .mcp.json && ! touch .git/x";
    world.boxed(REVIEW, script).ok();
    assert_eq!(
        waiting(&world),
        "a*:.envrc: a*:.husky/pre-commit: a*:.vscode: a:plain: a*:sub/.git/config: a*:tools/hooks/pre-push:"
    );
    world
        .appbox(&["diff", "exec"])
        .ok()
        .stdout
        .has("# THE HOST WOULD RUN THIS: .envrc\ndiff --git");
    let mut terminal = Terminal::open(&world);
    terminal
        .enter("NO_COLOR=1 $APPBOX diff exec plain")
        .prompt()
        .has("+evil\\r\\u{1b}[2Kfine")
        .lacks("\x1b");
    terminal.enter("$APPBOX apply exec").expect("[y/N]").has("THE HOST WOULD RUN THIS");
}

#[test]
fn hidden_files_stay_hidden_with_no_window_when_the_host_saves_them() {
    let world = World::with_git();
    for file in ["a/.env", "a/.secrets/key"] {
        world.write(file, "SECRET");
    }
    let mut live = world.live(REVIEW);
    // With the watcher stopped, nothing could put a mask back.
    let watcher = Pid::from_raw(watcher_of(&live)).unwrap();
    kill_process(watcher, Signal::STOP).unwrap();
    world.host("cd a; echo SECRET > new; mv new .env; mv .secrets ~/old; cp -r ~/old .secrets; mv ~/old/key ~/old/.env; cd ..; mv a ~/before; cp -r ~/before a");
    let seen =
        live.ask("cat a/.env a/.secrets/key; ls -A a a/.secrets; echo x > a/.env; mv a b; rm -r a");
    seen.has(".env").lacks("SECRET");
    kill_process(watcher, Signal::CONT).unwrap();
    live.0.finish();
    world.appbox(&["diff", "exec"]).ok().stdout.lacks("SECRET").lacks("a/.env\n");
    apply(&world, &[]).run();
    assert_eq!(world.host("cat a/.env a/.secrets/key"), "SECRET\nSECRET");
}

#[test]
fn one_box_at_a_time_has_the_layer_and_a_crash_loses_nothing() {
    let world = World::new();
    world.host("echo old > file; chmod 644 file");
    world
        .install("demo", "[project]\naccess = \"review\"\n[filesystem]\nwrite = [\"~/src\"]")
        .stderr
        .has("waits for `appbox apply demo`");
    let mut live = Live::start(world.run("demo", "exec sh"));
    live.ask("echo new > file; chmod 0 file");
    world.run("demo", "true").fails(125, "another box");
    assert_eq!(world.inside(REVIEW, "cat file"), "old\n");
    world.appbox(&["diff", "demo"]).ok().stdout.has("+new").has("mode 644 becomes 0");
    for command in ["apply", "discard"] {
        world.appbox(&[command, "demo", "-y"]).fails(1, "still working");
    }
    live.0.signal(Signal::KILL);
    live.0.finish();
    assert_eq!(
        world.host("demo -c 'chmod 644 file'; cat file; $APPBOX apply demo -y; cat file"),
        "old\nnew\n"
    );
    assert_eq!(
        world.host("$APPBOX run --review=false demo -c 'echo direct > file'; cat file"),
        "direct\n"
    );
}

#[test]
fn an_interrupted_apply_can_be_finished() {
    let world = World::new();
    let prepare = || {
        world.host(&format!("find . -mindepth 1 -delete; {FILES}"));
        world.inside(
            REVIEW,
            &format!("{EDITS}; for i in $(seq 1000); do echo $i > new/$i; done; {TREE}"),
        )
    };
    let mut cut_half_way = 0;
    for files_made in [0, 1, 2, 10, 30, 60, 90] {
        let wanted = prepare();
        let count = || std::fs::read_dir(world.path("new")).map_or(0, Iterator::count);
        let mut running = apply(&world, &[]).start();
        while count() < files_made && is_alive(running.pid()) {
            std::thread::yield_now();
        }
        running.signal(Signal::KILL);
        let was_killed = running.finish().status == -libc::SIGKILL;
        if was_killed && count() > 0 && world.host(TREE) != wanted {
            cut_half_way += 1;
        }
        apply(&world, &[]).ok();
        assert_eq!(world.host(TREE), wanted);
    }
    assert!(cut_half_way > 0, "no kill landed while files were being applied");
}

#[test]
fn under_review_commits_move_no_branch_and_git_sees_the_hosts_own() {
    let world = World::with_git();
    let mut live = world.live(REVIEW);
    live.ask("git log; echo more >> README");
    world.host("git commit -q --allow-empty -m later");
    assert_eq!(live.ask("git log -1 --format=%s; git status --short"), "later\n M README\n");
    live.0.finish();
    for git in ["commit", "write"] {
        world
            .boxed(&["--review", "--git", git], "git commit -qam its; touch .git/hooks/pre-push")
            .ok()
            .stderr
            .has("(under review)");
    }
    assert_eq!(
        world.host("git log -1 --format=%s; git status --short; test ! -e .git/hooks/pre-push"),
        "later\n"
    );
    assert_eq!(waiting(&world), "c:README:");
}

#[test]
fn where_overlayfs_is_not_to_be_had_the_refusal_says_so() {
    let world = World::new();
    for (staging, cause) in [
        (
            "mkdir -p ~/.local/share; mount -t ramfs none ~/.local/share",
            "needs extended attributes",
        ),
        ("mkdir -p inner; mount -t tmpfs none inner", "needs overlayfs"),
    ] {
        world
            .staged(&format!("{staging}; $APPBOX exec true; $APPBOX exec --review touch ran"))
            .fails(125, cause)
            .has("without --review");
        assert!(!world.exists("ran"));
    }
}

#[test]
fn a_directory_that_the_host_swaps_during_the_run_is_a_conflict() {
    for dir in ["lib", "node_modules/lib"] {
        let world = World::new();
        for (file, text) in
            [(&*format!("{dir}/a"), "old"), ("other/b", "old"), ("../lib2/a", "users")]
        {
            world.write(file, text);
        }
        let mut live = world.live(REVIEW);
        live.ask(&format!("echo apps | tee {dir}/a other/b"));
        world.host(&format!("mv {dir} ../lib0; mv ../lib2 {dir}; touch other/c"));
        live.0.finish();
        apply(&world, &[]).fails(1, &format!("got them: {dir}/a\n"));
        assert_eq!(world.read(&format!("{dir}/a")), "users");
    }
}

#[test]
fn after_a_power_cut_diff_and_apply_say_so_and_ask() {
    let world = World::new();
    world.write("~/boot", "another\n");
    let after_reboot = |line: &str| {
        world
            .staged(&format!("mount --bind ~/boot /proc/sys/kernel/random/boot_id; $APPBOX {line}"))
    };
    world.inside(REVIEW, "echo whole > file");
    after_reboot("diff exec").ok().stderr.lacks("went down");

    let mut live = world.live(REVIEW);
    live.ask("echo more >> file");
    live.0.signal(Signal::KILL);
    live.0.finish();
    after_reboot("diff exec").ok().stderr.has("went down");
    after_reboot("apply exec -y").fails(1, "--despite-crash");
    assert!(!world.exists("file"));
    after_reboot("apply exec -y --despite-crash").ok();
    assert_eq!(world.read("file"), "whole\nmore\n");
}

#[test]
fn a_vast_sparse_file_is_compared_by_its_data() {
    let world = World::new();
    world.host("truncate -s 4T same changed");
    world.inside(REVIEW, "touch same; printf x | dd of=changed bs=1M seek=4000000 conv=notrunc");
    assert_eq!(waiting(&world), "c:changed:");
    world.appbox(&["diff", "exec"]).ok().stdout.has("Binary files");
    apply(&world, &[]).ok();
}

#[test]
fn a_diff_on_another_branch_loses_no_change() {
    let world = World::with_git();
    world.host("git checkout -qb feature; echo kept > old; git add old; git commit -qm old");
    world.inside(&["--review"], "mv old new");
    world.host("git checkout -q main; $APPBOX diff exec; git checkout -q feature");
    world.appbox(&["apply", "exec", "-y"]).ok();
    assert_eq!(world.host("ls"), "README\nnew\n");
}

#[test]
fn changes_outlast_their_app_and_are_named_before_they_go_with_its_data() {
    let world = World::with_git();
    world.install("demo", "[project]\naccess = \"review\"");
    world.run("demo", "touch one two").ok();
    world.appbox(&["uninstall", "demo", "-y"]).ok();
    world.appbox(&["apply", "demo", "one", "-y"]).ok();
    assert!(world.exists("one"));
    let said = world.appbox(&["uninstall", "demo", "--delete-data", "-y"]).ok().stderr;
    said.has("changes of demo wait for ~/src/shop, and would be lost too");
}

#[test]
fn the_summary_folds_dependency_trees_but_nothing_that_matters() {
    let world = World::new();
    world.host("mkdir -p src web/node_modules/old; echo mine | tee src/a web/node_modules/old/a");
    let script = "mkdir -p node_modules/a/.vscode .venv/lib; touch node_modules/a/1 node_modules/a/2 node_modules/a/.vscode/tasks.json
        touch .venv/pyvenv.cfg .venv/lib/x src/pyvenv.cfg web/node_modules/new; echo its | tee src/a web/node_modules/old/a";
    world.inside(REVIEW, script);
    let summary = |more: &[&str]| {
        let text = world.appbox(&[&["diff", "exec", "--summary"], more].concat()).ok().stdout;
        text.lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        summary(&[]),
        [
            "added .venv/ 2 files",
            "added node_modules/ 2 files",
            "added node_modules/a/.vscode/tasks.json THE HOST WOULD RUN THIS",
            "changed src/a",
            "added src/pyvenv.cfg",
            "changed web/node_modules/ 2 files",
        ]
    );
    assert_eq!(summary(&[".venv"]), ["added .venv/lib/x", "added .venv/pyvenv.cfg"]);
    waiting(&world).has("node_modules/a/1");
}
