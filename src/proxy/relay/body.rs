//! A body on its way through: passed on frame by frame, counted for the log, and scrubbed.

use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::Request;
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use tokio::sync::Notify;

use super::closing::Answers;
use crate::proxy::gate::LogEntry;
use crate::proxy::wire::Scrubber;

/// As long as clients wait themselves, since some servers never answer that question.
const CONTINUE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Relayed {
    /// `None` once it has ended.
    body: Option<Incoming>,
    entry: Rc<LogEntry>,
    /// A reply has this, and a request doesn't.
    answering: Option<Answers>,
    scrubber: Scrubber,
    /// What must happen before the body is first asked for.
    go_ahead: Option<Pin<Box<dyn Future<Output = ()>>>>,
}

/// hyper says `100 Continue` as soon as a body is asked for. That is for the real server to say.
pub fn await_continue(request: &mut Request<Relayed>) {
    if request.headers().contains_key(hyper::header::EXPECT) {
        let heard = Arc::new(Notify::new());
        let tell = heard.clone();
        hyper::ext::on_informational(request, move |_| tell.notify_one());
        request.body_mut().go_ahead = Some(Box::pin(async move {
            let _ = tokio::time::timeout(CONTINUE_TIMEOUT, heard.notified()).await;
        }));
    }
}

impl Relayed {
    pub fn request(body: Incoming, entry: &Rc<LogEntry>) -> Self {
        Self {
            body: Some(body),
            entry: Rc::clone(entry),
            answering: None,
            scrubber: Scrubber::default(),
            go_ahead: None,
        }
    }

    pub fn reply(
        body: Incoming,
        entry: &Rc<LogEntry>,
        answering: Answers,
        scrubber: Scrubber,
    ) -> Self {
        Self { answering: Some(answering), scrubber, ..Self::request(body, entry) }
    }
}

impl Body for Relayed {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Self { body: slot, entry, answering, scrubber, go_ahead } = self.get_mut();
        if let Some(waiting) = go_ahead {
            ready!(waiting.as_mut().poll(context));
            *go_ahead = None;
        }
        let Some(body) = slot else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(&mut *body).poll_frame(context))
            .transpose()
            .inspect_err(|_| entry.note_if_revoked())?;
        let data = frame.as_ref().and_then(Frame::data_ref);
        let counter = if answering.is_some() { &entry.received } else { &entry.sent };
        counter.update(|count| count + data.map_or(0, |data| data.len() as u64));
        if scrubber.is_idle() {
            return Poll::Ready(frame.map(Ok));
        }
        // Trailers end a body too, and are dropped rather than searched.
        let is_last = data.is_none() || body.is_end_stream();
        let scrubbed = scrubber.feed(data.map_or(&[], |data| data), is_last);
        if is_last {
            *slot = None;
        }
        Poll::Ready(Some(Ok(Frame::data(scrubbed.into()))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body
            .as_ref()
            .filter(|_| self.scrubber.is_idle())
            .map(Incoming::size_hint)
            .unwrap_or_default()
    }
}
