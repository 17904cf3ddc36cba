//! TLS: towards real servers, which are verified, and towards a box, for its secrets' hosts.

use std::cell::RefCell;
use std::collections::HashMap;
use std::error::Error;
use std::rc::Rc;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::ipc::Sealed;
use crate::names::Host;
use crate::proxy::helper::Helper;
use crate::proxy::protocol::Files;
use crate::proxy::refusal::Refusal;
use crate::proxy::wire::HANDSHAKE_TIMEOUT;
use crate::proxy::wire::{Duplex, Transport};
use crate::secrets::ca;

/// A wildcard has no end of names.
const MAX_KEPT_CERTIFICATES: usize = 64;

/// One box's. All of it is made when first needed.
pub struct Tls {
    files: Sealed<Files>,
    ca_key: Vec<u8>,
    helper: Rc<Helper>,
    towards_servers: OnceCell<Arc<ClientConfig>>,
    towards_box: RefCell<HashMap<Host, Arc<ServerConfig>>>,
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

impl Tls {
    pub fn new(files: Sealed<Files>, ca_key: Vec<u8>, helper: Rc<Helper>) -> Self {
        Self {
            files,
            ca_key,
            helper,
            towards_servers: OnceCell::new(),
            towards_box: RefCell::default(),
        }
    }

    /// Trusts the system's roots and the user's `ca_files`, and never the box's own CA.
    async fn client_config(&self) -> Result<Arc<ClientConfig>, String> {
        let bundle =
            self.helper.read_roots(&self.files).await.map_err(|_| "`ca_files` cannot be read")?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&bundle).flatten());
        let builder =
            ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        Ok(builder
            .map_err(|error| error.to_string())?
            .with_root_certificates(roots)
            .with_no_client_auth()
            .into())
    }

    pub async fn connect(&self, host: &Host, stream: TcpStream) -> Result<Transport, Refusal> {
        let attempt = async {
            let config =
                self.towards_servers.get_or_try_init(|| self.client_config()).await?.clone();
            let name = match host {
                Host::Name(name) => ServerName::try_from(name.clone())?,
                Host::Address(address) => (*address).into(),
            };
            Ok::<_, Box<dyn Error>>(
                timeout(HANDSHAKE_TIMEOUT, TlsConnector::from(config).connect(name, stream))
                    .await??,
            )
        };
        let failed = |why: Box<dyn Error>| {
            Refusal::Unreachable(format!("TLS failed: {}", why.to_string().escape_default()))
        };
        attempt.await.map(|stream| Transport::Wrapped(Box::new(stream))).map_err(failed)
    }

    fn server_config(&self, host: &Host) -> Result<Arc<ServerConfig>, Box<dyn Error>> {
        let mut kept = self.towards_box.borrow_mut();
        if let Some(config) = kept.get(host) {
            return Ok(config.clone());
        }
        let (certificate, key) =
            ca::issue(&self.ca_key, host.to_string().trim_matches(['[', ']']))?;
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?;
        let mut config = builder.with_no_client_auth().with_single_cert(vec![certificate], key)?;
        config.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
        if kept.len() == MAX_KEPT_CERTIFICATES {
            kept.clear();
        }
        Ok(kept.entry(host.clone()).or_insert(config.into()).clone())
    }

    /// Answers a box's ClientHello as `host`.
    pub async fn accept(
        &self,
        host: &Host,
        stream: impl Duplex + 'static,
    ) -> Result<Transport, Refusal> {
        let attempt = async {
            Ok::<_, Box<dyn Error>>(
                timeout(
                    HANDSHAKE_TIMEOUT,
                    TlsAcceptor::from(self.server_config(host)?).accept(stream),
                )
                .await??,
            )
        };
        let failed = |why: Box<dyn Error>| {
            Refusal::Unreachable(format!(
                "the app's TLS failed, perhaps for not trusting the box's certificates: {why}"
            ))
        };
        let stream = attempt.await.map_err(failed)?;
        match stream
            .get_ref()
            .1
            .server_name()
            .filter(|name| name.parse().ok().as_ref() != Some(host))
        {
            Some(other) => Err(Refusal::OtherHost(other.into())),
            None => Ok(Transport::Wrapped(Box::new(stream))),
        }
    }
}
