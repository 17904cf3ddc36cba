//! Ports that are opened and closed while a box runs.

use std::net::{TcpListener, TcpStream};

use rustix::process::{Pid, Signal};

use crate::support::*;

fn visit(port: u16) -> std::io::Result<TcpStream> {
    TcpStream::connect(("127.0.0.1", port))
        .inspect(|it| it.set_read_timeout(Some(TIMEOUT)).unwrap())
}

#[test]
fn a_server_in_a_running_box_is_published_and_withdrawn() {
    let (world, port) = (World::new(), unused_port());
    let inside = Inside::exec(&world, &[]);
    let server = inside.listen("127.0.0.1", port).unwrap();
    assert_eq!(world.requests(), [format!("listening localhost:{port}")]);
    assert!(visit(port).is_err());

    let number = port.to_string();
    for (open, close) in [
        (
            ["override", "exec", "--publish", &number].to_vec(),
            ["override", "exec", "--publish", &format!("!{port}")].to_vec(),
        ),
        (
            ["allow", "exec", "--once", "--publish", &number].to_vec(),
            ["deny", "exec", "--publish", &number].to_vec(),
        ),
    ] {
        world.appbox(&open).ok().stderr.lacks("restart");
        let mut visitor = visit(port).unwrap();
        let mut served = server.accept().unwrap().0;
        served.send("hello\n");
        assert_eq!((&*visitor.through("\n"), world.requests()), ("hello\n", vec![]));
        world.appbox(&close).ok();
        assert_eq!(visitor.rest(), "");
        assert!(visit(port).is_err());
    }
}

#[test]
fn a_refusal_on_localhost_is_logged_with_a_cure_that_works_at_once_and_outlives_a_daemon() {
    let (world, echo) = (World::new(), Server::echo());
    let (inside, port) = (Inside::exec(&world, &[]), echo.port);
    for _ in 0..3 {
        inside.connect("127.0.0.1", port).unwrap_err();
    }
    world.await_request(&format!("refused localhost:{port}"));
    let cure = format!("appbox override exec --host-port {port}");
    let [line] = &world.log(&["--denied"])[..] else { panic!("{:?}", world.log(&[])) };
    assert_eq!((&line["via"], &line["port"]), (&"loopback".into(), &port.into()));
    line["detail"].as_str().unwrap().has(&cure);

    world.host(&cure.replace("appbox", "$APPBOX"));
    inside.connect("127.0.0.1", port).unwrap().assert_echoes();
    let daemon = world.daemon_pid().unwrap();
    rustix::process::kill_process(Pid::from_raw(daemon).unwrap(), Signal::KILL).unwrap();
    eventually("the daemon is gone", || !is_alive(daemon));
    let mut stream = inside.connect("127.0.0.1", port).unwrap();
    stream.assert_echoes();

    world.appbox(&["deny", "exec", &format!("localhost:{port}")]).ok();
    assert_eq!(stream.rest(), "");
    inside.connect("127.0.0.1", port).unwrap_err();
    world.appbox(&["allow", "exec", &format!("localhost:{port}"), "--once"]).ok();
    inside.connect("127.0.0.1", port).unwrap().assert_echoes();
}

#[test]
fn at_a_terminal_the_exit_names_only_a_port_that_this_machine_serves() {
    let (world, echo, idle) = (World::new(), Server::echo(), unused_port());
    let line = format!("$BOX curl -s 127.0.0.1:{} 127.0.0.1:{idle}", echo.port);
    let said = Terminal::open(&world).enter(&line).prompt();
    said.has(&format!("appbox allow exec localhost:{}\r", echo.port)).lacks(&idle.to_string());
}

#[test]
fn a_saved_port_that_is_taken_costs_one_line() {
    let (world, port) = (World::new(), unused_port());
    let (number, taken) = (port.to_string(), TcpListener::bind(("127.0.0.1", port)).unwrap());
    world.appbox(&["override", "exec", "--publish", &number]).ok();
    let outcome = world.boxed(&[], "echo ran").ok();
    assert_eq!(
        (&*outcome.stdout, outcome.stderr.has("cannot publish port").lines().count()),
        ("ran\n", 1)
    );
    world.boxed(&["--publish", &number], "true").fails(125, "cannot publish port");

    let inside = Inside::exec(&world, &[]);
    let again = ["allow", "exec", "--publish", &number, "--once"];
    world.appbox(&[&again[..], &["a.test"]].concat()).fails(1, "cannot publish port");
    assert_eq!(inside.verdict("a.test:443"), 403);
    drop(taken);
    eventually("the port is free", || world.appbox(&again).run().status == 0);
    let server = inside.listen("127.0.0.1", port).unwrap();
    visit(port).unwrap();
    server.accept().unwrap();
}

#[test]
fn an_override_that_needs_a_restart_says_so() {
    let world = World::new();
    world.install("demo", "");
    world.appbox(&["override", "demo", "--env", "A=1"]).ok().stderr.lacks("restart");
    let _inside = Inside::app(&world, "demo");
    let says = |flags: &[&str]| {
        let said = world.appbox(&[&["override", "demo"], flags].concat()).ok().stderr;
        world.appbox(&["override", "demo", "--reset", "--env", "A=1"]).ok().stderr.lacks("restart");
        said.contains("it needs a restart")
    };
    for flags in [
        &["--env", "A=2"][..],
        &["--git", "commit"],
        &["--ask"],
        &["--allow-host", "GET a.test"],
        &["--network", "none"],
    ] {
        assert!(says(flags), "{flags:?}");
    }
    assert!(!says(&["--allow-host", "a.test", "--host-port", "5432"]));
    world.appbox(&["override", "exec", "--ask"]).ok().stderr.lacks("restart");
}

#[test]
fn deny_closes_a_port_that_the_launchs_own_flag_has_opened() {
    let (world, echo) = (World::new(), Server::echo());
    let inside = Inside::exec(&world, &["--host-port", &echo.port.to_string()]);
    inside.connect("127.0.0.1", echo.port).unwrap().assert_echoes();
    world.appbox(&["deny", "exec", &format!("localhost:{}", echo.port)]).ok();
    inside.connect("127.0.0.1", echo.port).unwrap_err();
}
