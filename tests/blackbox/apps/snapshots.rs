//! Snapshots, and restoring them.

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

pub fn fill_awkwardly(world: &World, app: &str) {
    world.write("~/precious/file", "PRECIOUS");
    let outside = format!("OUTSIDE={}", world.text("~/precious"));
    world.appbox(&["run", "--no-project", "--env", &outside, app, "-c", AWKWARD_HOME]).ok();
}

pub fn listing(world: &World, dir: &str) -> String {
    world.staged(&format!("cd {dir}; {LIST_HOME}")).ok().stdout.has("has its holes").clone()
}

fn names(world: &World) -> Vec<String> {
    let all = world.json(&["snapshot", "demo", "--list"]);
    all.as_array()
        .unwrap()
        .iter()
        .map(|snapshot| snapshot["name"].as_str().unwrap().into())
        .collect()
}

#[test]
fn copies_keep_modes_times_symlinks_hard_links_and_holes_on_any_filesystem() {
    for is_elsewhere in [false, true] {
        let world = World::new();
        let _other = is_elsewhere.then(|| world.keep_snapshots_on_another_filesystem());
        world.install("demo", "");
        fill_awkwardly(&world, "demo");
        let original = listing(&world, "~/.var/app/demo");
        original.has("./shut/same f 640 981173106.7890000000 2");
        std::os::unix::net::UnixListener::bind(world.path("~/.var/app/demo/socket")).unwrap();

        world.appbox(&["snapshot", "demo", "first"]).ok();
        assert_eq!(listing(&world, "~/.local/share/appbox/snapshots/demo/first/home"), original);
        world.host("rm ~/.var/app/demo/socket");
        for restore in [&["restore", "demo", "-y"][..], &["restore", "demo", "first", "-y"]] {
            world.appbox(&["reset", "demo", "-y"]).ok();
            assert_eq!(world.host("ls -A ~/.var/app ~/.var/app/demo | wc -l"), "4\n");
            world.appbox(restore).ok();
            assert_eq!(listing(&world, "~/.var/app/demo"), original);
        }
        assert_eq!(world.host("ls -A ~/precious; stat -c %a ~/.var/app/demo"), "file\n700\n");
    }
}

#[test]
fn a_home_of_any_depth_is_copied_with_few_descriptors() {
    let world = World::new();
    world.install("demo", "");
    let dig = "cd; mkdir deep; echo bottom > deep/file; ln deep/file top; ten=$(printf 'd/%.0s' $(seq 500)); for i in 1 2 3 4 5 6; do mkdir -p new/$ten; mv deep new/$ten; mv new deep; done";
    world.run("demo", dig).ok();
    let script = "ulimit -n 64; $APPBOX snapshot demo deep; $APPBOX reset demo -y --purge; $APPBOX restore demo -y; $APPBOX export demo ~/x; $APPBOX import ~/x -y";
    world.command("sh").args(["-ec", script]).ok_in_time();
    assert_eq!(world.host("find ~/.var/app/demo/deep -type f -printf '%d %n %s'"), "3007 2 7");
}

#[test]
fn restore_saves_what_it_replaces_and_only_automatic_snapshots_expire() {
    let world = World::new();
    world.install("demo", "");
    world.appbox(&["restore", "demo", "-y"]).fails(1, "no snapshots");
    let write = |text: &str| world.run("demo", &format!("echo {text} > ~/file")).ok();
    let restored = |name: &[&str]| {
        world.appbox(&[&["restore", "demo", "-y"], name].concat()).ok();
        world.read("~/.var/app/demo/file")
    };
    write("named");
    world.appbox(&["snapshot", "demo", "v1.0"]).ok();
    write("unnamed");
    let unnamed = world.json(&["snapshot", "demo"])["name"].as_str().unwrap().to_owned();
    write("latest");
    world.appbox(&["restore", "demo"]).fails(1, "no terminal");
    assert_eq!([restored(&["v1.0"]), restored(&[])], ["named\n", "latest\n"]);
    for generation in ["a", "b", "c"] {
        write(generation);
        world.appbox(&["reset", "demo", "-y"]).ok();
    }
    let all = names(&world);
    assert_eq!((&all[..2], all.len()), (&["v1.0".into(), unnamed][..], 5));
    write("newer still");
    world.appbox(&["restore", "demo"]).fails(1, &format!("{}, then expires", all[2]));
    assert_eq!(restored(&[&all[2]]), "a\n");
    world.appbox(&["snapshot", "demo", "--list"]).ok().stdout.has("before restore").has("v1.0");

    world.appbox(&["snapshot", "demo", "v1.0"]).fails(1, "already has");
    world.appbox(&["snapshot", "demo", "auto-mine"]).fails(1, "automatic");
    world.appbox(&["snapshot", "demo", "../x"]).fails(2, "not a snapshot name");
    world.appbox(&["restore", "demo", "v1", "-y"]).fails(1, "did you mean `v1.0`?");
    world.appbox(&["snapshot", "demo", "v1.0", "--delete"]).ok();
    assert_eq!(world.host("grep -rlx named ~/.local || true"), "");
}

