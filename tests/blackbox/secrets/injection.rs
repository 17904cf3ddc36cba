//! Secrets that an app can use at their hosts, and never read.

use std::io::{Read, Write};
use std::process::Command;

use crate::support::*;

/// Has characters that a query and JSON must escape.
const REAL: &str = "sk-or-v1-real+value/0123456789abcdefghij";
const IN_QUERY: &str = "sk-or-v1-real%2Bvalue%2F0123456789abcdefghij";
const TRACE: &str = "0123456789abcdefghij";
const FOR_API: &str = "[secrets.KEY]\nhosts = [\"api.test\"]\n";

struct Setting {
    world: World,
    authority: Authority,
    /// Answers for `api.test` with the request's head, in its body and in a header.
    api: Server,
    other: Server,
}

impl Setting {
    fn new(manifest: &str) -> Self {
        let world = World::new();
        let authority = Authority::new(&world);
        let api = Server::http(authority.serving(&["api.test"]), |request| {
            let status = match request.target() {
                "/redirect" => "302 Found\r\nLocation: https://other.test/".into(),
                "/compressed" => "200 OK\r\nContent-Encoding: gzip".into(),
                _ => format!(
                    "200 {0}\r\nX-Echo: {0}\r\nSet-Cookie: a=b",
                    request.header("x-key").unwrap_or("OK")
                ),
            };
            Server::response(
                &status,
                "text/plain",
                format!("{}{}", request.head, request.head.replace('/', "\\/")),
            )
        });
        let other = Server::saying(authority.serving(&["other.test"]), "other");
        world.resolve(&[("api.test:443", &api), ("other.test:443", &other)], Authority::TRUSTED);
        world.install("demo", manifest);
        Self { world, authority, api, other }
    }

    fn run(&self, script: &str) -> Command {
        let mut launch = self.world.run("demo", script);
        launch.env("KEY", REAL);
        launch
    }

    /// What `script` prints, which must have no trace of the real value.
    #[track_caller]
    fn inside(&self, script: &str) -> String {
        let outcome = self.run(script).ok();
        (outcome.stdout + &outcome.stderr).lacks(TRACE).clone()
    }

    fn last_head(&self) -> String {
        self.api.requests().pop().unwrap().head
    }
}

#[test]
fn the_box_holds_a_placeholder_that_keeps_the_prefix_and_is_stable_for_its_app() {
    let setting = Setting::new(&format!("[env]\npass = [\"KEY\", \"COPY\"]\n{FOR_API}"));
    let world = &setting.world;
    world.install("second", FOR_API);
    let placeholder = setting.inside("echo $KEY");
    assert!(placeholder.starts_with("sk-or-v1-appbox"), "{placeholder}");
    assert_eq!(
        setting.run("echo $KEY").env("KEY", "sk-or-v1-after-a-rotation").ok().stdout,
        placeholder
    );
    assert_eq!(
        setting.run("echo $COPY").env("COPY", format!("Bearer {REAL}")).ok().stdout,
        format!("Bearer {placeholder}")
    );
    assert_eq!(
        world
            .appbox(&["run", "--env", &format!("KEY={REAL}"), "demo", "-c", "echo $KEY"])
            .ok()
            .stdout,
        placeholder
    );
    assert_eq!(
        world
            .appbox(&["run", "--env", &format!("SET={REAL}"), "demo", "-c", "echo $SET"])
            .env("KEY", REAL)
            .ok()
            .stdout,
        placeholder
    );
    world
        .appbox(&["override", "demo", "--env", &format!("KEY={REAL}")])
        .fails(1, "appbox secret set KEY");
    assert_ne!(world.run("second", "echo $KEY").env("KEY", REAL).ok().stdout, placeholder);
    assert!(
        setting.run("echo $KEY").env("KEY", "my-own-pass-phrase").ok().stdout.starts_with("appbox")
    );
    assert_eq!(world.run("demo", "echo ${KEY-unset}").ok().stdout, "unset\n");
}

