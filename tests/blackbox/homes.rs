//! Apps' homes, and resetting them.

use crate::support::*;

#[test]
fn a_home_lasts_until_it_is_reset_and_is_then_kept_as_a_snapshot() {
    let world = World::new();
    world.install("demo", "");
    for generation in 1..=5 {
        assert_eq!(
            world.run("demo", &format!("ls ~; echo {generation} > ~/file")).ok().stdout,
            "src\n"
        );
        assert_eq!(world.run("demo", "cat ~/file").ok().stdout, world.read("~/.var/app/demo/file"));
        world.appbox(&["reset", "demo", "-y"]).ok().stderr.has("kept in");
        assert_eq!(world.host("ls -A ~/.var/app/demo; stat -c %a ~/.var/app/demo"), "700\n");
    }
    assert_eq!(world.host("cat ~/.local/share/appbox/snapshots/demo/*/home/file"), "3\n4\n5\n");

    world.run("demo", "echo PURGED > ~/file").ok();
    world.appbox(&["reset", "demo", "-y", "--purge"]).ok();
    assert_eq!(world.host("grep -rl PURGED ~ || true; ls -A ~/.var/app"), "demo\n");
}

#[test]
fn a_tmpfs_home_keeps_nothing_and_shows_nothing_kept() {
    let world = World::new();
    world.install("brief", "[home]\nmode = \"tmpfs\"");
    world.install("demo", "");
    world.run("demo", "touch ~/kept").ok();
    for launch in [&["run", "brief"][..], &["run", "--ephemeral", "demo"], &["exec", "sh"]] {
        for _ in 0..2 {
            assert_eq!(world.appbox(launch).args(["-c", "ls ~; touch ~/new"]).ok().stdout, "src\n");
        }
    }
    assert_eq!(
        world.host("ls ~/.var/app ~/.var/app/demo | xargs -n1 basename"),
        "app:\ndemo\ndemo:\nkept\nsrc\n"
    );
}

#[test]
fn a_second_profile_has_a_home_of_its_own() {
    let world = World::new();
    world.install("demo", "");
    world.appbox(&["install", &world.text("~/demo.toml"), "--as", "work", "-y"]).ok();
    world.run("demo", "touch ~/private").ok();
    assert_eq!(
        world.host("work -c 'ls ~; echo $APPBOX_APP'; demo -c 'ls ~'"),
        "src\nwork\nprivate\nsrc\n"
    );
}

#[test]
fn purging_copes_with_any_tree_and_follows_no_link() {
    let world = World::new();
    world.install("demo", "");
    world.write("~/precious/file", "safe");
    let plant = format!(
        "cd; mkdir -p cache/mod locked; touch cache/mod/x locked/y; mkfifo fifo; ln -s {} link; chmod -R a-w cache; chmod 0 locked
         ten=$(printf 'd/%.0s' $(seq 500)); for i in 1 2 3 4 5 6; do mkdir -p new/$ten; mv deep new/$ten 2>/dev/null; mv new deep; done; chmod 0 ~",
        world.text("~/precious")
    );
    for flags in ["--purge", ""] {
        world.run("demo", &plant).ok();
        world.host(&format!("ulimit -n 64; $APPBOX reset demo -y {flags}"));
        assert_eq!(world.host("ls -A ~/.var/app/demo"), "");
    }
    world.appbox(&["uninstall", "demo", "-y", "--delete-data"]).ok();
    assert_eq!(
        world.host("ls -A ~/.var/app; ls -A ~/.local/share/appbox/snapshots; cat ~/precious/file"),
        "safe"
    );
}

#[test]
fn a_running_app_is_not_reset() {
    let world = World::new();
    world.install("demo", "");
    let mut live = Live::start(world.run("demo", "exec sh"));
    live.ask("touch ~/file");
    world
        .appbox(&["reset", "demo", "-y"])
        .env_remove("XDG_RUNTIME_DIR")
        .fails(1, "demo is running");
    world.appbox(&["uninstall", "demo", "-y", "--delete-data"]).fails(1, "demo is running");
    world.run("demo", "test -e ~/file").ok();
    live.0.finish();
    world.appbox(&["reset", "demo", "-y"]).ok();
}

#[test]
fn a_directory_that_appbox_did_not_make_is_left_alone() {
    let world = World::new();
    world.write("~/.var/app/theirs/file", "theirs");
    world.write("theirs.toml", "name = \"theirs\"\ncommand = [\"sh\"]");
    world
        .appbox(&["reset", "theirs", "-y", "--purge"])
        .fails(1, "not a directory that appbox made");
    world.appbox(&["install", "theirs.toml", "-y"]).fails(1, "not a directory that appbox made");

    world.install("demo", "");
    world.host("cd ~/.var/app; rmdir demo; ln -s theirs demo");
    world.appbox(&["reset", "demo", "-y", "--purge"]).fails(1, "not a directory that appbox made");
    world.run("demo", "true").fails(125, "not a directory that appbox made");
    assert_eq!(world.read("~/.var/app/theirs/file"), "theirs");

    world.host("rm ~/.var/app/demo");
    world.run("demo", "true").ok().stderr.has("had vanished");
}
