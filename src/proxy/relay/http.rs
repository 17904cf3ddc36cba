//! The HTTP proxy: `CONNECT`, and requests that are each judged on their own.

use std::cell::RefCell;
use std::rc::Rc;

use tokio::net::TcpStream;

use http_body_util::{Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderValue};
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};

use super::body::Relayed;
use super::closing::{Answers, ClientStream};
use super::forward::{Failure, Forwarder, Site, Switch};
use super::sender::{LocalExecutor, Sender};
use super::token_endpoint;
use crate::names::Target;
use crate::proxy::gate::{Client, LogEntry, Opened};
use crate::proxy::log::Via;
use crate::proxy::refusal::Refusal;
use crate::proxy::wire::HANDSHAKE_TIMEOUT;
use crate::proxy::wire::sniff::{AMBIGUOUS, MAX_HEAD_BYTES, MAX_HEADERS};
use crate::proxy::wire::{Batched, Stream, Transport};

type Reply = Response<Either<Relayed, Full<Bytes>>>;

/// At once, on one HTTP/2 connection.
const MAX_STREAMS: u32 = 128;
/// What waits for a client that does not read, in each stream.
const STREAM_BUFFER_BYTES: usize = 128 << 10;

/// A connection on which the client believes that it is talking to a site, rather than to a proxy.
pub struct Interception {
    pub site: Site,
    /// The connection's own line in the log. It is dropped once a request has a line.
    pub entry: Rc<LogEntry>,
}

struct Connection {
    client: Client,
    interception: Option<Interception>,
    forwarder: Forwarder,
    /// What the connection becomes once hyper has let go of it.
    sequel: RefCell<Option<(OnUpgrade, Sequel)>>,
}

enum Sequel {
    Connect(Opened),
    Switch(Switch),
}

/// A connection whose `CONNECT` has been granted, with what the client sent before the answer.
pub struct Connected {
    pub opened: Opened,
    pub stream: TcpStream,
    pub early: Vec<u8>,
}

/// Answers the streams of an intercepted connection. `server` is for the first of them.
pub async fn serve_http2(
    client: &Client,
    stream: Transport,
    interception: Interception,
    server: Option<Sender>,
) {
    let connection = Connection::new(client, Some(interception), server);
    let service = hyper::service::service_fn(|request| {
        let connection = Rc::clone(&connection);
        Box::pin(async move { connection.answer(request, Answers::default()).await })
    });
    let mut server = hyper::server::conn::http2::Builder::new(LocalExecutor);
    server.timer(TokioTimer::new()).auto_date_header(false).max_send_buf_size(STREAM_BUFFER_BYTES);
    server.max_concurrent_streams(MAX_STREAMS).max_header_list_size(MAX_HEAD_BYTES as u32);
    let stream = Batched::new(Stream::to_client(stream));
    stream.drive(server.serve_connection(TokioIo::new(stream.clone()), service)).await;
}

/// Answers requests until the connection ends, or until a `CONNECT` makes a tunnel of it.
pub async fn serve(
    client: &Client,
    stream: Transport,
    interception: Option<Interception>,
    server: Option<Sender>,
) -> Option<Connected> {
    let connection = Connection::new(client, interception, server);
    let answers = Answers::default();
    let stream = ClientStream::new(Stream::to_client(stream), answers.clone());
    let service = hyper::service::service_fn(|request| {
        let connection = Rc::clone(&connection);
        let answering = answers.clone();
        Box::pin(async move { connection.answer(request, answering).await })
    });
    let mut server = hyper::server::conn::http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(HANDSHAKE_TIMEOUT);
    server.max_buf_size(MAX_HEAD_BYTES).max_headers(MAX_HEADERS);
    server.preserve_header_case(true).title_case_headers(true).auto_date_header(false);
    let _ = Box::pin(server.serve_connection(TokioIo::new(stream), service).with_upgrades()).await;

    let (near, sequel) = connection.sequel.take()?;
    let near = near.await.ok()?.downcast::<TokioIo<ClientStream>>().ok()?;
    let (stream, early) = (near.io.into_inner().stream, near.read_buf.to_vec());
    drop(near.read_buf);
    match (sequel, stream.transport) {
        (Sequel::Connect(opened), Transport::Bare(stream)) => {
            Some(Connected { opened, stream, early })
        }
        (Sequel::Connect(_), Transport::Wrapped(_)) => None,
        (Sequel::Switch(switch), stream) => {
            Box::pin(switch.run(stream, early)).await;
            None
        }
    }
}

impl Connection {
    fn new(
        client: &Client,
        interception: Option<Interception>,
        server: Option<Sender>,
    ) -> Rc<Self> {
        let forwarder = interception.as_ref().map(|it| Forwarder::with(&it.site, server));
        Rc::new(Self {
            client: client.clone(),
            interception,
            forwarder: forwarder.unwrap_or_default(),
            sequel: None.into(),
        })
    }

