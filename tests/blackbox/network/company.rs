//! Company networks: an upstream proxy, and a certificate authority of one's own.

use crate::support::*;

/// `user:p@ss`
const LOGIN: &str = "Proxy-Authorization: Basic dXNlcjpwQHNz";

#[test]
fn the_upstream_gets_only_allowed_connections_and_the_box_never_its_password() {
    let (world, (upstream, accept), direct) = (World::new(), Server::manual(), Server::echo());
    let url = format!("http://user:p%40ss@127.0.0.1:{}/", upstream.port);
    let local = format!("localhost:{}", direct.port);
    for from_config in [false, true] {
        world.configure(&format!(
            "[proxy]\nprivate_hosts = [\"localhost\"]\n{}",
            if from_config { format!("upstream = \"{url}\"") } else { String::new() }
        ));
        let mut launch = world.boxed(
            &["--allow-host", "a.test", "--allow-host", &local],
            &format!("env >&2; {}", Inside::SCRIPT),
        );
        launch
            .env("HTTPS_PROXY", if from_config { "http://127.0.0.1:1" } else { &url })
            .env("no_proxy", "other.test, localhost");
        let inside = Inside::start(&world, launch);
        assert_eq!(inside.verdict("denied.test:443"), 403);
        inside.tunnel(&local).assert_echoes();

        let mut client = inside.connect("a.test", 443).unwrap();
        let mut server = accept();
        server.head().has("CONNECT a.test:443 HTTP/1.1").has(LOGIN);
        server.send("HTTP/1.0 200 Fine\r\n\r\nfirst\n");
        assert_eq!(client.through("\n"), "first\n");

        for request in ["GET http://a.test/x", "CONNECT a.test:443"] {
            let mut client = inside.proxy();
            client.send(format!("{request} HTTP/1.1\r\n\r\n"));
            let mut server = accept();
            server.head().has(request).has(LOGIN);
            server.send(Server::response("407 Who", "text/plain", ""));
            client.message().has("502").has("user name and password").lacks("dXNl");
        }
        let said = inside.finish().stderr
            + &world.appbox(&["explain", "exec"]).ok().stdout
            + &world.appbox(&["log"]).ok().stdout;
        said.lacks("p%40ss").lacks("p@ss").lacks("dXNl");
    }
}

#[test]
fn any_of_the_shells_proxy_variables_is_followed_and_socks_is_spoken() {
    let (world, (upstream, accept)) = (World::new(), Server::manual());
    let start = |variable: &str, scheme: &str| {
        let mut launch = world.boxed(&["--allow-host", "a.test"], Inside::SCRIPT);
        launch.env(variable, format!("{scheme}://user:p%40ss@127.0.0.1:{}", upstream.port));
        Inside::start(&world, launch)
    };
    for variable in ["http_proxy", "ALL_PROXY"] {
        let inside = start(variable, "http");
        let _client = inside.connect("a.test", 443).unwrap();
        accept().head().has("CONNECT a.test:443").has(LOGIN);
    }

    let inside = start("all_proxy", "socks5h");
    assert_eq!(inside.verdict("denied.test:443"), 403);
    let mut client = inside.proxy();
    client.send("GET http://a.test/x HTTP/1.1\r\n\r\n");
    let mut server = accept();
    for (expected, answer) in [
        (&b"\x05\x02\x00\x02"[..], &b"\x05\x02"[..]),
        (b"\x01\x04user\x04p@ss", b"\x01\x00"),
        (b"\x05\x01\x00\x03\x06a.test\x00\x50", b"\x05\x00\x00\x01\0\0\0\0\0\0"),
    ] {
        let mut heard = vec![0; expected.len()];
        std::io::Read::read_exact(&mut server, &mut heard).unwrap();
        assert_eq!(heard, expected);
        server.send(answer);
    }
    server.head().has("GET /x HTTP/1.1").lacks("Authorization");
    server.send(Server::response("200 OK", "text/plain", "through socks"));
    client.message().has("through socks");
}

