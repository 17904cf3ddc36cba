//! URLs that an app opens in the user's browser, and the answers to logins.

use std::net::{TcpListener, TcpStream};
use std::process::Command;

use crate::support::*;

const MANIFEST: &str = "[network]\nallow = [\"*.login.test\"]\ndeny = [\"bad.login.test\"]\n[desktop]\nopen_urls = true\n";

/// With a browser that notes its arguments down.
fn with_browser(more: &str) -> World {
    let world = World::new();
    world.write_program("~/.local/bin/xdg-open", "#!/bin/sh\nprintf '%s\\n' \"$@\" >> ~/opened\n");
    world.write("~/opened", "");
    world.configure("[proxy.resolve]\n\"login.test:443\" = \"127.0.0.1:1\"\n\"late.test:443\" = \"127.0.0.1:1\"");
    world.install("demo", &format!("{MANIFEST}{more}"));
    world
}

fn login(port: u16) -> String {
    format!(
        "xdg-open 'https://login.test/?a=b&redirect_uri=http%3A%2F%2Flocalhost%3A{port}%2Fdone'"
    )
}

/// A box that has run `script`, and hands out its sockets.
fn after(world: &World, app: &str, script: &str) -> Inside {
    Inside::start(world, world.run(app, &format!("{script} >&2; {}", Inside::SCRIPT)))
}

#[track_caller]
fn assert_reaches(port: u16, server: &TcpListener) {
    let mut browser = TcpStream::connect(("127.0.0.1", port)).unwrap();
    browser.send("code\n");
    server.set_nonblocking(true).unwrap();
    eventually("the box gets the connection", || {
        server.accept().is_ok_and(|(mut stream, _)| stream.through("\n") == "code\n")
    });
}

#[test]
fn only_urls_to_allowed_hosts_open_and_others_are_shown_and_logged() {
    let world = with_browser("");
    let opened = world
        .run(
            "demo",
            "xdg-open 'https://LOGIN.test./a b?x=$(id)#part' && $BROWSER https://login.test",
        )
        .ok();
    assert_eq!(opened.stderr, "");
    assert_eq!(
        world.read("~/opened"),
        "https://login.test/a%20b?x=$(id)#part\nhttps://login.test/\n"
    );

    let refused = world.run("demo", "xdg-open 'https://other.test/?leak=1' 2>/dev/null").exits(1);
    refused.stderr.has("https://other.test/?leak=1").has("appbox allow demo other.test");
    for link in [
        "https://bad.login.test/",
        "https://login.test:8443/",
        "https://login.test@other.test/",
        "https://other.test\\@login.test/",
        "https://other.test\\.login.test/",
        "https://other.test#@login.test/",
        "file:///etc/passwd",
        "javascript://login.test/%0aalert(1)",
        "--help",
        "\x1b[2J",
        &format!("https://login.test/{}", "x".repeat(9000)),
    ] {
        world
            .appbox(&["run", "demo", "-c", "xdg-open \"$0\"", link])
            .fails(1, "was not opened")
            .lacks("\x1b");
    }
    assert_eq!(world.read("~/opened").lines().count(), 2);
    let log = world.log(&["demo"]);
    assert!(log.iter().all(|line| line["via"] == "link") && log.len() == 14);
    assert_eq!((&log[0]["verdict"], &log[0]["rule"]), (&"allowed".into(), &"*.login.test".into()));
    world.appbox(&["log", "--denied"]).ok().stdout.has("https://other.test/?leak=1");
}

#[test]
fn without_the_grant_or_a_network_no_url_opens() {
    let world = with_browser("");
    let try_with = |flags: &[&str]| {
        let script = "echo $BROWSER; /.appbox/bin/xdg-open https://login.test/";
        world.appbox(&[&["run"], flags, &["demo", "-c", script]].concat()).run()
    };
    assert_eq!(try_with(&["--open-urls=false"]).stdout, "\n");
    try_with(&["--network", "none"]).stderr.has("has no network");
    assert_eq!(world.read("~/opened"), "");
    assert_eq!(try_with(&["--network", "host"]).status, 0);
}

#[test]
fn a_url_never_leads_to_this_machine_by_a_wildcard() {
    let world = with_browser("");
    for link in [
        "http://localhost/",
        "http://printer.localhost/",
        "http://127.0.0.1/",
        "http://2130706433/",
    ] {
        world
            .appbox(&["run", "--allow-host", "*", "demo", "-c", "xdg-open $0", link])
            .fails(1, "was not opened");
    }
    assert_eq!(world.read("~/opened"), "");
    world
        .appbox(&["run", "--allow-host", "127.0.0.1", "demo", "-c", "xdg-open http://127.0.0.1/"])
        .ok();
}

#[test]
#[ignore = "needs ip"]
fn a_url_never_leads_to_an_address_of_this_machines_own() {
    let world = with_browser("");
    world.configure("[proxy]\nprivate_hosts = ['*.login.test']");
    world.write("~/hosts", "203.0.113.7 own.login.test\n203.0.113.8 other.login.test\n");
    let script = format!(
        "mount --bind ~/hosts /etc/hosts
         unshare --net sh -ec '{0} link set lo up; {0} address add 203.0.113.7/32 dev lo
             for host in own other; do demo -c \"xdg-open https://$host.login.test/\" || true; done'",
        program("ip").display()
    );
    world.staged(&script).ok().stderr.has("own.login.test is on this machine");
    assert_eq!(world.read("~/opened"), "https://other.login.test/\n");
}

