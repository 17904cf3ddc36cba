//! The HTTP and SOCKS proxy, and the verdicts at its gate.

use std::io::Write;
use std::net::Shutdown;

use crate::support::*;

#[test]
fn two_apps_get_different_verdicts_from_one_daemon() {
    let (world, server) = (World::new(), Server::echo());
    world.resolve(&[("a.test:443", &server), ("b.test:443", &server)], "");
    world.install("one", "[network]\nallow = [\"a.test\"]");
    world.install("two", "[network]\nallow = [\"*\"]\ndeny = [\"a.test\"]");
    let (one, two) = (Inside::app(&world, "one"), Inside::app(&world, "two"));
    assert_eq!([one.verdict("a.test:443"), one.verdict("b.test:443")], [200, 403]);
    assert_eq!([two.verdict("a.test:443"), two.verdict("b.test:443")], [403, 200]);
    assert_eq!(world.json(&["daemon", "status"])["boxes"], serde_json::json!(["one", "two"]));
}

#[test]
fn there_is_no_other_way_out() {
    let (world, server) = (World::new(), Server::echo());
    for (flags, reaches_host) in
        [(&[][..], false), (&["--network", "none"], false), (&["--network", "host"], true)]
    {
        let inside = Inside::exec(&world, flags);
        assert_eq!(inside.connect("127.0.0.1", server.port).is_ok(), reaches_host);
        assert_eq!(world.inside(flags, "env | grep -ic proxy; true") != "0\n", flags.is_empty());
        if !reaches_host {
            assert_eq!(
                world.inside(
                    flags,
                    "tail -n +3 /proc/net/dev | cut -d: -f1 | tr -d ' '; tail -n +2 /proc/net/route"
                ),
                "lo\n"
            );
            let own = inside.listen("127.0.0.1", server.port).unwrap();
            inside.connect("127.0.0.1", server.port).unwrap();
            own.accept().unwrap();
        }
    }
}

#[test]
fn spelling_changes_no_verdict_and_malformed_targets_are_refused() {
    let (world, server) = (World::new(), Server::echo());
    let routed = [
        "example.test:443",
        "x.example.test:443",
        "evilexample.test:443",
        "bad.example.test:443",
        "example.test:22",
        "[2001:db8::1]:443",
        "192.0.2.1:443",
        "192.0.2.2:443",
        "bücher.test:443",
    ];
    world.resolve(&routed.map(|target| (target, &server)), "");
    let rules = ["*.example.test", "2001:db8::1", "192.0.2.1", "bücher.test"]
        .map(|rule| ["--allow-host", rule])
        .concat();
    let inside = Inside::exec(&world, &[&rules[..], &["--deny-host", "bad.example.test"]].concat());
    for (status, targets) in [
        (
            200,
            &[
                "example.test:443",
                "X.EXAMPLE.test.:443",
                "[2001:DB8:0::1]:443",
                "[::ffff:192.0.2.1]:443",
                "xn--bcher-kva.test:443",
            ][..],
        ),
        (
            403,
            &["evilexample.test:443", "BAD.example.test.:443", "example.test:22", "192.0.2.2:443"],
        ),
        (
            400,
            &[
                "example.test",
                "example.test:0",
                "example.test..:443",
                "u@example.test:443",
                "3221225985:443",
                "0xc0.0.2.1:443",
                "192.0.513:443",
                "0300.0.2.1:443",
                "[example.test]:443",
            ],
        ),
    ] {
        targets.iter().for_each(|target| assert_eq!(inside.verdict(target), status, "{target}"));
    }
    assert_eq!(Inside::exec(&world, &["--allow-host", "*"]).verdict("192.0.2.1:443"), 403);
    assert_eq!(Inside::exec(&world, &[]).verdict("example.test:443"), 403);
}

#[test]
fn a_name_that_leads_to_this_machine_needs_the_users_config() {
    let (world, server) = (World::new(), Server::echo());
    let (by_name, by_address) =
        (format!("localhost:{}", server.port), format!("127.0.0.1:{}", server.port));
    world.install("demo", &format!("[network]\nallow = [\"*:{}\", \"{by_address}\"]", server.port));
    let verdicts =
        || [&by_name, &by_address].map(|target| Inside::app(&world, "demo").verdict(target));
    assert_eq!(verdicts(), [403, 403]);
    world.configure("[proxy]\nprivate_hosts = [\"localhost\", \"127.0.0.1\"]");
    assert_eq!(verdicts(), [200, 200]);
}

