//! A daemon that nobody has to think about.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

const ALLOWS_A: &str = "[network]\nallow = [\"a.test\"]";

fn world_with_echo() -> (World, Server) {
    let (world, server) = (World::new(), Server::echo());
    world.resolve(&[("a.test:443", &server), ("b.test:443", &server), ("b.test:22", &server)], "");
    world.install("demo", ALLOWS_A);
    (world, server)
}

fn kill_daemon(world: &World) {
    let pid = world.daemon_pid().unwrap();
    kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
    eventually("the daemon is dead", || !is_alive(pid));
}

fn helper_of(daemon: i32) -> i32 {
    let [helper] = descendants(daemon)[..] else { panic!("the daemon has one helper") };
    helper
}

#[test]
fn simultaneous_first_launches_start_one_daemon() {
    let world = World::new();
    let mut boxes: Vec<Running> = (0..12)
        .map(|_| world.boxed(&[], "echo ready; cat").stdin(Stdio::piped()).start())
        .collect();
    boxes.iter_mut().for_each(|running| drop(running.expect("ready")));
    let status = world.appbox(&["daemon", "status"]).ok().stdout;
    assert_eq!(status.has("boxes 12").lines().count(), 1);
    world.appbox(&["daemon", "run"]).fails(1, "already running");
}

#[test]
fn it_holds_nothing_of_its_starter_outlives_that_box_and_exits_when_idle() {
    let world = World::new();
    world.configure("[daemon]\nidle_seconds = 1");
    let mut terminal = Terminal::open(&world);
    let launch = "(flock 7; TOKEN=secret $BOX sh -c 'echo rea\"\"dy; read line') 7< probe";
    terminal.enter(launch).expect("ready");
    let locked = "flock -n probe echo free || echo held";
    assert_eq!(world.host(locked), "held\n");
    let second = Inside::exec(&world, &[]);
    let pid = world.daemon_pid().unwrap();
    terminal.enter("").prompt();
    terminal.hang_up().finish();

    assert_eq!(world.host(locked), "free\n");
    assert_eq!(world.host(&format!("cd /proc/{pid}; cat comm; cut -d' ' -f7 stat")), "appbox\n0\n");
    // The daemon cannot be looked into, but its helper has inherited what it started with.
    let held = world.host(&format!("cd /proc/{}; readlink cwd; cat environ", helper_of(pid)));
    assert!(held.lacks("secret").starts_with("/\n"), "{held}");
    assert_eq!((second.verdict("a.test:443"), world.daemon_pid()), (403, Some(pid)));
    second.finish();
    eventually("it has exited", || !is_alive(pid));
    assert_eq!(world.appbox(&["daemon", "status"]).exits(1).stdout, "not running\n");
}

#[test]
fn after_kill_9_the_next_connection_of_every_box_succeeds_and_is_filtered() {
    let (world, _server) = world_with_echo();
    let (one, two) = (
        Inside::app(&world, "demo"),
        Inside::exec(&world, &["--allow-host", "a.test", "--allow-host", "b.test"]),
    );
    two.connect("b.test", 443).unwrap();
    let remembered = two.connect("a.test", 443).unwrap().peer_addr().unwrap().ip().to_string();
    for _ in 0..3 {
        kill_daemon(&world);
        assert_eq!([one.verdict("b.test:443"), one.verdict("a.test:443")], [403, 200]);
        two.connect(&remembered, 443)
            .unwrap()
            .send("GET / HTTP/1.1\r\nHost: a.test\r\n\r\n")
            .head()
            .has("GET /");
    }
    kill_daemon(&world);
    world.appbox(&["deny", "demo", "a.test"]).ok();
    assert_eq!(one.connect("a.test", 443).unwrap_err(), "no such name");
}

#[test]
fn after_an_upgrade_old_boxes_keep_their_network() {
    let (world, _server) = world_with_echo();
    let old = world.write_program("~/bin/appbox", std::fs::read(binary()).unwrap());
    let mut launch = world.command(&old);
    launch.args(["run", "demo", "-c", Inside::SCRIPT]);
    let inside = Inside::start(&world, launch);
    world.host("rm ~/bin/appbox");
    world.write_program(&old, "#!/bin/sh\nexit 1");

    // As if it spoke an older protocol: new boxes then start a daemon of their own beside it.
    world.host("cd $XDG_RUNTIME_DIR/appbox; mv daemon-*.sock daemon-0.sock");
    let newer = Inside::app(&world, "demo");
    assert_eq!(world.appbox(&["daemon", "status"]).ok().stdout.lines().count(), 2);
    world.appbox(&["allow", "demo", "b.test"]).ok();
    assert_eq!([inside.verdict("b.test:443"), newer.verdict("b.test:443")], [200, 200]);
    world.appbox(&["daemon", "stop"]).ok();
    inside.tunnel("a.test:443").assert_echoes();
}