#[test]
fn urls_obey_allow_and_deny_at_once_and_open_at_a_limited_rate() {
    let world = with_browser("");
    let mut app = Live::start(world.run("demo", "exec sh"));
    app.ask("xdg-open https://late.test").has("not among its hosts");
    world.host("$APPBOX allow demo late.test; $APPBOX deny demo login.test");
    assert_eq!(app.ask("xdg-open https://late.test"), "");
    app.ask("xdg-open https://login.test").has("denied");

    app.ask("for n in $(seq 20); do xdg-open https://late.test/$n; done").has("too fast");
    assert!((5..12).contains(&world.read("~/opened").lines().count()));
    assert!(app.0.finish().stderr.matches("was not opened").count() < 12);
    assert_eq!(world.log(&["demo"]).len(), 23);
}

#[test]
fn the_browser_is_the_users_own_and_never_one_that_a_box_wrote() {
    let world = with_browser("");
    world.write_program("~/my browser", "#!/bin/sh\necho \"mine $* in $PWD\" > ~/opened\n");
    world.write_program("~/.local/bin/broken", "#!/bin/sh\nexit 3\n");
    for name in ["bin/xdg-open", "bin/planted"] {
        world.write_program(name, "#!/bin/sh\ntouch ~/sprung\n");
    }
    let open = |browser: &str| -> Command {
        let mut launch = world.run("demo", "$BROWSER https://login.test");
        launch.env("PATH", world.path_with("bin:~/.local/bin")).env("BROWSER", browser);
        launch
    };
    open(&format!("planted:{}", world.text("bin/planted"))).ok();
    assert_eq!(world.read("~/opened"), "https://login.test/\n");
    open("xdg-open --tab=%s last").ok();
    world.read("~/opened").has("--tab=https://login.test/\nlast\n");
    open(&world.text("~/my browser")).ok();
    assert_eq!(world.read("~/opened"), "mine https://login.test/ in /\n");
    world.appbox(&["run", "--files", "demo", "-c", "true", &world.text("~/my browser")]).ok();
    open(&world.text("~/my browser")).ok();
    assert_eq!(world.read("~/opened").matches("mine").count(), 1);
    world.read("~/opened").has("in /\nhttps://login.test/");
    open("broken").fails(1, "broken failed").has("\n  https://login.test/");
    assert!(!world.exists("~/sprung"));
}

#[test]
fn a_refused_url_is_told_again_after_a_run_at_a_terminal() {
    let world = with_browser("");
    let mut terminal = Terminal::open(&world);
    terminal.enter("$BOX --open-urls sh -c 'xdg-open http://other.test/x 2>/dev/null; read line'");
    terminal.expect("\r\n  http://other.test/x\r\n");
    terminal.await_raw().enter("").prompt().has("http://other.test/x");
}

#[test]
fn a_urls_callback_port_leads_into_the_box_until_it_ends() {
    let (world, port) = (with_browser(""), unused_port());
    let app = after(&world, "demo", &login(port));
    assert_reaches(port, &app.listen("127.0.0.1", port).unwrap());
    assert!(TcpListener::bind(("127.0.0.2", port)).is_ok(), "it is on more than localhost");

    // Another app cannot take the answer by naming the same port.
    world.install("thief", MANIFEST);
    world.run("thief", &login(port)).fails(1, "cannot listen");
    app.finish();
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
    assert!(world.log(&["demo"]).iter().any(|line| line["via"] == "callback"));
}

#[test]
fn no_port_is_opened_for_a_refused_url_or_onto_the_proxy() {
    let (world, port, taken) = (with_browser(""), unused_port(), Server::echo());
    let mut app = Live::start(world.run("demo", "exec sh"));
    app.ask(&login(port).replace("login.test", "other.test")).has("not among its hosts");
    assert_eq!(app.ask(&login(port).replace("localhost", "elsewhere.test")), "");
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
    app.ask(&login(18923)).has("the proxy's");
    app.ask(&login(80)).has("below 1024");
    app.ask(&login(taken.port)).has("in use");
    assert_eq!(world.read("~/opened").lines().count(), 1);
}

#[test]
fn a_fixed_callback_port_goes_to_whichever_box_listens() {
    let port = unused_port();
    let world = with_browser(&format!("callback_ports = [{port}]"));
    world.install("other", &format!("[desktop]\ncallback_ports = [{port}]"));
    let (first, second) = (after(&world, "demo", &login(port)), after(&world, "other", "true"));
    assert_reaches(port, &first.listen("127.0.0.1", port).unwrap());
    assert_eq!(first.finish().stderr, "");
    assert_reaches(port, &second.listen("127.0.0.1", port).unwrap());
    assert_eq!(second.finish().stderr, "");

    let _taken = TcpListener::bind(("127.0.0.1", port)).unwrap();
    let outcome = world.run("other", "echo started").ok();
    assert_eq!(outcome.stdout, "started\n");
    outcome.stderr.has(&format!("localhost:{port} is taken"));
}
