//! `--worktree`, and the worktrees that the app or the user makes in the project.

use super::commits::{COMMIT, state, work_unseen};
use super::live::SEEN;
use crate::support::*;

const WORKTREES: &str = "git worktree list --porcelain | sed -n \"s|^worktree $HOME/src/||p; s|^branch refs/heads/||p; /^prunable/p\"";

fn each_agent_has_its_own(world: &World) {
    let (mut one, mut two) = (world.live(&["--worktree", "one"]), world.live(&["--worktree=two"]));
    one.ask(&commit("a"));
    two.ask(&commit("b"));
    world.host(&commit("mine"));
    world.awaits(&format!("cd ../shop.worktrees/one; {SEEN}"), "agent/one|a|first");
    two.awaits("git log -1 --format=%s main; git log -1 --format=%s agent/one", "mine|a");
    assert_eq!(two.ask("git rebase -q main; ls .. ../../shop"), "..:\ntwo\n\n../../shop:\n");
    world.awaits(&format!("cd ../shop.worktrees/two; {SEEN}"), "agent/two|b|mine|first");

    world.host("git checkout -qb next");
    one.awaits("git worktree list | grep -o 'next]'", "next]");

    world.appbox(&["ps"]).ok().stdout.has("~/src/shop.worktrees/one");
    let boxes = world.json(&["ps"]);
    let mut names: Vec<_> =
        boxes.as_array().unwrap().iter().map(|it| it["worktree"].to_string()).collect();
    names.sort();
    assert_eq!(names, ["\"one\"", "\"two\""]);
    assert_eq!(one.0.finish().stderr + &two.0.finish().stderr, "");

    // The directory is used again, and so is a branch that has lost it.
    world.host(
        "git worktree remove ../shop.worktrees/two; git status --short | grep -c . | grep -qx 0",
    );
    assert_eq!(world.inside(&["--worktree", "one"], SEEN), "agent/one\na\nfirst\n");
    assert_eq!(world.inside(&["--worktree", "two"], SEEN), "agent/two\nb\nmine\nfirst\n");
}

fn the_app_makes_one(world: &World) {
    world.host("mkdir .githooks; echo x > .githooks/pre-push; echo .trees > .gitignore; git add .; git commit -qm hook");
    let mut live = world.live(COMMIT);
    assert_eq!(
        live.ask(&format!("git worktree add -q .trees/a; (cd .trees/a; {})", commit("a"))),
        ""
    );
    world.awaits(&format!("cd .trees/a; {SEEN}"), "a|a|hook|first");
    world.host(&format!("cd .trees/a; {}", commit("mine")));
    live.awaits(&format!("cd .trees/a; {SEEN}"), "a|mine|a|hook|first");

    // One that it removes again leaves nothing.
    live.ask("git worktree add -q .trees/gone");
    world.awaits(WORKTREES, "shop|main|shop/.trees/a|a|shop/.trees/gone|gone");
    live.ask("git worktree remove .trees/gone; git branch -qd gone");
    world.awaits(&format!("{WORKTREES}; git branch --list gone"), "shop|main|shop/.trees/a|a");
    assert_eq!(live.0.finish().stderr, "");

    let next =
        format!("cd .trees/a; {}; git worktree add -q --detach ../b; cd ../b", commit("next"));
    let mut live = world.live(COMMIT);
    assert_eq!(live.ask(&next), "");
    world.awaits("cd .trees/b; git log -1 --format=%s", "next");
    live.ask(&commit("b"));
    live.0.finish().stderr.has("kept as").lacks("look at");
    world.awaits(
        &format!(
            "cd .trees/a; {SEEN}; cd ../b; git fsck; git status --short; git log -1 --format=%s"
        ),
        "a|next|mine|a|hook|first|b",
    );
    world.host("git worktree remove .trees/a; git worktree remove .trees/b");
}

fn the_user_makes_one(world: &World) {
    world.host("echo A=1 > .env; echo .trees > .gitignore; git add .; git commit -qm env; git worktree add -q .trees/old");
    let mut live = world.live(COMMIT);
    world.host("git worktree add -q .trees/new");
    for name in ["old", "new"] {
        live.awaits(&format!("cd .trees/{name}; {SEEN}"), &format!("{name}|env|first"));
        live.ask(&format!("(cd .trees/{name}; echo more >> README; git commit -qam its; git checkout -qb {name}er)"));
        world.awaits(&format!("cd .trees/{name}; {SEEN}"), &format!("{name}er|its|env|first"));
    }
    live.ask("echo > .trees/old/.git").has("Read-only");
    live.ask("git worktree remove -f .trees/old; cat .trees/old/README")
        .has("was not started")
        .has("hello");

    // A lock in one worktree holds up no other.
    world.write(".git/worktrees/old/index.lock", "");
    live.ask(&format!("git -C .trees/old commit -q --allow-empty -m held; {}", commit("top")));
    world.awaits(SEEN, "main|top|env|first");
    world.host("rm .git/worktrees/old/index.lock");
    world.awaits("git log -1 --format=%s older", "held");
    live.0.finish().stderr.lacks("kept");
}

