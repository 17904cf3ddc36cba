//! Clients of every kind at a host whose TLS the daemon answers.

use std::convert::Infallible;
use std::process::Command;

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::{HeaderMap, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};

use crate::support::*;

const KEY: &str = "sk-made-up-0123456789abcdef";
const SECRET: [&str; 2] = ["--secret", "KEY=api.test"];

/// It speaks only HTTP/2, and echoes a request's `x-key` in one gRPC message and in a trailer.
fn grpc_server(tls: Option<std::sync::Arc<rustls::ServerConfig>>) -> Server {
    async fn answer(
        request: hyper::Request<Incoming>,
    ) -> Result<Response<impl hyper::body::Body<Data = Bytes, Error = Infallible> + Send>, Infallible>
    {
        let key = request.headers()["x-key"].clone();
        let is_whole = key == KEY && request.headers().get("te").is_some_and(|it| it == "trailers");
        // curl may lose a reply that comes while it is still sending.
        request.into_body().collect().await.unwrap();
        let message = [&[0, 0, 0, 0, key.len() as u8], key.as_bytes()].concat();
        let mut trailers = HeaderMap::new();
        trailers.insert("grpc-status", if is_whole { "0" } else { "16" }.parse().unwrap());
        trailers.insert("grpc-message", key);
        let body = Full::from(message).with_trailers(async { Some(Ok(trailers)) });
        Ok(Response::builder().header("content-type", "application/grpc").body(body).unwrap())
    }
    Server::raw(move |stream| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            stream.set_nonblocking(true).unwrap();
            let stream = tokio::net::TcpStream::from_std(stream).unwrap();
            let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            let service = hyper::service::service_fn(answer);
            let _ = match &tls {
                Some(tls) => {
                    let mut tls = (**tls).clone();
                    tls.alpn_protocols = vec![b"h2".into()];
                    let acceptor = tokio_rustls::TlsAcceptor::from(std::sync::Arc::new(tls));
                    let Ok(stream) = acceptor.accept(stream).await else { return };
                    server.serve_connection(TokioIo::new(stream), service).await
                }
                None => server.serve_connection(TokioIo::new(stream), service).await,
            };
        });
    })
}

#[test]
fn http2_carries_a_secret_out_and_trailers_back_without_it() {
    let world = World::new();
    let server = grpc_server(Authority::new(&world).serving(&["api.test"]));
    world.resolve(&[("api.test:443", &server)], Authority::TRUSTED);
    let script = "curl -sS --http2 -D - -H \"x-key: $KEY\" -H 'te: trailers' -d x https://api.test/a.B/C; echo \"<$KEY>\"";
    let said = world.boxed(&SECRET, script).env("KEY", KEY).ok().stdout;
    let placeholder = said.rsplit(['<', '>']).nth(1).unwrap();
    said.has("HTTP/2 200")
        .has("grpc-status: 0")
        .has(&format!("grpc-message: {placeholder}"))
        .lacks(KEY);
    // The message has the length that its prefix says.
    said.has(&format!("\0\0\0\0{}{}grpc-", KEY.len() as u8 as char, &placeholder[..KEY.len()]));
}

#[test]
fn each_stream_is_judged_with_tls_and_without() {
    let world = World::new();
    let (secure, plain) =
        (grpc_server(Authority::new(&world).serving(&["api.test"])), grpc_server(None));
    world.resolve(&[("api.test:443", &secure), ("api.test:80", &plain)], Authority::TRUSTED);
    let curl = "curl -s --noproxy '*' -H 'x-key: none' -o /dev/null -w '%{http_version} %{http_code} %{num_connects}, '";
    let flags = ["--allow-host", "GET api.test/open/*"];
    let said =
        world.inside(&flags, &format!("{curl} --http2 'https://api.test/{{open,closed,open}}/x'"));
    assert_eq!(said, "2 200 1, 2 403 0, 2 200 0, ");
    let script = format!(
        "for dir in open closed; do {curl} --http2-prior-knowledge http://api.test/$dir/x; done"
    );
    assert_eq!(world.inside(&flags, &script), "2 200 1, 2 403 1, ");
    let script = format!("{curl} --http2 -H 'Host: other.test' https://api.test/open/x");
    assert_eq!(world.inside(&flags, &script), "2 403 1, ");
}

