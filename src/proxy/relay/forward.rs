//! Sending an allowed request on, and bringing its reply back.

use std::cell::RefCell;
use std::rc::Rc;

use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::SendRequest;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::http::{request, response};
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Method, Request, Response, StatusCode, Uri, Version};
use hyper_util::rt::TokioIo;

use super::body::{Relayed, await_continue};
use super::closing::Answers;

use super::splice::send_all;
use super::{tunnel, websocket};
use crate::names::{Target, Upstream};
use crate::proxy::gate::{Admitted, LogEntry, Mode, WANTS_LOGIN};
use crate::proxy::log::Via;
use crate::proxy::refusal::Refusal;
use crate::proxy::routes::Route;
use crate::proxy::state::{ask_for_plain_reply, is_plain_reply};
use crate::proxy::wire::sniff::{MAX_HEAD_BYTES, MAX_HEADERS};
use crate::proxy::wire::{Scrubber, Stream, Transport, rewound};

const HOP_BY_HOP: [&str; 6] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "upgrade",
];

/// Where a request is going, and how it came.
#[derive(Clone)]
pub struct Site {
    pub target: Target,
    pub is_secure: bool,
    pub via: Via,
}

impl Site {
    pub fn default_port(is_secure: bool) -> u16 {
        if is_secure { 443 } else { 80 }
    }
}

/// Forwards the requests of one client connection.
#[derive(Default)]
pub struct Forwarder {
    /// The last request's connection, for the next to the same target, and whether it has TLS.
    kept: RefCell<Option<(Target, bool, SendRequest<Relayed>)>>,
}

pub enum Failure {
    Refused(Refusal),
    /// The server had closed a kept connection. Clients know to retry when that happens to them.
    Stale(hyper::Error),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// A server that has agreed to another protocol.
pub struct Switch {
    entry: Rc<LogEntry>,
    server: OnUpgrade,
    scrubber: Scrubber,
}

impl Forwarder {
    pub async fn forward(
        &self,
        request: Request<Incoming>,
        admitted: &Admitted,
        is_secure: bool,
        answering: Answers,
    ) -> Result<(Response<Relayed>, Option<Switch>), Failure> {
        let entry = &admitted.entry;
        let refuse = |refusal| Failure::Refused(entry.refuse(refusal));
        let injector = entry.session.injector(&entry.target);
        let mut scrubber = injector.scrubber();
        let upstream = match entry.session.routes.route(&entry.target) {
            Route::Through(upstream) if !is_secure && !upstream.is_socks => Some(upstream),
            _ => None,
        };

        let (mut head, body) = request.into_parts();
        let can_splice = !is_secure && !injector.has_secrets();
        let upgrades = head
            .headers
            .get(header::UPGRADE)
            .is_some_and(|to| can_splice || to.as_bytes().eq_ignore_ascii_case(b"websocket"));
        drop_hop_by_hop(&mut head.headers, upgrades);
        injector.check(&head).map_err(refuse)?;
        readdress(&mut head, &entry.target, is_secure, upstream);
        let has_secret = injector.fit_for(is_secure).insert(&mut head, &mut scrubber);
        if !scrubber.is_idle() {
            ask_for_plain_reply(&mut head.headers);
        }

        let (mut sender, is_reused) = self.sender(admitted, is_secure).await?;
        let mut request = Request::from_parts(head, Relayed::request(body, entry));
        await_continue(&mut request);
        let answered = tokio::select! {
            biased;
            refusal = entry.revocation() => return Err(refusal.into()),
            answered = sender.send_request(request) => answered,
        };
        let mut response = answered.map_err(|error| {
            if is_reused {
                Failure::Stale(error)
            } else {
                refuse(Refusal::Unreachable(error.to_string()))
            }
        })?;
        if upstream.is_some() && response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            return Err(refuse(Refusal::Unreachable(format!("the upstream proxy: {WANTS_LOGIN}"))));
        }
        let switches = upgrades && response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if has_secret
            && (switches || !response.body().is_end_stream())
            && !is_plain_reply(response.headers())
        {
            return Err(refuse(Refusal::Unreachable(
                "its reply is compressed, unasked, and so cannot be searched for the secret".into(),
            )));
        }

        let mut switch = None;
        if switches {
            let server = upgrade::on(&mut response);
            switch = Some(Switch { entry: Rc::clone(entry), server, scrubber: scrubber.clone() });
        } else {
            self.kept.replace(Some((entry.target.clone(), is_secure, sender)));
        }
        let (mut head, body) = response.into_parts();
        drop_hop_by_hop(&mut head.headers, switches);
        head.version = Version::HTTP_11;
        if !scrubber.is_idle() {
            scrub_head(&mut head, &mut scrubber, !body.is_end_stream(), injector.is_exclusive());
        }
        Ok((Response::from_parts(head, Relayed::reply(body, entry, answering, scrubber)), switch))
    }