#[test]
fn the_real_value_is_in_no_environment_file_argument_log_or_output() {
    let setting = Setting::new(FOR_API);
    let world = &setting.world;
    let mut live = Live::start(setting.run("exec sh"));
    live.ask("curl -s -H \"X-Key: $KEY\" \"https://api.test/?key=$KEY\" | tee ~/reply")
        .has("X-Key: sk-or-v1-appbox");
    setting.last_head().has(REAL);
    live.ask("env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /proc/1/mem; cat $(find ~ /.appbox /run /tmp -type f ! -path '/.appbox/init/*')").lacks(TRACE).lacks("PRIVATE KEY");
    // The daemon cannot be looked into, but its helper has inherited what it started with.
    let helper = descendants(world.daemon_pid().unwrap())[0];
    world.host(&format!("cat /proc/{helper}/environ /proc/{helper}/cmdline")).lacks(TRACE);
    live.0.finish();
    for args in [
        &["explain", "demo"][..],
        &["explain", "demo", "--json"],
        &["info", "demo"],
        &["list", "--json"],
        &["log"],
        &["doctor"],
    ] {
        world.appbox(args).env("KEY", REAL).ok().stdout.lacks(TRACE);
    }
    assert_eq!(
        world.host(&format!("grep -rlE '{TRACE}|PRIVATE KEY' {} || true", world.root.display())),
        ""
    );
}

#[test]
fn placeholders_are_replaced_in_headers_basic_and_the_query_by_every_way_in() {
    let setting = Setting::new(FOR_API);
    for way in ["", "--noproxy '*'", "-x $ALL_PROXY"] {
        let said = setting.inside(&format!("curl -sSi {way} -u git:$KEY -H \"X-Key: $KEY\" -H \"X-Two: a=$KEY; b=$KEY\" -d $KEY \"https://api.test/$KEY?key=$KEY&x=1\"; echo $KEY"));
        let (request, placeholder) =
            (setting.api.requests().pop().unwrap(), said.lines().last().unwrap());
        assert_eq!(request.target(), format!("/{placeholder}?key={IN_QUERY}&x=1"));
        assert_eq!(
            [request.header("x-key"), request.header("x-two")],
            [Some(REAL), Some(&*format!("a={REAL}; b={REAL}"))]
        );
        assert_eq!(request.body, placeholder.as_bytes());
        let basic = request.header("authorization").unwrap();
        assert_eq!(
            setting.world.host(&format!("echo {} | base64 -d", &basic[6..])),
            format!("git:{REAL}")
        );
        said.lacks(&basic[6..40])
            .has(&format!("X-Echo: {placeholder}"))
            .has(&format!("?key={placeholder}&x=1"));
    }
}

#[test]
fn it_goes_only_to_its_own_host_over_verified_tls_for_its_own_app() {
    let setting = Setting::new(&format!("[network]\nallow = [\"other.test\"]\n{FOR_API}"));
    let (world, plain) = (&setting.world, Server::saying(None, "plain"));
    let routes = [
        ("api.test:443", &setting.api),
        ("other.test:443", &setting.other),
        ("api.test:80", &plain),
    ];
    world.resolve(&routes, Authority::TRUSTED);
    let curl = |rest: &str| setting.inside(&format!("curl -s -H \"X-Key: $KEY\" {rest}; true"));
    for (rest, expected) in [
        ("https://other.test/", "other"),
        ("-L https://api.test/redirect", "other"),
        ("http://api.test/", "plain"),
        ("--noproxy '*' http://api.test/", "plain"),
    ] {
        assert_eq!(curl(rest), expected);
    }
    let elsewhere = [setting.other.requests(), plain.requests()].concat();
    assert!(
        elsewhere.len() == 4
            && elsewhere.iter().all(|request| request.header("x-key").unwrap().contains("appbox"))
    );

    let delivered = setting.api.requests().len();
    curl("-H 'Host: other.test' https://api.test/").has("then asked for other.test");
    curl("--request-target https://other.test/ https://api.test/").has("then asked for other.test");
    assert_eq!(
        curl("-k --connect-to other.test:443:api.test:443 -H 'Host: api.test' https://other.test/"),
        ""
    );
    world.resolve(&routes, "");
    curl("https://api.test/").has("TLS failed");
    world.resolve(&[("api.test:443", &setting.other)], Authority::TRUSTED);
    curl("https://api.test/").has("TLS failed");
    assert_eq!((setting.api.requests().len(), setting.other.requests().len()), (delivered, 2));

    world.resolve(&routes, Authority::TRUSTED);
    let mut holder = Live::start(setting.run("exec sh"));
    let borrowed = holder.ask("echo $KEY");
    world.inside(
        &["--allow-host", "api.test"],
        &format!("curl -s -H 'X-Key: {}' https://api.test/", borrowed.trim()),
    );
    setting.last_head().has(borrowed.trim());
}

