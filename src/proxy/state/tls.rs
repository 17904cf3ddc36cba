//! TLS: towards real servers, which are verified, and towards a box, for the hosts that are intercepted.

use std::cell::RefCell;
use std::collections::HashMap;
use std::error::Error;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, NamedGroup, RootCertStore, ServerConfig};
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio::time::timeout;
use tokio_rustls::{LazyConfigAcceptor, StartHandshake, TlsConnector};

use crate::ipc::Sealed;
use crate::names::{Host, HostRule, Target};
use crate::proxy::helper::Helper;
use crate::proxy::protocol::Files;
use crate::proxy::refusal::Refusal;
use crate::proxy::wire::HANDSHAKE_TIMEOUT;
use crate::proxy::wire::{Duplex, Transport};
use crate::secrets::ca;

const CHOICE_LIFETIME: Duration = Duration::from_secs(1);
/// By itself, rustls reads 4 KiB at a time.
const READ_BYTES: usize = 64 << 10;
/// A wildcard has no end of names.
const MAX_KEPT_CERTIFICATES: usize = 64;
const HTTP_2: &[u8] = b"h2";
const HTTP_1: [&[u8]; 2] = [b"http/1.1", b"http/1.0"];

/// The versions of HTTP that one side of a connection offers.
#[derive(Clone, Copy, PartialEq)]
pub enum Offer {
    Http1,
    Http2,
    Either,
}

/// A box's ClientHello, yet to be answered.
pub struct Hello<S>(StartHandshake<S>);

impl<S: Duplex> Hello<S> {
    /// Fails if it is for another host than `host`.
    pub async fn read(host: &Host, stream: S) -> Result<Self, Refusal> {
        let reading = LazyConfigAcceptor::new(Default::default(), stream);
        let start = async { Ok(timeout(HANDSHAKE_TIMEOUT, reading).await??) }
            .await
            .map_err(apps_failure)?;
        match start
            .client_hello()
            .server_name()
            .filter(|name| name.parse().ok().as_ref() != Some(host))
        {
            Some(other) => Err(Refusal::OtherHost(other.into())),
            None => Ok(Self(start)),
        }
    }

    pub fn offer(&self) -> Offer {
        let has =
            |wanted| self.0.client_hello().alpn().into_iter().flatten().any(|it| it == wanted);
        match (has(HTTP_2), has(HTTP_1[0])) {
            (true, true) => Offer::Either,
            (true, false) => Offer::Http2,
            (false, _) => Offer::Http1,
        }
    }
}

fn apps_failure(why: Box<dyn Error>) -> Refusal {
    Refusal::Unreachable(format!(
        "the app's TLS failed, perhaps for not trusting the box's certificates: {why}"
    ))
}

fn servers_failure(why: Box<dyn Error>) -> Refusal {
    Refusal::Unreachable(format!("TLS failed: {}", why.to_string().escape_default()))
}

/// `bundle` has the roots, as PEM.
pub fn client_config(bundle: &[u8]) -> Result<Arc<ClientConfig>, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle).flatten());
    let builder =
        ClientConfig::builder_with_provider(provider(false)).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| error.to_string())?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth().into())
}

/// Verifies that the server is `host`. Also returns whether it has chosen HTTP/2.
pub async fn shake_hands_with(
    config: Arc<ClientConfig>,
    host: &Host,
    stream: TcpStream,
    offer: Offer,
) -> Result<(Transport, bool), Refusal> {
    let attempt = async {
        let name = match host {
            Host::Name(name) => ServerName::try_from(name.clone())?,
            Host::Address(address) => (*address).into(),
        };
        let protocols = match offer {
            Offer::Http1 => Vec::new(),
            Offer::Http2 => vec![HTTP_2.into()],
            Offer::Either => vec![HTTP_2.into(), HTTP_1[0].into()],
        };
        let stream = BufReader::with_capacity(READ_BYTES, stream);
        let connecting = TlsConnector::from(config).with_alpn(protocols).connect(name, stream);
        Ok::<_, Box<dyn Error>>(timeout(HANDSHAKE_TIMEOUT, connecting).await??)
    };
    let stream = attempt.await.map_err(servers_failure)?;
    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(HTTP_2);
    Ok((Transport::Wrapped(Box::new(stream)), is_http2))
}