#[test]
fn a_ca_that_the_shell_names_is_trusted_unless_a_box_could_have_written_it() {
    let world = World::new();
    let authority = Authority::new(&world);
    let server = Server::saying(authority.serving(&["a.test"]), "trusted");
    world.resolve(&[("a.test:443", &server)], "");
    world.host("mkdir ~/certs; ln -s ../ca.pem ~/certs/1234abcd.0; cp ~/ca.pem .");
    let fetch = |variable: &str, path: &str| {
        let mut launch = world.boxed(&["--allow-host", "a.test"], "curl -sS https://a.test/");
        launch.env(variable, world.path(path));
        launch
    };
    for (variable, path) in [
        ("SSL_CERT_FILE", "~/ca.pem"),
        ("NODE_EXTRA_CA_CERTS", "~/ca.pem"),
        ("SSL_CERT_DIR", "~/certs"),
    ] {
        let fetched = fetch(variable, path).ok();
        assert_eq!((&*fetched.stdout, &*fetched.stderr), ("trusted", ""));
    }
    fetch("SSL_CERT_FILE", "ca.pem").fails(60, "not following $SSL_CERT_FILE: a box has been able");
    fetch("SSL_CERT_FILE", "~/gone.pem").fails(60, "not following $SSL_CERT_FILE: cannot read");
}

#[test]
fn a_ca_that_a_tool_names_is_trusted_until_a_box_could_have_written_it() {
    let world = World::new();
    let authority = Authority::new(&world);
    let server = Server::saying(authority.serving(&["a.test"]), "trusted");
    world.resolve(&[("a.test:443", &server)], "");
    world.host("mkdir ~/src/certs; cp ~/ca.pem ~/src/certs");
    let name = |file: &str| world.write("~/.yarnrc", format!("cafile \"{}\"", world.text(file)));
    let fetch = || world.boxed(&["--allow-host", "a.test"], "curl -sS https://a.test/");
    name("/etc/ssl/certs/ca-certificates.crt");
    fetch().fails(60, "certificate").lacks("not following");
    name("~/src/certs/ca.pem");
    let fetched = fetch().ok();
    assert_eq!((&*fetched.stdout, &*fetched.stderr), ("trusted", ""));
    world.boxed(&[], "true").current_dir(world.path("~/src/certs")).ok();
    fetch().fails(60, "a box has been able to write");
}

#[test]
fn a_bad_upstream_stops_the_launch_without_quoting_the_password() {
    let world = World::new();
    world
        .boxed(&[], "true")
        .env("https_proxy", "socks4://user:hunter2@host:1")
        .fails(125, "$https_proxy")
        .has("upstream = \"\"")
        .lacks("hunter2");
    world.configure("[proxy]\nupstream = \"http://user:hunter2@host:port\"");
    world.boxed(&[], "true").fails(125, "config.toml:2").lacks("hunter2");
    world.configure("[proxy]\nupstream = \"\"");
    world.boxed(&[], "true").env("https_proxy", "socks4://host:1").ok();
}

#[test]
fn ca_files_are_trusted_inside_without_their_keys() {
    let world = World::new();
    let authority = Authority::new(&world);
    let server = Server::saying(authority.serving(&["a.test"]), "trusted");
    world.write(
        "~/with-key.pem",
        (authority.private_key() + &world.read("~/ca.pem")).replace('\n', "\r\n"),
    );
    world.write("~/ca.cer", authority.der());
    world.write("~/key.pem", authority.private_key());
    let fetch = |file: &str| {
        world.resolve(&[("a.test:443", &server)], &format!("ca_files = [{file}]"));
        world.boxed(
            &["--allow-host", "a.test"],
            "grep -rl --exclude-dir=init PRIVATE /.appbox; curl -sS https://a.test/",
        )
    };
    fetch("").fails(60, "certificate");
    for file in ["'~/ca.pem'", "'~/with-key.pem'", "'~/ca.cer'"] {
        assert_eq!(fetch(file).ok().stdout, "trusted");
    }
    fetch("'~/key.pem'").fails(125, "holds no readable certificate");
    fetch("'~/gone.pem'").fails(125, "gone.pem");
}
