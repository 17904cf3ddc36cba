//! Rules that name methods and paths.

use crate::support::*;

struct Site {
    world: World,
    secure: Server,
    plain: Server,
}

fn site() -> Site {
    let world = World::new();
    let secure =
        Server::saying(Authority::new(&world).serving(&["api.test", "other.test"]), "served");
    let plain = Server::saying(None, "served");
    let routes = [("api.test:443", &secure), ("other.test:443", &secure), ("api.test:80", &plain)];
    world.resolve(&routes, Authority::TRUSTED);
    Site { world, secure, plain }
}

/// A script that prints the status of each request, which is curl's arguments.
pub fn statuses(requests: &[&str]) -> String {
    let curl =
        |arguments| format!("curl -s --path-as-is -o /dev/null -w '%{{http_code}} ' {arguments}; ");
    requests.iter().map(curl).collect::<String>() + "true"
}

pub fn targets(server: &Server) -> Vec<String> {
    server
        .requests()
        .iter()
        .map(|request| request.head.split(" HTTP/").next().unwrap().into())
        .collect()
}

#[test]
fn only_the_methods_and_paths_of_a_rule_pass_by_any_way_in() {
    let Site { world, secure, plain } = site();
    let rule = ["--allow-host", "get,HEAD api.test/repos/*/issues/**"];
    for way in ["", "--noproxy '*'", "--proxy $ALL_PROXY", "--proxytunnel"] {
        for scheme in ["https", "http"] {
            let at = |method: &str, path: &str| format!("{way} {method} {scheme}://api.test{path}");
            let requests = [
                at("", "/repos/shop/issues/1?page=2"),
                at("-I", "/repos/shop/issues"),
                at("-d x", "/repos/shop/issues/1"),
                at("", "/repos/shop/keys"),
                at("", "/repos/a/b/issues"),
            ];
            let script = statuses(&requests.each_ref().map(String::as_str));
            assert_eq!(world.inside(&rule, &script), "200 200 403 403 403 ", "{way} {scheme}");
        }
    }
    for server in [secure, plain] {
        assert_eq!(
            targets(&server),
            ["GET /repos/shop/issues/1?page=2", "HEAD /repos/shop/issues"].repeat(4)
        );
    }
}

#[test]
fn a_refusal_names_the_rule_that_would_do_and_the_log_has_no_query_or_header() {
    let Site { world, secure: _server, .. } = site();
    world.install("demo", "[network]\nallow = [\"GET api.test\"]");
    let script = "curl -s -X PUT -H 'X-Note: in-a-header' 'https://api.test/a/b?note=in-a-query'";
    world.run("demo", script).ok().stdout.has("appbox allow demo 'PUT api.test/a/b'");
    let line = &world.log(&["--denied"])[0];
    assert_eq!((&line["method"], &line["path"]), (&"PUT".into(), &"/a/b".into()));
    line.to_string().lacks("in-a-");
    world.appbox(&["log"]).ok().stdout.has("(PUT /a/b)");

    let explain = |question| world.appbox(&["explain", "demo", question]).ok().stdout;
    explain("PUT https://api.test/a/b").has("denied").has("'PUT api.test/a/b'");
    explain("api.test").has("allowed").has("each request is judged");
    world.appbox(&["allow", "demo", "PUT api.test/a/b"]).ok();
    explain("PUT api.test/a/b").has("allowed");
    assert_eq!(world.run("demo", script).ok().stdout, "served");
}

#[test]
fn a_path_that_servers_read_differently_is_refused() {
    let Site { world, secure, .. } = site();
    let tricks = [
        "/public/../admin",
        "/public/%2e%2E/admin",
        "/public/..%2Fadmin",
        "/public/..%5cadmin",
        "/public/..%3B/admin",
        "/public/%252e%252e/admin",
        "/public/%c0%ae%c0%ae/admin",
        "/public/x%00",
        "//admin",
        "/public/x?_method=DELETE",
        "/public/x -H X-HTTP-Method-Override:DELETE",
        "/public/x -H X-Original-URL:/admin",
    ];
    let allowing = ["--allow-host", "GET api.test/public/**"].to_vec();
    let denying = ["--allow-host", "api.test", "--deny-host", "api.test/admin/**"].to_vec();
    for flags in [allowing, denying] {
        let requests =
            tricks.iter().chain(&["/public/a%20b/"]).map(|it| format!("https://api.test{it}"));
        let requests: Vec<String> = requests.collect();
        let script = statuses(&requests.iter().map(String::as_str).collect::<Vec<_>>());
        assert_eq!(world.inside(&flags, &script), "400 ".repeat(tricks.len()) + "200 ");
    }
    assert_eq!(targets(&secure), ["GET /public/a%20b/"; 2]);
}