#[test]
fn a_large_snapshot_that_expires_goes_without_being_waited_for() {
    let world = World::new();
    world.install("demo", "");
    world.run("demo", "cd; mkdir large; cd large; seq 3000 | xargs touch").ok();
    world.host("for i in 1 2 3 4; do demo -c 'touch ~/x'; $APPBOX reset demo -y; done");
    assert_eq!(names(&world).len(), 3);
    let dir = world.path("~/.local/share/appbox/snapshots/demo");
    eventually("it has gone", || std::fs::read_dir(&dir).unwrap().count() == 3);
}

#[test]
fn a_running_app_is_snapshotted_but_not_restored_and_its_swaps_lead_nowhere() {
    let world = World::new();
    world.install("demo", "");
    world.write("~/precious/file", "PRECIOUS");
    let mut live = Live::start(world.run("demo", "exec sh"));
    let outside = world.text("~/precious");
    live.ask(&format!("cd; mkdir dir; seq 200 > dir/file; ln -s {outside} link; (while :; do mv -T dir x; mv -T link dir; mv -T dir link; mv -T x dir; done) &"));
    for _ in 0..20 {
        world.appbox(&["snapshot", "demo"]).ok().stderr.has("demo is running");
    }
    world.appbox(&["restore", "demo", "-y"]).fails(1, "demo is running");
    assert_eq!(world.host("grep -rl PRECIOUS ~/.local || true"), "");
}

#[test]
#[ignore = "needs APPBOX_TEST_REFLINKS to name a directory on btrfs or XFS"]
fn a_snapshot_takes_no_space_where_there_are_reflinks() {
    let world = World::under(std::env::var("APPBOX_TEST_REFLINKS").unwrap().as_ref());
    world.install("demo", "");
    world.run("demo", "head -c 100M /dev/urandom > ~/large").ok();
    let free = || {
        world.host("sync -f .; df -m --output=avail . | tail -n 1").trim().parse::<i64>().unwrap()
    };
    let before = free();
    world.host("$APPBOX snapshot demo a; $APPBOX restore demo a -y; cmp ~/.var/app/demo/large ~/.local/share/appbox/snapshots/demo/a/home/large");
    assert!(before - free() < 20);
}

#[test]
fn each_of_many_snapshots_at_once_exists() {
    let world = World::new();
    world.install("demo", "");
    let script = "for i in $(seq 30); do $APPBOX snapshot demo --json 2>/dev/null & $APPBOX list >/dev/null & done; wait";
    let reported: String = (0..4).map(|_| world.host(script)).collect();
    let existing = world.json(&["snapshot", "demo", "--list"]);
    assert_eq!((reported.lines().count(), existing.as_array().unwrap().len()), (120, 120));
}

#[test]
#[ignore = "needs strace"]
fn a_snapshot_that_stalls_before_it_has_its_lock_takes_no_other_with_it() {
    let world = World::new();
    world.install("demo", "");
    world.host("demo -c 'touch ~/file'; $APPBOX snapshot demo first");
    let dir = world.path("~/.local/share/appbox/snapshots/demo/raced");
    let mut stalled = world.command(program("strace"));
    // Nothing reads its output until the end, so signals are not listed there.
    stalled.args(["-qq", "-e", "signal=none"]);
    stalled.args(["-e", "inject=?mkdir,mkdirat:signal=STOP:when=1", "-P"]).arg(&dir);
    let mut stalled = stalled.arg(binary()).args(["snapshot", "demo", "raced"]).start();
    eventually("it has made its directory", || dir.exists());

    world.appbox(&["snapshot", "demo", "raced"]).ok();
    // A signal that arrives before it has stopped is lost, so this one is repeated.
    eventually("it has gone on to its end", || {
        for pid in descendants(stalled.pid()).into_iter().filter_map(Pid::from_raw) {
            let _ = kill_process(pid, Signal::CONT);
        }
        !is_alive(stalled.pid())
    });
    let outcome = stalled.finish();
    assert_eq!(names(&world).iter().filter(|name| *name == "raced").count(), 1);
    outcome.stderr.has("already has a snapshot");
}
