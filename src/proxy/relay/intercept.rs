//! What follows once a connection has been allowed: an opaque tunnel, or for a secret's host, HTTP
//! that the daemon speaks itself.

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use super::forward::Site;
use super::http::{self, Connected};
use super::tunnel;
use crate::proxy::gate::{Client, Opened};
use crate::proxy::wire::HANDSHAKE_TIMEOUT;
use crate::proxy::wire::{Transport, rewound};

const TLS_HANDSHAKE: u8 = 0x16;

/// Serves a client that speaks HTTP to the proxy.
pub async fn serve_proxy(client: &Client, stream: TcpStream) {
    let connected = Box::pin(http::serve(client, Transport::Bare(stream), None)).await;
    if let Some(Connected { opened, stream, early }) = connected {
        opened.run(client, stream, early).await;
    }
}

impl Opened {
    /// `early` is what the client sent before it was answered.
    pub async fn run(self, client: &Client, mut stream: TcpStream, mut early: Vec<u8>) {
        let entry = match self {
            Self::Tunnel { entry, server } => {
                return tunnel::run(&entry, stream, early, server).await;
            }
            Self::Intercepted { entry } => entry,
        };
        if early.is_empty() {
            let Ok(Ok(first)) = tokio::time::timeout(HANDSHAKE_TIMEOUT, stream.read_u8()).await
            else {
                return;
            };
            early.push(first);
        }
        let site = Site {
            target: entry.target.clone(),
            is_secure: early[0] == TLS_HANDSHAKE,
            via: entry.via,
        };
        let stream = rewound(early, stream);
        let stream = if site.is_secure {
            Box::pin(client.session.tls.accept(&site.target.host, stream)).await
        } else {
            Ok(Transport::Wrapped(Box::new(stream)))
        };
        match stream {
            Ok(stream) => {
                // Each request gets a line of its own.
                entry.discard();
                Box::pin(http::serve(client, stream, Some(site))).await;
            }
            Err(refusal) => drop(entry.refuse(refusal)),
        }
    }
}
