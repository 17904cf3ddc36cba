//! `git = "commit"`: git works inside, and only commits come across.

use rustix::process::Signal;

use crate::support::*;

pub const COMMIT: &[&str] = &["--git", "commit"];

/// Returns what appbox said.
#[track_caller]
pub fn work(world: &World, dir: &str, script: &str) -> String {
    world
        .boxed(COMMIT, &format!("exec 2>&1; set -e; {script}"))
        .current_dir(world.path(dir))
        .ok()
        .stderr
}

/// The same, but the host gets to see only how the script leaves things.
#[track_caller]
pub fn work_unseen(world: &World, script: &str) -> String {
    let mut live = world.live(COMMIT);
    world.with_index_locked(|| {
        live.ask(&format!("(set -e; {script}); echo status $?")).has("status 0");
    });
    live.0.finish().stderr
}

/// The branch, its subjects, the status and what is kept aside, once the repository has proved sound.
#[track_caller]
pub fn state(world: &World, dir: &str) -> String {
    let script = "git fsck --strict --no-dangling 2>&1 | grep -v '^notice' || true; git branch --show-current; git log --format=%s; git status --short
        git for-each-ref --format='%(refname:lstrip=3)=%(subject)' refs/appbox | sed '/-replaced/d; s|[^/]*/||'; ls ~/.local/share/appbox/commits";
    world.host(&format!("cd {dir}; {script}")).trim().replace('\n', "|")
}

#[test]
fn a_commit_arrives_quietly_with_the_index_in_step_and_staged_work_kept() {
    let world = World::with_git();
    world.host("echo mine > staged; git add staged; mkdir dir; echo x > dir/old; git add dir; git commit -qm dir dir");
    let mut live = world.live(COMMIT);
    world.host("echo later > later; git add later");
    let script = "git rm -rq dir; echo file > dir; echo more >> README; chmod +x README; git add dir README; git reset -q staged; git commit -qm second";
    assert_eq!(live.ask(&format!("{script}; {}", commit("third"))), "");
    assert_eq!(live.0.finish().stderr, "");
    assert_eq!(state(&world, "."), "main|third|second|dir|first|A  later|A  staged");
    assert_eq!(
        world.host("git log -1 --format='%an <%ae>'; git reflog -1 --format=%gs"),
        "Test User <user@example.test>\nappbox: from exec\n"
    );
}

#[test]
fn what_the_user_staged_of_the_same_file_stays_staged() {
    let world = World::with_git();
    world.host("echo mine > README; git add README");
    work(&world, ".", "echo its > README; git commit -qam second")
        .has("still staged")
        .has("README");
    assert_eq!(world.host("git show :README HEAD:README"), "mine\nits\n");
}

#[test]
fn git_works_fully_inside_and_the_user_follows_to_a_new_branch() {
    let world = World::with_git();
    world.host("echo aside >> README; git stash -q; git pack-refs --all; git branch old");
    let script = format!(
        "git config own.setting x; git stash list | grep -q WIP; git checkout -qb topic; {}; git checkout -q main; {}; git checkout -q topic
         echo more >> README; git stash -q; git rebase -q main; git stash pop -q; git commit -qam third; git gc -q; git branch -qD old; git fsck",
        commit("on-topic"),
        commit("on-main")
    );
    work(&world, ".", &script).has("switched to the branch topic").has("deleted the branch old");
    assert_eq!(state(&world, "."), "topic|third|on-topic|on-main|first");
    assert_eq!(
        world.host(
            "git log -1 --format=%s main; git stash list | wc -l; git log -1 --format=%s old"
        ),
        "on-main\n1\nfirst\n"
    );
}