#[test]
fn other_hosts_stay_opaque_and_the_ca_is_for_one_box_and_its_hosts() {
    let setting = Setting::new(&format!("[network]\nallow = [\"other.test\"]\n{FOR_API}"));
    let world = &setting.world;
    world.host("cp ~/ca.pem real.pem");
    assert_eq!(
        setting.inside("curl -s --cacert real.pem --capath /none https://other.test/"),
        "other"
    );
    setting.run("curl -s --cacert real.pem --capath /none https://api.test/").exits(60);

    setting.inside(
        "cp $SSL_CERT_FILE earlier.pem; curl -sSo /dev/null --cacert earlier.pem https://api.test/",
    );
    setting.run("curl -s --cacert earlier.pem --capath /none https://api.test/").exits(60);
    assert!(world.log(&[]).last().unwrap()["detail"].to_string().contains("the app's TLS failed"));
}

#[test]
#[ignore = "needs openssl and python3.13"]
fn the_certificates_are_constrained_and_pass_strict_checks() {
    let setting = Setting::new(FOR_API);
    let authority = setting.inside("tac $SSL_CERT_FILE | sed '/BEGIN/q' | tac | openssl x509 -noout -ext nameConstraints,basicConstraints");
    authority
        .has("Name Constraints: critical")
        .has("Permitted:\n      DNS:api.test\n    Excluded:\n      IP:0.0.0.0/0.0.0.0")
        .has("pathlen:0");
    let fetch = "import os, ssl, urllib.request as u; c = ssl.create_default_context(); assert c.verify_flags & ssl.VERIFY_X509_STRICT; u.urlopen('https://api.test/?' + os.environ['KEY'], context=c)";
    let python = program("python3.13");
    setting
        .world
        .appbox(&["run", "--command", python.to_str().unwrap(), "demo", "-c", fetch])
        .env("KEY", REAL)
        .ok();
    setting.last_head().has(IN_QUERY);
}

#[test]
#[ignore = "needs node 18 or later in a system directory"]
fn node_trusts_the_ca() {
    let setting = Setting::new(FOR_API);
    setting.inside("node -e \"fetch('https://api.test/', {headers: {'X-Key': process.env.KEY}}).then(r => r.text()).then(console.log)\"").has("appbox");
    setting.last_head().has(REAL);
}