#[test]
fn a_daemon_in_the_foreground_serves_until_it_is_stopped() {
    let (world, _server) = world_with_echo();
    let mut daemon = world.appbox(&["daemon", "run"]).start();
    eventually("it listens", || world.daemon_pid() == Some(daemon.pid()));
    Inside::app(&world, "demo").tunnel("a.test:443").assert_echoes();
    daemon.signal(Signal::TERM);
    assert_eq!((daemon.finish().status, world.daemon_pid()), (0, None));
}

#[test]
#[ignore = "needs systemd-analyze"]
fn the_systemd_unit_is_valid() {
    let world = World::new();
    let unit = world.write("appbox.service", include_str!("../../../share/appbox.service"));
    let outcome = world
        .command(program("systemd-analyze"))
        .args(["--user", "--man=no", "verify"])
        .arg(unit)
        .ok();
    outcome.stderr.lacks("appbox.service");
}

#[test]
fn allow_and_deny_act_on_running_boxes_and_a_deny_cuts_open_connections() {
    let (world, _server) = world_with_echo();
    world.install("other", ALLOWS_A);
    let (inside, other) = (Inside::app(&world, "demo"), Inside::app(&world, "other"));
    assert_eq!(inside.connect("b.test", 22).unwrap_err(), "no such name");
    world.appbox(&["allow", "demo", "b.test:22"]).ok();
    let mut spared = [inside.connect("b.test", 22).unwrap(), other.tunnel("a.test:443")];
    let mut open = [inside.tunnel("a.test:443"), inside.connect("a.test", 443).unwrap()];
    open.iter_mut().for_each(Wire::assert_echoes);

    // From a shell that would start a daemon elsewhere, as under su.
    world.appbox(&["deny", "demo", "a.test"]).env_remove("XDG_RUNTIME_DIR").ok();
    open.iter_mut().for_each(|stream| assert_eq!(stream.rest(), ""));
    spared.iter_mut().for_each(Wire::assert_echoes);
    assert_eq!(inside.verdict("a.test:443"), 403);

    world.appbox(&["allow", "demo", "a.test"]).ok();
    assert_eq!(inside.verdict("a.test:443"), 200);
    world.appbox(&["deny", "global", "*.test"]).ok();
    assert_eq!([inside.verdict("a.test:443"), other.verdict("a.test:443")], [403, 403]);
    world.appbox(&["allow", "demo", "a.test"]).fails(1, "appbox deny demo '!*.test'");
}

#[test]
fn a_deny_cuts_a_plain_response_that_is_still_streaming() {
    let (world, (server, accept)) = (World::new(), Server::manual());
    world.resolve(&[("a.test:80", &server)], "");
    let inside = Inside::exec(&world, &["--allow-host", "a.test"]);
    let mut client = inside.proxy();
    client.send("GET http://a.test/ HTTP/1.1\r\n\r\n");
    let mut server = accept();
    server.head();
    server.send("HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\npart");
    client.through("part");
    world.appbox(&["deny", "exec", "a.test"]).ok();
    assert_eq!([client.rest(), server.rest()], ["", ""]);
    inside.finish();
    assert_eq!(world.log(&[])[0]["detail"], "cut while open");
}

#[test]
fn allow_and_deny_say_when_another_rule_decides() {
    let (world, _server) = world_with_echo();
    for step in
        [["deny", "demo", "a.test"], ["deny", "demo", "!a.test"], ["deny", "global", "a.test"]]
    {
        world.appbox(&step).ok().stderr.lacks("stays");
    }
    assert_eq!(world.json(&["explain", "demo", "a.test"])["verdict"], "denied");
    world.appbox(&["allow", "demo", "a.test"]).ok();
    world.appbox(&["deny", "global", "a.test"]).ok().stderr.has("for demo, a.test stays allowed");
}

#[test]
fn while_an_override_is_broken_its_boxes_reach_nothing() {
    let (world, _server) = world_with_echo();
    let inside = Inside::app(&world, "demo");
    world.write("~/.config/appbox/overrides/demo.toml", "[network]\ndenny = []");
    world.appbox(&["allow", "exec", "b.test"]).ok();
    inside.ask_for_tunnel("a.test:443").0.has("403").has("an override has a mistake");
    world.write("~/.config/appbox/overrides/demo.toml", "");
    eventually("it is back", || inside.verdict("a.test:443") == 200);
}

