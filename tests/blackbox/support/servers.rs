//! Servers on the host's loopback, and a certificate authority for them.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::{TIMEOUT, Wire, World};

pub struct Server {
    pub port: u16,
    requests: Arc<Mutex<Vec<Request>>>,
    connections: Arc<AtomicUsize>,
    stopped: Arc<AtomicBool>,
}

#[derive(Debug, Clone)]
pub struct Request {
    pub head: String,
    pub body: Vec<u8>,
}

impl Request {
    pub fn target(&self) -> &str {
        self.head.split(' ').nth(1).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head
            .lines()
            .filter_map(|line| line.split_once(": "))
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    }

    fn read(stream: &mut (impl Read + Write)) -> Option<Self> {
        let mut request = Self {
            head: Some(stream.head()).filter(|head| head.ends_with("\r\n\r\n"))?,
            body: Vec::new(),
        };
        if let Some(length) = request.header("content-length") {
            request.body = stream.take_bytes(length.parse().unwrap());
        }
        while request.header("transfer-encoding").is_some() {
            let size = usize::from_str_radix(stream.through("\r\n").trim(), 16).ok()?;
            request.body.extend(&stream.take_bytes(size + 2)[..size]);
            if size == 0 {
                break;
            }
        }
        Some(request)
    }
}

impl Server {
    /// Gives each connection a thread.
    pub fn raw(serve: impl Fn(TcpStream) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            port: listener.local_addr().unwrap().port(),
            requests: Arc::default(),
            connections: Arc::default(),
            stopped: Arc::default(),
        };
        let (serve, stopped) = (Arc::new(serve), server.stopped.clone());
        let connections = server.connections.clone();
        std::thread::spawn(move || {
            for stream in
                listener.incoming().flatten().take_while(|_| !stopped.load(Ordering::SeqCst))
            {
                connections.fetch_add(1, Ordering::SeqCst);
                let serve = serve.clone();
                stream
                    .set_read_timeout(Some(TIMEOUT))
                    .and_then(|()| stream.set_nodelay(true))
                    .unwrap();
                std::thread::spawn(move || serve(stream));
            }
        });
        server
    }

    /// Hands its connections to the test.
    pub fn manual() -> (Self, impl Fn() -> TcpStream) {
        let (sender, accepted): (_, Receiver<TcpStream>) = channel();
        (Self::raw(move |stream| drop(sender.send(stream))), move || {
            accepted.recv_timeout(TIMEOUT).unwrap()
        })
    }

    pub fn echo() -> Self {
        Self::raw(|stream| drop(std::io::copy(&mut &stream, &mut &stream)))
    }

    /// Keeps connections alive, and its requests on record. `answer` makes whole responses.
    pub fn http(
        tls: Option<Arc<ServerConfig>>,
        answer: impl Fn(&Request) -> Vec<u8> + Send + Sync + 'static,
    ) -> Self {
        fn converse(
            mut stream: impl Read + Write,
            requests: &Mutex<Vec<Request>>,
            answer: &dyn Fn(&Request) -> Vec<u8>,
        ) {
            while let Some(request) = Request::read(&mut stream) {
                requests.lock().unwrap().push(request.clone());
                let Ok(()) = stream.write_all(&answer(&request)).and_then(|()| stream.flush())
                else {
                    return;
                };
            }
        }
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let record = requests.clone();
        let mut server = Self::raw(move |stream| match &tls {
            Some(tls) => converse(
                StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), stream),
                &record,
                &answer,
            ),
            None => converse(stream, &record, &answer),
        });
        server.requests = requests;
        server
    }

    /// Answers every request with `text`.
    pub fn saying(tls: Option<Arc<ServerConfig>>, text: &'static str) -> Self {
        Self::http(tls, move |_| Self::response("200 OK", "text/plain", text))
    }

    /// Serves the repositories under `root`.
    pub fn git_backend(root: PathBuf) -> impl Fn(&Request) -> Vec<u8> {
        move |request: &Request| {
            let (path, query) = request.target().split_once('?').unwrap_or((request.target(), ""));
            let mut git = Command::new("git");
            git.arg("http-backend")
                .env("GIT_PROJECT_ROOT", &root)
                .env("GIT_HTTP_EXPORT_ALL", "1")
                .env("PATH_INFO", path)
                .env("QUERY_STRING", query);
            git.env("REQUEST_METHOD", request.head.split(' ').next().unwrap())
                .env("CONTENT_TYPE", request.header("content-type").unwrap_or_default());
            let mut git = git.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            git.stdin.take().unwrap().write_all(&request.body).unwrap();
            let output = git.wait_with_output().unwrap().stdout;
            let head_length = output.windows(4).position(|window| window == b"\r\n\r\n").unwrap();
            let status = format!(
                "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n",
                output.len() - head_length - 4
            );
            [status.into_bytes(), output].concat()
        }
    }

    pub fn response(status: &str, kind: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\n\r\n",
            body.as_ref().len()
        );
        [head.as_bytes(), body.as_ref()].concat()
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// How many it has accepted so far.
    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

/// Serves a Unix socket until it is dropped.
pub struct UnixServer(UnixListener);

impl UnixServer {
    pub fn on(listener: UnixListener, serve: impl Fn(UnixStream) + Send + 'static) -> Self {
        let own = Self(listener.try_clone().unwrap());
        std::thread::spawn(move || listener.incoming().map_while(Result::ok).for_each(serve));
        own
    }

    pub fn bind(path: PathBuf) -> UnixListener {
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        UnixListener::bind(path).unwrap()
    }

    /// Answers `curl --unix-socket` with a line.
    pub fn saying(listener: UnixListener, text: &'static str) -> Self {
        Self::on(listener, move |mut stream| {
            stream.head();
            let _ =
                stream.write_all(&Server::response("200 OK", "text/plain", format!("{text}\n")));
        })
    }
}

impl Drop for UnixServer {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.0, rustix::net::Shutdown::Both);
    }
}

#[allow(deprecated, reason = "the provider that appbox itself uses")]
pub fn crypto() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// The line for `[proxy]` that trusts it.
    pub const TRUSTED: &str = "ca_files = [\"~/ca.pem\"]";

    /// Saves its certificate as `~/ca.pem`.
    pub fn new(world: &World) -> Self {
        Self::saved_as(world, "~/ca.pem")
    }

    pub fn saved_as(world: &World, path: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "test authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority =
            Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap());
        world.write(path, authority.0.pem());
        authority
    }

    pub fn der(&self) -> Vec<u8> {
        self.0.der().to_vec()
    }

    pub fn private_key(&self) -> String {
        self.0.key().serialize_pem()
    }

    pub fn serving(&self, names: &[&str]) -> Option<Arc<ServerConfig>> {
        let key = KeyPair::generate().unwrap();
        let mut params =
            CertificateParams::new(names.iter().map(|name| name.to_string()).collect::<Vec<_>>())
                .unwrap();
        params.use_authority_key_identifier_extension = true;
        let chain = vec![params.signed_by(&key, &self.0).unwrap().der().clone()];
        let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
        let builder = ServerConfig::builder_with_provider(crypto());
        Some(
            builder
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_single_cert(chain, key)
                .unwrap()
                .into(),
        )
    }
}
