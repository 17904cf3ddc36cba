//! The network log.

use crate::support::*;

#[test]
fn the_log_has_time_app_host_verdict_rule_and_bytes() {
    let (world, server) = (World::new(), Server::echo());
    world.resolve(&[("x.a.test:443", &server)], "");
    world.install("demo", "[network]\nallow = [\"*.a.test\"]\ndeny = [\"bad.a.test\"]");
    let inside = Inside::app(&world, "demo");
    inside.tunnel("x.a.test:443").assert_echoes();
    assert_eq!(
        ["bad.a.test:443", "b.test:22", "1.2.3:80"].map(|target| inside.verdict(target)),
        [403, 403, 400]
    );
    inside.finish();
    world.inside(&[], "curl -s 'http://c.test/path?token=SECRET'");

    let row = |line: &serde_json::Value| {
        ["app", "host", "port", "verdict", "rule", "sent", "received"]
            .map(|key| line[key].to_string())
            .join(" ")
            .replace('"', "")
    };
    eventually("the tunnel is logged", || world.log(&[]).len() == 5);
    let expected = [
        "demo x.a.test 443 allowed *.a.test 5 5",
        "demo bad.a.test 443 denied bad.a.test 0 0",
        "demo b.test 22 denied null 0 0",
        "demo 1.2.3:80 null denied null 0 0",
        "exec c.test 80 denied null 0 0",
    ];
    assert_eq!(world.log(&[]).iter().map(row).collect::<Vec<_>>(), expected);
    assert_eq!(
        world.log(&["demo", "--denied"]).iter().map(row).collect::<Vec<_>>(),
        expected[1..4]
    );

    let year = world.host("date -u +%Y-");
    let table = world.appbox(&["log"]).env("TZ", "UTC").ok().stdout;
    table
        .has("VERDICT")
        .has(year.trim())
        .has("x.a.test:443")
        .has("5 B")
        .has("no rule")
        .lacks("SECRET");
    world.appbox(&["log", "nobody"]).fails(1, "not installed");
}

#[test]
fn following_goes_on_across_rotations_and_old_files_go() {
    let world = World::new();
    let inside = Inside::exec(&world, &[]);
    let mut follower = world.appbox(&["log", "-f"]).start();
    for round in 0..6 {
        let target = format!("round{round}.test:443");
        inside.verdict(&target);
        follower.expect(&target).lacks("round");
        world.host("head -c 4200000 /dev/zero | tr '\\0' ' ' >> ~/.local/state/appbox/network/exec.jsonl; echo >> ~/.local/state/appbox/network/exec.jsonl");
    }
    assert_eq!(world.host("ls ~/.local/state/appbox/network | wc -l"), "4\n");
    assert_eq!(world.log(&[])[0]["host"], "round2.test");
    follower.close_output();
    assert_eq!(follower.finish().status, 0);
}

#[test]
fn a_flood_of_refusals_is_counted_and_hides_nothing_that_got_through() {
    let (world, server) = (World::new(), Server::saying(None, "fine"));
    world.resolve(&[("a.test:80", &server)], "");
    let inside = Inside::exec(&world, &["--allow-host", "a.test"]);
    let (mut stream, mut asked) = (inside.proxy(), 0);
    let mut replies = std::io::BufReader::new(stream.try_clone().unwrap());
    let skipped = || {
        world.host("grep -vc '\"skipped\":0' ~/.local/state/appbox/network/exec.jsonl || true")
            != "0\n"
    };
    while asked == 0 || !skipped() {
        assert!(asked < 100_000, "nothing is ever dropped");
        for _ in 0..3000 {
            stream.send("GET http://b.test/ HTTP/1.1\r\n\r\n");
            std::io::BufRead::lines(&mut replies)
                .find(|line| line.as_ref().unwrap().starts_with("appbox refused"));
            asked += 1;
        }
    }
    inside.proxy().send("GET http://a.test/ HTTP/1.1\r\n\r\n").message().has("fine");
    drop((stream, replies));
    inside.finish();
    let log = world.log(&[]);
    assert!(log.len() < asked && log.last().unwrap()["host"] == "a.test");
}

#[test]
fn an_interactive_run_ends_by_naming_the_hosts_that_lacked_a_rule() {
    let world = World::new();
    world.install("demo", "[network]\ndeny = [\"telemetry.test\"]");
    world.write("app", "for url in http://a.test http://a.test https://b.test:8443 http://telemetry.test; do curl -so /dev/null $url; done; curl -s --noproxy '*' http://c.test; true");
    assert_eq!(world.appbox(&["run", "demo", "app"]).ok().stderr, "");
    let mut terminal = Terminal::open(&world);
    terminal
        .enter("$APPBOX run demo app")
        .prompt()
        .has("appbox allow demo a.test b.test:8443 c.test\r\n")
        .lacks("telemetry");
    assert_eq!(terminal.enter("$APPBOX run demo -c true").prompt(), "");
}