#[test]
fn keys_of_a_later_release_in_an_override_cost_a_running_box_nothing() {
    let (world, _server) = world_with_echo();
    let inside = Inside::app(&world, "demo");
    let later = "[limits]\nmemory = '4G'\n[network]\nask = true\nallow = ['@later', 'b.test']";
    world.write("~/.config/appbox/overrides/demo.toml", later);
    world.appbox(&["allow", "exec", "c.test"]).ok();
    assert_eq!(
        ["a.test:443", "b.test:443", "c.test:443"].map(|host| inside.verdict(host)),
        [200, 200, 403]
    );
}

#[test]
fn the_first_releases_daemon_is_not_made_to_read_what_it_would_refuse() {
    let (world, _server) = world_with_echo();
    let inside = Inside::app(&world, "demo");
    world.host("cd $XDG_RUNTIME_DIR/appbox; mv daemon-*.sock daemon-2.sock");
    world.appbox(&["allow", "demo", "b.test"]).ok();
    world
        .appbox(&["override", "demo", "--secret", "A=x.test", "--deny-host", "b.test"])
        .fails(1, "older appbox");
    assert_eq!(inside.verdict("b.test:443"), 200);
}

#[test]
fn host_rules_are_refused_past_their_limit_and_work_up_to_it() {
    let (world, _server) = world_with_echo();
    let allow = |numbers: std::ops::Range<u32>| {
        let mut command = world.appbox(&["allow", "demo"]);
        command.args(numbers.map(|number| format!("{}.{number}.test", "x".repeat(60))));
        command
    };
    allow(0..20_000).fails(1, "may have 4000");
    let hosts: Vec<String> =
        (0..3999).map(|number| format!("{}.{number}.test", "x".repeat(60))).collect();
    world.write("~/.config/appbox/overrides/demo.toml", format!("[network]\nallow = {hosts:?}"));
    allow(4000..4002).fails(1, "nothing was saved");
    world.appbox(&["allow", "demo", "b.test"]).ok();
    assert_eq!(Inside::app(&world, "demo").verdict("b.test:443"), 200);
}

#[test]
fn an_app_at_its_limits_is_told_so_and_stalls_no_other() {
    let (world, server) = world_with_echo();
    world.resolve(&[("a.test:443", &server)], "[daemon]\nconnections_per_app = 20");
    world.install("other", ALLOWS_A);
    let (greedy, same_app, other) =
        (Inside::app(&world, "demo"), Inside::app(&world, "demo"), Inside::app(&world, "other"));
    let mut held: Vec<_> =
        (0..10).flat_map(|_| [greedy.proxy(), greedy.tunnel("a.test:443")]).collect();
    for stream in &mut held {
        stream.send("GET http://a.test/ HTTP/1.1\r\nNever: finished");
    }
    same_app.ask_for_tunnel("a.test:443").0.has("503").has("limit of 20 open connections");
    let flood: Vec<_> = (0..200).map(|_| greedy.proxy()).collect();
    other.tunnel("a.test:443").assert_echoes();

    drop((held, flood));
    eventually("there is room again", || world.json(&["daemon", "status"])["connections"] == 0);
    let mut endless = greedy.proxy();
    let _ = std::io::Write::write_all(
        &mut endless,
        format!("GET http://a.test/ HTTP/1.1\r\nX: {}", "x".repeat(200_000)).as_bytes(),
    );
    endless.rest().lacks("200 OK");
    greedy.tunnel("a.test:443").assert_echoes();
}

#[test]
fn it_is_confined_and_the_users_other_programs_cannot_look_into_it() {
    use std::os::unix::fs::MetadataExt;

    let (world, _server) = world_with_echo();
    assert_eq!(Inside::app(&world, "demo").verdict("a.test:443"), 200);
    let daemon = world.daemon_pid().unwrap();
    let status = |pid: i32| std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let filters = |pid| {
        let status = status(pid);
        let count = status.lines().find_map(|line| line.strip_prefix("Seccomp_filters:"));
        count.unwrap().trim().parse::<u32>().unwrap()
    };
    // Root keeps only the right to bind a low port.
    let capabilities = if rustix::process::geteuid().is_root() { 0x400 } else { 0 };
    status(daemon).has("NoNewPrivs:\t1").has(&format!("CapPrm:\t{capabilities:016x}"));
    assert_eq!(filters(daemon), filters(helper_of(daemon)) + 1);
    // The kernel gives these files to root when a process is not dumpable.
    let owner = |pid: i32| std::fs::metadata(format!("/proc/{pid}/mem")).unwrap().uid();
    assert_eq!([owner(daemon), owner(helper_of(daemon))], [0, rustix::process::geteuid().as_raw()]);
}