#[test]
fn a_refusal_names_the_host_the_rule_and_the_command() {
    let world = World::new();
    world.install("demo", "[network]\nallow = [\"*.a.test\"]\ndeny = [\"*.bad.a.test\"]");
    let inside = Inside::app(&world, "demo");
    let (head, mut stream) = inside.ask_for_tunnel("b.test:22");
    for said in [head, stream.rest()] {
        said.has("b.test:22").has("no rule").has("appbox allow demo b.test:22");
    }
    let said = inside.proxy().send("GET http://x.bad.a.test/ HTTP/1.1\r\n\r\n").message();
    said.has("HTTP/1.1 403")
        .has("`*.bad.a.test` in the manifest")
        .has("appbox deny demo '!*.bad.a.test' && appbox allow demo x.bad.a.test");
}

#[test]
fn each_request_on_a_kept_alive_connection_is_judged_and_sent_on_its_own() {
    let (world, one, two) =
        (World::new(), Server::saying(None, "one"), Server::saying(None, "two"));
    world.resolve(&[("a.test:80", &one), ("b.test:80", &two), ("denied.test:80", &one)], "");
    let inside = Inside::exec(&world, &["--allow-host", "a.test", "--allow-host", "b.test"]);
    let mut stream = inside.proxy();
    for (host, expected) in
        [("a", "\none"), ("denied", " 403 "), ("b", "\ntwo"), ("a", "\none"), ("a", "\none")]
    {
        let request = format!(
            "GET http://{host}.test/p?q HTTP/1.1\r\nHost: denied.test\r\nProxy-Authorization: x\r\nX-Kept: 1\r\n\r\n"
        );
        stream.send(request).message().has(expected);
    }
    let heads: Vec<String> = one.requests().into_iter().map(|request| request.head).collect();
    assert_eq!(heads, ["GET /p?q HTTP/1.1\r\nX-Kept: 1\r\nHost: a.test\r\n\r\n"; 3]);
}

#[test]
fn ambiguous_framing_never_reaches_a_server() {
    let (world, server) = (World::new(), Server::saying(None, "fine"));
    world.resolve(&[("a.test:80", &server)], "");
    let inside = Inside::exec(&world, &["--allow-host", "a.test"]);
    let ways: [&dyn Fn() -> std::net::TcpStream; 3] =
        [&|| inside.proxy(), &|| inside.tunnel("a.test:80"), &|| {
            inside.connect("a.test", 80).unwrap()
        }];
    for (way, open) in ways.into_iter().enumerate() {
        let post = |framing: &str, body: &str| {
            format!("POST http://a.test/ HTTP/1.1\r\nHost: a.test\r\n{framing}\r\n\r\n{body}")
        };
        for framing in [
            "Content-Length: 5\r\nTransfer-Encoding: chunked",
            "Transfer-Encoding: chunked\r\nContent-Length: 5",
            "Content-Length: 5\r\nContent-Length: 6",
            "Content-Length: +5",
            "Transfer-Encoding: gzip, chunked",
            "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
            "Transfer-Encoding : chunked",
        ] {
            let mut stream = open();
            stream.send(post("Content-Length: 2", "ok")).message().has("fine");
            stream
                .send(post("Transfer-Encoding: chunked", "2\r\nok\r\n0\r\n\r\n"))
                .message()
                .has("fine");
            // The HTTP proxy frames such a body anew, and closes the connection after the answer.
            if way == 0 && framing.contains("Content-Length") && framing.contains("chunked") {
                let smuggled = post("Content-Length: 3", "bad");
                let answers = stream.send(post(framing, "2\r\nok\r\n0\r\n\r\n") + &smuggled).rest();
                assert_eq!(answers.matches("HTTP/1.1 200").count(), 1);
                continue;
            }
            stream.send(post(framing, "0\r\n\r\n")).rest().has("HTTP/1.1 400");
        }
    }
    for request in server.requests() {
        assert_eq!(request.body, b"ok");
        assert!(!(request.head.contains("Content-Length") && request.head.contains("chunked")));
    }
}

#[test]
fn events_and_chunked_uploads_pass_unbuffered() {
    let (world, (server, accept)) = (World::new(), Server::manual());
    world.resolve(&[("a.test:80", &server)], "");
    let inside = Inside::exec(&world, &["--allow-host", "a.test"]);
    for mut client in [inside.proxy(), inside.connect("a.test", 80).unwrap()].into_iter().rev() {
        client.send(
            "POST http://a.test/ HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n",
        );
        let mut server = accept();
        server.head().has("chunked");
        server.send("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n");
        for piece in ["one", "two"] {
            client.send(format!("3\r\n{piece}\r\n"));
            server.through(piece).has(piece);
            server.send(format!("3\r\n{piece}\r\n"));
            client.through(piece).has(piece);
        }
    }
}