/// One box's. All of it is made when first needed.
pub struct Tls {
    files: Sealed<Files>,
    ca_key: Vec<u8>,
    ca_hosts: Vec<HostRule>,
    helper: Rc<Helper>,
    towards_servers: OnceCell<Arc<ClientConfig>>,
    /// By host, and by whether it is for HTTP/2.
    towards_box: RefCell<HashMap<(Host, bool), Arc<ServerConfig>>>,
    /// Whether each server chooses HTTP/2, and when it was asked.
    choices: RefCell<HashMap<Target, (Instant, Choice)>>,
}

type Choice = Rc<OnceCell<bool>>;

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
fn provider(is_towards_box: bool) -> Arc<CryptoProvider> {
    let mut provider = rustls::crypto::ring::default_provider();
    // rustls prefers P-384, with which a handshake takes several times as long. Only a server may need it.
    let is_slow = |name| name == NamedGroup::secp384r1;
    provider.kx_groups.sort_by_key(|group| is_slow(group.name()));
    provider.kx_groups.retain(|group| !(is_towards_box && is_slow(group.name())));
    provider.into()
}

impl Tls {
    pub fn new(
        files: Sealed<Files>,
        ca_key: Vec<u8>,
        ca_hosts: Vec<HostRule>,
        helper: Rc<Helper>,
    ) -> Self {
        Self {
            files,
            ca_key,
            ca_hosts,
            helper,
            towards_servers: OnceCell::new(),
            towards_box: RefCell::default(),
            choices: RefCell::default(),
        }
    }

    /// Trusts the system's roots and the user's `ca_files`, and never the box's own CA.
    async fn client_config(&self) -> Result<Arc<ClientConfig>, String> {
        let bundle =
            self.helper.read_roots(&self.files).await.map_err(|_| "`ca_files` cannot be read")?;
        client_config(&bundle)
    }

    /// Also returns whether the server has chosen HTTP/2.
    pub async fn connect(
        &self,
        host: &Host,
        stream: TcpStream,
        offer: Offer,
    ) -> Result<(Transport, bool), Refusal> {
        let config = self.towards_servers.get_or_try_init(|| self.client_config()).await;
        let config = config.map_err(|why| servers_failure(why.into()))?;
        shake_hands_with(config.clone(), host, stream, offer).await
    }

    /// Whether `target` chooses HTTP/2. A client may open fifty connections at once and then use one,
    /// so only the first of them runs `ask`.
    pub async fn chooses_http2(&self, target: &Target, ask: impl Future<Output = bool>) -> bool {
        let choice = {
            let mut choices = self.choices.borrow_mut();
            choices.retain(|_, (asked, _)| asked.elapsed() < CHOICE_LIFETIME);
            Rc::clone(&choices.entry(target.clone()).or_insert((Instant::now(), Rc::default())).1)
        };
        *choice.get_or_init(|| ask).await
    }

    pub fn can_vouch_for(&self, target: &Target) -> bool {
        ca::can_vouch(&self.ca_hosts, &target.into())
    }

    fn server_config(
        &self,
        host: &Host,
        is_http2: bool,
    ) -> Result<Arc<ServerConfig>, Box<dyn Error>> {
        let (mut kept, key_in_kept) = (self.towards_box.borrow_mut(), (host.clone(), is_http2));
        if let Some(config) = kept.get(&key_in_kept) {
            return Ok(config.clone());
        }
        let (certificate, key) =
            ca::issue(&self.ca_key, host.to_string().trim_matches(['[', ']']))?;
        let builder = ServerConfig::builder_with_provider(provider(true))
            .with_safe_default_protocol_versions()?;
        let mut config = builder.with_no_client_auth().with_single_cert(vec![certificate], key)?;
        config.alpn_protocols =
            if is_http2 { vec![HTTP_2.into()] } else { HTTP_1.map(Vec::from).into() };
        if kept.len() == MAX_KEPT_CERTIFICATES {
            kept.clear();
        }
        Ok(kept.entry(key_in_kept).or_insert(config.into()).clone())
    }

    /// Answers a box's ClientHello as `target`.
    pub async fn accept(
        &self,
        target: &Target,
        hello: Hello<impl Duplex + 'static>,
        is_http2: bool,
    ) -> Result<Transport, Refusal> {
        if !self.can_vouch_for(target) {
            return Err(Refusal::CannotIntercept);
        }
        let attempt = async {
            let answering = hello.0.into_stream(self.server_config(&target.host, is_http2)?);
            Ok(timeout(HANDSHAKE_TIMEOUT, answering).await??)
        };
        Ok(Transport::Wrapped(Box::new(attempt.await.map_err(apps_failure)?)))
    }
}