#[test]
fn anything_but_a_fast_forward_is_kept_aside_in_one_line() {
    for (script, why, expected) in [
        ("git commit -q --amend -m rewritten", "history was rewritten", "main=rewritten"),
        ("echo x >> README; git stash push -qm aside", "a stash", "stash=On main: aside"),
        (
            "git checkout -q --detach; git commit -q --allow-empty -m loose",
            "not a branch",
            "HEAD=loose",
        ),
        (
            "git checkout -q --detach; git commit -q --allow-empty -m left; git checkout -q main",
            "not a branch",
            "HEAD=left",
        ),
        ("git tag v1", "not a branch", "tags/v1=first"),
        ("git branch origin/main", "its name", "origin/main=first"),
        (
            "git update-ref refs/heads/there $(git commit-tree -p HEAD -m elsewhere HEAD^{tree})",
            "another worktree",
            "there=elsewhere",
        ),
    ] {
        let world = World::with_git();
        world.host("git update-ref refs/remotes/origin/main HEAD; git worktree add -q ../there");
        assert_eq!(work(&world, ".", script).has(why).has("refs/appbox/exec/").lines().count(), 1);
        assert_eq!(state(&world, "."), format!("main|first|{expected}"));
        assert_eq!(world.host("git tag; git stash list; git log --format=%s there"), "first\n");
    }
}

#[test]
fn an_unfinished_merge_is_named_and_the_users_work_in_its_autostash_is_kept() {
    for command in ["merge", "rebase"] {
        let world = World::with_git();
        world.host("echo x > mine; git add mine; git commit -qm mine; git checkout -qb side; echo side > README; git commit -qam side; git checkout -q main; echo main > README; git commit -qam main; echo PRECIOUS > mine");
        work(&world, ".", &format!("! git {command} --autostash side"))
            .has(&format!("left a {command} unfinished"))
            .has("(a stash)");
        assert_eq!(
            world.host(
                "git show $(git for-each-ref --format='%(refname)' 'refs/appbox/*/*/stash'):mine"
            ),
            "PRECIOUS\n"
        );
    }
}

#[test]
fn a_flood_of_tags_keeps_no_commit_from_arriving() {
    let world = World::with_git();
    work(
        &world,
        ".",
        &format!(
            "{}; seq 1001 | sed 's|.*|create refs/tags/v& HEAD|' | git update-ref --stdin",
            commit("second")
        ),
    )
    .has("901 more tags");
    assert_eq!(world.host("git log -1 --format=%s"), "second\n");
}

#[test]
fn of_racing_commits_the_hosts_wins_and_then_the_first_boxs() {
    let world = World::with_git();
    let mut outrun = world.live(COMMIT);
    let mut later = Vec::new();
    world.with_index_locked(|| {
        outrun.ask("git commit -q --allow-empty -m outrun");
        world.in_locked_index("git commit -q --allow-empty -m host");
        for name in ["one", "two"] {
            let mut live = world.live(COMMIT);
            live.ask(&format!("git commit -q --allow-empty -m {name}"));
            later.push(live);
        }
    });
    outrun.0.finish().stderr.has("your branch moved");
    let said: Vec<String> = later.iter_mut().map(|live| live.0.finish().stderr).collect();
    let (won, lost) = if said[0].is_empty() { ("one", "two") } else { ("two", "one") };
    assert_eq!(said.concat().has("your branch moved").lines().count(), 1);
    state(&world, ".")
        .has(&format!("main|{won}|host|first|main="))
        .has("=outrun")
        .has(&format!("={lost}"));
}

