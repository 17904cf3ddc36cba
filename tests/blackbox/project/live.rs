//! While a box runs, its git and the user's stay in step.

use super::commits::{COMMIT, state};
use crate::support::*;

/// The branch, its subjects and the status.
pub const SEEN: &str = "git branch --show-current; git log --format=%s; git status --short";

fn commits_and_switches_cross_both_ways(world: &World) {
    let mut live = world.live(COMMIT);
    assert_eq!(live.ask(&commit("its")), "");
    world.awaits(SEEN, "main|its|first");
    world.host(&commit("mine"));
    live.awaits(SEEN, "main|mine|its|first");

    assert_eq!(live.ask(&format!("git checkout -qb topic; {}", commit("more"))), "");
    world.awaits(SEEN, "topic|more|mine|its|first");
    for (script, expected) in [
        ("git checkout -q main", "main|mine|its|first"),
        ("git checkout -q --detach HEAD~", "its|first"),
        ("git checkout -qb new; git commit -q --amend -m amended", "new|amended|first"),
        ("git reset -q --hard topic", "new|more|mine|its|first"),
    ] {
        world.host(script);
        live.awaits(SEEN, expected);
    }
    world.host("git branch -qD topic; git tag v1; git update-ref refs/remotes/origin/deep/x main");
    live.awaits("git for-each-ref --format='%(refname:lstrip=2)'", "main|new|origin/deep/x|v1");
    live.0.finish().stderr.lacks("kept");
    assert_eq!(state(world, "."), "new|more|mine|its|first");
}

fn the_apps_own_unpushed_commits_can_be_rewritten(world: &World) {
    // They stay its own from one run to the next.
    world.inside(COMMIT, &commit("one"));
    let mut live = world.live(COMMIT);
    live.ask("git commit -q --amend -m two");
    world.awaits(SEEN, "main|two|first");
    live.ask(&format!("git checkout -qb topic HEAD~; {}", commit("three")));
    world.awaits(SEEN, "topic|three|first");
    live.ask("git rebase -q main");
    world.awaits(SEEN, "topic|three|two|first");
    let listed = world.json(&["commits"]);
    let old_tips: Vec<String> = (listed.as_array().unwrap().iter())
        .map(|it| format!("{} {} {}", it["state"], it["of"], it["subject"]).replace('"', ""))
        .collect();
    assert_eq!(old_tips, ["replaced main one", "replaced topic three"]);

    // Not once they are pushed.
    world.host("git update-ref refs/remotes/origin/topic topic");
    live.ask("git commit -q --amend -m four");
    world.awaits("$APPBOX commits | grep -c '^kept.*four'", "1");
    assert_eq!(live.0.finish().stderr.has("history was rewritten").matches("kept as").count(), 1);
    assert_eq!(world.host("git log -1 --format=%s"), "three\n");
}

fn each_side_waits_for_the_others_rebase(world: &World) {
    world.host("git checkout -qb side; echo side > README; git commit -qam side; git checkout -q main; echo main > README; git commit -qam main");
    let mut live = world.live(COMMIT);
    let behind_its_back = |name: &str| {
        format!(
            "git update-ref refs/heads/side $(git commit-tree -p side -m {name} side^{{tree}}); git branch {name}"
        )
    };
    // A new branch crosses at once, and so shows that a round has passed.
    world.host("! git rebase side >/dev/null 2>&1");
    live.ask(&behind_its_back("its"));
    world.awaits("git branch --list its; git log -1 --format=%s side", "  its|side");
    world.awaits("$APPBOX commits 2>&1 | grep -c '^waiting *side.*rebase'", "1");
    assert_eq!(live.ask("git branch --show-current"), "main\n");
    world.host("git rebase --abort");
    world.awaits("git log -1 --format=%s side", "its");

    live.awaits("git status --short", "");
    live.ask("git rebase side");
    world.host(&behind_its_back("mine"));
    live.awaits("git branch --list mine; git log -1 --format=%s side", "  mine|its");
    live.ask("git rebase --abort");
    live.awaits("git log -1 --format=%s side", "mine");
    assert_eq!(live.0.finish().stderr, "");
}

