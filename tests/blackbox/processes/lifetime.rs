//! Streams, signals, statuses, and leaving nothing behind.

use std::io::Write;
use std::process::Stdio;

use rustix::process::Signal;

use crate::support::*;

#[test]
fn pipes_stay_pipes_binary_clean_and_separate() {
    let world = World::new();
    world.write(
        "data",
        (0..1 << 20).map(|n: u32| (n.wrapping_mul(2_654_435_761) >> 13) as u8).collect::<Vec<u8>>(),
    );
    world.host("cat data | $APPBOX exec sh -c 'test -p /dev/stdin && test -p /dev/stdout && cat && echo apart >&2' 2> errors | cmp - data");
    assert_eq!(world.read("errors"), "apart\n");
}

#[test]
fn a_closed_pipe_ends_the_app_by_sigpipe() {
    let world = World::new();
    assert_eq!(
        world.host("{ $APPBOX exec yes || echo $? > status; } | head -1; cat status"),
        "y\n141\n"
    );
}

#[test]
fn a_server_on_stdio_answers_each_line_and_its_end_of_output_is_seen() {
    let world = World::new();
    let mut server = world
        .boxed(&[], "read a; echo got $a; read b; echo got $b; exec >&-; read c; exit $c")
        .stdin(Stdio::piped())
        .start();
    let mut input = server.child.stdin.take().unwrap();
    for word in ["one", "two"] {
        writeln!(input, "{word}").unwrap();
        server.expect(&format!("got {word}\n"));
    }
    server.expect_end_of_output();
    writeln!(input, "7").unwrap();
    assert_eq!(server.finish().status, 7);
}

#[test]
fn the_exit_status_is_the_apps() {
    let world = World::new();
    world.write("not-executable", "");
    world.write_program("no-first-line", "exit 5");
    world.boxed(&[], "exit 42").exits(42);
    world.boxed(&[], "kill -KILL $$").exits(137);
    world.boxed(&[], "kill -TERM 1; kill -KILL 1; exit 3").exits(3);
    world.appbox(&["exec", "./no-first-line"]).exits(5);
    world.appbox(&["exec", "./not-executable"]).fails(126, "Permission denied");
    world.appbox(&["exec", "no-such-program"]).fails(127, "no-such-program: command not found");
    world.command("sh").args(["-c", "trap '' CHLD; exec $APPBOX exec sh -c 'exit 9'"]).exits(9);
}

#[test]
fn signals_reach_the_app() {
    let world = World::new();
    for signal in [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT, Signal::USR1] {
        let number = signal.as_raw();
        for (script, status) in [
            (format!("trap 'exit 9' {number}; echo ready; sleep 600 & wait"), 9),
            ("ulimit -c 0; echo ready; exec sleep 600".into(), 128 + number),
        ] {
            let launch = world.boxed(&[], &script);
            let mut running = world
                .command(world.probe())
                .arg("plainly")
                .arg(binary())
                .args(launch.get_args())
                .start();
            running.expect("ready");
            running.signal(signal);
            assert_eq!(running.finish().status, status);
        }
    }
    world.inside(&[], "exec grep SigBlk /proc/self/status").has("\t0000000000000000");
}

#[test]
fn orphans_are_reaped() {
    let world = World::new();
    let mut live = world.live(&[]);
    let orphan = live.ask("sh -c 'sleep 600 & echo $!'");
    live.ask(&format!("grep PPid /proc/{0}/status; kill {0}", orphan.trim())).has("PPid:\t1\n");
    eventually("the orphan is gone", || {
        live.ask(&format!("test -e /proc/{} || echo gone", orphan.trim())) == "gone\n"
    });
}

const STARTS_DAEMONS: &str = "trap '' TERM HUP; setsid sleep 600 & (sleep 600 &)";

#[test]
fn nothing_outlives_the_app_or_a_killed_supervisor() {
    let world = World::new();
    for kills in [false, true] {
        let mut live = world.live(&[]);
        live.ask(STARTS_DAEMONS);
        let inside = descendants(live.0.pid());
        assert!(inside.len() >= 4);
        if kills {
            live.0.signal(Signal::KILL);
            eventually("the box is empty", || !inside.iter().any(|&pid| is_alive(pid)));
        }
        live.0.finish();
        assert!(!inside.into_iter().any(is_alive));
    }
}

/// Whatever is in the box holds the output pipe, so the pipe's end shows that all of it has gone.
#[test]
fn nothing_survives_a_kill_at_any_moment_of_start_up() {
    let world = World::new();
    let began = std::time::Instant::now();
    world.inside(&[], "true");
    let whole_launch = began.elapsed();
    for step in 0..100 {
        let mut running = world.boxed(&[], &format!("{STARTS_DAEMONS}; sleep 600")).start();
        // Not a wait for anything: this is what picks the moment.
        std::thread::sleep(whole_launch * step / 100);
        running.signal(Signal::KILL);
        assert_eq!(running.finish().status, -9);
    }
    assert_eq!(world.inside(&[], "echo unharmed"), "unharmed\n");
}

#[test]
fn every_way_that_tests_start_a_box_uses_the_runtime_under_test() {
    let world = World::new();
    world.install("demo", "");
    let program = match runtime().as_deref() {
        Some("gvisor") => Some("runsc".into()),
        other => other.map(String::from),
    };
    let script = |line: &str| {
        let mut shell = world.command("sh");
        shell.args(["-c", line]);
        shell
    };
    for launch in [world.boxed(&[], "exec sh"), script("$APPBOX exec sh"), script("demo")] {
        let live = Live::start(launch);
        let arguments = |pid| std::fs::read_to_string(format!("/proc/{pid}/cmdline")).ok();
        let all: String = descendants(live.0.pid()).into_iter().filter_map(arguments).collect();
        for name in ["bwrap", "runc", "runsc"] {
            assert_eq!(all.contains(name), program.as_deref() == Some(name), "{name}: {all:?}");
        }
    }
}