/// A TLS connection to `api.test` from inside, its placeholder, and the real server's end.
fn conversation(
    setting: &Setting,
    test: impl FnOnce(&mut dyn Duplex, &str, &dyn Fn() -> Box<dyn Duplex>),
) {
    let (world, (server, accept)) = (&setting.world, Server::manual());
    world.resolve(&[("api.test:443", &server)], Authority::TRUSTED);
    let inside = Inside::start(
        world,
        setting.run(&format!(
            "cp $SSL_CERT_FILE roots.pem; printf %s $KEY > placeholder; {}",
            Inside::SCRIPT
        )),
    );
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(
        <rustls::pki_types::CertificateDer as rustls::pki_types::pem::PemObject>::pem_file_iter(
            world.path("roots.pem"),
        )
        .unwrap()
        .flatten(),
    );
    let config = rustls::ClientConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .unwrap();
    let client = rustls::ClientConnection::new(
        config.with_root_certificates(roots).with_no_client_auth().into(),
        "api.test".try_into().unwrap(),
    );
    let accept = || -> Box<dyn Duplex> {
        Box::new(rustls::StreamOwned::new(
            rustls::ServerConnection::new(setting.authority.serving(&["api.test"]).unwrap())
                .unwrap(),
            accept(),
        ))
    };
    test(
        &mut rustls::StreamOwned::new(client.unwrap(), inside.connect("api.test", 443).unwrap()),
        &world.read("placeholder"),
        &accept,
    );
}

trait Duplex: Read + Write {}
impl<T: Read + Write> Duplex for T {}

#[test]
fn an_echo_is_scrubbed_across_chunks_without_delaying_events_on_a_reused_connection() {
    conversation(&Setting::new(FOR_API), |client, placeholder, accept| {
        let mut server = None;
        for _ in 0..2 {
            client.send(format!("GET / HTTP/1.1\r\nHost: api.test\r\nAccept-Encoding: gzip\r\nX-Key: {placeholder}\r\n\r\n"));
            let server = server.get_or_insert_with(accept);
            server.head().has(REAL).has("Accept-Encoding: identity");
            server.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n");
            let (start, end) = REAL.split_at(15);
            for (sent, seen) in [
                ("data: one\n\n".into(), "data: one\n\n"),
                (format!("data: {start}"), "data: "),
                (format!("{end}\n\n"), placeholder),
                ("ends in sk-".into(), "ends in "),
            ] {
                server.send(format!("{:x}\r\n{sent}\r\n", sent.len()));
                client.through(seen).has(seen).lacks("real");
            }
            server.send(format!("0\r\nTrailer: {REAL}\r\n\r\n"));
            client.through("0\r\n\r\n").has("sk-").lacks(TRACE);
        }
    });
}

#[test]
fn a_websocket_gets_the_value_in_its_handshake_and_its_echo_is_scrubbed() {
    conversation(&Setting::new(FOR_API), |client, placeholder, accept| {
        let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n";
        client.send(format!("GET / HTTP/1.1\r\nHost: api.test\r\n{upgrade}Sec-WebSocket-Protocol: key.{placeholder}\r\nSec-WebSocket-Extensions: permessage-deflate\r\n\r\n"));
        let mut server = accept();
        server.head().has(&format!("key.{REAL}")).has("Upgrade: websocket").lacks("deflate");
        let head = format!(
            "HTTP/1.1 101 Switching\r\n{upgrade}Sec-WebSocket-Protocol: key.{REAL}\r\n\r\n"
        );
        server.send([head.as_bytes(), &[0x81, REAL.len() as u8], REAL.as_bytes()].concat());
        client.head().has(&format!("key.{placeholder}"));
        assert_eq!(
            client.take_bytes(2 + placeholder.len()),
            [&[0x81, placeholder.len() as u8], placeholder.as_bytes()].concat()
        );
        client.send(b"\x81\x80mask");
        assert_eq!(server.take_bytes(6), b"\x81\x80mask");
    });
}

