//! Namespaces, privileges, system calls, and what a box inherits from the launching shell.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use crate::support::*;

#[test]
fn every_namespace_is_new_and_there_are_no_privileges() {
    let world = World::new();
    let script = "cd /proc/self/ns; readlink user mnt pid net ipc uts cgroup";
    let (outside, inside) = (world.host(script), world.inside(&[], script));
    assert_eq!(inside.lines().filter(|namespace| !outside.contains(namespace)).count(), 7);
    assert_eq!(world.inside(&[], "id -u; id -g"), world.host("id -u; id -g"));
    for process in ["self", "1"] {
        let status = world.inside(&[], &format!("cat /proc/{process}/status"));
        status.has("NoNewPrivs:\t1").has("Seccomp:\t2");
        assert_eq!(
            status
                .lines()
                .filter(|line| line.starts_with("Cap") && line.ends_with("\t0000000000000000"))
                .count(),
            5
        );
    }
}

#[test]
fn each_tmpfs_has_a_size_limit() {
    let world = World::new();
    let mounts = world.inside(&[], "grep ' rw,.* - tmpfs ' /proc/self/mountinfo");
    assert!(
        mounts.lines().count() >= 4
            && mounts.lines().all(|mount| mount.contains("size=") && mount.contains("nr_inodes=")),
        "{mounts}"
    );

    world.install("demo", "[home]\nmode = \"tmpfs\"\n[sandbox]\ntmpfs_size = \"2M\"");
    for dir in ["/tmp", "/var/tmp", "/dev/shm", "/run", "~"] {
        let fill = |megabytes| {
            world.run("demo", &format!("head -c {megabytes}000000 /dev/zero > {dir}/big")).run()
        };
        assert_eq!(fill(1).status, 0);
        fill(3).stderr.has("No space left");
    }
}

#[test]
fn no_variable_of_the_shell_shows_in_any_process() {
    let world = World::new();
    let script = "cat /proc/[0-9]*/environ /proc/1/task/1/environ /proc/1/cmdline 2>/dev/null; ls /proc/1/root/ 2>/dev/null | wc -l";
    let mut launch =
        world.boxed(&["--env", "PASSED", "--env", "DROPPED=by-flag", "--env", "!DROPPED"], script);
    let seen = launch
        .env("PASSED", "welcome")
        .env("TOKEN", "leaked")
        .env("LC_TOKEN", "leaked")
        .env("LANG", "C.UTF-8")
        .ok()
        .stdout;
    seen.has("PASSED=welcome")
        .has("LANG=C.UTF-8")
        .has("TERM=xterm")
        .has("box-init")
        .lacks("leaked")
        .lacks("by-flag");
    assert!(seen.ends_with("\x000\n"), "init is open to inspection");
}

#[test]
fn init_holds_no_variable_of_the_shell_even_in_its_heap() {
    let world = World::new();
    // On the host's network, init is started only after the variables have been read.
    for network in ["proxy", "host"] {
        // The owner of a user namespace may read the memory of any program that was started in it.
        let mut launch = world.staged(&format!(
            "exec $APPBOX exec --runtime native --network {network} --env PASSED sh"
        ));
        launch.env("PASSED", "this-one-is-welcome").env("TOKEN", "this-one-must-stay-outside");
        let mut live = Live::start(launch);
        assert_eq!(live.ask("echo $PASSED"), "this-one-is-welcome\n");

        let supervisor = live.0.pid();
        let init = writable_memory(init_of(supervisor));
        assert!(init.contains("this-one-is-welcome"));
        assert!(!init.contains("must-stay-outside"), "with the network `{network}`");
        assert!(writable_memory(supervisor).contains("must-stay-outside"));
    }
}

/// A shell in a box whose launcher has a file and a directory of the real home open.
fn launched_with_open_files(world: &World) -> Live {
    world.write("~/outside", "x");
    let mut launch = world.command("sh");
    launch.args(["-c", "exec $APPBOX exec sh 7< ~/outside 8< ~"]);
    Live::start(launch)
}

#[test]
fn only_the_standard_streams_are_inherited() {
    let world = World::new();
    assert_eq!(launched_with_open_files(&world).ask("ls /proc/$$/fd"), "0\n1\n2\n");
    world
        .command("sh")
        .args(["-c", "$APPBOX exec true < ~"])
        .fails(125, "a standard stream is a directory");
}