fn the_app_can_settle_a_merge_that_the_user_begins_meanwhile(world: &World) {
    world.host("echo A=1 > .env; git add .; git commit -qm env; git checkout -qb side; echo side | tee README new .env; git add .; git commit -qm side; git checkout -q main; echo main > README; git commit -qam main");
    let mut live = world.live(COMMIT);
    for (script, expected) in [
        ("! git merge side", "M  .env|UU README|A  new"),
        ("git merge --abort", ""),
        ("! git merge side", "M  .env|UU README|A  new"),
    ] {
        world.host(script);
        live.awaits("git status --short", expected);
    }
    live.awaits("git rev-parse -q --verify MERGE_HEAD | wc -l", "1");
    live.ask("echo both > README; git commit -qa --no-edit --cleanup=strip");
    world.awaits(
        "git log -1 --format=%s; git status --short; ls .git | grep MERGE_HEAD",
        "Merge branch 'side'",
    );
    live.0.finish().stderr.lacks("kept");
}

const CASES: [fn(&World); 4] = [
    the_app_can_settle_a_merge_that_the_user_begins_meanwhile,
    commits_and_switches_cross_both_ways,
    the_apps_own_unpushed_commits_can_be_rewritten,
    each_side_waits_for_the_others_rebase,
];

#[test]
fn commits_branches_and_rewrites_cross_during_the_run() {
    CASES.iter().for_each(|case| case(&World::with_git()));
}

#[test]
#[ignore = "needs git 2.45 or later, linked as git-with-reftable"]
fn they_do_with_reftable_too() {
    CASES.iter().for_each(|case| case(&World::with_reftable()));
}

#[test]
fn a_branch_goes_only_if_the_app_has_made_it() {
    let world = World::with_git();
    world.host("git branch users");
    let mut live = world.live(COMMIT);
    live.ask("git branch scratch $(git commit-tree -p HEAD -m tried HEAD^{tree})");
    world.awaits("git branch --list scratch", "  scratch");
    live.ask("git branch -qD scratch users");
    world.awaits("git branch", "* main|  users");
    live.0.finish().stderr.has("deleted the branch users").lacks("scratch");
    world.appbox(&["commits"]).ok().stdout.has("replaced").has("tried");
}

#[test]
fn a_hidden_file_stays_unchanged_inside_when_the_user_commits_it() {
    let world = World::with_git();
    world.host("mkdir .husky; echo A=1 | tee .env .husky/pre-push; git add .; git commit -qm env");
    let mut live = world.live(COMMIT);
    // The box keeps the hook that it has read, and has an empty `.husky/_` that git must not trip on.
    assert_eq!(
        live.ask("cat .husky/*push; touch new; git stash -qu && git stash drop -q"),
        "A=1\n"
    );
    world.host("echo A=2 | tee -a .env > new; mv new .husky/pre-push; git commit -qam changed");
    live.awaits(SEEN, "main|changed|env|first");
    live.ask("echo more >> README; git commit -qam its");
    world.awaits("git show --format=%s --name-only", "its||README");
}

#[test]
fn an_edit_in_the_same_second_as_the_index_is_not_lost_from_sight() {
    let world = World::with_git();
    let mut live = world.live(COMMIT);
    // Only the index's own time tells git that it must read the file.
    world.host(
        "git config core.trustctime false; echo a > racy; touch -d @1000 racy; git add racy
         echo b > racy; touch -d @1000 racy .git/index",
    );
    live.ask(&commit("its"));
    world.awaits(SEEN, "main|its|first|AM racy");
}

#[test]
fn what_the_app_plants_in_its_git_directory_runs_in_no_place_with_more_rights() {
    let world = World::with_git();
    world.write("~/notes/.env", "TOP-SECRET");
    let flags = [COMMIT, &["--read", "~/notes", "--hide", "~/notes/.env"]].concat();
    let mut live = world.live(&flags);
    // git runs this for an object that it lacks, wherever it reads the app's config.
    let trap = format!(
        "cat {} {} >> $GIT_DIR/loot; touch {}",
        world.text("~/notes/.env"),
        world.text("README"),
        world.text("~/ran")
    );
    live.ask(&format!(
        "git config remote.x.promisor true; git config remote.x.url h:x; git config core.sshCommand '{trap}; false'
         echo 0123456789012345678901234567890123456789 > .git/refs/heads/side"
    ));
    world.host("git branch side");
    live.awaits("test -e .git/loot && echo ran; cat .git/loot", "ran");
    assert!(!world.exists("~/ran"));
}

