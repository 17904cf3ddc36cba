//! `--ask`, and the commands that answer.

use std::net::{Shutdown, TcpStream};

use rustix::process::{Pid, Signal};

use crate::support::*;

fn connect_to(inside: &Inside, target: &str) -> TcpStream {
    let mut stream = inside.proxy();
    stream.send(format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n"));
    stream
}

#[test]
fn a_connection_waits_by_every_way_in_and_nothing_is_dialled_until_it_is_allowed() {
    let (world, server) = (World::new(), Server::saying(None, "served"));
    let ways = [
        ("plain.test", ""),
        ("tunnel.test", "--proxytunnel"),
        ("socks.test", "--proxy $ALL_PROXY"),
        ("direct.test", "--noproxy '*'"),
        ("203.0.113.7", "--noproxy '*'"),
    ];
    let targets = ways.map(|(host, _)| format!("{host}:80"));
    world.resolve(&targets.each_ref().map(|target| (target.as_str(), &server)), "");
    for (served, (host, way)) in ways.into_iter().enumerate() {
        let mut running =
            world.boxed(&["--ask"], &format!("curl -sS {way} http://{host}/")).start();
        world.await_request(&format!("waiting {host}:80"));
        assert_eq!(server.connections(), served);
        world.appbox(&["allow", "exec", host, "--once"]).ok();
        let outcome = running.finish();
        assert_eq!(outcome.stdout, "served");
        outcome.stderr.has(&format!(
            "exec waits to reach {host}:80. To let it: appbox allow exec {host} --once"
        ));
    }
    assert!(!world.exists("~/.config/appbox/overrides/exec.toml"));
    world.inside(&[], "curl -s http://plain.test/").has("no rule allows it");
}

#[test]
fn a_name_that_waits_is_not_looked_up() {
    let world = World::new();
    let (inside, name_server) =
        super::transparent::with_name_server(&world, "--ask", "exec ./probe sockets");
    let mut waiting = inside.connect("leak.test", 443).unwrap();
    eventually("it waits", || world.requests() == ["waiting leak.test:443"]);
    let _allowed = inside.connect("a.allowed.test", 443).unwrap();
    let mut query = [0; 512];
    name_server.recv(&mut query).unwrap();
    String::from_utf8_lossy(&query).has("allowed").lacks("leak");
    world.appbox(&["deny", "exec", "leak.test", "--once"]).ok();
    assert_eq!(waiting.rest(), "");
}

#[test]
fn a_saved_answer_counts_too_and_the_last_one_wins() {
    let (world, echo) = (World::new(), Server::echo());
    world.resolve(&[("a.test:443", &echo), ("b.test:22", &echo)], "");
    let inside = Inside::exec(&world, &["--ask"]);
    let (mut first, mut second) =
        (connect_to(&inside, "a.test:443"), connect_to(&inside, "b.test:22"));
    world.await_request("waiting a.test:443");
    world.await_request("waiting b.test:22");
    world.appbox(&["requests"]).ok().stdout.has("appbox allow exec b.test:22 --once");

    world.appbox(&["allow", "exec", "a.test"]).ok();
    first.head().has("200");
    world.appbox(&["deny", "exec", "b.test:22", "--once"]).ok();
    second.head().has("403").has("your answer for this run");
    assert_eq!((inside.verdict("b.test:22"), world.requests()), (403, vec![]));
    world.appbox(&["allow", "exec", "b.test:22"]).ok();
    assert_eq!(inside.verdict("b.test:22"), 200);
}

#[test]
fn a_deny_a_closed_host_and_a_local_address_never_ask() {
    let (world, echo) = (World::new(), Server::echo());
    world.resolve(&[("news.test:443", &echo)], "");
    world.write(".appbox.toml", "[network]\ndeny = [\"project.test\"]");
    let manifest = "[network]\nfallback = [\"other-provider.test\"]\ndeny = [\"telemetry.test\"]\nno_ask = [\"news.test\"]\n[secrets.KEY]\nhosts = [\"api.test\"]";
    world.install("demo", manifest);
    let mut launch = world.appbox(&["run", "--ask", "demo", "-c", Inside::SCRIPT]);
    launch.env("KEY", "made-up-key");
    let inside = Inside::start(&world, launch);
    world.appbox(&["allow", "demo", "project.test", "--once"]).ok();
    for host in [
        "telemetry.test",
        "news.test",
        "project.test",
        "other-provider.test",
        "169.254.0.1",
        "db",
        "cloud.internal",
        "localhost",
    ] {
        inside.ask_for_tunnel(&format!("{host}:443")).0.has("403").lacks("answer");
    }
    assert_eq!(inside.connect("telemetry.test", 443).unwrap_err(), "no such name");
    world.appbox(&["allow", "demo", "news.test"]).ok();
    assert_eq!(inside.verdict("news.test:443"), 200);
    let _control = connect_to(&inside, "new.test:443");
    world.await_request("waiting new.test:443");
}

#[test]
fn without_a_terminal_only_the_runs_own_flag_makes_it_wait() {
    let world = World::new();
    world.configure("[ask]\nseconds = 1");
    world.appbox(&["override", "exec", "--ask"]).ok();
    let fetch = "curl -s http://new.test/";
    world.inside(&[], fetch).has("no rule allows it.");
    world.inside(&["--ask"], fetch).has("did not answer in 1 s").has("appbox allow exec new.test");
    let mut terminal = Terminal::open(&world);
    terminal.enter(&format!("$BOX {fetch}")).prompt().has("Press Ctrl-] a").has("did not answer");
    terminal.enter(&format!("$BOX --ask=false {fetch}")).prompt().lacks("did not answer");
    assert_eq!(
        world.log(&[])[1]["detail"],
        "no rule allows it, and the user did not answer in 1 s"
    );
}

#[test]
fn a_request_that_the_app_has_given_up_or_that_is_denied_waits_no_longer() {
    let (world, server) = (World::new(), Server::saying(None, "served"));
    world.resolve(&[("shop.test:80", &server)], "");
    let inside = Inside::exec(&world, &["--ask", "--deny-host", "DELETE shop.test"]);
    let send = |method: &str| {
        let mut stream = inside.proxy();
        stream.send(format!("{method} http://shop.test/ HTTP/1.1\r\nHost: shop.test\r\n\r\n"));
        stream
    };
    send("DELETE").head().has("denies it");
    let abandoned = send("POST");
    world.await_request("waiting shop.test:80");
    abandoned.shutdown(Shutdown::Both).unwrap();
    world.appbox(&["allow", "exec", "shop.test", "--once"]).ok();
    send("GET").head().has("200");
    assert_eq!(super::requests::targets(&server), ["GET /"]);

    let abandoned = inside.connect("other.test", 443).unwrap();
    world.await_request("waiting other.test:443");
    abandoned.shutdown(Shutdown::Both).unwrap();
    world.await_request("refused other.test:443");
    world.appbox(&["allow", "exec", "GET other.test", "--once"]).fails(1, "needs a restart");
}

#[test]
fn only_so_many_wait() {
    let world = World::new();
    let inside = Inside::exec(&world, &["--ask"]);
    let mut waiting: Vec<_> =
        (0..16).map(|n| connect_to(&inside, &format!("h{n}.test:443"))).collect();
    eventually("all wait", || world.requests().len() == 16);
    inside.ask_for_tunnel("one-more.test:443").0.has("403").has("too many connections wait");
    waiting.extend((0..241).map(|_| connect_to(&inside, "h0.test:443")));
    eventually("one more is refused", || world.log(&[]).len() == 2);
    inside.finish();
    let held = waiting.iter_mut().filter_map(|it| it.head().find("the box ended"));
    assert_eq!(held.count(), 256);
}

#[test]
fn an_answer_for_one_run_outlives_a_daemon_and_needs_a_box() {
    let (world, echo) = (World::new(), Server::echo());
    world.resolve(&[("a.test:443", &echo)], "");
    world.appbox(&["allow", "exec", "a.test", "--once"]).fails(1, "no box of exec is running");
    world.install("demo", "");
    let (inside, other) = (Inside::exec(&world, &[]), Inside::app(&world, "demo"));
    world.appbox(&["allow", "exec", "a.test", "--once"]).ok();
    let daemon = world.daemon_pid().unwrap();
    rustix::process::kill_process(Pid::from_raw(daemon).unwrap(), Signal::KILL).unwrap();
    eventually("the daemon is gone", || !is_alive(daemon));
    assert_eq!((inside.verdict("a.test:443"), other.verdict("a.test:443")), (200, 403));
}

#[test]
fn requests_follows_and_knows_what_a_box_that_has_ended_was_refused() {
    let world = World::new();
    world.inside(&["--deny-host", "denied.test"], "curl -s earlier.test denied.test");
    assert_eq!(world.requests(), ["refused earlier.test:80"]);
    let mut following = world.appbox(&["requests", "-f"]).start();
    following.expect("appbox allow exec earlier.test\n");
    let inside = Inside::exec(&world, &["--ask"]);
    let _waiting = connect_to(&inside, "later.test:443");
    following.expect("appbox allow exec later.test --once\n").has("waiting");
    inside.finish();
    world.appbox(&["allow", "exec", "earlier.test"]).ok();
    assert_eq!(world.requests(), ["refused later.test:443"]);
}