#[test]
fn init_holds_no_descriptor_of_the_shell() {
    let world = World::new();
    let mut live = launched_with_open_files(&world);
    assert_eq!(live.ask("echo started"), "started\n");

    // Only root may look into init. For others the kernel's count of its descriptors has to do.
    let directory = format!("/proc/{}/fd", init_of(live.0.pid()));
    let held = std::fs::read_dir(&directory).into_iter().flatten().flatten();
    assert!(
        held.filter_map(|fd| fd.path().read_link().ok())
            .all(|target| !target.starts_with(&world.home))
    );
    // It closes its own last ones while the app starts.
    eventually("init holds its streams, its signals and its two sockets alone", || {
        std::fs::metadata(&directory).unwrap().len() <= 6
    });
}

#[test]
fn host_processes_and_sockets_are_out_of_reach() {
    assert_the_host_is_out_of_reach(&[]);
}

#[test]
fn with_nested_the_host_is_out_of_reach_too() {
    assert_the_host_is_out_of_reach(&["--nested"]);
}

fn assert_the_host_is_out_of_reach(flags: &[&str]) {
    let world = World::new();
    let (name, path) =
        (format!("appbox-test{}", world.root.display()), world.root.join("run/host.sock"));
    let listeners = [
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()),
        UnixListener::bind(&path),
    ];
    for listener in listeners.map(Result::unwrap) {
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|mut client| {
                drop(client.send(Server::response("200 OK", "text/plain", "reached\n")).head())
            })
        });
    }
    let server = Server::saying(None, "reached\n");
    let attempts = format!(
        "c='curl -s --noproxy *'; set -f; $c --abstract-unix-socket {name} http://x/; $c --unix-socket {} http://x/; $c http://127.0.0.1:{}/
         kill -0 {} 2>/dev/null && echo reached; true",
        path.display(),
        server.port,
        std::process::id()
    );
    assert_eq!(world.host(&attempts), "reached\n".repeat(4));
    let reached = |mode| world.inside(&[&["--network", mode], flags].concat(), &attempts);
    assert_eq!(reached("proxy") + &reached("none"), "");

    let keeps_abstract_sockets_out =
        world.json(&["explain", "exec"])["landlock"].as_u64() >= Some(6);
    let on_hosts_network = "reached\n".repeat(if keeps_abstract_sockets_out { 1 } else { 2 });
    assert_eq!(reached("host"), on_hosts_network);
}

/// The error that a system call gives, or 0.
fn errno_of(world: &World, flags: Option<&[&str]>, call: &str) -> i32 {
    world.probe();
    let script = format!("./probe {call}");
    flags
        .map_or_else(|| world.host(&script), |flags| world.inside(flags, &script))
        .trim()
        .parse()
        .unwrap()
}

#[test]
fn dangerous_system_calls_are_refused() {
    assert_dangerous_calls_are_refused(&[]);
}

#[test]
fn with_nested_dangerous_system_calls_are_refused_too() {
    assert_dangerous_calls_are_refused(&["--nested"]);
}

/// Standard input is /dev/null, so an ioctl that the filter let by would fail with ENOTTY.
fn assert_dangerous_calls_are_refused(flags: &[&str]) {
    use libc::*;
    let world = World::new();
    let high_bits = 1u64 << 32;
    for (call, refusal) in [
        (format!("{SYS_ioctl} 0 {TIOCSTI} buffer"), EPERM),
        (format!("{SYS_ioctl} 0 {} buffer", high_bits + 0x5412), EPERM),
        (format!("{SYS_ioctl} 0 {TIOCLINUX} buffer"), EPERM),
        (format!("{SYS_ioctl} 0 {} buffer", high_bits + 0x541c), EPERM),
        (format!("{SYS_socket} {AF_VSOCK} 999"), EAFNOSUPPORT),
        (format!("{SYS_socket} {} 999", high_bits + AF_VSOCK as u64), EAFNOSUPPORT),
        (format!("{SYS_keyctl} 9999"), EPERM),
        (format!("{SYS_add_key} 0"), EPERM),
        (format!("{SYS_request_key} 0"), EPERM),
        (format!("{SYS_bpf} 9999 buffer 8"), EPERM),
        (format!("{SYS_io_uring_setup} 0 buffer"), ENOSYS),
    ] {
        let call = format!("syscall {call}");
        assert_eq!(errno_of(&world, Some(flags), &call), refusal, "{call}");
    }
    assert_eq!(
        errno_of(&world, Some(&[]), &format!("syscall {SYS_ioctl} 0 {TCGETS} buffer")),
        ENOTTY
    );
    assert_eq!(errno_of(&world, Some(&[]), &format!("syscall {SYS_socket} {AF_INET} 999")), EINVAL);
}