#[test]
fn the_users_flags_in_the_index_and_their_rebase_elsewhere_are_left_alone() {
    let world = World::with_git();
    world.host(
        "git worktree add -q ../side; (cd ../side; echo side > README; git commit -qam side; git rebase -qx false main 2>/dev/null || true)
         git update-index --assume-unchanged README; git update-index --skip-worktree README",
    );
    let script = "git update-index --cacheinfo 100644,$(git rev-parse side:README),README; git commit -qm its
        git update-ref refs/heads/side $(git commit-tree -p side -m more side^{tree})";
    world.boxed(COMMIT, script).ok().stderr.has("side (checked out in another worktree)");
    assert_eq!(
        world.host("git log -1 --format=%s; git ls-files -v; git log -1 --format=%s side"),
        "its\ns README\nside\n"
    );
}

#[test]
fn an_idle_box_wakes_no_process_even_if_a_ref_cannot_cross() {
    let world = World::with_git();
    let mut live = world.live(COMMIT);
    // Neither side can have both of these names.
    world.with_index_locked(|| {
        live.ask(&format!("{}; git branch fix/a", commit("its")));
        world.host("git branch fix");
    });
    world.awaits(&format!("{SEEN}; $APPBOX commits 2>&1 | grep -c fix/a"), "main|its|first|1");
    let switches = || -> Vec<String> {
        let status =
            |pid| std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        let of_one = |pid| status(pid).lines().filter(|it| it.contains("ctxt_switches")).collect();
        descendants(live.0.pid()).into_iter().map(of_one).collect()
    };
    // This is longer than any interval at which it could poll.
    eventually("nothing has run for a while", || {
        let before = switches();
        std::thread::sleep(std::time::Duration::from_millis(1200));
        switches() == before
    });
}

#[test]
fn a_checkout_that_would_change_a_masked_file_is_not_started() {
    let world = World::with_git();
    world.host(
        "mkdir .githooks .vscode; echo 1 | tee .githooks/old .vscode/tasks.json .env >/dev/null; git add .; git commit -qm masked
         git config --global alias.co checkout; git config --global pull.rebase false
         for file in .githooks/new .vscode/tasks.json .env plain; do
             name=$(basename $file | tr -d .); git checkout -qb $name main; echo 2 | tee $file a z >/dev/null; git add .; git commit -qm $name
         done; git checkout -q main",
    );
    let mut live = world.live(COMMIT);
    for (branch, file) in
        [("new", ".githooks/new"), ("tasksjson", ".vscode/tasks.json"), ("env", ".env")]
    {
        for command in [
            "checkout",
            "co -f",
            "-C . switch",
            "merge",
            "rebase",
            "reset --hard",
            "cherry-pick",
            "pull .",
        ] {
            let said = live.ask(&format!("git {command} {branch}; echo $?; {SEEN}"));
            said.has("was not started").has(file).has("\n1\nmain\nmasked\nfirst\n");
            assert!(said.ends_with("first\n"), "{said}");
        }
    }
    assert_eq!(
        live.ask("git checkout -q plain; git checkout -q -; git pull -q . plain; cat z"),
        "2\n"
    );

    // The cure that it names.
    // The user may have followed it to `plain` for a moment, and `main` moves only after that.
    world.awaits(&format!("git log -1 --format=%s main; {SEEN}"), "plain|main|plain|masked|first");
    world.host("git merge -q --no-edit tasksjson");
    live.awaits("git status --short; git show HEAD:.vscode/tasks.json", "2");
}

#[test]
fn a_commit_that_met_a_full_disk_crosses_once_there_is_room() {
    let world = World::with_git();
    let disk = "mkdir ~/disk; mount -t tmpfs -o size=4M small ~/disk; git clone -q . ~/disk/shop";
    let mut user = Live::start(world.staged(&format!("{disk}; cd ~/disk/shop; exec sh")));
    user.ask(&format!(
        "cp -p .git/index .git/index.lock; mkfifo ~/input
         $APPBOX exec --git commit sh -c '{}; echo made; cat' < ~/input > ~/said 2>&1 & exec 3> ~/input",
        commit("its")
    ));
    user.awaits("grep -c made ~/said", "1");
    user.ask("cat /dev/zero > ../filler; mv .git/index.lock ..");
    user.awaits("grep -c 'out of step' ~/said; git log --format=%s", "1|first");
    user.ask("rm ../filler");
    user.awaits(SEEN, "main|its|first");
    user.ask("exec 3>&-; wait");
}
