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
        world
            .appbox(&["reset", "demo", "-y"])
            .ok()
            .stderr
            .has("appbox restore demo")
            .has("--purge");
        assert_eq!(world.host("ls -A ~/.var/app/demo; stat -c %a ~/.var/app/demo"), "700\n");
    }
    assert_eq!(
        world.host("cat ~/.local/share/appbox/snapshots/demo/*/home/file | sort"),
        "3\n4\n5\n"
    );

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
fn purging_copes_with_any_tree_and_follows_no_symlink() {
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

#[test]
fn reset_can_keep_the_login_and_follows_no_symlink_to_it() {
    let world = World::new();
    world.install("demo", "[home]\nlogin = [\".demo/auth.json\", \".keys\", \".other/auth.json\"]");
    world.write("~/outside/auth.json", "the real home's");
    let plant = "cd; mkdir .demo .keys; echo login > .demo/auth.json; echo key > .keys/a; touch .demo/history notes; chmod 0 .demo";
    world.run("demo", &format!("{plant}; ln -s {} .other", world.text("~/outside"))).ok();
    world.appbox(&["reset", "demo", "-y", "--keep-login"]).ok();
    assert_eq!(
        world.host(
            "cd ~/.var/app/demo; chmod 700 .demo; find . | sort | xargs; cat .demo/auth.json"
        ),
        ". ./.demo ./.demo/auth.json ./.keys ./.keys/a\nlogin\n"
    );

    // The app's own symlinks within its home do count, and resets that lose nothing expire nothing.
    world.run("demo", "cd; mv .demo real; ln -s ~/real .demo; mv real/auth.json work.json; ln -s ../work.json real/auth.json").ok();
    world.host("for i in 1 2 3; do $APPBOX reset demo -y --keep-login; done; $APPBOX export demo x; $APPBOX import x --as copy -y");
    assert_eq!(
        world.host("demo -c 'cat ~/.demo/auth.json'; grep -rl login ~/.var/app/copy || true"),
        "login\n"
    );
    assert_eq!(world.json(&["snapshot", "demo", "--list"]).as_array().unwrap().len(), 1);

    world.install("plain", "");
    world.run("plain", "touch ~/login").ok();
    world.appbox(&["reset", "plain", "-y", "--keep-login"]).fails(1, "home.login");
    assert!(world.exists("~/.var/app/plain/login"));
}

#[test]
fn a_seed_is_written_whenever_the_home_lacks_it_and_through_no_symlink() {
    let world = World::new();
    world.install("demo", "[home.seed]\n\".demo/settings\" = \"first\"");
    assert_eq!(
        world.run("demo", "cat ~/.demo/settings; printf own > ~/.demo/settings").ok().stdout,
        "first"
    );
    assert_eq!(world.run("demo", "cat ~/.demo/settings").ok().stdout, "own");
    assert_eq!(
        world.appbox(&["run", "--ephemeral", "demo", "-c", "cat ~/.demo/settings"]).ok().stdout,
        "first"
    );
    world.run("demo", &format!("rm -r ~/.demo; ln -s {} ~/.demo", world.text(""))).ok();
    assert_eq!(world.run("demo", "test -L ~/.demo; ls").ok().stdout, "");
}

#[test]
fn boxes_share_a_home_and_one_that_loses_a_mount_point_is_stopped() {
    let world = World::new();
    world.install("demo", "");
    world.write("~/src/other/file", "other\n");
    world.write("file", "shop\n");
    let from_other =
        |script: &str| world.run("demo", script).current_dir(world.path("~/src/other")).ok().stdout;
    for harm in
        ["rmdir ~/src/shop", "mv ~/src/shop ~/src/moved; mkdir ~/src/shop", "mv ~/src ~/renamed"]
    {
        let mut shop = Live::start(world.run("demo", "exec sh"));
        assert_eq!(from_other("cat file; ls ~/src/shop; echo shared > ~/note"), "other\n");
        assert_eq!(shop.ask("cat file ~/note"), "shop\nshared\n");
        world.appbox(&["run", "--no-project", "demo", "-c", harm]).ok();
        shop.0.expect_end_of_output();
        let ending = shop.0.finish();
        assert_eq!(ending.status, 125);
        ending.stderr.has("was stopped").has(&world.text("~/src/shop"));
        assert_eq!(world.run("demo", "cat file").ok().stdout, "shop\n");
    }
}

#[test]
fn a_vanished_home_is_reported_with_its_newest_snapshot() {
    let world = World::new();
    world.install("demo", "");
    world.write("~/.var/app/org.example.App/file", "");
    world.appbox(&["doctor"]).ok().stdout.has("flatpak uninstall --delete-data").lacks("vanished");
    for name in ["older", "newer"] {
        world.run("demo", &format!("echo {name} > ~/file")).ok();
        world.appbox(&["snapshot", "demo", name]).ok();
    }
    world.host("rm -r ~/.var/app");
    let cure = "appbox restore demo newer";
    world.appbox(&["doctor"]).ok().stdout.has("vanished").has(cure);
    world.appbox(&["list"]).ok().stderr.has(cure);
    world.appbox(&["snapshot", "demo"]).fails(1, cure);
    world.run("demo", "true").ok().stderr.has("vanished").has(cure);
    world.host(&cure.replace("appbox", "$APPBOX").replace("restore", "restore -y"));
    assert_eq!(world.run("demo", "cat ~/file").ok().stdout, "newer\n");
}

#[test]
fn list_shows_sizes_and_last_use() {
    let world = World::new();
    world.install("demo", "");
    world.appbox(&["list"]).ok().stdout.has("never");
    world.run("demo", "cd; head -c 3M /dev/urandom > a; ln a b; mkdir shut; cp a shut; chmod 0 shut; truncate -s 1G holes").ok();
    world.appbox(&["snapshot", "demo"]).ok();
    let row = world.appbox(&["list"]).ok().stdout;
    assert_eq!(
        row.lacks("never").matches("6.0 MiB").count() + row.matches("6 MiB").count(),
        2,
        "{row}"
    );
    let usage = &world.json(&["list"])[0]["usage"];
    assert_eq!(usage["home_bytes"].as_u64().unwrap() >> 20, 6);
    usage["last_used"].as_str().unwrap().has(world.host("date -u +%Y").trim());
}

#[test]
fn earlier_projects_neither_show_in_the_home_nor_take_writes() {
    let world = World::new();
    world.install("demo", "");
    world.write("~/.toolrc", "mine");
    world.host("mkdir -p ~/src/a ~/src/kept ~/far/down/b; ln -s src/a ~/alias");
    let from = |dir: &str, script: &str| {
        let mut command = world.appbox(&["run", "--read", "~/.toolrc", "demo", "-c", script]);
        command.current_dir(world.path(dir)).env("PWD", world.path(dir));
        command
    };
    let mut running = Live::start(from("~/alias", "exec sh"));
    from("~/far/down/b", "true").ok();
    world.run("demo", "echo x > ~/src/a/f").fails(2, "Permission denied");
    assert_eq!(running.ask("echo x > f; cat ~/.toolrc"), "mine");
    running.ask("mkdir ~/src/own");
    running.0.finish();
    assert_eq!(
        world.run("demo", "cd; find . | sort; ! echo x > src/a/f").ok().stdout,
        ".\n./src\n./src/own\n./src/shop\n"
    );

    // As the first release left them, or an old snapshot brings them back.
    world.host("cd ~/.var/app/demo; mkdir -p src/a far/down/b; touch far/down/b/own; $APPBOX snapshot demo; $APPBOX restore -y demo");
    assert_eq!(
        world.run("demo", "ls ~/src ~/far/down/b | grep -v :").ok().stdout,
        "own\n\nown\nshop\n"
    );
}

#[test]
fn a_box_of_the_first_release_keeps_its_mount_points() {
    let world = World::new();
    world.install("demo", "");
    let mut running = Live::start(world.run("demo", "exec sh"));
    // Such a box holds no list of them, and doesn't say that it does. A later launch has left one.
    world.host(
        r#"cd ~/.local/share/appbox/homes/.demo.mount-points; for list in *; do cp $list ../copy; mv ../copy $list; done
        cd $XDG_RUNTIME_DIR/appbox/boxes; for box in *[0-9]; do text=$(sed 's/,"lists_mount_points":true//' $box); echo "$text" > $box; done
        mkdir ~/src/other; cd ~/src/other; $APPBOX run demo -c true"#,
    );
    assert!(world.exists("~/.var/app/demo/src/shop"));
    assert_eq!(running.ask("echo alive"), "alive\n");
}
