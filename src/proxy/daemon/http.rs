//! The HTTP proxy: `CONNECT`, and plain requests that are each judged on their own.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};

use http_body_util::{Either, Full};
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::client::conn::http1::SendRequest;
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Method, Request, Response, StatusCode, Uri, Version};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;

use super::dial::{Mode, WANTS_LOGIN};
use super::doors::HANDSHAKE_TIME;
use super::gate::{Admitted, Caller, Ticket};
use super::greeting::{AMBIGUOUS, LONGEST_GREETING, MOST_HEADERS};
use super::heads::{Answers, Tapped};
use super::onward::Onward;
use super::refusal::Refusal;
use super::splice::send_all;
use super::tunnel;
use crate::names::{Target, Upstream};
use crate::proxy::log::Via;
use crate::proxy::routes::Route;

const HOP_BY_HOP: [&str; 6] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "upgrade",
];

type Reply = Response<Either<Counted, Full<Bytes>>>;

struct Connection {
    caller: Caller,
    /// The last request's connection onwards, for the next one to the same target, and whether it
    /// is over TLS.
    onward: RefCell<Option<(Target, bool, SendRequest<Counted>)>>,
    /// What the connection becomes once hyper has let go of it.
    tunnel: RefCell<Option<(OnUpgrade, Rc<Ticket>, FarEnd)>>,
}

enum FarEnd {
    Dialled(TcpStream),
    Switched(OnUpgrade),
}

pub async fn serve(caller: &Caller, client: TcpStream) {
    let connection =
        Rc::new(Connection { caller: caller.clone(), onward: None.into(), tunnel: None.into() });
    let (client, had_length, answers) = Tapped::new(client);
    let service = hyper::service::service_fn(|request| {
        let (connection, had_length) = (Rc::clone(&connection), had_length.load(Ordering::Relaxed));
        let answering = answers.clone();
        Box::pin(async move { connection.answer(request, had_length, answering).await })
    });
    let mut server = hyper::server::conn::http1::Builder::new();
    server
        .timer(TokioTimer::new())
        .header_read_timeout(HANDSHAKE_TIME)
        .max_buf_size(LONGEST_GREETING);
    server
        .max_headers(MOST_HEADERS)
        .preserve_header_case(true)
        .title_case_headers(true)
        .auto_date_header(false);
    let _ = Box::pin(server.serve_connection(TokioIo::new(client), service).with_upgrades()).await;

    let Some((near, ticket, far)) = connection.tunnel.take() else { return };
    let Some(near) = near.await.ok().and_then(|near| near.downcast::<TokioIo<Tapped>>().ok())
    else {
        return;
    };
    let Tapped { stream: client, held, .. } = near.io.into_inner();
    let early = [&near.read_buf[..], &held].concat();
    drop(near.read_buf);
    let server = match far {
        FarEnd::Dialled(server) => server,
        FarEnd::Switched(far) => {
            let Some(far) = far.await.ok().and_then(|far| far.downcast::<TokioIo<Onward>>().ok())
            else {
                return;
            };
            ticket.received.update(|received| received + far.read_buf.len() as u64);
            let Ok(()) = send_all(&client, &far.read_buf).await else { return };
            let Onward::Plain(server) = far.io.into_inner() else { return };
            server
        }
    };
    tunnel::run(&ticket, client, early, server).await;
}

impl Connection {
    /// An error closes the connection unanswered.
    async fn answer(
        &self,
        mut request: Request<Incoming>,
        had_length: bool,
        answering: Answers,
    ) -> hyper::Result<Reply> {
        let via = if request.method() == Method::CONNECT { Via::Connect } else { Via::Http };
        let target = match target_of(&request) {
            Ok(target) => target,
            Err(why) => {
                let asked_for = request
                    .uri()
                    .authority()
                    .and_then(|authority| authority.as_str().rsplit('@').next());
                self.caller.note_malformed(asked_for.unwrap_or("?").as_bytes(), via);
                return Ok(own_reply(
                    (400, "Bad Request"),
                    &format!("appbox refused the request: {why}"),
                    true,
                ));
            }
        };
        let codings: Vec<_> = request.headers().get_all(header::TRANSFER_ENCODING).iter().collect();

        let outcome = if !codings.is_empty()
            && (had_length
                || codings.len() > 1
                || !codings[0].as_bytes().eq_ignore_ascii_case(b"chunked"))
        {
            Err(Ticket::new(&self.caller.session, target.clone(), via)
                .refuse(Refusal::Malformed(AMBIGUOUS)))
        } else if via == Via::Connect {
            self.caller.open(&target, via).await.map(|(ticket, server)| {
                self.tunnel.replace(Some((
                    upgrade::on(&mut request),
                    ticket,
                    FarEnd::Dialled(server),
                )));
                Response::new(Either::Right(Full::default()))
            })
        } else {
            match self.caller.admit(&target, via) {
                Ok(admitted) => self.forward(request, admitted, answering).await?,
                Err(refusal) => Err(refusal),
            }
        };
        Ok(outcome.unwrap_or_else(|refusal| {
            let closes = via == Via::Connect || refusal.status().0 != 403;
            own_reply(refusal.status(), &refusal.explain(&self.caller.session.app, &target), closes)
        }))
    }

