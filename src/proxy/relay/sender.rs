//! A connection to a server, in either version of HTTP.

use std::rc::Rc;

use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::task::spawn_local;

use super::body::Relayed;
use crate::proxy::gate::{Admitted, Mode};
use crate::proxy::refusal::Refusal;
use crate::proxy::state::Offer;
use crate::proxy::wire::sniff::{MAX_HEAD_BYTES, MAX_HEADERS};
use crate::proxy::wire::{Stream, Transport};

/// So much may wait in the daemon for one HTTP/2 client. A stream that stalls takes only half.
const WINDOW_BYTES: u32 = 2 << 20;

pub enum Sender {
    Http1(http1::SendRequest<Relayed>),
    Http2(http2::SendRequest<Relayed>),
}

/// Runs the streams of HTTP/2 on the daemon's one thread.
#[derive(Clone)]
pub struct LocalExecutor;

impl<F: Future<Output = ()> + 'static> hyper::rt::Executor<F> for LocalExecutor {
    fn execute(&self, task: F) {
        spawn_local(task);
    }
}

impl Sender {
    pub async fn connect(
        admitted: &Admitted,
        is_secure: bool,
        offer: Offer,
    ) -> Result<Self, Refusal> {
        let entry = &admitted.entry;
        let (server, is_http2) = if is_secure {
            let stream = admitted.dial(Mode::Tunnel).await?;
            let connected = entry.session.tls.connect(&entry.target.host, stream, offer).await;
            connected.map_err(|refusal| entry.refuse(refusal))?
        } else if offer == Offer::Http2 {
            (Transport::Bare(admitted.dial(Mode::Tunnel).await?), true)
        } else {
            (Transport::Bare(admitted.dial(Mode::Requests).await?), false)
        };
        let failed =
            |why: &dyn std::fmt::Display| entry.refuse(Refusal::Unreachable(why.to_string()));
        let server = TokioIo::new(Stream::to_server(server));
        if is_http2 {
            let mut client = http2::Builder::new(LocalExecutor);
            client
                .initial_stream_window_size(WINDOW_BYTES / 2)
                .initial_connection_window_size(WINDOW_BYTES);
            client.max_header_list_size(MAX_HEAD_BYTES as u32);
            let (sender, connection) =
                client.handshake(server).await.map_err(|why| failed(&why))?;
            keep_while_allowed(admitted, connection);
            return Ok(Self::Http2(sender));
        }
        if offer == Offer::Http2 {
            return Err(failed(&"it does not speak HTTP/2"));
        }
        let mut client = http1::Builder::new();
        client.max_buf_size(MAX_HEAD_BYTES).max_headers(MAX_HEADERS);
        client.preserve_header_case(true).title_case_headers(true);
        client
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true);
        let (sender, connection) = client.handshake(server).await.map_err(|why| failed(&why))?;
        keep_while_allowed(admitted, connection.with_upgrades());
        Ok(Self::Http1(sender))
    }

    /// Another handle, if the connection takes several requests at once.
    pub fn share(&self) -> Option<Self> {
        match self {
            Self::Http1(_) => None,
            Self::Http2(sender) => Some(Self::Http2(sender.clone())),
        }
    }

    /// Waits until it can take a request. False if the server has closed it.
    pub async fn is_usable(&mut self) -> bool {
        match self {
            Self::Http1(sender) => sender.ready().await.is_ok(),
            Self::Http2(sender) => sender.ready().await.is_ok(),
        }
    }

    pub async fn send(&mut self, request: Request<Relayed>) -> hyper::Result<Response<Incoming>> {
        match self {
            Self::Http1(sender) => sender.send_request(request).await,
            Self::Http2(sender) => sender.send_request(request).await,
        }
    }
}

fn keep_while_allowed(admitted: &Admitted, connection: impl Future + 'static) {
    let (session, target) = (Rc::clone(&admitted.entry.session), admitted.entry.target.clone());
    spawn_local(async move {
        tokio::select! {
            biased;
            _ = session.rules.revocation(|rules| rules.verdict(&target)) => {}
            () = session.over() => {}
            _ = connection => {}
        }
    });
}
