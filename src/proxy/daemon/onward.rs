//! The connection that plain requests are sent on.

use std::cell::OnceCell;
use std::ffi::OsString;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::doors::HANDSHAKE_TIME;
use super::refusal::Refusal;
use crate::host::Certificates;
use crate::names::Host;

pub enum Onward {
    Plain(TcpStream),
    /// For clients, such as axios, that hand a proxy an `https://` URL instead of tunnelling.
    Secure(Box<TlsStream<TcpStream>>),
}

/// The system's roots and a box's `ca_files`, read when first needed.
pub struct Trust {
    files: Vec<OsString>,
    config: OnceCell<Result<Arc<ClientConfig>, String>>,
}

impl Trust {
    pub fn new(files: Vec<OsString>) -> Self {
        Self { files, config: OnceCell::new() }
    }

    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
    fn load(&self) -> Result<Arc<ClientConfig>, String> {
        let trusted = Certificates::read(self.files.iter().map(Into::into).collect())
            .map_err(|_| "`ca_files` cannot be read")?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&trusted.bundle).flatten());
        let builder =
            ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let builder =
            builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
        Ok(builder.with_root_certificates(roots).with_no_client_auth().into())
    }

    pub async fn secure(&self, host: &Host, stream: TcpStream) -> Result<Onward, Refusal> {
        let failed =
            |why: String| Refusal::Unreachable(format!("TLS failed: {}", why.escape_default()));
        let config = self.config.get_or_init(|| self.load()).clone().map_err(failed)?;
        let name = match host {
            Host::Name(name) => {
                ServerName::try_from(name.clone()).map_err(|error| failed(error.to_string()))?
            }
            Host::Address(address) => (*address).into(),
        };
        match tokio::time::timeout(HANDSHAKE_TIME, TlsConnector::from(config).connect(name, stream))
            .await
        {
            Ok(Ok(stream)) => Ok(Onward::Secure(stream.into())),
            Ok(Err(error)) => Err(failed(error.to_string())),
            Err(_) => Err(failed("it took too long".into())),
        }
    }
}

trait Stream: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

impl Onward {
    fn stream(self: Pin<&mut Self>) -> Pin<&mut dyn Stream> {
        match self.get_mut() {
            Self::Plain(stream) => Pin::new(stream),
            Self::Secure(stream) => Pin::new(stream.as_mut()),
        }
    }
}

impl AsyncRead for Onward {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.stream().poll_read(context, into)
    }
}

/// Writes never fail. A server may refuse an upload and close, and hyper would give up without
/// reading why. If there is no answer, the read reports that.
impl AsyncWrite for Onward {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Poll::Ready(ready!(self.stream().poll_write(context, bytes)).or(Ok(bytes.len())))
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(ready!(self.stream().poll_flush(context)).or(Ok(())))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream().poll_shutdown(context)
    }
}