#[test]
fn hooks_and_config_written_inside_never_run_on_the_host() {
    let world = World::with_git();
    let ran = world.root.join("ran");
    let trap = format!("#!/bin/sh\ntouch {}; echo hook >> /tmp/inside", ran.display());
    world.write_program("trap", &trap);
    // As an earlier box with `git = "write"` might have left them.
    for hook in ["pre-commit", "reference-transaction", "post-index-change"] {
        world.write_program(format!(".git/hooks/{hook}"), &trap);
    }
    world.host("git config core.fsmonitor $PWD/trap");
    let settings =
        || world.host("cat .git/config; cksum .git/hooks/* .git/info/*; ls .git .git/objects/info");
    let before = settings();
    let script = format!(
        "{}; grep -q hook /tmp/inside; cp trap .git/hooks/post-checkout; echo '* filter=x' > .git/info/attributes
         for key in core.pager core.sshCommand filter.x.clean uploadpack.packObjectsHook; do git config $key $PWD/trap; done
         echo /elsewhere >> .git/objects/info/alternates; mkfifo .git/refs/heads/fifo .git/packed-refs; ln -s ~/.ssh .git/refs/tags/link; echo .. > .git/commondir; ! mv .git moved",
        commit("second")
    );
    work(&world, ".", &script);
    assert!(!ran.exists());
    assert_eq!(settings(), before);
    state(&world, ".").has("main|second|first|?? trap");
    assert!(ran.exists());
}

#[test]
fn a_hook_that_is_only_in_a_commit_is_named() {
    let world = World::with_git();
    world.write(".husky/pre-commit", "mine");
    world.host("git add .; git commit -qm hook");
    let smuggle = "git update-index --cacheinfo 100755,$(echo its | git hash-object -w --stdin),.husky/pre-commit";
    work(&world, ".", &format!("{}; {smuggle}; git commit -qm smuggled", commit("plain")))
        .has("would run: .husky/pre-commit\n");
    assert_eq!(world.read(".husky/pre-commit"), "mine");
}

#[test]
fn objects_that_are_malformed_forged_or_missing_never_come_across() {
    let tree_of = |entry: &str| {
        format!(
            "tree=$(printf '{entry}' | git mktree --missing); git update-ref HEAD $(git commit-tree -p HEAD -m bad $tree)"
        )
    };
    let loose = "loose() { echo .git/objects/$(echo $1 | sed 's|..|&/|'); }";
    for script in [
        tree_of("100644 blob 0123456789012345678901234567890123456789\\tmissing"),
        format!("blob=$(git rev-parse HEAD:README); {}", tree_of("100644 blob '$blob'\\t.GIT")),
        format!(
            "{loose}; git checkout -q --detach; {}; cp -f $(loose $(echo other | git hash-object -w --stdin)) $(loose $(git rev-parse HEAD:forged))
             git update-ref refs/heads/main HEAD; git symbolic-ref HEAD refs/heads/main",
            commit("forged")
        ),
    ] {
        let world = World::with_git();
        let repository = || world.host("find .git -type f | sort | xargs cksum");
        let before = repository();
        work(&world, ".", &script).has("NOT brought across").has("appbox discard exec");
        work(&world, ".", "true").has("NOT brought across");
        assert_eq!(repository(), before);
        world.appbox(&["discard", "exec", "-y"]).ok();
        assert_eq!(work(&world, ".", "true"), "");
    }
}

#[test]
fn after_a_crash_the_next_run_recovers_the_commits() {
    let world = World::with_git();
    let mut live = world.live(COMMIT);
    // While the user's own git is at work, they wait.
    world.write(".git/index.lock", "");
    live.ask(&commit("second"));
    assert_eq!(world.boxed(&[], "true").ok().stderr, "");
    live.0.signal(Signal::KILL);
    live.0.finish();
    world.boxed(&[], "true").ok().stderr.has("index.lock");
    world.host("rm .git/index.lock");
    let outcome = world.boxed(&[], "git log -1 --format=%s").ok();
    assert_eq!(
        (&*outcome.stdout, outcome.stderr.has("earlier run are now on main").lines().count()),
        ("second\n", 1)
    );
    assert_eq!(state(&world, "."), "main|second|first");
}

