//! Limits on memory, processes and CPUs. `tests/guest/run.sh` runs these on any machine.

use std::path::PathBuf;
use std::process::Command;

use crate::support::*;

/// With the way to the systemd of the user who runs the tests.
fn limited(world: &World, flags: &[&str], script: &str) -> Command {
    let runtime = std::env::var("XDG_RUNTIME_DIR").expect("this test needs a login session");
    let mut command = world.boxed(flags, script);
    command.env("DBUS_SESSION_BUS_ADDRESS", format!("unix:path={runtime}/bus"));
    command
}

fn cgroup_of(pid: i32) -> PathBuf {
    let text = std::fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    format!("/sys/fs/cgroup{}", text.trim().strip_prefix("0::").unwrap()).into()
}

fn hog(megabytes: u32) -> String {
    format!("dd if=/dev/zero bs={megabytes}M count=1 2>/dev/null")
}

#[test]
#[ignore = "needs a user's systemd with cgroup v2, bubblewrap and runc"]
fn a_greedy_process_is_killed_and_the_app_goes_on() {
    let world = World::new();
    for runtime in ["native", "bwrap", "runc"] {
        let script =
            format!("{} of=/dev/null; echo $?; {} of=/dev/null; echo $?", hog(16), hog(200));
        let outcome = limited(&world, &["--memory", "64M", "--runtime", runtime], &script).ok();
        assert_eq!(outcome.stdout, "0\n137\n");
        outcome.stderr.has("ran out of memory, and the kernel killed a process").has("64 MiB");
    }
    let script = format!("exec {} of=/dev/null", hog(200));
    limited(&world, &["--memory", "64M"], &script).fails(137, "ran out of memory");
}

#[test]
#[ignore = "needs a user's systemd with cgroup v2"]
fn the_app_is_spared_though_it_is_the_largest() {
    let world = World::new();
    // It holds its memory for as long as nobody reads its output.
    let mut app =
        limited(&world, &["--memory", "128M"], &format!("echo ready; exec {}", hog(48))).start();
    app.expect("ready\n\0");
    let mut build = Live::start(world.appbox(&["enter", "exec", "sh"]));
    let own = std::fs::read_to_string("/proc/self/oom_score_adj").unwrap();
    eventually("the build counts as larger", || build.ask("cat /proc/self/oom_score_adj") != own);
    build.ask(&format!("for i in 1 2 3 4 5 6; do {} | sleep 600 & done", hog(20)));

    let events = cgroup_of(init_of(app.pid())).join("memory.events");
    eventually("a process is killed", || {
        !std::fs::read_to_string(&events).unwrap().contains("oom_kill 0")
    });
    let outcome = app.finish();
    assert_eq!((outcome.status, outcome.stdout.len() + 1), (0, 48 << 20));
    outcome.stderr.has("ran out of memory");
}

#[test]
#[ignore = "needs a user's systemd with cgroup v2"]
fn no_more_processes_start_than_the_limit_allows() {
    let world = World::new();
    let script = "for i in $(seq 19); do sleep 600 & echo $i; done";
    assert_eq!(limited(&world, &["--processes", "20"], script).ok().stderr, "");
    let outcome = limited(&world, &["--processes", "10"], script).run();
    assert_eq!(outcome.stdout.lines().last(), Some("9"));
    outcome.stderr.has("could start no more processes").has("limit is 10");
}

#[test]
#[ignore = "needs a user's systemd with cgroup v2"]
fn only_the_box_is_held_to_its_cpus_and_it_cannot_lift_that() {
    let world = World::new();
    let mut app = Live::start(limited(&world, &["--cpus", "0.5", "--nested"], "exec sh"));
    let (supervisor, daemon) = (app.0.pid(), world.daemon_pid().unwrap());
    let scope = cgroup_of(init_of(supervisor));
    for outside in [supervisor, daemon].into_iter().chain(descendants(daemon)) {
        assert_eq!(cgroup_of(outside), cgroup_of(std::process::id() as i32));
    }

    let lift = "unshare -UrCm sh -c 'mount -t cgroup2 none /tmp; cat /tmp/cpu.max; echo max > /tmp/cpu.max || echo refused'";
    app.ask(lift).has("50000 100000").has("refused");
    let read = |file: &str| std::fs::read_to_string(scope.join(file)).unwrap();
    assert_eq!(read("cpu.max"), "50000 100000\n");
    app.ask("while :; do :; done &");
    let throttled =
        || read("cpu.stat").lines().find(|it| it.starts_with("nr_throttled")).unwrap().to_owned();
    let before = throttled();
    eventually("it is held back", || throttled() != before);

    app.0.signal(rustix::process::Signal::KILL);
    app.0.finish();
    eventually("the scope has gone", || !scope.exists());
}
