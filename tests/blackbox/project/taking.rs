//! `commits`, and `commits --take`.

use super::commits::{COMMIT, state, work};
use super::live::SEEN;
use crate::support::*;

/// A box that has run `its` at the very time when the user ran `mine`.
fn race(world: &World, mine: &str, its: &str) -> Live {
    let mut live = world.live(COMMIT);
    world.with_index_locked(|| {
        world.in_locked_index(mine);
        live.ask(its);
    });
    world.awaits("$APPBOX commits 2>&1 | grep -c ^kept", "1");
    live
}

#[track_caller]
fn take(world: &World) -> String {
    world.appbox(&["commits", "--take"]).ok().stderr
}

fn subjects(world: &World) -> String {
    world
        .host("git log --no-merges --format=%s | sort | paste -sd' '; git status --short")
        .trim()
        .into()
}

fn a_race_is_merged(world: &World) {
    let mut live = race(world, &commit("mine"), &commit("its"));
    // What it commits meanwhile joins the same ref.
    live.ask(&commit("later"));
    world.awaits("$APPBOX commits | grep ^kept | sed 's/.* //'", "later");
    take(world).has("main has its commits and yours");
    assert_eq!(subjects(world), "first its later mine");

    live.awaits(
        "git log -1 --format=%s; git status --short",
        "Merge the commits of exec into main",
    );
    live.ask(&commit("last"));
    world.awaits("git log -1 --format=%s; git status --short", "last");
    assert_eq!(live.0.finish().stderr.has("appbox commits --take").lines().count(), 1);
    assert_eq!(world.json(&["commits"]), serde_json::json!([]));
}

#[test]
fn a_race_loses_nothing_and_the_box_goes_on_after_the_merge() {
    a_race_is_merged(&World::with_git());
}

#[test]
#[ignore = "needs git 2.45 or later, linked as git-with-reftable"]
fn a_race_and_a_stash_are_taken_with_reftable_too() {
    let world = World::with_reftable();
    a_race_is_merged(&world);
    work(&world, ".", "echo aside >> README; git stash -q");
    take(&world).has("applied");
    assert_eq!(world.host("git stash list | wc -l; git status --short"), "1\n M README\n");
}

#[test]
fn a_race_in_one_file_goes_by_the_work_tree_or_changes_nothing() {
    let world = World::with_git();
    let append = |word: &str| format!("echo {word} >> README; git commit -qam {word}");
    race(&world, &append("mine"), &append("its")).0.finish();

    world.write("README", "neither\n");
    let before = state(&world, ".");
    world
        .appbox(&["commits", "--take"])
        .fails(1, "conflicts with your commits in README")
        .has("git merge refs/appbox/");
    assert_eq!(state(&world, "."), before);

    world.write("README", "hello\nmine\nits\n");
    take(&world).has("those of the work tree: README");
    assert_eq!(subjects(&world), "first its mine");

    // A change that clashes with nothing is never left out.
    world.host("seq 30 > long; git add long; git commit -qm long");
    let (mine, its) = (
        "sed -i 1s/1/mine/ long; git commit -qam a",
        "sed -i '1s/.*/its/; 30s/30/its/' long; git commit -qam b",
    );
    race(&world, mine, its).0.finish();
    world.host("git checkout -q long");
    world.appbox(&["commits", "--take"]).fails(1, "conflicts with your commits in long");
}

#[test]
fn no_file_of_the_users_makes_way_for_a_directory_and_only_the_latest_run_is_taken() {
    let world = World::with_git();
    let aside = |script: &str| format!("git checkout -q --detach; {script}; git checkout -q main");
    work(
        &world,
        ".",
        &aside("GIT_COMMITTER_DATE=2040-01-01T00:00 git commit -q --allow-empty -m abandoned"),
    );
    let first_run = world.host("date +%s");
    eventually("the next run has another name", || world.host("date +%s") != first_run);
    work(&world, ".", &aside(&format!("mkdir notes; {}; {}", commit("notes/a"), commit("plain"))));
    world.write("notes", "PRECIOUS\n");
    take(&world).has("lists 1 more");
    assert_eq!(
        world.host("cat notes plain; git log --format=%s"),
        "PRECIOUS\nplain\nplain\nnotes/a\nfirst\n"
    );
}

