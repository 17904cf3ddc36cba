//! Limits, as far as they need no cgroup, and what `ps` says that a box consumes.

use serde_json::json;

use crate::support::*;

#[test]
fn when_its_time_is_up_a_box_is_asked_to_end_and_exits_with_124() {
    let world = World::new();
    world.boxed(&["--time", "1h"], "exit 7").exits(7).stderr.lacks("limit");
    let script = "trap 'echo saved; exit 0' TERM; sleep 600 & wait";
    let outcome = world.boxed(&["--time", "2s"], script).exits(124);
    assert_eq!(outcome.stdout, "saved\n");
    outcome.stderr.has("time limit of 2s");
}

#[test]
fn one_that_does_not_end_then_is_killed() {
    let world = World::new();
    let script = "trap '' TERM; setsid sleep 600 & echo ready; kill -STOP $$; sleep 600";
    let mut running = world.boxed(&["--time", "2s"], script).start();
    running.expect("ready");
    let processes = descendants(running.pid());
    assert_eq!(running.finish().status, 124);
    assert!(!processes.into_iter().any(is_alive));
}

#[test]
fn the_time_runs_while_appbox_is_suspended() {
    let world = World::new();
    let mut running = world.boxed(&["--time", "3s"], "echo ready; sleep 600").start();
    running.expect("ready");
    running.signal(rustix::process::Signal::STOP);
    assert_eq!(running.finish().status, 124);
}

#[test]
fn without_a_cgroup_a_limit_stops_the_launch_with_the_cure() {
    // A test's home has no systemd, whatever the machine has.
    let world = World::new();
    for (flag, value) in [("--memory", "1G"), ("--processes", "99"), ("--cpus", "1.5")] {
        world.boxed(&[flag, value], "touch ran").fails(125, &format!("{flag} none"));
    }
    world.install("demo", "[limits]\ncpus = 2");
    world
        .run("demo", "touch ran")
        .fails(125, "manifest.toml")
        .has("appbox override demo --cpus none");
    assert!(!world.exists("ran"));
    world.appbox(&["run", "--cpus", "none", "demo", "-c", "touch ran"]).ok();
    assert!(world.exists("ran"));
}

#[test]
fn they_are_saved_shown_lifted_and_checked() {
    let world = World::new();
    let limits = || world.json(&["info", "demo"])["policy"]["limits"].clone();
    let said = world
        .install("demo", "[limits]\nmemory = \"4G\"\nprocesses = 2048\ncpus = 1.5\ntime = \"90m\"")
        .stderr;
    said.has("at most 4 GiB of memory, 2048 processes and threads, 1.5 CPUs")
        .has("1h 30m for a run");
    assert_eq!(
        limits(),
        json!({ "memory": 4u64 << 30, "processes": 2048, "cpus": 1.5, "time": 5400.0 })
    );

    world.write("~/demo.toml", "name = \"demo\"\ncommand = [\"sh\"]\n[limits]\nmemory = \"8G\"\nprocesses = 9\ntime = \"1h30m\"");
    let said = world.appbox(&["update", "demo"]).exits(1).stderr;
    said.has("more than 4 GiB")
        .has("more than 1.5 CPUs")
        .lacks("more than 2048")
        .lacks("more than 1h");

    world
        .appbox(&[
            "override",
            "demo",
            "--memory",
            "none",
            "--cpus",
            "0.5",
            "--time",
            "1d 30m",
            "--processes",
            "7",
        ])
        .ok();
    assert_eq!(limits(), json!({ "memory": null, "processes": 7, "cpus": 0.5, "time": 88_200.0 }));
    world.appbox(&["explain", "demo"]).run().stdout.lacks("4 GiB of memory");

    for flag in [
        "--memory=4",
        "--memory=0G",
        "--processes=0",
        "--processes=1.5",
        "--cpus=0",
        "--cpus=nan",
        "--time=30",
        "--time=-1h",
        "--time=0s",
        "--time=9999d",
    ] {
        world.appbox(&["override", "demo", flag]).fails(2, "\"none\" lifts the limit");
    }
}

#[test]
fn ps_shows_memory_cpu_and_the_apps_own_ports() {
    let world = World::new();
    world.probe();
    let mut app = world.live(&[]);
    let usage = |key: &str| world.json(&["ps"])[0][key].clone();
    assert_eq!(usage("ports"), json!([]));
    let idle = usage("memory").as_u64().unwrap();

    app.ask("./probe serve 4321 >/dev/null & dd if=/dev/zero bs=64M count=1 | sleep 600 & while :; do :; done &");
    eventually("it listens", || usage("ports") == json!([4321]));
    eventually("it has the memory", || usage("memory").as_u64() > Some(idle + (48 << 20)));
    eventually("it is busy", || {
        usage("cpu_percent").as_f64() > Some(10.0) && usage("cpu_seconds").as_f64() > Some(0.1)
    });
    world.appbox(&["ps"]).ok().stdout.has("MEMORY").has("MiB").has("%  ").has(" 4321 ");
}
