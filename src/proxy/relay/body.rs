//! A body on its way through: passed on frame by frame, counted for the log, and scrubbed.

use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::Request;
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use tokio::sync::Notify;

use super::closing::Answers;
use crate::proxy::gate::LogEntry;
use crate::proxy::wire::{GrpcMessages, Scrubber};

/// As long as clients wait themselves, since some servers never answer that question.
const CONTINUE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Relayed {
    /// `None` once it has ended.
    body: Option<Incoming>,
    entry: Rc<LogEntry>,
    /// A reply has this, and a request doesn't.
    answering: Option<Answers>,
    scrubber: Scrubber,
    /// Where it has got to, if it is a stream of gRPC messages.
    messages: Option<GrpcMessages>,
    /// They follow the last of the data.
    trailers: Option<HeaderMap>,
    /// Ends it when the user takes the permission away. HTTP/2's connections outlive that.
    revocation: Pin<Box<dyn Future<Output = ()>>>,
    /// What must happen before the body is first asked for.
    go_ahead: Option<Pin<Box<dyn Future<Output = ()>>>>,
}

/// hyper says `100 Continue` as soon as a body is asked for. That is for the real server to say.
pub fn await_continue(request: &mut Request<Relayed>) {
    if request.headers().contains_key(header::EXPECT) {
        let heard = Arc::new(Notify::new());
        let tell = heard.clone();
        hyper::ext::on_informational(request, move |_| tell.notify_one());
        request.body_mut().go_ahead = Some(Box::pin(async move {
            let _ = tokio::time::timeout(CONTINUE_TIMEOUT, heard.notified()).await;
        }));
    }
}

pub fn scrubbed_headers(headers: &HeaderMap, scrubber: &mut Scrubber) -> HeaderMap {
    let mut scrubbed = HeaderMap::new();
    for (name, value) in headers {
        let name = HeaderName::from_bytes(&scrubber.feed(name.as_ref(), true));
        let value = HeaderValue::from_bytes(&scrubber.feed(value.as_bytes(), true));
        if let (Ok(name), Ok(value)) = (name, value) {
            scrubbed.append(name, value);
        }
    }
    scrubbed
}

impl Relayed {
    pub fn request(body: Option<Incoming>, entry: &Rc<LogEntry>) -> Self {
        let watched = Rc::clone(entry);
        Self {
            body,
            entry: Rc::clone(entry),
            answering: None,
            scrubber: Scrubber::default(),
            messages: None,
            trailers: None,
            revocation: Box::pin(async move { drop(watched.revocation().await) }),
            go_ahead: None,
        }
    }

    pub fn reply(
        body: Incoming,
        headers: &HeaderMap,
        entry: &Rc<LogEntry>,
        answering: Answers,
        scrubber: Scrubber,
    ) -> Self {
        let kind = headers.get(header::CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
        let messages = GrpcMessages::if_content_type(kind);
        Self { answering: Some(answering), scrubber, messages, ..Self::request(Some(body), entry) }
    }

    fn scrubbed(&mut self, data: Bytes, is_last: bool) -> Bytes {
        match &mut self.messages {
            Some(messages) => messages.scrub(&data, &mut self.scrubber).into(),
            None => self.scrubber.feed_bytes(data, is_last),
        }
    }
}

impl Body for Relayed {
    type Data = Bytes;
    type Error = Box<dyn std::error::Error + Send + Sync>;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let this = self.get_mut();
        if let Some(waiting) = &mut this.go_ahead {
            ready!(waiting.as_mut().poll(context));
            this.go_ahead = None;
        }
        let Some(body) = &mut this.body else {
            return Poll::Ready(this.trailers.take().map(Frame::trailers).map(Ok));
        };
        if this.revocation.as_mut().poll(context).is_ready() {
            this.body = None;
            return Poll::Ready(Some(Err("the permission was taken away".into())));
        }
        let frame = ready!(Pin::new(&mut *body).poll_frame(context))
            .transpose()
            .inspect_err(|_| this.entry.note_if_revoked())?;
        let length = frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len);
        let counter =
            if this.answering.is_some() { &this.entry.received } else { &this.entry.sent };
        counter.update(|count| count + length as u64);
        if this.scrubber.is_idle() {
            return Poll::Ready(frame.map(Ok));
        }

        let (data, trailers, is_last) = match frame.map(Frame::into_data) {
            Some(Ok(data)) => (data, None, body.is_end_stream()),
            Some(Err(other)) => (Bytes::new(), other.into_trailers().ok(), true),
            None => (Bytes::new(), None, true),
        };
        let data = this.scrubbed(data, is_last);
        if is_last {
            this.body = None;
            this.trailers = trailers.map(|it| scrubbed_headers(&it, &mut this.scrubber));
        }
        Poll::Ready(Some(Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Incoming::is_end_stream) && self.trailers.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.body
            .as_ref()
            .filter(|_| self.scrubber.is_idle())
            .map(Incoming::size_hint)
            .unwrap_or_default()
    }
}
