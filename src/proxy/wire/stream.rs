//! Either end of an HTTP exchange: a bare socket, or one with TLS on it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub struct Stream {
    pub transport: Transport,
    /// Servers get leeway in how they close. One may refuse an upload and go, and hyper would give
    /// up without reading why, so writes don't fail. Many also end TLS without saying so.
    is_to_server: bool,
}

pub enum Transport {
    /// Can go on as a spliced tunnel.
    Bare(TcpStream),
    Wrapped(Box<dyn Duplex>),
}

impl Stream {
    pub fn to_client(transport: Transport) -> Self {
        Self { transport, is_to_server: false }
    }

    pub fn to_server(transport: Transport) -> Self {
        Self { transport, is_to_server: true }
    }

    fn inner(&mut self) -> Pin<&mut dyn Duplex> {
        match &mut self.transport {
            Transport::Bare(stream) => Pin::new(stream),
            Transport::Wrapped(stream) => Pin::new(stream.as_mut()),
        }
    }

    fn outcome<T>(&self, written: io::Result<T>, otherwise: T) -> Poll<io::Result<T>> {
        Poll::Ready(if self.is_to_server { written.or(Ok(otherwise)) } else { written })
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Poll::Ready(match ready!(self.inner().poll_read(context, into)) {
            Err(error) if self.is_to_server && error.kind() == io::ErrorKind::UnexpectedEof => {
                Ok(())
            }
            read => read,
        })
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(self.inner().poll_write(context, bytes));
        self.outcome(written, bytes.len())
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = ready!(self.inner().poll_flush(context));
        self.outcome(flushed, ())
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.inner().poll_shutdown(context)
    }
}

/// `stream`, with `early` put back in front of what is still to be read.
pub fn rewound(early: Vec<u8>, stream: impl Duplex) -> impl Duplex {
    let (reader, writer) = tokio::io::split(stream);
    tokio::io::join(tokio::io::AsyncReadExt::chain(io::Cursor::new(early), reader), writer)
}