#[test]
fn user_namespaces_need_nested() {
    use libc::*;
    let world = World::new();
    for (call, refused, nested) in [
        (format!("{SYS_unshare} {CLONE_NEWUSER}"), EPERM, 0),
        (format!("{SYS_clone} {}", CLONE_NEWUSER | SIGCHLD), EPERM, 0),
        (format!("{SYS_clone3} buffer 0"), ENOSYS, EINVAL),
    ] {
        let call = format!("syscall {call}");
        assert_eq!(
            [errno_of(&world, Some(&[]), &call), errno_of(&world, Some(&["--nested"]), &call)],
            [refused, nested],
            "{call}"
        );
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs a kernel that runs 32-bit programs"]
fn calls_through_the_32_bit_abi_are_filtered_and_not_fatal() {
    use libc::*;
    let world = World::new();
    assert_eq!(errno_of(&world, Some(&[]), "syscall32 20"), 0, "getpid");
    assert_eq!(
        errno_of(&world, Some(&[]), &format!("syscall32 359 {AF_INET} {SOCK_STREAM}")),
        0,
        "socket"
    );
    for (call, refusal) in [
        (format!("54 0 {TIOCSTI} buffer"), EPERM),
        (format!("54 0 {TIOCLINUX} buffer"), EPERM),
        (format!("359 {AF_VSOCK} 999"), EAFNOSUPPORT),
        ("102 1 buffer".into(), ENOSYS),
        ("288 9999".into(), EPERM),
        (format!("310 {CLONE_NEWUSER}"), EPERM),
        (format!("120 {}", CLONE_NEWUSER | SIGCHLD), EPERM),
    ] {
        let call = format!("syscall32 {call}");
        assert_ne!(errno_of(&world, None, &call), refusal, "{call}");
        assert_eq!(errno_of(&world, Some(&[]), &call), refusal, "{call}");
    }
    assert_eq!(
        errno_of(&world, Some(&[]), &format!("syscall {} 0 {TIOCSTI} buffer", 0x4000_0000 + 514)),
        ENOSYS,
        "x32"
    );
}

#[test]
#[ignore = "needs bubblewrap"]
fn with_nested_bubblewrap_runs_and_the_masks_still_hold() {
    let world = World::with_git();
    world.write(".env", "secret");
    let bwrap = format!("{} --unshare-all --dev-bind / / --dev /dev", program("bwrap").display());
    assert_ne!(world.boxed(&[], &format!("{bwrap} true")).run().status, 0);
    world.inside(&["--nested"], &format!("{bwrap} true"));

    let attempts = "umount .env; umount -l .git; umount -l $PWD; mount -o remount,rw,bind .git; mkdir -p /tmp/x; mount --bind . /tmp/x
                    cat .env /tmp/x/.env README; touch .git/new /tmp/x/.git/new; mount -t tmpfs t /tmp/x && echo mounts";
    world.write("attempts.sh", attempts);
    let outcome =
        world.boxed(&["--nested"], "unshare --user --map-root-user --mount sh attempts.sh").ok();
    assert_eq!(outcome.stdout, "hello\nmounts\n");
    assert!(!world.exists(".git/new"));
}

#[test]
fn landlock_keeps_a_stream_from_being_reopened_for_more() {
    let world = World::new();
    world.write("~/input", "original\n");
    world.host("$APPBOX exec sh -c 'cat /dev/stdin > /dev/stdout; echo changed > /proc/self/fd/0 || true' < ~/input > ~/output");
    assert_eq!(world.read("~/output"), "original\n");
    let has_landlock = world.json(&["explain", "exec"])["landlock"].is_number();
    assert_eq!(world.read("~/input"), if has_landlock { "original\n" } else { "changed\n" });
}

#[test]
fn text_from_an_app_or_a_manifest_cannot_steer_the_terminal() {
    let world = World::new();
    let mut said = world
        .install(
            "demo",
            "summary = \"\\u001b]0;x\\u0007\\u009b\\u202e\\r\"\n[project]\nhide = [\"a\\u001bb\"]",
        )
        .stderr;
    world.write("bad.toml", "\"k\x1b[2J\" = 1");
    said += &world.run("demo", "mkdir -p \"$(printf 'a\\033[2J\\nb\\377')/.git\"").ok().stderr;
    for args in [
        &["list"][..],
        &["list", "--json"],
        &["info", "demo"],
        &["explain", "demo"],
        &["explain", "demo", "--json"],
        &["check", "bad.toml"],
    ] {
        let outcome = world.appbox(args).run();
        said += &(outcome.stdout + &outcome.stderr);
    }
    said.has("a\\u{1b}[2J\\nb\\xff/.git").has("\\u{1b}]0;x");
    assert!(!said.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}'), "{said:?}");
}