#[test]
fn a_hidden_file_is_never_committed_as_emptied() {
    for index in ["--index-version 2", "--index-version 4", "--split-index"] {
        let world = World::with_git();
        for file in [".env", ".secrets/key", "odd [name]/.env.local"] {
            world.write(file, "SECRET");
        }
        world.host(&format!(
            "git add .env .secrets; git commit -qm secrets; git update-index {index}"
        ));
        let script = "test -z \"$(git status --short)\"; echo more >> README; git stash -q; git stash pop -q; git add -A; git commit -qam second; git reset -q --hard";
        work(&world, ".", script).lacks("kept as");
        assert_eq!(
            world.host("git show --format= --name-only; git ls-files -v | cut -c1 | sort -u"),
            "README\nH\n"
        );

        for forced in [
            "git update-index --no-skip-worktree .env; git update-index --no-assume-unchanged .env",
            "git update-index --no-skip-worktree .secrets/key; git update-index --no-assume-unchanged .secrets/key",
            "git add -f odd*",
            "mkdir -p copy; cp .env copy/; git add copy; rm -r copy; git update-index --skip-worktree copy/.env",
        ] {
            work(
                &world,
                ".",
                &format!("{forced}; git commit -qam emptied; git commit -q --allow-empty -m later"),
            )
            .has("empties a hidden file");
        }
        state(&world, ".").has("main|second|secrets|first|?? \"odd [name]/\"|main=later");
    }
}

#[test]
fn it_works_in_every_layout_of_repository() {
    let world = World::with_git();
    world.host(
        "git clone -q . ../lib; git submodule -q add ../lib lib; git commit -qm lib; git worktree add -q ../linked; git worktree add -q inner; echo inner >> .git/info/exclude
         git clone -q --bare . ../bare; git -C ../bare worktree add -q one; git init -qb main ../unborn; git clone -q --depth 1 file://$PWD ../shallow
         git init -qb main --object-format=sha256 ../sha256",
    );
    for (dir, expected) in [
        ("../linked", "linked|new|lib|first"),
        ("inner", "inner|new|lib|first"),
        ("../bare/one", "one|new|lib|first"),
        ("../unborn", "main|new"),
        ("../sha256", "main|new"),
        ("../shallow", "main|new|lib"),
        ("lib", "main|new|first"),
    ] {
        assert_eq!(
            work(
                &world,
                dir,
                &format!(
                    "{}; mkdir sub; cd sub; git status --short | grep -c . | grep -qx 0",
                    commit("new")
                )
            ),
            "",
            "{dir}"
        );
        assert_eq!(state(&world, dir), expected);
    }
    work(
        &world,
        ".",
        "git commit -qam pointer; git -C lib log -1; ! git -C lib commit --allow-empty -m x",
    );
    assert_eq!(state(&world, "."), "main|pointer|lib|first");
    assert_eq!(work(&world, "../lib/..", "test ! -e .git"), "");
}

#[test]
fn an_app_can_conclude_the_users_merge_but_moves_nothing_during_a_rebase() {
    let world = World::with_git();
    world.host("git checkout -qb side; echo side > README; echo side > both; echo new > new; git add .; git commit -qm side; git checkout -q main; echo main > README; echo main > both; git add .; git commit -qm main");
    world.host("git rebase side >/dev/null 2>&1 || true");
    work(
        &world,
        ".",
        "git update-ref refs/heads/main $(git commit-tree -p main -m during main^{tree})",
    )
    .has("kept as");
    world.host("git rebase --abort; git for-each-ref --format='delete %(refname)' refs/appbox | git update-ref --stdin; git merge side >/dev/null || true");
    assert_eq!(
        work(&world, ".", "echo settled > README; echo main > both; git commit -qam merged"),
        ""
    );
    assert_eq!(
        world.host(
            "git status --short; git log -1 --format=%p | wc -w; ls .git | grep -c MERGE || true"
        ),
        "2\n0\n"
    );
}

#[test]
fn the_layer_holds_none_of_the_history() {
    let world = World::with_git();
    world.host("head -c 5M /dev/urandom > large; git add large; git commit -qm large; git rm -q large; git commit -qm gone");
    let mut live = world.live(COMMIT);
    assert_eq!(live.ask("git cat-file -s HEAD~:large; seq 200 | xargs -I{} sh -c 'echo {} > f{}'; git add .; git commit -qm many"), "5242880\n");
    // du counts a file with two names once.
    let beyond_the_repository =
        world.host("du -sm .git ~/.local/share/appbox/commits | tail -1 | cut -f1");
    assert!(beyond_the_repository.trim().parse::<u32>().unwrap() <= 2);
    live.0.finish();
    assert_eq!(state(&world, "."), "main|many|gone|large|first");
}

