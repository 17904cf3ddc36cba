//! Sending an allowed request on, and bringing its reply back.

use std::rc::Rc;

use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::{request, response};
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Method, Request, Response, StatusCode, Uri, Version};
use hyper_util::rt::TokioIo;
use tokio::sync::Mutex;

use super::body::{Relayed, await_continue, scrubbed_headers};
use super::closing::Answers;
use super::sender::Sender;
use super::splice::send_all;
use super::{tunnel, websocket};
use crate::names::{HostRule, RequestLine, Target, Upstream};
use crate::proxy::gate::{Admitted, LogEntry, WANTS_LOGIN, overrides_its_method_or_path, packages};
use crate::proxy::log::Via;
use crate::proxy::refusal::Refusal;
use crate::proxy::routes::Route;
use crate::proxy::state::logins::scrub_tokens;
use crate::proxy::state::{Offer, ask_for_plain_reply, is_plain_reply};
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
    kept: Mutex<Option<(Target, bool, Sender)>>,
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
    /// With a connection for the first request to `site`.
    pub fn with(site: &Site, sender: Option<Sender>) -> Self {
        Self { kept: sender.map(|sender| (site.target.clone(), site.is_secure, sender)).into() }
    }

    /// The server is spoken to in the client's own version of HTTP.
    pub async fn forward(
        &self,
        (mut head, body): (request::Parts, Incoming),
        line: &RequestLine,
        admitted: &Admitted,
        is_secure: bool,
        answering: Answers,
    ) -> Result<(Response<Relayed>, Option<Switch>), Failure> {
        let entry = &admitted.entry;
        let refuse = |refusal| Failure::Refused(entry.refuse(refusal));
        let injector = entry.session.injector(&entry.target);
        let mut scrubber = injector.scrubber();
        let is_http2 = head.version == Version::HTTP_2;
        let upstream = match entry.session.routes.route(&entry.target) {
            Route::Through(upstream) if !is_secure && !is_http2 && !upstream.is_socks => {
                Some(upstream)
            }
            _ => None,
        };

        let logins = &entry.session.hidden_logins;
        let tokens = logins.concern(&entry.target).then(|| entry.session.tokens(&head));
        let tokens = tokens.transpose().map_err(refuse)?;
        let can_splice = !is_secure
            && !injector.has_secrets()
            && tokens.is_none()
            && !entry.is_judged_by_request;
        let upgrades = head
            .headers
            .get(header::UPGRADE)
            .is_some_and(|to| can_splice || to.as_bytes().eq_ignore_ascii_case(b"websocket"));
        drop_hop_by_hop(&mut head.headers, upgrades);
        let login = packages::login_for(entry, &mut head.headers, is_secure);
        injector.check(&head).map_err(refuse)?;
        let is_for_this = |rule: &HostRule| {
            rule.allows_request(&entry.target, line)
                && !(rule.is_about_requests() && overrides_its_method_or_path(&head))
        };
        let fitting = injector.fit_for(is_secure, is_for_this);
        let mut has_secret = fitting.insert(&mut head, &mut scrubber) || login.is_some();
        if let Some(login) = login {
            packages::log_in(login, &mut head.headers, &mut scrubber);
        }
        if let Some(tokens) = &tokens {
            scrub_tokens(&mut scrubber, &tokens.sets);
            has_secret |= is_secure && logins.insert(tokens, &entry.target, line, &mut head);
        }
        readdress(&mut head, &entry.target, is_secure, upstream);
        if !scrubber.is_idle() {
            ask_for_plain_reply(&mut head.headers);
        }

        let (sender, mut response) = self.send(head, body, admitted, is_secure).await?;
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
        } else if !is_http2 {
            *self.kept.lock().await = Some((entry.target.clone(), is_secure, sender));
        }
        let (mut head, body) = response.into_parts();
        drop_hop_by_hop(&mut head.headers, switches);
        if !is_http2 {
            head.version = Version::HTTP_11;
        }
        // A cookie, sent back, would be another credential. A login may also be traded for one.
        if injector.is_exclusive() || admitted.is_for_packages_alone() || login.is_some() {
            head.headers.remove(header::SET_COOKIE);
        }
        if !scrubber.is_idle() {
            scrub_head(&mut head, &mut scrubber, !body.is_end_stream());
        }
        let body = Relayed::reply(body, &head.headers, entry, answering, scrubber);
        Ok((Response::from_parts(head, body), switch))
    }

    async fn send(
        &self,
        head: request::Parts,
        body: Incoming,
        admitted: &Admitted,
        is_secure: bool,
    ) -> Result<(Sender, Response<Incoming>), Failure> {
        let entry = &admitted.entry;
        let offer = if head.version == Version::HTTP_2 { Offer::Http2 } else { Offer::Http1 };
        // A server ends an HTTP/2 connection after so many requests, and leaves the last ones undone.
        let is_repeatable = offer == Offer::Http2 && head.method.is_safe() && body.is_end_stream();
        let mut spare =
            is_repeatable.then(|| Request::from_parts(head.clone(), Relayed::request(None, entry)));
        let mut request = Request::from_parts(head, Relayed::request(Some(body), entry));
        await_continue(&mut request);
        loop {
            let (mut sender, is_reused) = self.sender(admitted, is_secure, offer).await?;
            let answered = tokio::select! {
                biased;
                refusal = entry.revocation() => return Err(refusal.into()),
                answered = sender.send(request) => answered,
            };
            request = match (answered, spare.take()) {
                (Ok(response), _) => return Ok((sender, response)),
                (Err(error), _) if !is_reused => {
                    return Err(entry.refuse(Refusal::Unreachable(error.to_string())).into());
                }
                (Err(error), None) => return Err(Failure::Stale(error)),
                (Err(_), Some(again)) => again,
            };
        }
    }

    /// Also says whether it was open before.
    async fn sender(
        &self,
        admitted: &Admitted,
        is_secure: bool,
        offer: Offer,
    ) -> Result<(Sender, bool), Refusal> {
        // The other streams of an HTTP/2 connection wait here, and then share what this one finds.
        let mut kept = self.kept.lock().await;
        let wanted = &admitted.entry.target;
        let mut open =
            kept.take().filter(|(target, has_tls, _)| (target, *has_tls) == (wanted, is_secure));
        let is_reused = match &mut open {
            Some((.., sender)) => sender.is_usable().await,
            None => false,
        };
        let sender = match open.filter(|_| is_reused) {
            Some((.., sender)) => sender,
            None => Sender::connect(admitted, is_secure, offer).await?,
        };
        *kept = sender.share().map(|shared| (wanted.clone(), is_secure, shared));
        Ok((sender, is_reused))
    }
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
    let query = request.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let mut uri = format!("{}{query}", request.uri.path());
    if request.version == Version::HTTP_2 {
        uri = format!("{}://{authority}{uri}", if is_secure { "https" } else { "http" });
    } else {
        request
            .headers
            .extend(HeaderValue::try_from(&authority).map(|value| (header::HOST, value)));
    }
    if let Some(upstream) = upstream {
        uri = format!("http://{authority}{uri}");
        // A TRACE would echo the password back into the box.
        let login = upstream.authorization().filter(|_| request.method != Method::TRACE);
        let login = login.and_then(|value| HeaderValue::try_from(value).ok());
        request.headers.extend(login.map(|value| (header::PROXY_AUTHORIZATION, value)));
    }
    request.uri = Uri::try_from(uri).unwrap_or_default();
}

fn scrub_head(head: &mut response::Parts, scrubber: &mut Scrubber, has_body: bool) {
    // These hold the status line's own words, and the names as the server spelled them.
    head.extensions.clear();
    // The length is about to change.
    if has_body {
        head.headers.remove(header::CONTENT_LENGTH);
    }
    head.headers = scrubbed_headers(&head.headers, scrubber);
}

pub fn drop_hop_by_hop(headers: &mut HeaderMap, keeps_upgrade: bool) {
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