#[test]
fn daemon_and_helper_end_together_and_boxes_go_on() {
    let (world, _server) = world_with_echo();
    let inside = Inside::app(&world, "demo");
    for kills_helper in [true, false] {
        let daemon = world.daemon_pid().unwrap();
        let helper = helper_of(daemon);
        let victim = if kills_helper { helper } else { daemon };
        kill_process(Pid::from_raw(victim).unwrap(), Signal::KILL).unwrap();
        eventually("both have gone", || !is_alive(daemon) && !is_alive(helper));
        assert_eq!([inside.verdict("a.test:443"), inside.verdict("b.test:443")], [200, 403]);
    }
}

#[test]
fn a_name_that_only_an_nss_module_knows_is_found() {
    // It runs a program and reads that program's output, as no confined process could.
    const MODULE: &str = r#"
        #include <arpa/inet.h>
        #include <netdb.h>
        #include <nss.h>
        #include <stdio.h>
        #include <string.h>

        enum nss_status _nss_demo_gethostbyname4_r(const char *name, struct gaih_addrtuple **found,
                char *buffer, size_t size, int *error, int *host_error, int32_t *ttl) {
            char address[16] = "";
            FILE *program = popen("printf 127.0.0.1", "r");
            fgets(address, sizeof address, program);
            pclose(program);
            if (strcmp(name, "known.test") != 0) {
                *host_error = HOST_NOT_FOUND;
                return NSS_STATUS_NOTFOUND;
            }
            *found = memset(buffer, 0, sizeof **found);
            (*found)->family = AF_INET;
            inet_pton(AF_INET, address, (*found)->addr);
            return NSS_STATUS_SUCCESS;
        }
    "#;
    let (world, server) = (World::new(), Server::saying(None, "reached"));
    world.write("module.c", MODULE);
    let port = server.port;
    world.configure(&format!(
        "[proxy.resolve]\n\"a.test:80\" = \"known.test:{port}\"\n\"b.test:80\" = \"other.test:{port}\""
    ));
    let script = r#"
        cc -shared -fPIC -o libnss_demo.so.2 module.c
        echo 'hosts: demo' > nsswitch.conf
        mount --bind nsswitch.conf /etc/nsswitch.conf
        LD_LIBRARY_PATH=$PWD $APPBOX daemon run &
        until $APPBOX daemon status > /dev/null; do kill -0 $!; done
        $APPBOX exec --allow-host a.test --allow-host b.test -- curl -s http://a.test http://b.test
        $APPBOX daemon stop
    "#;
    world.staged(script).ok().stdout.has("reached").has("the name does not resolve");
}

#[test]
fn a_box_whose_supervisor_is_stopped_still_obeys_a_new_rule() {
    let (world, _server) = world_with_echo();
    let inside = Inside::app(&world, "demo");
    inside.running.signal(Signal::STOP);
    assert_eq!([inside.verdict("a.test:443"), inside.verdict("b.test:443")], [200, 403]);
    world.appbox(&["allow", "demo", "b.test"]).ok();
    assert_eq!(inside.verdict("b.test:443"), 200);

    // An appbox of another version leaves the reading to the supervisor. Until that answers, the
    // daemon cannot know what has been denied.
    world.host("cd $XDG_RUNTIME_DIR/appbox; mv daemon-*.sock daemon-0.sock");
    world.appbox(&["deny", "demo", "b.test"]).ok();
    assert_eq!([inside.verdict("a.test:443"), inside.verdict("b.test:443")], [403, 403]);
    inside.running.signal(Signal::CONT);
    eventually("the rules have come", || inside.verdict("a.test:443") == 200);
    assert_eq!(inside.verdict("b.test:443"), 403);
}

#[test]
fn a_deny_takes_effect_though_its_command_is_interrupted() {
    use rustix::net::{AddressFamily, SendFlags, SocketAddrUnix, SocketType};

    let (world, _server) = world_with_echo();
    let inside = Inside::app(&world, "demo");
    world.write("~/.config/appbox/overrides/demo.toml", "[network]\ndeny = [\"a.test\"]");
    assert_eq!(inside.verdict("a.test:443"), 200);

    // This is as far as the command gets before it is ended.
    let path = world.host("echo $XDG_RUNTIME_DIR/appbox/daemon-*.sock");
    let socket = rustix::net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
    rustix::net::connect(&socket, &SocketAddrUnix::new(path.trim_end()).unwrap()).unwrap();
    rustix::net::send(&socket, b"\"Refresh\"", SendFlags::empty()).unwrap();
    rustix::net::shutdown(&socket, rustix::net::Shutdown::Both).unwrap();
    eventually("it is denied", || inside.verdict("a.test:443") == 403);
}
