//! What tools write in `.git` and in protected places, while the host's copy stays as it is.

use crate::support::*;

fn git_files(world: &World) -> String {
    world.host("find .git/tool* .git/hooks .git/config -type f | sort | xargs cksum")
}

#[test]
fn a_filter_keeps_its_state_in_git_for_one_run() {
    let world = World::with_git();
    let filter = "dir=$(git rev-parse --git-common-dir); cat $dir/tool/key - | tee $dir/tool/new/tmp; echo ran >> $dir/tool.log";
    world.write_program(
        "~/tools/filter",
        format!("#!/bin/sh -e\nmkdir -p $(git rev-parse --git-common-dir)/tool/new\n{filter}"),
    );
    world.write(".git/tool/key", "key\n");
    world.write(".gitattributes", "*.dat filter=tool\n");
    world.host(
        "git config --global filter.tool.clean '~/tools/filter'; git config --global filter.tool.required true
         git config --global filter.tool.smudge 'tail -n +2'
         echo a > a.dat; git add .; git commit -qm data; git worktree add -q ../linked; cp a.dat ../linked",
    );
    let before = git_files(&world);
    let script = "set -e; touch a.dat; git status --short; tail -1 $(git rev-parse --git-common-dir)/tool.log";
    for dir in [".", "../linked"] {
        for git in ["read", "commit"] {
            let outcome = world.boxed(&["--git", git], script).current_dir(world.path(dir)).ok();
            assert_eq!((&*outcome.stdout, &*outcome.stderr), ("ran\n", ""), "{dir} {git}");
        }
    }
    world.inside(&[], "rm -r .git/tool/*; ! touch .git/hooks/x .git/new");
    assert_eq!(git_files(&world), before);
    assert_eq!(world.json(&["explain", "exec", ".git/tool/key"])["verdict"], "private");
}

#[test]
#[ignore = "needs git-lfs"]
fn git_lfs_works_where_git_is_read_only() {
    let world = World::with_git();
    world.host(
        "git lfs install; git lfs track '*.bin'; echo old > a.bin; git add .; git commit -qm lfs",
    );
    let files = || world.host("find .git -type f ! -name index | sort | xargs cksum");
    for prepare in ["true", "rm -r .git/lfs"] {
        world.host(prepare);
        let before = files();
        assert_eq!(world.inside(&[], "touch a.bin; git status --short"), "");
        world.inside(&[], "echo new > a.bin; git diff; echo old > a.bin").has("+oid sha256:");
        assert_eq!(files(), before);
    }
}

#[test]
fn huskys_generated_hooks_can_be_written_and_no_others() {
    let world = World::with_git();
    world.write(".husky/pre-commit", "npm test\n");
    world.write(".husky/.env", "SECRET");
    let install = "set -e; mkdir -p .husky/_; rm -f .husky/_/*; echo planted > .husky/_/pre-commit; cat .husky/_/pre-commit .husky/.env
        if echo x >> .husky/pre-commit || touch .husky/pre-push || mv .husky .old; then exit 1; fi";
    for prepare in [
        "true",
        "mkdir .husky/_; echo own > .husky/_/pre-commit; git config core.hooksPath .husky/_",
    ] {
        world.host(prepare);
        let before = world.host("find .husky | sort; grep -r '' .husky");
        for flags in [&[][..], &["--git", "commit"], &["--review"]] {
            let outcome = world.boxed(flags, install).ok();
            assert_eq!(outcome.stdout, "planted\n", "{flags:?}");
            outcome.stderr.lacks("appbox");
        }
        assert_eq!(world.host("find .husky | sort; grep -r '' .husky"), before);
    }
    world.host("rm -r .husky/_; mkdir elsewhere; ln -s ../elsewhere .husky/_; git config --unset core.hooksPath");
    world.boxed(&[], "touch .husky/_/x").fails(1, "Read-only");
}

#[test]
fn a_private_file_is_saved_for_the_box_and_never_for_the_host() {
    let world = World::with_git();
    let file = ".claude/settings.local.json";
    world.install("demo", &format!("project.private = [\"{file}\"]"));
    let save = |text: &str| {
        world.run("demo", &format!("mkdir -p .claude; cat {file}; echo {text} > {file}")).ok()
    };
    let mut beside = Live::start(world.run("demo", "exec sh"));
    beside.ask("true");
    save("one").stderr.has("for this box alone").lacks("would run");
    beside.0.signal(rustix::process::Signal::HUP);
    beside.0.finish().stderr.lacks("appbox");
    assert_eq!(world.read(file), "{}\n");
    let again = save("two");
    assert_eq!((&*again.stdout, &*again.stderr), ("one\n", ""));
    assert_eq!((&*save("three").stdout, &*world.read(file)), ("two\n", "{}\n"));
    world.boxed(&[], &format!("echo x > {file}")).fails(2, "Read-only");

    world.write(file, "the user's\n");
    assert_eq!(save("four").stdout, "the user's\n");
    world.write("~/precious", "PRECIOUS");
    world.host(
        "for copy in ~/.var/app/demo/.appbox-state/*/private/*/*; do ln -sf ~/precious $copy; done",
    );
    let outcome = world.run("demo", &format!("cat {file}; echo x > {file}")).exits(2);
    assert_eq!((&*outcome.stdout, &*world.read("~/precious")), ("the user's\n", "PRECIOUS"));
    outcome.stderr.has("is read-only, since");
}

#[test]
fn a_key_of_git_crypts_is_named_once() {
    let world = World::with_git();
    assert_eq!(world.boxed(&[], "true").ok().stderr, "");
    world.write(".git/git-crypt/keys/default", "key");
    world.boxed(&[], "true").ok().stderr.has("git-crypt's key");
    assert_eq!(world.boxed(&[], "true").ok().stderr, "");
}
