//! What a box cannot see or do.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use crate::support::*;

#[test]
fn the_real_home_other_projects_and_appboxs_files_are_absent() {
    let world = World::new();
    world.install("demo", "");
    world.install("other", "");
    world.appbox(&["allow", "demo", "a.test"]).ok();
    for file in ["~/.ssh/id_ed25519", "~/src/sibling/file", "~/.var/app/other/file", "file"] {
        world.write(file, file);
    }
    let listing = world
        .run("demo", &format!("cd {}; find . ! -type d; ls home", world.root.display()))
        .ok()
        .stdout;
    assert_eq!(listing, "./home/src/shop/file\nsrc\n");
}

#[test]
fn appboxs_files_stay_hidden_within_a_granted_directory() {
    let world = World::new();
    world.install("demo", "");
    world.write("~/.var/app/demo/file", "x");
    world.write("~/.config/editor/settings", "x");
    world.write("~/.local/share/fonts/font", "x");
    let run = world.root.join("run");
    let mut live = world.live(&[
        "--read",
        "~/.config",
        "--read",
        "~/.local",
        "--read",
        "~/.var",
        "--read",
        run.to_str().unwrap(),
    ]);
    world.appbox(&["allow", "demo", "a.test"]).ok();
    let listing = live.ask(&format!("cd; find . {} -type f -o -type s | sort", run.display()));
    assert_eq!(
        listing,
        "./.config/editor/settings\n./.local/share/applications/appbox-demo.desktop\n./.local/share/fonts/font\n"
    );
}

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
fn the_system_and_the_kernels_settings_are_read_only() {
    let world = World::new();
    let places = "/ /usr /usr/bin /etc /etc/passwd /dev /.appbox /sys/devices/system/cpu /proc/sys/kernel/core_pattern /proc/sysrq-trigger";
    for flags in [&[][..], &["--nested"]] {
        let script = format!(
            "for place in {places} /tmp /run /dev/shm ~ .; do env test -w $place && echo $place; done; chmod 666 /dev/null || echo fixed"
        );
        assert_eq!(
            world.inside(flags, &script),
            format!("/tmp\n/run\n/dev/shm\n{}\n.\nfixed\n", world.text("~"))
        );
    }
    assert_eq!(
        world.inside(&[], "cat /etc/shadow 2>/dev/null; ls /dev | xargs"),
        "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero\n"
    );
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
fn only_the_standard_streams_are_inherited() {
    let world = World::new();
    world.write("~/outside", "x");
    let mut launch = world.command("sh");
    launch.args(["-c", "exec $APPBOX exec sh 7< ~/outside 8< ~"]);
    let mut live = Live::start(launch);
    assert_eq!(live.ask("ls /proc/$$/fd"), "0\n1\n2\n");

    // Only root may look into init. For others the kernel's count of its descriptors has to do.
    let init = descendants(live.0.pid())[0];
    let held = std::fs::read_dir(format!("/proc/{init}/fd")).into_iter().flatten().flatten();
    assert!(
        held.filter_map(|fd| fd.path().read_link().ok())
            .all(|target| !target.starts_with(&world.home))
    );
    assert!(std::fs::metadata(format!("/proc/{init}/fd")).unwrap().len() <= 5);

    world
        .command("sh")
        .args(["-c", "$APPBOX exec true < ~"])
        .fails(125, "a standard stream is a directory");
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

#[test]
fn links_planted_in_the_home_steer_no_mount_or_write() {
    let world = World::new();
    world.write("~/.ssh/id_ed25519", "secret");
    world.write("~/notes.txt", "notes\n");
    world.write("file", "project\n");
    world.install(
        "demo",
        "[filesystem]\nread = [\"~/notes.txt\"]\n[env]\nset = { STATE = \"{state}\" }",
    );
    for target in [world.text("~/.ssh"), "../../../.ssh".into(), "/tmp".into()] {
        world.appbox(&["reset", "demo", "-y"]).ok();
        world.host(&format!("cd ~/.var/app/demo; ln -s {target} src; ln -s {target} .appbox-state; ln -s {target}/id_ed25519 notes.txt"));
        let outcome = world.run("demo", "cat file ~/notes.txt; touch $STATE/x; cat ~/*/id_ed25519 2>/dev/null; ls /tmp | wc -l").ok();
        outcome.stdout.has("project\nnotes\n").lacks("secret");
        outcome.stderr.has("was in the way");
        assert_eq!(world.host("cd ~/.ssh; ls -A; cat *"), "id_ed25519\nsecret");
    }
}

#[test]
fn links_planted_in_a_project_steer_no_grant() {
    let world = World::new();
    world.write("~/.ssh/id_ed25519", "secret");
    world.write("docs/page", "page");
    world.host("mkdir ~/src/other; ln -s src/shop/docs ~/own-link");
    let from_elsewhere = |flags: &[&str], script: &str| {
        let mut launch = world.boxed(flags, script);
        launch.current_dir(world.path("~/src/other"));
        launch
    };
    assert_eq!(
        from_elsewhere(&["--read", "~/own-link"], "cat ~/own-link/page").ok().stdout,
        "page"
    );

    world.host("ln -s ~/.ssh cloned");
    world
        .boxed(&["--read", "cloned"], "true")
        .fails(125, "is a link, in a directory that a box has been able to write");
    world.inside(&[], "rm -r docs; ln -s ../../.ssh docs");
    for flags in
        [["--read", "~/src/shop/docs"], ["--write", "~/own-link"], ["--project", "~/src/shop/docs"]]
    {
        from_elsewhere(&flags, "true").fails(125, "is a link");
    }
}

#[test]
fn a_program_that_a_box_wrote_names_nothing_for_the_next_to_see() {
    let world = World::new();
    let tool = world.write_program("~/private/tool", "#!/bin/sh\necho secret");
    world.write("~/private/pyvenv.cfg", "");
    world.inside(
        &[],
        &format!("printf '#!{0}\\n' > script; chmod +x script; ln -s {0} link", tool.display()),
    );
    for planted in ["./script", "./link"] {
        world.appbox(&["exec", planted]).exits(127).stdout.lacks("secret");
    }
    assert_eq!(world.appbox(&["exec", tool.to_str().unwrap()]).ok().stdout, "secret\n");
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
fn with_nested_bubblewrap_runs_and_the_covers_still_hold() {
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
fn nothing_that_a_box_can_write_runs_on_the_host() {
    let world = World::with_git();
    world.install("demo", "");
    let trap = format!("#!/bin/sh\ntouch {}/sprung\n", world.root.display());
    for name in ["git", "sh", "appbox", "env", "mount", "hook"] {
        world.write_program(format!("bin/{name}"), &trap);
    }
    world.host("for key in fsmonitor pager sshCommand; do git config core.$key $PWD/bin/hook; done; git config core.hooksPath bin");
    for args in [&["exec", "/bin/true"][..], &["explain", "demo"], &["doctor"], &["daemon", "stop"]]
    {
        assert_ne!(world.appbox(args).env("PATH", world.path_with("bin:.")).run().status, 125);
    }
    // Nor does another app's program come from there.
    assert_eq!(
        world.run("demo", "echo real").env("PATH", world.path_with("bin")).ok().stdout,
        "real\n"
    );
    assert!(!world.root.join("sprung").exists());
}

#[test]
fn appboxs_own_program_is_read_only_in_a_project_that_holds_it() {
    let world = World::new();
    let appbox = world.write_program("target/debug/appbox", std::fs::read(binary()).unwrap());
    let script = "rm target/debug/appbox; mv target/debug target/x; mv target y; touch target/debug/other; ls target/debug";
    assert_eq!(
        world.command(&appbox).args(["exec", "sh", "-c", script]).ok().stdout,
        "appbox\nother\n"
    );
    world
        .command(&appbox)
        .args(["exec", "--write", "target", "true"])
        .fails(125, "appbox's own files");
}

#[test]
fn with_nested_a_project_may_not_hold_appboxs_own_program() {
    let world = World::new();
    let appbox = world.write_program("target/debug/appbox", std::fs::read(binary()).unwrap());
    world.command(&appbox).args(["exec", "--nested", "true"]).fails(125, "appbox's own program");
}

#[test]
fn a_grant_that_is_empty_unset_or_dangerous_is_an_error() {
    let world = World::new();
    world.write("~/.config/editor/settings", "x");
    world.install("demo", "");
    world.host("ln -s .local/share ~/data");
    for (flag, path, cause) in [
        ("--read", "", "the path is empty"),
        ("--read", "$UNSET/x", "$UNSET is not set"),
        ("--read", "~/typo", "does not exist"),
        ("--read", "/", "has its own"),
        ("--read", "~", "has its own"),
        ("--read", "/proc", "has its own"),
        ("--read", "~/.var/app/demo", "appbox's own files"),
        ("--write", "/usr", "system directories are read-only"),
        ("--write", "~/.config", "appbox's own files"),
        ("--write", "~/.config/editor/..", "appbox's own files"),
        ("--write", "~/.local/bin", "appbox's own files"),
        ("--write", "~/.local/share/applications", "appbox's own files"),
        ("--write", "~/.local/share/appbox/bin", "appbox's own files"),
        ("--write", "~/data", "appbox's own files"),
        ("--write", "~/..", "appbox's own files"),
        ("--project", "", "the path is empty"),
    ] {
        world.boxed(&[flag, path], "true").fails(125, cause);
    }
    world.inside(&["--write", "~/.config/editor"], "echo changed > ~/.config/editor/settings");
    world
        .boxed(&["--read", "~/.config/editor"], "echo again > ~/.config/editor/settings")
        .fails(2, "Read-only");
    assert_eq!(world.read("~/.config/editor/settings"), "changed\n");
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

#[test]
fn a_planted_link_that_the_user_enters_is_no_project() {
    let world = World::new();
    world.write("~/.config/tool/token", "secret");
    world.inside(&[], "ln -s ../../.config/tool docs");
    world.host("cd docs; $APPBOX exec ls 2>&1").has("no project").has("cd -P").lacks("token");
    assert_eq!(world.host("cd -P docs; $APPBOX exec ls"), "token\n");
}

#[test]
fn the_link_by_which_shims_start_appbox_cannot_be_replaced() {
    let world = World::new();
    world.write("demo.toml", "name = \"demo\"\ncommand = [\"sh\"]");
    world.host(
        "mkdir ~/bin; ln -s $APPBOX ~/bin/appbox; PATH=~/bin:$PATH appbox install demo.toml -y",
    );
    world.read("~/.local/share/appbox/bin/demo").has(&world.text("~/bin/appbox"));
    world
        .boxed(&[], "rm appbox")
        .current_dir(world.path("~/bin"))
        .fails(1, "holds appbox's own files");
    for own in ["~/bin", "~/.local/share/applications/appbox-demo.desktop"] {
        world.boxed(&["--write", own], "true").fails(125, "appbox's own files");
    }
}
