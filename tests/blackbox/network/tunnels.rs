//! What passes through an open tunnel, and what doesn't.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use crate::support::*;

/// Each way of opening a tunnel to `a.test`, with the server's end.
fn each_tunnel(port: u16, test: impl Fn(&dyn Fn() -> (TcpStream, TcpStream))) {
    let (world, (server, accept)) = (World::new(), Server::manual());
    let target = format!("a.test:{port}");
    world.resolve(&[(&target, &server)], "");
    let inside = Inside::exec(&world, &["--allow-host", &target, "--allow-host", "b.test"]);
    test(&|| (inside.tunnel(&target), accept()));
    test(&|| (inside.connect("a.test", port).unwrap(), accept()));
    test(&|| {
        let mut stream = inside.proxy();
        stream
            .send([&b"\x05\x01\0\x05\x01\0\x03\x06a.test"[..], &port.to_be_bytes()].concat())
            .take_bytes(12);
        (stream, accept())
    });
}

/// A real client's greeting, in records of at most `size` bytes.
fn client_hello(name: &'static str, size: usize) -> Vec<u8> {
    let builder = rustls::ClientConfig::builder_with_provider(crypto());
    let config = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(rustls::RootCertStore::empty())
        .with_no_client_auth();
    let mut record = Vec::new();
    rustls::ClientConnection::new(config.into(), name.try_into().unwrap())
        .unwrap()
        .write_tls(&mut record)
        .unwrap();
    record[5..]
        .chunks(size)
        .flat_map(|piece| [&record[..3], &(piece.len() as u16).to_be_bytes(), piece].concat())
        .collect()
}

#[test]
fn a_client_hello_for_another_host_delivers_nothing() {
    each_tunnel(443, |open| {
        for (record_size, write_size) in [(9999, 9999), (9999, 1), (7, 9999), (1, 3)] {
            for name in ["a.test", "b.test"] {
                let ((mut client, mut server), hello) = (open(), client_hello(name, record_size));
                let _ = hello.chunks(write_size).try_for_each(|piece| client.write_all(piece));
                match name {
                    "a.test" => assert_eq!(server.take_bytes(hello.len()), hello),
                    _ => assert_eq!(server.rest(), ""),
                }
            }
        }
    });
}

#[test]
fn a_request_for_another_host_is_refused_even_when_split_or_second() {
    each_tunnel(80, |open| {
        let (mut client, mut server) = open();
        let first = "PUT / HTTP/1.1\r\nHost: A.test:80\r\nContent-Length: 32\r\n\r\nGET / HTTP/1.1\r\nHost: b.test\r\n\r\n";
        client.send(first);
        assert_eq!(server.take_bytes(first.len()), first.as_bytes());
        client.send("PROPFIND /split");
        server.through("/split");
        client
            .send(" HTTP/1.1\r\nHost: b.test\r\n\r\n")
            .rest()
            .has("403")
            .has("then asked for b.test");
        assert_eq!(server.rest(), "");

        for start in
            ["GET / HTTP/2.0", "GET /", "GET / HTTP/1.1\r\nHost: a.test\r\n\r\nx\r\nGET / HTTP/1.1"]
        {
            let (mut client, mut server) = open();
            client.send(format!("{start}\r\nHost: b.test\r\n\r\n")).rest().has("400");
            server.rest().lacks("b.test");
        }
    });
}

#[test]
fn nothing_that_a_server_would_skip_hides_another_host() {
    each_tunnel(8443, |open| {
        let mut wrong_version = client_hello("b.test", 9999);
        wrong_version[1] = 9;
        for (start, rest) in [
            (&[0x16, 3, 0, 0, 0][..], &client_hello("b.test", 9999)[..]),
            wrong_version.split_at(2),
            (&b"\r\n".repeat(40_000), b"GET / HTTP/1.1\r\nHost: b.test\r\n\r\n"),
            (b"", b"GET http://b.test/\r\n"),
        ] {
            let (mut client, mut server) = open();
            let _ = client.write_all(start).and_then(|()| client.write_all(rest));
            server.rest().lacks("b.test");
        }
        let ((mut client, mut server), allowed) =
            (open(), "\r\nGET / HTTP/1.1\r\nHost: a.test\r\n\r\n");
        client.send(allowed);
        assert_eq!(server.take_bytes(allowed.len()), allowed.as_bytes());
    });
}