#[test]
fn a_denial_holds_in_every_spelling_and_a_scoped_name_fits_either_way() {
    let Site { world, secure, .. } = site();
    world.write(".appbox.toml", "[network]\ndeny = [\"DELETE *\"]");
    let flags = ["--allow-host", "*", "--deny-host", "api.test/@secret/**"];
    let requests = [
        "https://api.test/@secret%2fkit",
        "https://api.test/%40SECRET/kit/",
        "-X delete https://other.test/x",
        "https://api.test/@shop%2Fkit",
    ];
    assert_eq!(world.inside(&flags, &statuses(&requests)), "403 403 403 200 ");
    let requests = [
        "https://api.test/@shop%2Fkit",
        "https://api.test/docs%2Fa",
        "https://api.test/docs/a%2Fb",
    ];
    let flags = ["--allow-host", "api.test/@shop/*", "--allow-host", "api.test/docs/*"];
    assert_eq!(world.inside(&flags, &statuses(&requests)), "200 403 403 ");
    assert_eq!(targets(&secure), ["GET /@shop%2Fkit"; 2]);
}

#[test]
fn an_upgrade_is_no_way_past_a_rule() {
    let (world, (server, accept)) = (World::new(), Server::manual());
    world.resolve(&[("api.test:80", &server)], "");
    let inside =
        Inside::exec(&world, &["--allow-host", "GET api.test/**", "--allow-host", "api.test/live"]);
    let upgrade = |path: &str, to: &str| {
        let mut stream = inside.proxy();
        stream.send(format!(
            "GET http://api.test{path} HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: {to}\r\n\r\n"
        ));
        stream
    };
    upgrade("/x", "websocket").head().has("403").has("a WebSocket at /x");
    let _client = upgrade("/x", "h2c");
    accept().head().to_lowercase().has("get /x").lacks("upgrade");
    let _client = upgrade("/live", "websocket");
    accept().head().has("Upgrade: websocket");
}

#[test]
fn a_new_denial_cuts_the_tunnel_and_keeps_the_host_closed_until_a_box_can_intercept() {
    let (world, echo) = (World::new(), Server::echo());
    world.resolve(&[("api.test:443", &echo), ("other.test:443", &echo)], "");
    world.install("demo", "[network]\nallow = [\"api.test\", \"other.test\"]");
    let inside = Inside::app(&world, "demo");
    let (mut tunnel, mut other) = (inside.tunnel("api.test:443"), inside.tunnel("other.test:443"));
    tunnel.assert_echoes();
    world.appbox(&["deny", "demo", "POST api.test"]).ok();
    assert_eq!(tunnel.rest(), "");
    other.assert_echoes();
    inside.ask_for_tunnel("api.test:443").0.has("403").has("Start demo again");
    assert_eq!(Inside::app(&world, "demo").verdict("api.test:443"), 200);
}

#[test]
fn a_rule_that_could_not_mean_what_it_says_is_an_error() {
    World::new().appbox(&["allow", "exec", "GET", "api.test/docs"]).fails(2, "in quotes");
    let world = World::new();
    for (rule, cause) in [
        ("GTE api.test", "not a method"),
        ("a.test b.test", "not a method"),
        ("api.test/a?b=c", "with no query"),
        ("api.test/a/../b", "`..`"),
        ("api.test/a**", "whole segment"),
        ("10.0.0.0/8", "is a range"),
    ] {
        world.appbox(&["deny", "exec", rule]).fails(2, cause);
    }
    world.appbox(&["override", "exec", "--secret", "KEY=api.test/v1?a=b"]).exits(2);
    world.appbox(&["allow", "exec", "api.test"]).ok();
    world
        .appbox(&["allow", "exec", "get, head https://API.test/a/"])
        .ok()
        .stderr
        .has("GET,HEAD api.test/a is added")
        .has("all of api.test stays allowed");
}
