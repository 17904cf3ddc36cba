//! `changes` and `undo`.

use rustix::process::Signal;

use crate::support::*;

const FILES: &str = "mkdir -p src/deep empty closed becomes-file; for f in edited deleted tool becomes-dir src/a src/deep/b closed/c becomes-file/x; do seq 20 > $f; echo $f >> $f; done
    ln -s edited link; head -c 99 /dev/zero > binary; chmod 750 src; echo odd > \"$(printf 'a b\\377\\033')\"";
const EDITS: &str = "set -e; sed -i s/^7$/seven/ edited; rm -r deleted src empty becomes-* a*; chmod +x tool; ln -sfn tool link; printf '\\1' >> binary
    mkdir -p becomes-dir new/empty; echo x > becomes-dir/x; echo x > becomes-file; mkfifo -m 644 new/fifo; echo x > closed/c; chmod 0 closed/c closed";
const STATUS: &str =
    "git status --porcelain; git diff --cached; git diff; git fsck --no-dangling --no-reflogs";

#[test]
fn every_kind_of_change_is_undone_and_so_is_the_undo() {
    for world in [World::new(), World::with_git()] {
        world.host(FILES);
        let before = world.tree();
        world.inside(CHECKPOINT, EDITS);
        let after = world.tree();
        assert_eq!(
            world.changes(&[]),
            "d:a b\u{fffd}\u{1b} c:becomes-dir a:becomes-dir/x c:becomes-file d:becomes-file/x c:binary c:closed \
            c:closed/c d:deleted c:edited d:empty c:link a:new/empty a:new/fifo d:src/a d:src/deep/b c:tool"
        );
        world.appbox(&["changes"]).ok().stdout.has("deleted  a b\\xff\\u{1b}\n");
        world
            .appbox(&["undo"])
            .fails(1, "no terminal")
            .has("restore  src/a")
            .has("remove   new/empty/");
        assert_eq!(world.tree(), after);

        world.undo(&[]).ok().stderr.has("appbox undo --to 2");
        assert_eq!(world.tree(), before);
        world.undo(&[]).ok().stderr.has("nothing to put back");
        world.undo(&["--to", "2"]).ok();
        assert_eq!(world.tree(), after.replace("./new/fifo p 644 \n", ""));
        assert_eq!(world.checkpoints(), "1:start 2:undo 3:undo");
        world.changes(&[]).has("c:edited").lacks("!");
        world.appbox(&["changes", "--list"]).ok().stdout.has("1 added, 7 changed, 5 deleted");
        world.undo(&["--to", "9"]).fails(1, "no checkpoint 9");
    }
}

#[test]
fn the_patch_is_one_that_git_applies_and_marks_what_the_host_would_run() {
    let world = World::with_git();
    world.host(FILES);
    world.host("cp -a . ~/copy");
    let script = "sed -i s/^7$/seven/ edited; rm -r src; chmod +x tool; ln -sfn tool link; mkdir .vscode; echo {} > .vscode/tasks.json";
    world.inside(CHECKPOINT, script);
    world.write(".env", "KEY=secret");
    world.changes(&[]).has("a*!?:.env a*:.vscode/tasks.json c:edited");
    world.appbox(&["changes"]).ok().stdout.has(".vscode/tasks.json  THE HOST WOULD RUN THIS");
    let patch = world.appbox(&["changes", "--patch"]).ok().stdout;
    patch.has("# THE HOST WOULD RUN THIS: .vscode/tasks.json").has("-7\n+seven").lacks("secret");
    world.write("~/patch", &patch);
    world.host("rm .env; (cd ~/copy; git apply ~/patch); diff -r --no-dereference -x .git . ~/copy; test -x ~/copy/tool");
    world.appbox(&["changes", "-p", "edited"]).ok().stdout.has("+seven").lacks("tool");
}

#[test]
fn chosen_paths_come_back_alone_even_from_a_directory_that_is_gone() {
    let world = World::new();
    world.host(FILES);
    world.host("cd src/deep; $APPBOX exec --checkpoint --project ../.. sh -c 'cd ../..; rm -r src deleted'; $APPBOX undo -y b");
    assert_eq!(world.changes(&[]), "d:deleted d:src/a");
    assert_eq!(world.host("stat -c %a src"), "750\n");
    world.undo(&["typo"]).fails(1, "does not have typo");
    world.undo(&["../other"]).fails(1, "is not in the project");

    // Another repository in it is not taken for a part of it.
    world.host("mkdir -p other/.git");
    world.undo(&[]).current_dir(world.path("other")).fails(1, "--project");
    assert!(!world.exists("deleted"));
}