#[test]
fn a_value_that_the_server_kept_is_scrubbed_from_a_later_reply_that_ends_abruptly() {
    conversation(&Setting::new(FOR_API), |client, placeholder, accept| {
        client.send("GET / HTTP/1.1\r\nHost: api.test\r\n\r\n");
        let mut server = accept();
        server.head();
        let encoded = ["", "a:", "git:"].map(|user| {
            base64::Engine::encode(&base64::prelude::BASE64_STANDARD, format!("{user}{REAL}"))
        });
        server.send(format!(
            "HTTP/1.0 200 OK\r\n\r\n{} {}",
            encoded.join(" "),
            REAL.replace('+', "\\u002B").replace('/', "%2f")
        ));
        drop(server);
        let reply = client.through("\r\n0\r\n\r\n");
        reply.has(placeholder).has("\r\n0\r\n\r\n").lacks(TRACE);
        assert!(encoded.iter().all(|encoded| !reply.contains(&encoded[28..48])), "{reply}");
    });
}

#[test]
fn the_real_server_decides_whether_an_upload_goes_ahead() {
    conversation(&Setting::new(FOR_API), |client, _, accept| {
        let request =
            "PUT / HTTP/1.1\r\nHost: api.test\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n";
        client.send(request);
        let mut server = accept();
        server.head();
        server.send("HTTP/1.1 100 Continue\r\n\r\n");
        client.head().has(" 100 ");
        client.send("body");
        assert_eq!(server.take_bytes(4), b"body");
        server.send("HTTP/1.1 204 Done\r\n\r\n");
        client.head().has(" 204 ");

        client.send(request);
        server.head();
        server.send(Server::response("413 Too Large", "text/plain", ""));
        client.head().has(" 413 ");
    });
}

#[test]
fn a_reply_that_cannot_be_searched_is_withheld() {
    let setting = Setting::new(FOR_API);
    setting.inside("curl -s -H \"X-Key: $KEY\" https://api.test/compressed").has("is compressed");
    setting.inside("curl -s https://api.test/compressed").has("GET /compressed");
}

#[test]
fn an_exclusive_host_takes_no_other_credential() {
    let foreign = "sk-somebody-elses-key-of-full-length";
    let requests = [
        format!("-H 'Authorization: Bearer {foreign}' https://api.test/"),
        format!("-H \"Authorization: Bearer $KEY\" -H 'x-api-key: {foreign}' https://api.test/"),
        format!("-H \"Authorization: Bearer {foreign},$KEY\" https://api.test/"),
        format!("-u {foreign}:$KEY https://api.test/"),
        "-b session=x https://api.test/".into(),
        format!("-H 'X-AuthToken: {foreign}' https://api.test/"),
        format!("https://api.test/?x-goog-api-key={foreign}"),
        format!("\"https://api.test/?key=$KEY&%61pi_key={foreign}\""),
    ];
    let exclusive = Setting::new(&format!("{FOR_API}exclusive = true"));
    let shared = Setting::new(FOR_API);
    for request in &requests {
        exclusive.inside(&format!("curl -s {request}")).has("a credential other than KEY");
        shared.inside(&format!("curl -sf {request}"));
    }
    exclusive
        .inside(&format!("curl -s --noproxy '*' -H 'x-api-key: {foreign}' http://api.test/"))
        .has("a credential other than KEY");
    assert!(exclusive.api.requests().is_empty());
    assert_eq!(exclusive.world.log(&["--denied"]).len(), requests.len() + 1);
    exclusive.world.appbox(&["log"]).ok().stdout.has("`x-api-key` holds").lacks(foreign);

    for request in [
        "-H \"Authorization: Bearer $KEY\" -H 'Idempotency-Key: 1'",
        "-u x-access-token:$KEY",
        "-G -d key=$KEY -d page_token=2",
        "",
    ] {
        exclusive.inside(&format!("curl -sif {request} https://api.test/")).lacks("Set-Cookie");
    }
}

