//! The login writer: a process that makes one request at a token endpoint, and saves the tokens.
//!
//! A refresh token may work only once, so whoever spends it must live to save the next. That rules
//! out the daemon and a supervisor, which can be killed at any time. This process needs neither
//! once it has its job, and it holds the lock on the app's tokens until it has answered.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper::header::{self, HeaderName};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use nix::sys::signal::{SigSet, Signal};
use rustls::ClientConfig;
use serde_json::json;

use super::confine::confine;
use crate::error::{Context, Error, Result};
use crate::ipc::channel::Channel;
use crate::machine::Certificates;
use crate::manifest::TokenKind;
use crate::proxy::protocol::{TokenAnswer, TokenJob};
use crate::proxy::state::logins::scrub_tokens;
use crate::proxy::state::{Offer, client_config, shake_hands_with};
use crate::proxy::wire::{Scrubber, Stream};
use crate::secrets::oauth::{
    Fields, Grant, MAX_REPLY_BYTES, Placeholder, Token, TokenReply, TokenSet, TokenStore,
    error_reply,
};

/// It is long, since giving up may lose the only copy of a new token.
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(120);

/// Standard input is the channel to the daemon.
pub fn run() -> Result<()> {
    let step = "cannot hear from the daemon";
    let _ = rustix::thread::set_name(c"appbox-login");
    let ending = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM];
    SigSet::from_iter(ending).thread_block().context(step)?;
    let daemon = Channel::from(rustix::stdio::stdin().try_clone_to_owned().context(step)?);
    let Some((job, _)) = daemon.receive().context(step)? else { return Ok(()) };
    daemon.send(&work(job)).context(step)
}

fn work(mut job: TokenJob) -> Result<TokenAnswer> {
    let files = job.files.read().context("cannot read the box's list of files")?;
    let dir = PathBuf::from(files.tokens.ok_or(Error::new("the box has no hidden login"))?);
    let roots = Certificates::read(files.ca_files.into_iter().map(Into::into).collect())?.bundle;
    let tls = client_config(&roots).map_err(Error::new)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot start the login writer")?;
    let mut store = TokenStore::lock(&dir)?;
    confine(Some(&dir))?;

    // Anything else is a first login, or a token that the app has from elsewhere.
    let mut set = TokenSet::new(job.name.clone(), Default::default())?;
    if let Grant::Refresh(presented) = job.request.grant().map_err(Error::new)? {
        if let Some(placeholder) = Placeholder::at_end_of(presented) {
            let known = store.tokens.find(placeholder).filter(|(set, _)| set.login == job.name);
            let Some((known, token)) = known.filter(|_| placeholder.kind == TokenKind::Refresh)
            else {
                return Ok(ended());
            };
            // Another box has just done this.
            if known.has_answer_for(placeholder.serial, job.asked) {
                return Ok(answer(&store, StatusCode::OK, known.answer()));
            }
            job.request.set_refresh_token(token);
            set = known.clone();
        } else {
            set.tokens.extend(Token::new(presented).map(|token| (TokenKind::Refresh, token)));
        }
    }

    let room = store.reserve()?;
    let exchanged = runtime
        .block_on(async { tokio::time::timeout(EXCHANGE_TIMEOUT, exchange(&job, tls)).await });
    let (status, fields) = exchanged.map_err(|_| Error::new("it does not answer"))??;
    // Some servers refuse with 200.
    let says_error = fields
        .as_ref()
        .is_some_and(|it| it.contains_key("error") && !it.contains_key("access_token"));
    if status.is_client_error() || status.is_server_error() || (status.is_success() && says_error) {
        return Ok(answer(&store, status, error_reply(fields.unwrap_or_default())));
    }
    let reply = fields.and_then(|fields| TokenReply::new(fields, &job.login.public));
    set.renew(reply.filter(|_| status.is_success()).ok_or_else(|| {
        Error::new(format!(
            "its reply ({status}) is withheld, since appbox cannot find the tokens in it"
        ))
    })?);
    let fields = set.answer();
    store.tokens.put(set);
    store.save(room)?;
    Ok(answer(&store, StatusCode::OK, fields))
}

/// As a server says it, so that the app asks for a new login.
fn ended() -> TokenAnswer {
    let why = "appbox no longer has this login; log in again";
    let body = json!({ "error": "invalid_grant", "error_description": why }).to_string();
    TokenAnswer { status: StatusCode::BAD_REQUEST.as_u16(), body }
}

/// A member that the app may read could still quote a token.
fn answer(store: &TokenStore, status: StatusCode, fields: Fields) -> TokenAnswer {
    let mut scrubber = Scrubber::default();
    scrub_tokens(&mut scrubber, &store.tokens.sets);
    let body = scrubber.feed(json!(fields).to_string().as_bytes(), true);
    TokenAnswer { status: status.as_u16(), body: String::from_utf8_lossy(&body).into() }
}

/// Returns the reply's status, and its members if they can be read.
async fn exchange(job: &TokenJob, tls: Arc<ClientConfig>) -> Result<(StatusCode, Option<Fields>)> {
    let failed = |why: &dyn std::fmt::Display| Error::new(why.to_string());
    let (url, (content_type, body)) = (&job.login.token_url.url, job.request.encode());
    let mut request = Request::post(&url.path)
        .header(header::HOST, url.authority())
        .header(header::CONTENT_TYPE, content_type)
        .header(header::ACCEPT_ENCODING, "identity");
    for (name, value) in &job.headers {
        request = request.header(name, value);
    }
    let request = request.body(Full::<Bytes>::from(body)).map_err(|why| failed(&why))?;

    let socket =
        job.server.try_clone().map(OwnedFd::into).and_then(tokio::net::TcpStream::from_std);
    let connected =
        shake_hands_with(tls, &url.target.host, socket.context("cannot connect")?, Offer::Http1);
    let (server, _) = connected.await.map_err(|refusal| Error::new(refusal.cause()))?;
    let mut client = hyper::client::conn::http1::Builder::new();
    let handshake =
        client.title_case_headers(true).handshake(TokioIo::new(Stream::to_server(server)));
    let (mut sender, connection) = handshake.await.map_err(|why| failed(&why))?;
    let receiving = async move {
        let (head, body) =
            sender.send_request(request).await.map_err(|why| failed(&why))?.into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await.ok();
        let text =
            |name: HeaderName| head.headers.get(name).map_or("", |it| it.to_str().unwrap_or("?"));
        let (content_type, encoding) = (text(header::CONTENT_TYPE), text(header::CONTENT_ENCODING));
        Ok((
            head.status,
            body.and_then(|it| TokenReply::decode(content_type, encoding, &it.to_bytes())),
        ))
    };
    // Only the reply is waited for, however the server then closes.
    let driving = async {
        let _ = connection.await;
        std::future::pending().await
    };
    tokio::select! {
        received = receiving => received,
        never = driving => never,
    }
}