#[test]
fn nothing_that_the_host_does_to_its_refs_or_objects_keeps_a_commit_from_arriving() {
    let stash = "echo stashed >> README; git stash -q";
    let fetched =
        "git update-ref refs/remotes/origin/x $(git commit-tree -p HEAD -m fetched HEAD^{tree})";
    let prune = "git stash clear; git update-ref -d refs/remotes/origin/x; git gc -q --prune=now";
    let dangling = "echo 0123456789012345678901234567890123456789 > .git/refs/heads/dangling";
    let stray = "cp .git/refs/heads/main '.git/refs/heads/main 2'";
    for (before, inside, meanwhile, log) in [
        (stash, "true", prune, "second\nfirst\n"),
        (stash, "git stash apply -q; git add README", prune, "second\nfirst\n"),
        (fetched, "git merge -q origin/x", prune, "second\nfetched\nfirst\n"),
        (dangling, "true", "true", "second\nfirst\n"),
        (stray, "true", "true", "second\nfirst\n"),
        ("true", "true", &format!("{dangling}; {stray}"), "second\nfirst\n"),
    ] {
        let world = World::with_git();
        world.host(before);
        let mut live = world.live(COMMIT);
        world.with_index_locked(|| {
            live.ask(&format!("{inside}; touch second; git add second; git commit -qm second"));
            world.host(meanwhile);
        });
        assert_eq!(live.0.finish().stderr, "", "{before}; {inside}");
        let check = "rm -f .git/refs/heads/dangling .git/refs/heads/main?2; git fsck --no-dangling; git log --format=%s; git status --short";
        assert_eq!(world.host(check), log);
    }
}

#[test]
fn links_to_objects_serve_the_next_launch_unless_the_user_has_pruned_those() {
    let world = World::with_git();
    let add = |text: &str| world.host(&format!("echo {text} | git hash-object -w --stdin"));
    let has = |object: &str| format!("git cat-file -e {} && echo has || echo lacks", object.trim());
    let old = add("old");
    let links = || {
        world.host("cd ~/.local/share/appbox/spare-links; find . -mindepth 2 -printf '%p %C@\\n' | grep -v '/[0-9a-f]\\{38\\} ' | sort")
    };
    world.inside(COMMIT, "true");
    eventually("the links are used again", || {
        let before = links();
        world.inside(COMMIT, "true");
        links() == before
    });

    let new = add("new");
    let mut live = world.live(COMMIT);
    world.host("git prune");
    assert_eq!(live.ask(&format!("{}; {}", has(&old), has(&new))), "has\nhas\n");
    live.0.finish();
    assert_eq!(world.inside(COMMIT, &format!("{}; {}", has(&old), has(&new))), "lacks\nlacks\n");
}

#[test]
fn git_goes_on_working_inside_after_the_host_has_pruned_its_branch() {
    let world = World::with_git();
    world.host(
        "git update-ref refs/remotes/origin/x $(git commit-tree -p HEAD -m fetched HEAD^{tree})",
    );
    let mut live = world.live(COMMIT);
    world.with_index_locked(|| {
        live.ask("git merge -q origin/x");
        world.host("git update-ref -d refs/remotes/origin/x; git gc -q --prune=now");
    });
    live.ask(&commit("second"));
    live.0.finish();
    assert_eq!(state(&world, "."), "main|second|fetched|first");
}