    /// An error closes the connection unanswered.
    async fn answer(
        &self,
        mut request: Request<Incoming>,
        answering: Answers,
    ) -> hyper::Result<Reply> {
        let intercepted = self.interception.as_ref().inspect(|it| it.entry.discard());
        let site = match intercepted.map_or_else(|| site_of(&request), |it| Ok(it.site.clone())) {
            Ok(site) => site,
            Err(why) => {
                let asked_for = request
                    .uri()
                    .authority()
                    .and_then(|authority| authority.as_str().rsplit('@').next());
                LogEntry::write_malformed(
                    &self.client.session,
                    asked_for.unwrap_or("?").as_bytes(),
                    Via::Http,
                );
                return Ok(own_reply(
                    (400, "Bad Request"),
                    &format!("appbox refused the request: {why}"),
                    true,
                ));
            }
        };
        let is_connect = request.method() == Method::CONNECT;
        let near = upgrade::on(&mut request);
        let outcome = async {
            if let Err(refusal) = self.check(&request) {
                return Err(LogEntry::new(&self.client.session, site.target.clone(), site.via)
                    .refuse(refusal)
                    .into());
            }
            if is_connect {
                let opened = self.client.open(&site.target, site.via).await?;
                return Ok((
                    Response::new(Either::Right(Full::default())),
                    Some(Sequel::Connect(opened)),
                ));
            }
            let request = request.into_parts();
            let (admitted, line) =
                self.client.admit_request(&site.target, site.via, &request.0).await?;
            if let Some(login) = self.client.session.hidden_logins.at_endpoint(&site.target, &line)
            {
                let answering = token_endpoint::answer(request, admitted, site.is_secure, login);
                return Ok((Box::pin(answering).await?.map(Either::Right), None));
            }
            let (response, switch) = self
                .forwarder
                .forward(request, &line, &admitted, site.is_secure, answering)
                .await?;
            Ok((response.map(Either::Left), switch.map(Sequel::Switch)))
        };
        match outcome.await {
            Ok((reply, sequel)) => {
                self.sequel.replace(sequel.map(|sequel| (near, sequel)));
                Ok(reply)
            }
            Err(Failure::Stale(error)) => Err(error),
            Err(Failure::Refused(refusal)) => {
                let explanation = refusal.explain(&self.client.session.app, &site.target);
                Ok(own_reply(
                    refusal.status(),
                    &explanation,
                    is_connect || refusal.status().0 != 403,
                ))
            }
        }
    }

    fn check(&self, request: &Request<Incoming>) -> Result<(), Refusal> {
        // Given a length as well, hyper drops it, frames the body anew and closes the connection.
        let codings: Vec<_> = request.headers().get_all(header::TRANSFER_ENCODING).iter().collect();
        match codings[..] {
            [] => {}
            [coding] if coding.as_bytes().eq_ignore_ascii_case(b"chunked") => {}
            _ => return Err(Refusal::Malformed(AMBIGUOUS)),
        }
        let Some(Interception { site, .. }) = &self.interception else { return Ok(()) };
        if request.method() == Method::CONNECT {
            return Err(Refusal::Malformed("an intercepted host is no proxy"));
        }
        let in_headers = request
            .headers()
            .get_all(header::HOST)
            .into_iter()
            .map(|value| value.to_str().unwrap_or_default());
        for named in in_headers.chain(request.uri().authority().map(|authority| authority.as_str()))
        {
            let named = Target::with_default_port(named, site.target.port)
                .map_err(|_| Refusal::Malformed("the request names a malformed host"))?;
            let are_both_local = named.host.is_loopback() && site.target.host.is_loopback();
            if named.host != site.target.host && !are_both_local {
                return Err(Refusal::OtherHost(named.host.to_string()));
            }
        }
        Ok(())
    }
}

/// Some clients, such as axios, hand a proxy an `https://` URL instead of tunnelling.
fn site_of(request: &Request<Incoming>) -> Result<Site, String> {
    let uri = request.uri();
    let authority =
        uri.authority().ok_or("this is a proxy, so a request must name a whole URL")?.as_str();
    let is_secure = uri.scheme_str() == Some("https");
    let (target, via) = match (uri.scheme_str(), request.method() == Method::CONNECT) {
        (None, true) => (authority.parse(), Via::Connect),
        (Some("http" | "ws" | "https"), false) => {
            let without_login = authority.rsplit('@').next().unwrap_or(authority);
            (Target::with_default_port(without_login, Site::default_port(is_secure)), Via::Http)
        }
        _ => {
            return Err(
                "only http:// and https:// URLs can be fetched; use CONNECT for the others".into(),
            );
        }
    };
    Ok(Site { target: target.map_err(|error| error.message)?, is_secure, via })
}

/// The explanation is in the status line too: after a `CONNECT`, that is all that clients show.
fn own_reply((code, reason): (u16, &str), explanation: &str, closes: bool) -> Reply {
    let mut reply = Response::new(Either::Right(Full::from(format!("{explanation}\n"))));
    *reply.status_mut() = StatusCode::from_u16(code).unwrap_or(StatusCode::FORBIDDEN);
    if let Ok(phrase) = ReasonPhrase::try_from(format!("{reason} ({explanation})")) {
        reply.extensions_mut().insert(phrase);
    }
    reply
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    if closes {
        reply.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    reply
}