const CASES: [fn(&World); 3] = [each_agent_has_its_own, the_app_makes_one, the_user_makes_one];

#[test]
fn a_worktree_is_sound_on_both_sides_whoever_makes_it() {
    CASES.iter().for_each(|case| case(&World::with_git()));
}

#[test]
#[ignore = "needs git 2.45 or later, linked as git-with-reftable"]
fn it_is_with_reftable_too() {
    CASES.iter().for_each(|case| case(&World::with_reftable()));
}

#[test]
fn an_agents_worktree_has_the_projects_masks_grants_and_stand_ins() {
    let world = World::with_git();
    world.host("mkdir api; echo TOP-SECRET | tee api/notes plans >/dev/null; git add .; git commit -qm more");
    world.write(".appbox.toml", "[project]\nhide = [\"/plans\"]\n");
    world.write(".env", "DB=real-db\nKEY=TOP-SECRET\n");
    world.write("api/.env.local", "PORT=1\n");
    world.write("~/shared/file", "granted\n");
    world.host("$APPBOX override exec --here --read ~/shared --hide $PWD/api/notes --reveal DB --secret KEY=api.test");

    let mut shell = world.boxed(&[], "exec sh");
    shell.env("APPBOX_FLAGS", "--worktree one").current_dir(world.path("api"));
    let mut live = Live::start(shell);
    // Another box there takes no stand-in away as it ends.
    world.inside(&["--worktree", "one"], "true");
    let seen = live.ask("pwd; cat notes ../plans ../.env .env.local ~/shared/file; echo key=$KEY; git status --short");
    seen.has("shop.worktrees/one/api\n").has("DB=real-db").has("PORT=8080").has("granted\n");
    seen.lacks("TOP-SECRET").lacks("key=\n").lacks("??");
    live.0.finish().stderr.lacks("look at");
    world.appbox(&["explain", "exec", "--worktree", "one"]).ok().stdout.has("shop.worktrees/one");
    world.host("git worktree remove ../shop.worktrees/one");
}

#[test]
fn making_a_worktree_runs_none_of_the_projects_programs() {
    let world = World::with_git();
    let trap = format!("#!/bin/sh\ntouch {}; cat", world.text("~/ran"));
    world.write_program(".git/hooks/post-checkout", &trap);
    world.host("echo '* filter=x' > .gitattributes; git add .; git commit -qm filter; git config filter.x.smudge $PWD/.git/hooks/post-checkout");
    assert_eq!(world.inside(&["--worktree", "one"], "cat README"), "hello\n");
    assert!(!world.exists("~/ran"));
    world.host("git worktree add -q ../control");
    assert!(world.exists("~/ran"));
}

#[test]
fn a_worktree_that_cannot_be_had_stops_the_launch_and_leaves_nothing() {
    let world = World::with_git();
    for name in ["../up", "a/b", "-x", "", "a..b", "x.lock"] {
        world.boxed(&[&format!("--worktree={name}")], "true").fails(125, "no name for a worktree");
    }
    world.appbox(&["override", "exec", "--worktree", "one"]).fails(2, "for one run");
    world.appbox(&["explain", "exec", "--worktree", "one"]).fails(1, "no worktree one yet");
    world.host("git checkout -qb agent/one");
    world.boxed(&["--worktree", "one"], "true").fails(125, "cannot make the worktree");
    world.host("rm -rf .git");
    world.boxed(&["--worktree", "one"], "true").fails(125, "no git repository");
    assert_eq!(world.host("ls .."), "shop\n");
}

#[test]
fn the_host_takes_only_a_directory_of_the_project_for_a_worktree() {
    let world = World::with_git();
    let elsewhere = world.text("~/elsewhere");
    world.write("~/elsewhere/.git", format!("gitdir: {}/worktrees/out\n", world.text(".git")));
    let script = format!(
        "for name in out link bare; do git worktree add -q /tmp/$name; done; ln -s {elsewhere} link; mkdir bare
         echo {elsewhere}/.git > .git/worktrees/out/gitdir
         echo $PWD/link/.git > .git/worktrees/link/gitdir; echo $PWD/bare/.git > .git/worktrees/bare/gitdir
         git worktree add -q odd; mv .git/worktrees/odd '.git/worktrees/o d'; sed -i 's/odd$/o d/' odd/.git
         git worktree add -q good; echo '[core] fsmonitor = x' > .git/worktrees/good/config.worktree"
    );
    work_unseen(&world, &script);
    assert_eq!(
        world.host("ls .git/worktrees; grep -rl fsmonitor .git/worktrees || true"),
        "good\n"
    );
    assert_eq!(state(&world, "good"), "good|first");
}

#[test]
#[ignore = "needs git-lfs"]
fn an_agents_worktree_has_the_files_of_git_lfs() {
    let world = World::with_git();
    world.host(
        "git lfs install; git lfs track '*.bin'; echo large > a.bin; git add .; git commit -qm lfs",
    );
    assert_eq!(world.inside(&["--worktree", "one"], "cat a.bin; git status --short"), "large\n");
}