#[test]
fn waiting_commits_do_not_go_to_a_clone_that_has_taken_their_projects_place() {
    let world = World::with_git();
    let mut live = world.live(COMMIT);
    world.with_index_locked(|| {
        live.ask(&commit("second"));
        live.0.signal(Signal::KILL);
        live.0.finish();
    });
    world.host("cd ..; mv shop old; git clone -q old shop");
    world.boxed(&[], "true").ok().stderr.has("NOT brought across");
    world.appbox(&["list"]).ok().stderr.has("appbox recover --from");
    world.host("cd ../old; $APPBOX recover --from ../shop");
    assert_eq!([state(&world, "."), state(&world, "../old")], ["main|first", "main|second|first"]);
}

#[test]
fn commits_for_a_worktree_that_is_gone_can_be_dropped() {
    let world = World::with_git();
    world.host("git worktree add -q ../side");
    let mut command = world.boxed(COMMIT, "exec sh");
    command.current_dir(world.path("~/src/side"));
    let mut live = Live::start(command);
    live.ask(&commit("second"));
    live.0.signal(Signal::KILL);
    live.0.finish();
    world.host("rm -r ../side");
    world.appbox(&["list"]).ok().stderr.has("wait for ~/src/side, which is gone");
    world.appbox(&["discard", "exec", "--project", "../side", "-y"]).ok();
    world.appbox(&["list"]).ok().stderr.lacks("wait");
}

#[test]
fn one_unsound_branch_blocks_no_other() {
    let world = World::with_git();
    let bad = "tree=$(printf '100644 blob 0123456789012345678901234567890123456789\\tx' | git mktree --missing); git branch bad $(git commit-tree -m bad $tree)";
    work(&world, ".", &format!("{}; git branch good; {bad}", commit("second")))
        .has("refs/heads/bad were NOT brought across");
    assert_eq!(
        world.host("git fsck; git log --format=%s; git branch --format='%(refname:short)'"),
        "second\nfirst\ngood\nmain\n"
    );

    // What has arrived doesn't come again.
    world.host("git reset -q --hard HEAD~; git branch -qD good");
    world.boxed(&[], "true").ok().stderr.has("NOT brought across");
    world.appbox(&["discard", "exec", "-y"]).ok();
    assert_eq!(state(&world, "."), "main|first");
}

#[test]
fn a_flood_of_branches_keeps_no_commit_from_arriving() {
    let world = World::with_git();
    let flood = "seq 1001 | sed 's|.*|create refs/heads/a& HEAD|' | git update-ref --stdin";
    let mut live = world.live(COMMIT);
    world.with_index_locked(|| {
        live.ask(&format!("{flood}; {}", commit("second")));
        live.0.signal(Signal::KILL);
        live.0.finish();
    });
    world.appbox(&["recover"]).ok_in_time().stderr.has("the 2 refs after the first 1000");
    assert_eq!(
        world.host("git log --format=%s; git for-each-ref | wc -l"),
        "second\nfirst\n1002\n"
    );
}

