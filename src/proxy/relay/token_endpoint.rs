//! A request for a hidden login's token endpoint, which a login writer makes in the daemon's place.

use std::os::fd::OwnedFd;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Response, StatusCode};
use jiff::Timestamp;
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::forward::drop_hop_by_hop;
use crate::error::{Context, Result};
use crate::ipc::Fd;
use crate::ipc::channel::Channel;
use crate::manifest::OAuthTable;
use crate::names::LoginName;
use crate::proxy::gate::{Admitted, Mode};
use crate::proxy::protocol::{TokenAnswer, TokenJob};
use crate::proxy::refusal::Refusal;
use crate::proxy::state::Session;
use crate::proxy::wire::HANDSHAKE_TIMEOUT;
use crate::secrets::oauth::TokenRequest;
use crate::sys::readable::Readable;

/// The writer frames the request anew, and sets those of these that it needs.
const FRAMING_HEADERS: [&str; 9] = [
    "accept-encoding",
    "content-encoding",
    "content-length",
    "content-type",
    "expect",
    "host",
    "range",
    "te",
    "transfer-encoding",
];

pub async fn answer(
    (head, body): (Parts, Incoming),
    admitted: Admitted,
    is_secure: bool,
    (name, login): (&LoginName, &OAuthTable),
) -> Result<Response<Full<Bytes>>, Refusal> {
    let (entry, asked) = (admitted.entry.clone(), Timestamp::now());
    let refuse = |why| entry.refuse(Refusal::HiddenLogin(why));
    let url = &login.token_url.url;
    if !is_secure
        || entry.target != url.target
        || head.method != Method::POST
        || head.uri.path() != url.path
    {
        return Err(refuse("its token endpoint takes only a POST, over TLS, at its exact address"));
    }
    let reading = timeout(HANDSHAKE_TIMEOUT, Limited::new(body, TokenRequest::MAX_BYTES).collect());
    let Ok(Ok(body)) = reading.await else {
        return Err(refuse("the request breaks off, or is longer than 32 KiB"));
    };
    let body = body.to_bytes();
    let content_type = head.headers.get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok());
    let request = TokenRequest::parse(content_type.unwrap_or_default(), &body).map_err(refuse)?;
    entry.sent.set(body.len() as u64);

    let (name, login, headers) = (name.clone(), login.clone(), passed_on(head.headers));
    // In a task of its own, so that an app cannot start more writers by hanging up.
    let exchange = spawn_local(async move {
        let session = &admitted.entry.session;
        let _turn = session.quota.login_writer.lock().await;
        let server = admitted.dial(Mode::Tunnel).await?.into_std().map(OwnedFd::from);
        let asking = async {
            let (files, server) =
                (session.files.clone(), Fd::new(server.context("cannot connect")?));
            ask_writer(session, TokenJob { files, name, login, headers, request, asked, server })
                .await
        };
        asking.await.map_err(|error| admitted.entry.refuse(Refusal::Unreachable(error.message)))
    });
    let TokenAnswer { status, body } =
        exchange.await.map_err(|error| Refusal::Unreachable(error.to_string()))??;

    entry.received.set(body.len() as u64);
    let mut reply = Response::new(Full::from(body));
    *reply.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(reply)
}

fn passed_on(mut headers: HeaderMap) -> Vec<(String, String)> {
    drop_hop_by_hop(&mut headers, false);
    let kept = headers.iter().filter(|(name, _)| !FRAMING_HEADERS.contains(&name.as_str()));
    kept.filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.into()))).collect()
}

async fn ask_writer(session: &Session, job: TokenJob) -> Result<TokenAnswer> {
    let asking = async {
        let writer = Readable::new(session.quota.helper.start_login_writer()?)?;
        writer.get().send(&job)?;
        drop(job);
        let answer = writer.read(Channel::receive::<Result<TokenAnswer>>).await?;
        answer.map(|(answer, _)| answer).ok_or(std::io::Error::other("it has died"))
    };
    asking.await.context("the login writer does not answer")?
}