#[test]
fn a_server_may_speak_first_and_a_client_in_single_letters() {
    each_tunnel(22, |open| {
        let (mut client, mut server) = open();
        server.send("SSH-2.0-test\r\n");
        client.through("\n").has("SSH-2.0-test");
        for letter in ["G", "E", "T", " ", "x", "\n", "\0"] {
            client.send(letter);
            assert_eq!(server.take_bytes(1), letter.as_bytes());
        }
    });
}

#[test]
fn a_half_close_passes_in_each_direction_and_a_reset_stays_a_reset() {
    each_tunnel(443, |open| {
        for swapped in [false, true] {
            let ends = |(client, server)| if swapped { (server, client) } else { (client, server) };
            let (mut first, mut second): (TcpStream, TcpStream) = ends(open());
            first.send("question").shutdown(Shutdown::Write).unwrap();
            assert_eq!(second.rest(), "question");
            second.send("answer");
            drop(second);
            assert_eq!(first.read_to_end(&mut Vec::new()).unwrap(), 6);

            let (mut first, mut second) = ends(open());
            first.send("partial\n");
            second.through("\n");
            rustix::net::sockopt::set_socket_linger(&first, Some(Duration::ZERO)).unwrap();
            drop(first);
            assert_eq!(
                second.read_exact(&mut [0]).unwrap_err().kind(),
                std::io::ErrorKind::ConnectionReset
            );
        }
    });
}

/// More tunnels than the daemon has pipes, all stalled at first, so that some must copy.
#[test]
fn bulk_data_arrives_whole_in_many_tunnels_at_once() {
    let (world, server) = (World::new(), Server::echo());
    world.resolve(&[("a.test:443", &server)], "");
    let inside = Inside::exec(&world, &["--allow-host", "a.test"]);
    let data = |seed: u8| {
        [vec![0], (0..=250).map(|byte: u8| byte ^ seed).collect::<Vec<_>>().repeat(24_000)].concat()
    };
    std::thread::scope(|scope| {
        let tunnels: Vec<TcpStream> = (0..24).map(|_| inside.tunnel("a.test:443")).collect();
        for (seed, tunnel) in tunnels.iter().enumerate() {
            let mut tunnel = tunnel.try_clone().unwrap();
            scope.spawn(move || tunnel.write_all(&data(seed as u8)).unwrap());
        }
        for (seed, mut tunnel) in tunnels.into_iter().enumerate() {
            let sent = data(seed as u8);
            assert!(tunnel.take_bytes(sent.len()) == sent);
        }
    });
}

#[test]
#[ignore = "takes over ten minutes"]
fn ten_silent_minutes_are_fine() {
    let (world, (server, accept)) = (World::new(), Server::manual());
    world.resolve(&[("a.test:80", &server)], "");
    let inside = Inside::exec(&world, &["--allow-host", "a.test"]);
    let request = "GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n";
    let mut pairs = Vec::new();
    for (is_tunnel, says) in [(true, ""), (true, request), (false, request)] {
        let mut client = if is_tunnel { inside.tunnel("a.test:80") } else { inside.proxy() };
        client.send(says);
        pairs.push((client, accept()));
    }
    // The silence is what is being tested.
    std::thread::sleep(Duration::from_secs(605));
    for (mut client, mut server) in pairs {
        server.send(Server::response("200 OK", "text/plain", "at last"));
        client.message().has("at last");
    }
}
