//! What follows once a connection has been allowed: an opaque tunnel, or HTTP that the daemon speaks
//! itself.

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::forward::Site;
use super::http::{self, Connected, Interception};
use super::sender::Sender;
use super::tunnel;
use crate::proxy::gate::{Admitted, Client, Opened};
use crate::proxy::refusal::Refusal;
use crate::proxy::state::{Hello, Offer};
use crate::proxy::wire::{Duplex, HANDSHAKE_TIMEOUT, Transport, rewound};

const TLS_HANDSHAKE: u8 = 0x16;
/// How a client begins that speaks HTTP/2 without TLS.
const HTTP2_PREFACE: &[u8] = b"PRI ";

/// Serves a client that speaks HTTP to the proxy.
pub async fn serve_proxy(client: &Client, stream: TcpStream) {
    let connected = Box::pin(http::serve(client, Transport::Bare(stream), None, None)).await;
    if let Some(Connected { opened, stream, early }) = connected {
        opened.run(client, stream, early).await;
    }
}

impl Opened {
    /// `early` is what the client sent before it was answered.
    pub async fn run(self, client: &Client, stream: TcpStream, early: Vec<u8>) {
        match self {
            Self::Tunnel { entry, server } => tunnel::run(&entry, stream, early, server).await,
            Self::Intercepted(admitted) => {
                Box::pin(intercept(client, admitted, stream, early)).await
            }
        }
    }
}

async fn intercept(client: &Client, admitted: Admitted, mut stream: TcpStream, mut early: Vec<u8>) {
    let start = early.len();
    early.resize(start.max(HTTP2_PREFACE.len()), 0);
    let Ok(Ok(_)) = timeout(HANDSHAKE_TIMEOUT, stream.read_exact(&mut early[start..])).await else {
        return;
    };
    let entry = admitted.entry.clone();
    let site =
        Site { target: entry.target.clone(), is_secure: early[0] == TLS_HANDSHAKE, via: entry.via };
    let has_preface = early.starts_with(HTTP2_PREFACE);
    let stream = rewound(early, stream);
    let (stream, is_http2, server) = if site.is_secure {
        match shake_hands(&admitted, stream).await {
            Ok(agreed) => agreed,
            Err(refusal) => return drop(entry.refuse(refusal)),
        }
    } else {
        (Transport::Wrapped(Box::new(stream)), has_preface, None)
    };
    let interception = Interception { site, entry };
    if is_http2 {
        Box::pin(http::serve_http2(client, stream, interception, server)).await;
    } else {
        Box::pin(http::serve(client, stream, Some(interception), server)).await;
    }
}

/// A client that can speak either version of HTTP gets the one that the server would choose. So for
/// such a client the server is asked first. Returns whether that is HTTP/2, and that connection.
async fn shake_hands(
    admitted: &Admitted,
    stream: impl Duplex + 'static,
) -> Result<(Transport, bool, Option<Sender>), Refusal> {
    let entry = &admitted.entry;
    let hello = Hello::read(&entry.target.host, stream).await?;
    let mut server = None;
    let is_http2 = match hello.offer() {
        Offer::Either => {
            let ask = async {
                // If this fails, the first request is told why.
                server = Sender::connect(admitted, true, Offer::Either).await.ok();
                matches!(server, Some(Sender::Http2(_)))
            };
            entry.session.tls.chooses_http2(&entry.target, ask).await
        }
        offer => offer == Offer::Http2,
    };
    Ok((entry.session.tls.accept(&entry.target, hello, is_http2).await?, is_http2, server))
}