#[test]
fn a_rewrite_is_taken_and_no_commit_of_the_users_is_dropped() {
    let amend = "echo more >> mine; git commit -qa --amend -m amended";
    let replace = format!("git reset -q --hard HEAD~; {}", commit("other"));
    for (its, later, expected, files) in [
        (amend, "true", "amended first", "README mine"),
        (amend, &*commit("later"), "amended first later mine", "README later mine"),
        (&*replace, "true", "first mine other\n D mine", "README mine other"),
        ("git reset -q HEAD~", "true", "first mine", "README mine"),
    ] {
        let world = World::with_git();
        world.host(&commit("mine"));
        work(&world, ".", its).has("history was rewritten").has("appbox commits --take");
        let old_tip = world.host(&format!("{later}; git rev-parse HEAD"));
        take(&world);
        assert_eq!(subjects(&world), expected, "{its}");
        assert_eq!(world.host("git ls-tree --name-only HEAD | paste -sd' '").trim(), files);
        world.host("git rev-list --all").has(&old_tip);
        take(&world).has("Nothing more");
    }
}

#[test]
fn a_stash_a_tag_and_a_detached_commit_go_where_they_belong() {
    let world = World::with_git();
    let its = format!(
        "git tag v1; git checkout -q --detach; {}; git checkout -q main; echo aside >> README; echo new > new; git stash -qu",
        commit("loose")
    );
    work(&world, ".", &its);
    take(&world).has("stash is applied").has("the tag v1");
    world.awaits(
        &format!("{SEEN}; git tag; git stash list | wc -l"),
        "main|loose|first| M README|?? new|v1|1",
    );

    // The user's own edits are never written over.
    work(&world, ".", "git stash -q");
    world.write("README", "mine\n");
    take(&world).has("git stash pop");
    assert_eq!(world.host("cat README; git stash list | wc -l"), "mine\n2\n");
}

#[test]
fn what_was_kept_for_being_dangerous_is_not_brought_in_blindly() {
    let world = World::with_git();
    world.host("echo SECRET > .env; mkdir .husky; echo mine > .husky/pre-commit; git add .; git commit -qm masked");
    let smuggle = |path: &str, text: &str| {
        format!(
            "git checkout -q --detach; git update-index --cacheinfo 100644,$(printf '{text}' | git hash-object -w --stdin),{path}
             git commit -qm smuggled"
        )
    };
    world.boxed(&[COMMIT, &["--hide", "README"]].concat(), &smuggle("README", "")).ok();
    world.appbox(&["commits", "--take"]).fails(1, "empties a hidden file");
    world
        .host("git for-each-ref --format='delete %(refname)' refs/appbox | git update-ref --stdin");
    work(&world, ".", &smuggle(".env", ""));
    world.appbox(&["commits", "--take"]).fails(1, "empties a hidden file");
    work(&world, ".", "git branch tags; git tag main; git notes add -m x 2>&1");
    world.appbox(&["commits", "--take", "tags/main"]).fails(1, "you have a ref of that name");
    world.appbox(&["commits", "--take", "notes/commits"]).fails(1, "no branch, tag or stash");
    world.appbox(&["commits", "--take", "tags"]).fails(1, "could be taken for something else");
    world
        .host("git for-each-ref --format='delete %(refname)' refs/appbox | git update-ref --stdin");

    work(&world, ".", &smuggle(".husky/pre-commit", "its"));
    take(&world).has("stay as they were").has(".husky/pre-commit");
    assert_eq!(
        world.host("git log -1 --format=%s; cat .env .husky/pre-commit"),
        "smuggled\nSECRET\nmine\n"
    );
    world.appbox(&["commits", "--take", "nothing"]).fails(1, "nothing has been kept as nothing");
}

#[test]
fn what_a_killed_box_has_left_is_listed_and_taken() {
    let world = World::with_git();
    let mut live = world.live(COMMIT);
    world.with_index_locked(|| {
        live.ask(&commit("its"));
        live.0.signal(rustix::process::Signal::KILL);
        live.0.finish();
        world.in_locked_index(&commit("mine"));
    });
    assert_eq!(
        world.json(&["commits"]),
        serde_json::json!([{ "state": "waiting", "app": "exec", "of": null, "reason": "its box was killed" }])
    );
    take(&world);
    assert_eq!(subjects(&world), "first its mine");
}