#[test]
fn it_asks_and_points_out_what_has_changed_since_the_run() {
    let world = World::new();
    world.host("for f in its mine both gone removed late; do echo old > $f; done");
    let mut terminal = Terminal::open(&world);
    terminal.enter("$BOX --checkpoint touch new").prompt().lacks("undo");
    let said = terminal.enter("$BOX --checkpoint sh -c 'rm gone; echo >its; echo >both'").prompt();
    assert_eq!(said.has("deleted 1 file (gone)").has("appbox undo").lines().count(), 1);
    world.host("echo later | tee mine both added; rm removed");
    assert_eq!(world.changes(&[]), "a!:added c!:both d:gone c:its c!:mine d!:removed");

    let before = world.tree();
    terminal
        .enter("$APPBOX undo")
        .expect("[y/N]")
        .has("both     CHANGED SINCE THE RUN ENDED")
        .has("4 changes made afterwards")
        .has("restore 2 paths, revert 3 paths, remove 1 path?");
    terminal.enter("n").prompt().has("nothing was changed");
    assert_eq!(world.tree(), before);

    // What is saved while the question is open was not agreed to.
    terminal.enter("$APPBOX undo").expect("[y/N]");
    world.host("echo latest | tee late mine");
    terminal.enter("y").prompt().has("not put back: late (it has just changed), mine");
    assert_eq!(world.host("cat both gone late mine"), "old\nold\nlatest\nlatest\n");
}

#[test]
fn no_planted_symlink_is_followed() {
    let world = World::new();
    world.host("mkdir -p src/deep ~/victim/deep; for f in src/a src/deep/b file; do echo mine > $f; done; chmod 755 src; cd ~/victim; chmod 700 .; echo precious | tee a deep/b file");
    let victim = || world.host("cd ~/victim; find . -printf '%p %m %s %C@\\n' | sort");
    let (before, untouched) = (world.tree(), victim());
    let script = "rm -r src file; ln -s ~/victim src; ln -s ~/victim/file file; ln -s ~/victim new";
    for paths in [&[][..], &["src/deep/b", "src/a", "file", "new"]] {
        world.inside(CHECKPOINT, script);
        world.appbox(&["changes", "-p"]).ok().stdout.lacks("precious");
        world.undo(paths).ok();
        assert_eq!((world.tree(), victim()), (before.clone(), untouched.clone()));
    }
}

#[test]
fn nothing_that_an_app_plants_hides_a_change_from_it() {
    let world = World::with_git();
    world.host(FILES);
    let before = world.tree();
    let script = "echo bad | tee src/a closed/c edited; echo 'Signature: 8a477f597d28d172789f06886806bc55' > src/CACHEDIR.TAG
        echo '*' > .gitignore; printf '[project]\\nhide = [\"closed/\", \"*.py\"]' > .appbox.toml; truncate -s 200M tool
        rm deleted; mkdir -p deleted/node_modules/x; git init -q cloned; echo bad > new.py; mkdir shut; touch shut/x; chmod 0 shut";
    for script in [script, "rm edited; echo [[[ > .appbox.toml", "rm edited; chmod 0 ."] {
        world.inside(CHECKPOINT, script);
        world
            .appbox(&["changes", "-p", "--project", &world.text("")])
            .current_dir("/")
            .ok()
            .stdout
            .lacks("hidden");
        world.undo(&["--project", &world.text("")]).current_dir("/").ok();
        assert_eq!(world.tree(), before);
    }

    world.inside(
        CHECKPOINT,
        "rm edited; mkdir -p many/new; cd many/new; seq -f .env.%g 10001 | xargs touch",
    );
    world.undo(&[]).ok().stderr.has("Remove any that are not yours");
    assert!(world.exists("edited"));
}

#[test]
fn it_destroys_nothing_that_it_cannot_save() {
    let world = World::new();
    world.host("echo mine | tee grown other");
    world.inside(
        CHECKPOINT,
        "truncate -s 1T grown; rm other; mkdir -p new/node_modules; touch new/x new/node_modules/y",
    );
    world.write("new/.env", "KEY=mine");
    world.undo(&[]).fails(1, "grown (what is there cannot be saved");
    assert_eq!(
        world.host("find . -type f | sort; cat other"),
        "./grown\n./new/.env\n./new/node_modules/y\n./other\nmine\n"
    );
    world.host("rm grown; $APPBOX undo -y; grep -q mine grown");
}

#[test]
fn what_is_not_saved_and_has_only_moved_is_moved_back() {
    let world = World::with_git();
    world.host(
        "echo '*.db' > .gitignore; mkdir -p data node_modules/x; git init -q library; echo KEY=mine > .env
        truncate -s 11M data/one.db two.db; echo small | tee data/small other",
    );
    let before = world.tree();
    world.inside(
        CHECKPOINT,
        "mv data old; mv node_modules old/modules; mv two.db other; mkdir data2",
    );
    world.host("mv library renamed; mv .env copy");
    let after = world.tree();
    world.changes(&[]).has("m:data/one.db").has("m:node_modules").lacks("?");
    world.undo(&["old"]).ok();
    assert!(world.exists("data/one.db") && world.exists("node_modules/x") && !world.exists("old"));
    world.undo(&["--to", "2"]).ok();
    assert_eq!(world.tree(), after);

    world.undo(&[]).ok().stderr.has("move back  two.db").has("now at other");
    assert_eq!(world.tree(), before);
    world.undo(&["--to", "4"]).ok();
    assert_eq!(world.tree(), after);
}