#[test]
#[ignore = "needs git 2.45 or later, linked as git-with-reftable"]
fn a_reftable_repository_loses_nothing_either() {
    let world = World::with_reftable();
    let (host, work) =
        (|script: &str| world.host(script), |script: &str| work(&world, ".", script));
    host("git checkout -q --detach; git commit -q --allow-empty -m users; git checkout -q main");
    work(&format!("git checkout -q --detach; {}; git checkout -q main", commit("detached")))
        .has("kept as");
    work("git worktree add -q --detach /tmp/w; git -C /tmp/w commit -q --allow-empty -m added")
        .has("kept as");
    assert_eq!(
        host("git for-each-ref --format='%(subject)' refs/appbox | sort"),
        "added\ndetached\n"
    );

    host("git checkout -qb other; echo a > README; git commit -qam a; git checkout -q main; echo b > README; git commit -qam b
          ! git cherry-pick other");
    work("echo c > README; git commit -qam c").has("in the middle of");
    assert_eq!(host("git log -1 --format=%s"), "b\n");
}

#[test]
fn the_index_is_clean_after_an_intent_to_add_and_after_many_boxes_at_once() {
    let world = World::with_git();
    world.host("echo i > i; git add -N i");
    assert_eq!(work(&world, ".", "git commit -qam second"), "");
    assert_eq!(state(&world, "."), "main|second|first");

    let mut boxes: Vec<Live> = (0..12).map(|_| world.live(COMMIT)).collect();
    world.with_index_locked(|| {
        for (number, live) in boxes.iter_mut().enumerate() {
            live.ask(&commit(&format!("file{number}")));
        }
    });
    boxes.iter_mut().for_each(|live| drop(live.0.child.stdin.take()));
    boxes.iter_mut().for_each(|live| drop(live.0.finish()));
    let counts =
        "git status --short -uno; git rev-list --count HEAD; git for-each-ref refs/appbox | wc -l";
    assert_eq!(world.host(counts), "3\n11\n");
}

#[test]
fn a_hidden_file_is_unchanged_in_a_sparse_checkout_too() {
    for flag in ["--no-sparse-index", "--sparse-index"] {
        let world = World::with_git();
        for file in [".env", "in/.env", "out/file"] {
            world.write(file, "SECRET");
        }
        world.host(&format!("git add .; git commit -qm env; git sparse-checkout set {flag} in"));
        let script = "git checkout -qb x; git checkout -q main; git branch -qd x; test -z \"$(git status --short)\"; echo more >> README; git commit -qam more";
        work_unseen(&world, script).lacks("and git");
        assert_eq!(state(&world, "."), "main|more|env|first");
    }
}

#[test]
fn work_that_waits_for_a_renamed_project_is_named_and_can_be_had() {
    let world = World::with_git();
    world.inside(&["--review"], "echo reviewed >> README");
    world.host("git clone -q . ../dropped; cd ../dropped; $APPBOX exec --review touch x; cd ..; rm -rf dropped");
    let mut live = world.live(COMMIT);
    world.write(".git/index.lock", "");
    live.ask(&commit("second"));
    world
        .appbox(&["list"])
        .ok()
        .stderr
        .has("changes of exec wait for ~/src/shop.")
        .lacks("commits of");
    live.0.signal(Signal::KILL);
    live.0.finish();
    world.host("rm .git/index.lock; mv ~/src/shop ~/src/store");

    let in_store = |args: &[&str]| {
        let mut command = world.appbox(args);
        command.current_dir(world.path("~/src/store"));
        command
    };
    let cure = format!("appbox recover --from {}", world.project.display());
    for said in [in_store(&["list"]).ok().stderr, in_store(&["doctor"]).run().stdout] {
        said.has("commits of exec wait for ~/src/shop, which is gone")
            .has("changes of exec wait for ~/src/shop,")
            .has(&cure);
    }
    in_store(&["recover", "--from", "../nowhere"]).fails(1, "no work waits");
    in_store(&["recover", "--from", "../shop"])
        .ok()
        .stderr
        .has("now on main")
        .has("appbox diff exec");
    in_store(&["apply", "exec", "-y"]).ok();
    in_store(&["discard", "exec", "--project", "../dropped", "-y"]).ok();
    in_store(&["list"]).ok().stderr.lacks("wait");
    std::fs::rename(world.path("~/src/store"), &world.project).unwrap();
    world.host("git log --format=%s; cat README").has("second\nfirst\nhello\nreviewed\n");
}

#[test]
#[ignore = "needs git-lfs"]
fn large_files_of_git_lfs_come_across_with_their_commits() {
    let world = World::with_git();
    world.host(
        "git lfs install; git lfs track '*.bin'; echo old > old.bin; git add .; git commit -qm lfs",
    );
    work(
        &world,
        ".",
        "rm old.bin; git checkout -q old.bin; grep -q old old.bin; echo new > new.bin; git add .; git commit -qm more",
    );
    assert_eq!(world.host("rm *.bin; git checkout -q .; cat new.bin; git show HEAD:new.bin | head -c 7; git lfs fsck >&2"), "new\nversion");
}