    /// Also says whether it has been used before.
    async fn sender(
        &self,
        admitted: &Admitted,
        is_secure: bool,
    ) -> Result<(SendRequest<Relayed>, bool), Refusal> {
        if let Some((target, has_tls, mut sender)) = self.kept.take()
            && (&target, has_tls) == (&admitted.entry.target, is_secure)
            && sender.ready().await.is_ok()
        {
            return Ok((sender, true));
        }
        connect(admitted, is_secure).await.map(|sender| (sender, false))
    }
}

async fn connect(admitted: &Admitted, is_secure: bool) -> Result<SendRequest<Relayed>, Refusal> {
    let entry = &admitted.entry;
    let (session, target) = (Rc::clone(&entry.session), entry.target.clone());
    let server = if is_secure {
        let stream = admitted.dial(Mode::Tunnel).await?;
        session.tls.connect(&target.host, stream).await.map_err(|refusal| entry.refuse(refusal))?
    } else {
        Transport::Bare(admitted.dial(Mode::Requests).await?)
    };
    let mut client = hyper::client::conn::http1::Builder::new();
    client.max_buf_size(MAX_HEAD_BYTES).max_headers(MAX_HEADERS);
    client.preserve_header_case(true).title_case_headers(true);
    client
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true);
    let handshake = client.handshake(TokioIo::new(Stream::to_server(server))).await;
    let (sender, connection) =
        handshake.map_err(|error| Refusal::Unreachable(error.to_string()))?;
    tokio::task::spawn_local(async move {
        tokio::select! {
            biased;
            _ = session.rules.revocation(&target) => {}
            () = session.over() => {}
            _ = connection.with_upgrades() => {}
        }
    });
    Ok(sender)
}

impl Switch {
    /// `early` is what the client sent before it was answered.
    pub async fn run(self, client: Transport, early: Vec<u8>) {
        let Self { entry, server, scrubber } = self;
        let Ok(Ok(far)) = server.await.map(|far| far.downcast::<TokioIo<Stream>>()) else { return };
        match (client, far.io.into_inner().transport) {
            (Transport::Bare(client), Transport::Bare(server)) if scrubber.is_idle() => {
                entry.received.update(|received| received + far.read_buf.len() as u64);
                if send_all(&client, &far.read_buf).await.is_ok() {
                    tunnel::run(&entry, client, early, server).await;
                }
            }
            (client, server) => {
                let (client, server) = (
                    rewound(early, Stream::to_client(client)),
                    rewound(far.read_buf.into(), Stream::to_server(server)),
                );
                websocket::relay(&entry, client, server, scrubber).await;
            }
        }
    }
}

/// Makes the request name the target that was judged, and nothing else.
fn readdress(
    request: &mut request::Parts,
    target: &Target,
    is_secure: bool,
    upstream: Option<&Upstream>,
) {
    let authority = if target.port == Site::default_port(is_secure) {
        target.host.to_string()
    } else {
        target.to_string()
    };
    request.headers.remove(header::HOST);
    request.headers.extend(HeaderValue::try_from(&authority).map(|value| (header::HOST, value)));

    let query = request.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let mut uri = format!("{}{query}", request.uri.path());
    if let Some(upstream) = upstream {
        uri = format!("http://{authority}{uri}");
        // A TRACE would echo the password back into the box.
        let login = upstream.authorization().filter(|_| request.method != Method::TRACE);
        let login = login.and_then(|value| HeaderValue::try_from(value).ok());
        request.headers.extend(login.map(|value| (header::PROXY_AUTHORIZATION, value)));
    }
    request.uri = Uri::try_from(uri).unwrap_or_default();
}

fn scrub_head(
    head: &mut response::Parts,
    scrubber: &mut Scrubber,
    has_body: bool,
    is_exclusive: bool,
) {
    let mut scrubbed = |bytes: &[u8]| scrubber.feed(bytes, true);
    // These hold the status line's own words, and the names as the server spelled them.
    head.extensions.clear();
    let headers = std::mem::take(&mut head.headers);
    // The length is about to change. A cookie, sent back, would be another credential.
    let is_dropped = |name: &HeaderName| {
        (has_body && name == header::CONTENT_LENGTH) || (is_exclusive && name == header::SET_COOKIE)
    };
    for (name, value) in headers.iter().filter(|(name, _)| !is_dropped(name)) {
        let name = HeaderName::from_bytes(&scrubbed(name.as_ref()));
        if let (Ok(name), Ok(value)) = (name, HeaderValue::from_bytes(&scrubbed(value.as_bytes())))
        {
            head.headers.append(name, value);
        }
    }
}

fn drop_hop_by_hop(headers: &mut HeaderMap, keeps_upgrade: bool) {
    let protocol = headers.get(header::UPGRADE).filter(|_| keeps_upgrade).cloned();
    let listed = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed: Vec<String> = listed
        .flat_map(|names| names.split(','))
        .map(|name| name.trim().to_ascii_lowercase())
        .collect();
    let is_framing = |name: &&str| matches!(*name, "content-length" | "transfer-encoding");
    for name in listed.iter().map(String::as_str).chain(HOP_BY_HOP).filter(|name| !is_framing(name))
    {
        headers.remove(name);
    }
    if let Some(protocol) = protocol {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, protocol);
    }
}