#[test]
fn a_client_gets_the_version_of_http_that_the_server_speaks() {
    let world = World::new();
    let server = Server::saying(Authority::new(&world).serving(&["api.test"]), "served ");
    world.resolve(&[("api.test:443", &server)], Authority::TRUSTED);
    let script = "curl -s --http2 -w '%{http_version}' https://api.test/";
    assert_eq!(world.inside(&["--allow-host", "GET api.test"], script), "served 1.1");
}

#[test]
fn a_stream_counts_against_the_limit_on_connections() {
    let world = World::new();
    let server = grpc_server(Authority::new(&world).serving(&["api.test"]));
    let script =
        "curl -s --http2 -H 'x-key: none' -o /dev/null -w '%{http_code}' https://api.test/";
    for (limit, status) in [(1, "503"), (3, "200")] {
        let more = format!("{}\n[daemon]\nconnections_per_app = {limit}", Authority::TRUSTED);
        world.resolve(&[("api.test:443", &server)], &more);
        assert_eq!(world.inside(&["--allow-host", "GET api.test"], script), status);
    }
}

#[test]
#[ignore = "needs a JDK"]
fn java_trusts_the_boxs_ca_and_still_its_own_roots() {
    let world = World::new();
    let server =
        Server::saying(Authority::new(&world).serving(&["api.test", "plain.test"]), "served ");
    world.resolve(&[("api.test:443", &server), ("plain.test:443", &server)], Authority::TRUSTED);
    world.write(
        "Fetch.java",
        "class Fetch { public static void main(String[] urls) throws Exception {
            for (String url : urls) java.net.URI.create(url).toURL().openStream().transferTo(System.out);
            System.out.flush();
        } }",
    );
    let count = "keytool -list -cacerts -storepass changeit | grep -c trustedCertEntry";
    let own: usize = world.host(count).trim().parse().unwrap();
    let flags = ["--allow-host", "GET api.test", "--allow-host", "plain.test"];
    let script = format!("java Fetch.java https://api.test/ https://plain.test/; {count}");
    let outcome = world.boxed(&flags, &script).ok();
    assert_eq!((outcome.stdout, &*outcome.stderr), (format!("served served {}\n", own + 2), ""));
}

#[test]
#[ignore = "needs uv, Python 3.13, openssl and the package registry of Python"]
fn a_real_grpc_client_streams_both_ways() {
    let world = World::new();
    world.copy_fixture("grpc");
    let mut install = Command::new(program("uv"));
    install
        .args(["pip", "install", "--no-cache", "--target", "lib", "grpcio", "--python"])
        .arg(program("python3.13"));
    install.current_dir(&world.project).env("UV_NATIVE_TLS", "1").ok_in_time();
    world.host(
        "certify() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \"$@\"; }; cd
        certify -subj /CN=authority -keyout ca.key -out ca.pem
        certify -subj /CN=api.test -CA ca.pem -CAkey ca.key -keyout key.pem -out cert.pem \
            -addext subjectAltName=DNS:api.test -addext basicConstraints=CA:false",
    );
    let python = program("python3.13").canonicalize().unwrap();
    let mut server =
        world.command(&python).args(["chat.py", "serve", KEY]).env("PYTHONPATH", "lib").start();
    let port = server.expect("\n");
    world.configure(&format!(
        "[proxy]\n{}\nresolve.\"api.test:443\" = \"127.0.0.1:{port}\"",
        Authority::TRUSTED
    ));

    let mut client = world.appbox(&["exec", SECRET[0], SECRET[1], "--env", "PYTHONPATH=lib"]);
    let said = client.arg(python).arg("chat.py").env("KEY", KEY).ok().stdout;
    said.has("heard yes\nheard sk\nheard sk-appbox").has("NOT_FOUND over").lacks(KEY);
}