#[test]
fn a_killed_undo_is_finished_by_the_next() {
    let world = World::new();
    world.host("mkdir dir; cd dir; for i in $(seq 300); do echo $i > $i; done");
    let before = world.tree();
    world.inside(CHECKPOINT, "rm -r dir; echo its > new");
    let after = world.tree();
    world.inside(CHECKPOINT, "true");

    eventually("an undo is killed half way", || {
        world.undo(&["--to", "2"]).ok();
        let mut undo = world.undo(&["--to", "1"]).start();
        while !world.exists("dir/1") && is_alive(undo.pid()) {}
        undo.signal(Signal::KILL);
        undo.finish();
        !world.exists("dir/99")
    });
    let said = world.undo(&[]).ok().stderr;
    said.has("was interrupted");
    assert_eq!(world.tree(), before);
    world.undo(&["--to", said.split_whitespace().last().unwrap()]).ok();
    assert_eq!(world.tree(), after);
}

#[test]
fn the_index_comes_back_after_the_users_gc() {
    for setup in ["", "git update-index --split-index", "git update-index --index-version 4"] {
        let world = World::with_git();
        world.host(&format!(
            "{}; echo staged > README; echo staged only > new; git add .; echo edited | tee README new planned
            git add -N planned; {setup}",
            commit("committed")
        ));
        let before = (world.tree(), world.host("git ls-files -s; git diff"));
        world.inside(
            &["--checkpoint", "--git", "write"],
            "git reset -q --hard HEAD~; git clean -qfd",
        );
        world.host("rm -f .git/sharedindex.* .git/index .git/ORIG_HEAD; git reset -q; git reflog expire --expire=now --all; git gc -q --prune=now");
        world.undo(&[]).ok().stderr.has("index goes back").has("main was rewritten");
        assert_eq!((world.tree(), world.host("git ls-files -s; git diff")), before);
        world.host("git fsck --no-dangling; git show :new | grep -q 'staged only'");
        world.undo(&["--to", "2"]).ok();
        assert_eq!(world.host("git status --porcelain"), "");
    }
}

#[test]
fn commits_stay_and_it_says_how_to_drop_them() {
    let world = World::with_git();
    world.host("echo staged > README; git add .; echo edited >> README; echo loose > loose");
    let before = world.host(STATUS);
    let script = "git add -A; git commit -qm 'its work'; git branch side; git rm -q README; git commit -qm more";
    world.inside(&["--checkpoint", "--git", "commit"], script);
    world.appbox(&["changes"]).ok().stderr.has("2 new commits");
    world.undo(&["README"]).ok().stderr.lacks("index goes back");

    let said = world.undo(&[]).ok().stderr;
    said.has("main keeps 2 new commits").has("its work").has("new branch side stays");
    assert_eq!(world.host("git log --format=%s"), "more\nits work\nfirst\n");
    world.host(said.lines().find_map(|line| line.split_once("back too: ")).unwrap().1);
    assert_eq!(world.host(STATUS), before);

    world.host("GIT_COMMITTER_DATE='2099-01-01 00:00' git commit -qm later");
    world.appbox(&["changes"]).ok().stderr.has("1 commit from after the run").lacks("git reset");
}

#[test]
fn a_merge_that_the_app_has_concluded_can_be_taken_up_again() {
    let world = World::with_git();
    world.host(
        "git switch -qc side; echo side > README; git commit -qam side; git switch -q main
        echo main > README; git commit -qam main; ! git merge -q side",
    );
    let before = world.host("git status; cat README");
    world.inside(&["--checkpoint", "--git", "write"], "echo bad > README; git commit -qam merged");
    let said = world.undo(&[]).ok().stderr;
    for line in said.has("keeps 1 new commit").lines() {
        if let Some((_, command)) = line.split_once("back too: ").or(line.split_once("again: ")) {
            world.host(command);
        }
    }
    assert_eq!(world.host("git status; cat README"), before);
}

#[test]
fn the_files_come_back_without_git_and_with_the_repository_gone() {
    let world = World::with_git();
    let before = world.tree();
    world.inside(&["--checkpoint", "--git", "write"], "rm -rf README .git");
    world.undo(&[]).ok().stderr.has("repository is gone");
    assert_eq!(world.tree(), before);

    let world = World::with_git().without_package_managers();
    world.host("rm ~/system/git");
    world.boxed(CHECKPOINT, "rm README").ok().stderr.has("lacks git's index");
    world.undo(&[]).ok();
    assert_eq!(world.read("README"), "hello\n");
}

#[test]
fn no_program_of_the_repositorys_runs() {
    let world = World::with_git();
    world.write_program("~/spy", "#!/bin/sh\ntouch ran\n");
    world.host("cp ~/spy spy; echo '* filter=spy' > .gitattributes; git add .");
    let plant = "git reset -q; cp spy .git/hooks/post-index-change; git config core.fsmonitor ./spy; git config filter.spy.clean ./spy";
    world.inside(&["--checkpoint", "--git", "write"], plant);
    world.undo(&[]).ok().stderr.has("index goes back").lacks("ran\n");
    world.inside(CHECKPOINT, "true");
    assert!(!world.exists("ran"));
    world.host("git status");
    assert!(world.exists("ran"));
}