    async fn forward(
        &self,
        mut request: Request<Incoming>,
        admitted: Admitted,
        answering: Answers,
    ) -> hyper::Result<Result<Reply, Refusal>> {
        let ticket = &admitted.ticket;
        let secure = request.uri().scheme_str() == Some("https");
        let upstream = match ticket.session.routes.route(&ticket.target) {
            Route::Through(upstream) if !secure => Some(upstream),
            _ => None,
        };
        let mut kept = self
            .onward
            .take()
            .filter(|kept| (&kept.0, kept.1) == (&ticket.target, secure))
            .map(|kept| kept.2);
        if let Some(sender) = &mut kept
            && sender.ready().await.is_err()
        {
            kept = None;
        }
        let is_reused = kept.is_some();
        let mut sender = match kept {
            Some(sender) => sender,
            None => match connect(&admitted, secure).await {
                Ok(sender) => sender,
                Err(refusal) => return Ok(Err(refusal)),
            },
        };

        let near = (!secure && request.headers().contains_key(header::UPGRADE))
            .then(|| upgrade::on(&mut request));
        drop_hop_by_hop(request.headers_mut(), near.is_some());
        readdress(&mut request, &ticket.target, upstream);
        let request = request.map(|body| Counted {
            body,
            ticket: Rc::clone(ticket),
            counter: |ticket| &ticket.sent,
            _answering: None,
        });
        let answered = tokio::select! {
            biased;
            refusal = ticket.revocation() => return Ok(Err(refusal)),
            answered = sender.send_request(request) => answered,
        };
        let mut response = match answered {
            Ok(response) => response,
            // The server closed it as idle. Clients know to retry when that happens to them.
            Err(error) if is_reused => return Err(error),
            Err(error) => return Ok(Err(ticket.refuse(Refusal::Unreachable(error.to_string())))),
        };

        if upstream.is_some() && response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            return Ok(Err(
                ticket.refuse(Refusal::Unreachable(format!("the upstream proxy: {WANTS_LOGIN}")))
            ));
        }
        let switched = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if let Some(near) = near.filter(|_| switched) {
            self.tunnel.replace(Some((
                near,
                Rc::clone(ticket),
                FarEnd::Switched(upgrade::on(&mut response)),
            )));
        } else {
            self.onward.replace(Some((ticket.target.clone(), secure, sender)));
        }
        drop_hop_by_hop(response.headers_mut(), switched);
        *response.version_mut() = Version::HTTP_11;
        Ok(Ok(response.map(|body| {
            Either::Left(Counted {
                body,
                ticket: Rc::clone(ticket),
                counter: |ticket| &ticket.received,
                _answering: Some(answering),
            })
        })))
    }
}

async fn connect(admitted: &Admitted, secure: bool) -> Result<SendRequest<Counted>, Refusal> {
    let ticket = &admitted.ticket;
    let server = TokioIo::new(if secure {
        let stream = admitted.dial(Mode::Tunnel).await?;
        ticket
            .session
            .trust
            .secure(&ticket.target.host, stream)
            .await
            .map_err(|refusal| ticket.refuse(refusal))?
    } else {
        Onward::Plain(admitted.dial(Mode::Requests).await?)
    });
    let mut client = hyper::client::conn::http1::Builder::new();
    client
        .max_headers(MOST_HEADERS)
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true);
    let handshake = client
        .preserve_header_case(true)
        .title_case_headers(true)
        .max_buf_size(LONGEST_GREETING)
        .handshake(server);
    let (sender, connection) =
        handshake.await.map_err(|error| Refusal::Unreachable(error.to_string()))?;
    let (session, target) = (Rc::clone(&admitted.ticket.session), admitted.ticket.target.clone());
    tokio::task::spawn_local(async move {
        tokio::select! {
            biased;
            _ = session.revocation(&target) => {}
            () = session.over() => {}
            _ = connection.with_upgrades() => {}
        }
    });
    Ok(sender)
}

fn default_port(scheme: &str) -> u16 {
    if scheme == "https" { 443 } else { 80 }
}

fn target_of(request: &Request<Incoming>) -> Result<Target, String> {
    let uri = request.uri();
    let authority =
        uri.authority().ok_or("this is a proxy, so a request must name a whole URL")?.as_str();
    let target = match uri.scheme_str() {
        None if request.method() == Method::CONNECT => authority.parse(),
        Some(scheme @ ("http" | "ws" | "https")) if request.method() != Method::CONNECT => {
            Target::with_default_port(
                authority.rsplit('@').next().unwrap_or(authority),
                default_port(scheme),
            )
        }
        _ => {
            return Err(
                "only http:// and https:// URLs can be fetched; use CONNECT for the others".into(),
            );
        }
    };
    target.map_err(|error| error.message)
}

/// Makes the request name the target that was judged, and nothing else.
fn readdress(request: &mut Request<Incoming>, target: &Target, upstream: Option<&Upstream>) {
    let is_default = target.port == default_port(request.uri().scheme_str().unwrap_or_default());
    let authority = if is_default { target.host.to_string() } else { target.to_string() };
    request.headers_mut().remove(header::HOST);
    request
        .headers_mut()
        .extend(HeaderValue::try_from(&authority).map(|value| (header::HOST, value)));

    let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
    let mut uri = format!("{}{query}", request.uri().path());
    if let Some(upstream) = upstream {
        uri = format!("http://{authority}{uri}");
        // A TRACE would echo the password back into the box.
        let login = upstream.authorization.as_ref().filter(|_| request.method() != Method::TRACE);
        let login = login.and_then(|value| HeaderValue::try_from(value).ok());
        request.headers_mut().extend(login.map(|value| (header::PROXY_AUTHORIZATION, value)));
    }
    *request.uri_mut() = Uri::try_from(uri).unwrap_or_default();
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

/// A body that is passed on frame by frame, and counted for the log.
struct Counted {
    body: Incoming,
    ticket: Rc<Ticket>,
    counter: fn(&Ticket) -> &Cell<u64>,
    _answering: Option<Answers>,
}

impl Body for Counted {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        if matches!(frame, Some(Err(_))) {
            self.ticket.note_if_revoked();
        }
        let data = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref());
        (self.counter)(&self.ticket)
            .update(|count| count + data.map_or(0, |data| data.len() as u64));
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
