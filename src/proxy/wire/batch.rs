//! Sending many frames of HTTP/2 in one system call. hyper would flush after each.

use std::cell::RefCell;
use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf};

use super::stream::Stream;

/// As much as rustls takes at once.
const BATCH_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Batched(Rc<RefCell<BufWriter<Stream>>>);

impl Batched {
    pub fn new(stream: Stream) -> Self {
        Self(Rc::new(BufWriter::with_capacity(BATCH_BYTES, stream).into()))
    }

    /// Runs the `connection` that writes to this, and flushes whenever that has no more to say.
    pub async fn drive(&self, connection: impl Future) {
        let mut connection = pin!(connection);
        std::future::poll_fn(|context| {
            let has_ended = connection.as_mut().poll(context).is_ready();
            let flushed = Pin::new(&mut *self.0.borrow_mut()).poll_flush(context);
            if has_ended || matches!(flushed, Poll::Ready(Err(_))) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await
    }
}

impl AsyncRead for Batched {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.borrow_mut()).poll_read(context, into)
    }
}

impl AsyncWrite for Batched {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.borrow_mut()).poll_write(context, bytes)
    }

    /// That is left to [`Self::drive`].
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.borrow_mut()).poll_shutdown(context)
    }
}