#[test]
fn a_websocket_passes_through_a_plain_request() {
    let (world, (server, accept)) = (World::new(), Server::manual());
    world.resolve(&[("a.test:80", &server)], "");
    let inside = Inside::exec(&world, &["--allow-host", "a.test"]);
    let mut client = inside.proxy();
    client.send("GET http://a.test/ HTTP/1.1\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\r\n");
    let mut server = accept();
    server.head().has("Upgrade: websocket");
    server.send(b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n\x81\x02hi");
    client.head().has("101").has("Upgrade: websocket");
    assert_eq!(client.take_bytes(4), b"\x81\x02hi");
    client.send(b"\x81\x80mask");
    assert_eq!(server.take_bytes(6), b"\x81\x80mask");
}

#[test]
fn a_half_closed_request_is_answered_and_an_abandoned_one_is_dropped() {
    let (world, (server, accept)) = (World::new(), Server::manual());
    world.resolve(&[("a.test:80", &server)], "");
    let inside = Inside::exec(&world, &["--allow-host", "a.test"]);
    let ask = || {
        let mut client = inside.proxy();
        client.send("GET http://a.test/ HTTP/1.1\r\n\r\n").shutdown(Shutdown::Write).unwrap();
        let mut server = accept();
        server.head();
        (client, server)
    };
    let ((mut answered, mut answering), (_, mut silent)) = (ask(), ask());
    let body = "x".repeat(3 << 20);
    let response = Server::response("200 OK", "text/plain", &body);
    std::thread::spawn(move || answering.write_all(&response));
    assert!(answered.rest().ends_with(&body));
    assert_eq!(silent.rest(), "");
}

#[test]
fn a_servers_early_refusal_of_an_upload_gets_through() {
    let world = World::new();
    let server = Server::raw(|mut stream| {
        stream.head();
        stream.send(Server::response("413 Too Large", "text/plain", "too large"));
    });
    world.resolve(&[("a.test:80", &server)], "");
    let upload = "head -c 30000000 /dev/zero > /tmp/big; curl -s -H Expect: -T /tmp/big http://a.test/ -w ' %{http_code}'; true";
    world.inside(&["--allow-host", "a.test"], upload).has(" 413");
}

#[test]
fn an_https_url_sent_in_plain_is_fetched_over_verified_tls() {
    let world = World::new();
    let server = Server::saying(Authority::new(&world).serving(&["a.test"]), "secure");
    for (trust, host, expected) in [
        (Authority::TRUSTED, "a.test", "\nsecure"),
        (Authority::TRUSTED, "b.test", "TLS failed"),
        ("", "a.test", "TLS failed"),
    ] {
        world.resolve(&[("a.test:443", &server), ("b.test:443", &server)], trust);
        let inside = Inside::exec(&world, &["--allow-host", host]);
        inside
            .proxy()
            .send(format!("GET https://{host}/ HTTP/1.1\r\n\r\n"))
            .message()
            .has(expected);
    }
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn the_proxy_variables_are_set_and_localhost_stays_inside() {
    let (world, server) = (World::new(), Server::saying(None, "reached"));
    world.resolve(&[("a.test:80", &server)], "");
    let mut launch = world.boxed(&["--env", "HTTPS_PROXY"], "env");
    let variables = launch.env("HTTPS_PROXY", "http://user:password@proxy.test:1").ok().stdout;
    for name in ["HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy", "all_proxy"] {
        variables.has(&format!("{name}=http://127.0.0.1:"));
    }
    variables
        .has("ALL_PROXY=socks5h://127.0.0.1:")
        .has("NO_PROXY=localhost,")
        .has("no_proxy=localhost,")
        .lacks("@");

    let script = format!(
        "curl -s http://localhost:{}/; echo $?; curl -sx $ALL_PROXY http://a.test/; curl -sx $ALL_PROXY http://b.test/; echo $?",
        server.port
    );
    assert_eq!(world.inside(&["--allow-host", "a.test"], &script), "7\nreached97\n");
}

#[test]
fn socks_takes_names_and_looked_up_addresses_and_nothing_but_connect() {
    let (world, server) = (World::new(), Server::echo());
    world.resolve(&[("a.test:22", &server)], "");
    let inside = Inside::exec(&world, &["--allow-host", "a.test:22"]);
    let std::net::IpAddr::V4(stand_in) =
        inside.connect("a.test", 22).unwrap().peer_addr().unwrap().ip()
    else {
        panic!()
    };
    let by_address = [&[1, 0, 1][..], &stand_in.octets(), &[0, 22]].concat();
    for (request, code) in [
        (&b"\x01\0\x03\x07A.test.\0\x16"[..], 0),
        (&by_address, 0),
        (b"\x01\0\x03\x06a.test\0\x17", 2),
        (b"\x01\0\x03\x07a.test\0\0\x16", 2),
        (b"\x03\0\x03\x06a.test\0\x16", 7),
    ] {
        let mut stream = inside.proxy();
        assert_eq!(
            stream.send([&[5, 1, 0, 5], request].concat()).take_bytes(12)[..4],
            [5, 0, 5, code]
        );
        if code == 0 {
            stream.assert_echoes();
        }
    }
}
