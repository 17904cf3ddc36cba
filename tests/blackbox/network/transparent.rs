//! Programs that know nothing of proxies, and ports carried between the two loopbacks.

use std::net::TcpStream;

use crate::support::*;

#[test]
fn an_allowed_name_resolves_and_connects_on_its_allowed_ports_alone() {
    let (world, database, web) = (World::new(), Server::echo(), Server::saying(None, "web"));
    world.resolve(
        &[
            ("db.test:5432", &database),
            ("db.test:5433", &database),
            ("db.test:80", &web),
            ("web.test:80", &web),
            ("denied.test:80", &web),
        ],
        "",
    );
    let inside =
        Inside::exec(&world, &["--allow-host", "db.test:5432", "--allow-host", "web.test"]);
    inside.connect("DB.test.", 5432).unwrap().assert_echoes();
    inside
        .connect("web.test", 80)
        .unwrap()
        .send("GET / HTTP/1.1\r\nHost: web.test\r\n\r\n")
        .message()
        .has("web");

    assert_eq!(inside.connect("denied.test", 80).unwrap_err(), "no such name");
    assert_eq!(inside.connect("db.test", 5433).unwrap().rest(), "");
    let said = inside
        .connect("db.test", 80)
        .unwrap()
        .send("GET / HTTP/1.1\r\nHost: db.test\r\n\r\n")
        .rest();
    assert!(said.is_empty() || said.contains("appbox allow exec db.test"), "{said}");
    assert_eq!(inside.connect("198.18.9.9", 80).unwrap().rest(), "");
    inside.finish();

    let denied: Vec<String> = world
        .log(&["--denied"])
        .iter()
        .map(|line| format!("{} {} {}", line["host"], line["port"], line["via"]).replace('"', ""))
        .collect();
    assert_eq!(
        denied,
        [
            "denied.test null dns",
            "db.test 5433 transparent",
            "db.test 80 transparent",
            "198.18.9.9 80 transparent"
        ]
    );
    assert_eq!(web.requests().len(), 1);
}

#[test]
fn the_app_keeps_its_own_ports_and_names() {
    let (world, server) = (World::new(), Server::echo());
    world.resolve(&[("db.test:5432", &server)], "");
    let inside = Inside::exec(&world, &["--allow-host", "db.test:5432"]);
    inside.connect("db.test", 5432).unwrap().assert_echoes();
    let own = inside.listen("0.0.0.0", 5432).unwrap();
    inside.connect("db.test", 5432).unwrap().assert_echoes();
    for name in ["localhost", "app.localhost", "appbox-exec", "0.0.0.0", "198.18.0.1"] {
        inside.connect(name, 5432).unwrap().send(name);
        assert_eq!(own.accept().unwrap().0.rest(), name);
    }
}

#[test]
fn an_address_is_reachable_only_by_a_rule_that_names_it() {
    let (world, server) = (World::new(), Server::echo());
    world.resolve(&[("192.0.2.1:443", &server), ("192.0.2.2:443", &server)], "");
    let inside = Inside::exec(&world, &["--allow-host", "192.0.2.1", "--allow-host", "*"]);
    inside.connect("192.0.2.1", 443).unwrap().assert_echoes();
    inside.connect("192.0.2.2", 443).unwrap_err().has("unreachable");
}

/// The daemon runs on a staged host whose only name server is the socket that is returned.
pub fn with_name_server(
    world: &World,
    flags: &str,
    command: &str,
) -> (Inside, std::net::UdpSocket) {
    world.write("~/resolv.conf", "nameserver 127.0.0.1\noptions attempts:1 timeout:20\n");
    world.write("~/nsswitch.conf", "hosts: dns\n");
    let stage = "mount --bind ~/resolv.conf /etc/resolv.conf; mount --bind ~/nsswitch.conf /etc/nsswitch.conf; echo 0; exec ./probe name-server";
    let mut staged = world.command("unshare");
    let launch =
        format!("{stage} $APPBOX exec {flags} --allow-host '*.allowed.test' sh -c '{command}'");
    staged.args(["--user", "--map-root-user", "--mount", "--net", "sh", "-ec", &launch]);
    let mut inside = Inside::start(world, staged);
    let name_server = inside.name_server.take().unwrap();
    (inside, name_server)
}

