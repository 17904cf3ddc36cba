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
pub async fn serve_proxy(caller: &Client, client: TcpStream) {
    let connected = Box::pin(http::serve(caller, Transport::Bare(client), None)).await;
    if let Some(Connected { opened, client, early }) = connected {
        opened.run(caller, client, early).await;
    }
}

impl Opened {
    /// `early` is what the client sent before it was answered.
    pub async fn run(self, caller: &Client, mut client: TcpStream, mut early: Vec<u8>) {
        let Self { entry, server } = self;
        if let Some(server) = server {
            return tunnel::run(&entry, client, early, server).await;
        }
        if early.is_empty() {
            let Ok(Ok(first)) = tokio::time::timeout(HANDSHAKE_TIMEOUT, client.read_u8()).await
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
        let client = rewound(early, client);
        let client = match site.is_secure {
            true => Box::pin(caller.session.tls.accept(&site.target.host, client)).await,
            false => Ok(Transport::Wrapped(Box::new(client))),
        };
        match client {
            Ok(client) => {
                // Each request gets a line of its own.
                entry.discard();
                Box::pin(http::serve(caller, client, Some(site))).await;
            }
            Err(refusal) => drop(entry.refuse(refusal)),
        }
    }
}
