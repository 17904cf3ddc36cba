//! A client's connection on its way to hyper, closed with more care than hyper takes.
//!
//! A client that stops sending may have gone, or be waiting for its answer. hyper assumes one or
//! the other for good. This holds the end of the stream back for as long as an answer is making
//! progress.

use std::io;
use std::pin::Pin;
use std::sync::Arc;

use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};

use crate::proxy::wire::Stream;

/// How long a client that has stopped sending may go without a byte of its answer.
const HALF_CLOSED_TIMEOUT: Duration = Duration::from_secs(10);
const LINGER_TIMEOUT: Duration = Duration::from_secs(2);

pub struct ClientStream {
    pub stream: Stream,
    answers: Answers,
    /// Set once the client has stopped sending.
    half_closed: Option<Pin<Box<Sleep>>>,
    /// Whether the last write could not be finished.
    is_blocked: bool,
    /// Set once we have stopped sending.
    lingering: Option<Pin<Box<Sleep>>>,
}

/// The clones of [`Answers`] that the connection itself and its service hold.
const OWN_CLONES: usize = 2;

/// Counts the answers in the making: each holds a clone.
#[derive(Clone, Default)]
pub struct Answers(Arc<()>);

impl ClientStream {
    pub fn new(stream: Stream, answers: Answers) -> Self {
        Self { stream, answers, half_closed: None, is_blocked: false, lingering: None }
    }
}

impl AsyncRead for ClientStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = into.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, into))?;
        let is_answering = Arc::strong_count(&self.answers.0) > OWN_CLONES || self.is_blocked;
        if into.filled().len() == before && is_answering {
            let timer =
                self.half_closed.get_or_insert_with(|| Box::pin(sleep(HALF_CLOSED_TIMEOUT)));
            ready!(timer.as_mut().poll(context));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ClientStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.is_blocked = !matches!(written, Poll::Ready(Ok(length)) if length == bytes.len());
        if let (Some(timer), true) = (&mut self.half_closed, written.is_ready()) {
            timer.as_mut().reset(Instant::now() + HALF_CLOSED_TIMEOUT);
            // If that was the last of the answer, the end can now be read.
            context.waker().wake_by_ref();
        }
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    /// Closing on an upload that is still coming would reset the connection, and the client would
    /// report that instead of the answer.
    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { stream, lingering, .. } = self.get_mut();
        if lingering.is_none() {
            ready!(Pin::new(&mut *stream).poll_shutdown(context))?;
        }
        let lingering = lingering.get_or_insert_with(|| Box::pin(sleep(LINGER_TIMEOUT)));
        let mut unwanted = [0; 8192];
        while lingering.as_mut().poll(context).is_pending() {
            let mut unwanted = ReadBuf::new(&mut unwanted);
            if ready!(Pin::new(&mut *stream).poll_read(context, &mut unwanted)).is_err()
                || unwanted.filled().is_empty()
            {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}