#[test]
#[ignore = "needs dig"]
fn the_service_records_of_an_allowed_name_are_looked_up_and_no_others() {
    let world = World::new();
    let dig =
        "{ dig +short SRV _db._tcp.leak.test; dig +short SRV _db._tcp.Allowed.test; } > found";
    let (inside, name_server) =
        with_name_server(&world, "", &format!("{dig} & ./probe sockets; wait"));
    let mut query = [0; 512];
    let (length, sender) = name_server.recv_from(&mut query).unwrap();
    let mut reply = query[..length].to_vec();
    String::from_utf8_lossy(&reply).has("_db").has("allowed").lacks("leak");
    // While that answer is outstanding, others are given.
    assert_eq!(inside.connect("denied.test", 443).unwrap_err(), "no such name");

    (reply[2], reply[7]) = (0x81, 1);
    reply.extend(b"\xc0\x0c\0\x21\0\x01\0\0\0\x09\0\x0b\0\x01\0\x02\x15\x38\x02pg\xc0\x15");
    name_server.send_to(&reply, sender).unwrap();
    inside.finish();
    assert_eq!(world.read("found"), "1 2 5432 pg.Allowed.test.\n");
    let log = world.appbox(&["log"]).ok().stdout;
    log.has("_db._tcp.allowed.test").has("leak.test");
}

#[test]
fn a_name_for_the_hosts_loopback_is_one_for_the_boxs_unless_the_user_routes_it() {
    let (world, routed) = (World::new(), Server::saying(None, "routed\n"));
    world.resolve(&[("api.test:80", &routed)], "");
    world.write(
        "~/hosts",
        "127.0.0.1 localhost\n127.0.0.1\tShop.test api.test # not.test\r\n10.1.2.3 intranet.test\n",
    );
    let look = "getent hosts shop.test not.test intranet.test; curl -s http://api.test/; curl -sS http://shop.test:1/";
    let seen = world
        .staged(&format!(
            "mount --bind ~/hosts /etc/hosts; $APPBOX exec --allow-host api.test sh -c '{look}'"
        ))
        .run();
    seen.stdout.has("127.0.0.1       shop.test").has("routed").lacks("not.test").lacks("intranet");
    seen.stderr.has("connect to shop.test port 1");
}

#[test]
fn no_look_up_of_an_address_leaves_the_box_and_a_denied_name_is_never_looked_up() {
    let world = World::new();
    let (inside, name_server) = with_name_server(&world, "", "exec ./probe sockets");

    assert_eq!(inside.connect("leak.denied.test", 443).unwrap_err(), "no such name");
    assert_eq!(
        inside
            .connect("127.0.0.1", 18923)
            .unwrap()
            .send("CONNECT leak.denied.test:443 HTTP/1.1\r\n\r\n")
            .head()[9..12],
        *"403"
    );
    assert_eq!(inside.connect("leak.allowed.test", 22).unwrap().rest(), "");
    let _dialled = inside.connect("control.allowed.test", 443).unwrap();
    let mut query = [0; 512];
    let length = rustix::io::retry_on_intr(|| rustix::io::read(&name_server, &mut query)).unwrap();
    String::from_utf8_lossy(&query[..length]).has("control").lacks("leak");
}

#[test]
fn a_host_port_is_reachable_inside_and_no_other() {
    let (world, granted, other) = (World::new(), Server::echo(), Server::echo());
    let inside = Inside::exec(&world, &["--host-port", &granted.port.to_string()]);
    inside.connect("localhost", granted.port).unwrap().assert_echoes();
    inside.connect("localhost", other.port).unwrap_err().has("refused");
    assert_eq!(inside.verdict(&format!("localhost:{}", other.port)), 403);
    inside.finish();
    assert_eq!(world.log(&[])[0]["via"], "host-port");
}

#[test]
fn a_published_port_is_served_on_the_hosts_loopback_alone() {
    let (world, port) = (World::new(), unused_port());
    let flags = ["--publish", &port.to_string()];
    let inside = Inside::exec(&world, &flags);
    let visit = || TcpStream::connect(("127.0.0.1", port));
    assert_eq!(visit().map(|mut early| early.rest()).unwrap_or_default(), "");
    world.boxed(&flags, "true").fails(125, "cannot publish port");

    // Dev servers listen on either family's localhost. A kernel may lack the second.
    for listener in
        ["127.0.0.1", "::1"].into_iter().map_while(|address| inside.listen(address, port).ok())
    {
        let mut outside = visit().unwrap();
        listener.accept().unwrap().0.send("served");
        assert_eq!(outside.rest(), "served");
        world.appbox(&["daemon", "stop"]).ok();
    }
    assert!(TcpStream::connect(("127.0.0.2", port)).is_err());
    inside.finish();
    assert!(visit().is_err());
    world.boxed(&[&flags[..], &["--host-port", flags[1]]].concat(), "true").fails(125, "a loop");
}
