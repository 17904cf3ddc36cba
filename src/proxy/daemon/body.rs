//! A body on its way through: passed on frame by frame, counted for the log, and scrubbed.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};

use super::gate::Ticket;
use super::heads::Answers;
use super::scrub::Scrubber;

pub struct Relayed {
    /// `None` once it has ended.
    body: Option<Incoming>,
    ticket: Rc<Ticket>,
    /// A reply has this, and a request doesn't.
    answering: Option<Answers>,
    scrubber: Scrubber,
}

impl Relayed {
    pub fn request(body: Incoming, ticket: &Rc<Ticket>) -> Self {
        Self {
            body: Some(body),
            ticket: Rc::clone(ticket),
            answering: None,
            scrubber: Scrubber::default(),
        }
    }

    pub fn reply(
        body: Incoming,
        ticket: &Rc<Ticket>,
        answering: Answers,
        scrubber: Scrubber,
    ) -> Self {
        Self { answering: Some(answering), scrubber, ..Self::request(body, ticket) }
    }
}

impl Body for Relayed {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Self { body: slot, ticket, answering, scrubber } = self.get_mut();
        let Some(body) = slot else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(&mut *body).poll_frame(context))
            .transpose()
            .inspect_err(|_| ticket.note_if_revoked())?;
        let data = frame.as_ref().and_then(Frame::data_ref);
        let counter = if answering.is_some() { &ticket.received } else { &ticket.sent };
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