#[test]
fn once_a_key_is_set_only_its_hosts_stay_open_and_the_permissions_say_so() {
    let world = World::new();
    let verdicts = |key: &str| {
        ["openrouter.ai", "api.openai.com"].map(|host| {
            let said = world
                .appbox(&["explain", "crush", host])
                .env("OPENROUTER_API_KEY", key)
                .ok()
                .stdout;
            said.contains(": allowed")
        })
    };
    world.write_program("~/tools/crush", "#!/bin/sh\n");
    let install = |key: &str| {
        world
            .appbox(&["install", "crush", "-y"])
            .env("PATH", world.path_with("~/tools"))
            .env("OPENROUTER_API_KEY", key)
            .ok()
            .stderr
    };
    install("").has("all its fallback hosts are open");
    install(REAL).has("fallback hosts are closed").has("no other key works there").lacks(TRACE);
    assert_eq!([verdicts(""), verdicts(REAL)], [[true, true], [true, false]]);
    world
        .appbox(&["info", "claude"])
        .env("ANTHROPIC_API_KEY", REAL)
        .ok()
        .stdout
        .has("other keys and logins work there too");

    let setting = Setting::new(&format!("[network]\nfallback = [\"other.test\"]\n{FOR_API}"));
    let reached = "for host in api other; do curl -sfo /dev/null https://$host.test/ && echo $host; done; true";
    assert_eq!(
        [setting.inside(reached), setting.world.run("demo", reached).ok().stdout],
        ["api\n", "other\n"]
    );
}

#[test]
fn a_restarted_daemon_still_has_the_secret_and_the_hosts_network_cannot() {
    let setting = Setting::new(FOR_API);
    let mut live = Live::start(setting.run("exec sh"));
    setting.world.appbox(&["daemon", "stop"]).ok();
    live.ask("curl -sS -H \"X-Key: $KEY\" https://api.test/").has("X-Key");
    setting.last_head().has(REAL);

    let on_host = |flags: &[&str]| {
        setting
            .world
            .appbox(&[&["run", "--network", "host"], flags, &["demo", "-c", "echo $KEY"]].concat())
            .env("KEY", REAL)
            .run()
    };
    on_host(&[]).stderr.has("no proxy to put the secret KEY in");
    on_host(&["--env", "!KEY", "--env", "KEY"]).stdout.has(REAL);
}

#[test]
fn git_pushes_over_https_with_a_placeholder() {
    let world = World::with_git();
    world.host("git init -q --bare ~/remote.git; git -C ~/remote.git config http.receivepack true");
    let expected = format!("Basic {}", world.host(&format!("printf %s 'git:{REAL}' | base64 -w0")));
    let backend = Server::git_backend(world.home.clone());
    let server = Server::http(Authority::new(&world).serving(&["api.test"]), move |request| {
        match request.header("authorization") {
            Some(given) if given == expected => backend(request),
            _ => {
                Server::response("401 Who\r\nWWW-Authenticate: Basic realm=\"x\"", "text/plain", "")
            }
        }
    });
    world.resolve(&[("api.test:443", &server)], Authority::TRUSTED);
    world.install("demo", &format!("{FOR_API}exclusive = true"));
    let push = || world.run("demo", "git push -q https://git:$KEY@api.test/remote.git main");
    push().env("KEY", "a-wrong-token").fails(128, "Authentication failed");
    push().env("KEY", REAL).ok();
    assert_eq!(world.host("git -C ~/remote.git log --format=%s main"), "first\n");
}

#[test]
fn a_host_with_a_path_gets_the_key_there_alone_whatever_else_is_allowed() {
    let setting = Setting::new("[secrets.KEY]\nhosts = [\"GET api.test/models/**\"]");
    let ask =
        |rest: &str| setting.inside(&format!("curl -sS --path-as-is -H \"X-Key: $KEY\" {rest}"));
    ask("https://api.test/repos").has("appbox");
    assert!(setting.api.requests().is_empty());
    setting.world.host("$APPBOX allow demo api.test");
    for rest in [
        "/repos",
        "/models/../repos",
        "/models/a -X POST",
        "/models/a -H 'X-HTTP-Method-Override: PUT'",
    ] {
        ask(&format!("https://api.test{rest}"));
        setting.last_head().lacks(TRACE);
    }
    ask("https://api.test/models/a");
    setting.last_head().has(TRACE);
}
