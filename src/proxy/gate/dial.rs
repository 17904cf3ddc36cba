//! From an allowed target to a connection: resolve once, check the addresses, dial only those.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_socks::TargetAddr;
use tokio_socks::tcp::Socks5Stream;

use crate::error::describe;
use crate::names::{Host, Target, Upstream};
use crate::policy::ListedRule;
use crate::proxy::refusal::Refusal;
use crate::proxy::routes::{Route, Routes, is_own_address};
use crate::proxy::state::Quota;

const DIAL_TIMEOUT: Duration = Duration::from_secs(30);
/// Before the next address is tried beside a slow one, as where IPv6 is broken.
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 8;
/// Behind a company's proxy, outside names often don't resolve at all.
const OPTIONAL_LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_UPSTREAM_REPLY_BYTES: usize = 16 << 10;
/// Finds a peer that vanished, without minding one that is silent.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(60);

pub const WANTS_LOGIN: &str = "it wants a user name and password that it accepts (407)";

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Tunnel,
    /// For plain requests, which an upstream HTTP proxy takes as they are.
    Requests,
}

/// The outside world, so that the checks can be tested without reaching for it.
pub trait Network {
    type Stream: AsyncRead + AsyncWrite + Unpin;

    async fn look_up(&self, name: &str) -> io::Result<Vec<IpAddr>>;
    async fn connect(&self, address: SocketAddr) -> io::Result<Self::Stream>;
    /// Whether a public address is this machine's, and so as good as loopback.
    fn is_own(&self, address: IpAddr) -> bool;
}

pub async fn reach<N: Network>(
    network: &N,
    routes: &Routes,
    target: &Target,
    rule: &ListedRule,
    mode: Mode,
) -> Result<N::Stream, Refusal> {
    let checked = |addresses: Vec<IpAddr>| {
        let (allowed, refused) =
            routes.sort_addresses(target, rule, addresses, |address| network.is_own(address));
        match refused {
            Some(class) if allowed.is_empty() => Err(Refusal::Address(class)),
            _ => Ok(allowed),
        }
    };

    let attempt = async {
        match routes.route(target) {
            Route::Direct => {
                let addresses = checked(addresses_of(network, &target.host).await?)?;
                connect_to_any(network, &addresses, target.port).await
            }
            Route::Redirected(to) => {
                connect_to_any(network, &addresses_of(network, &to.host).await?, to.port).await
            }
            Route::Through(upstream) => {
                if routes.checks_addresses(target, rule)
                    && let Ok(Ok(addresses)) =
                        timeout(OPTIONAL_LOOKUP_TIMEOUT, addresses_of(network, &target.host)).await
                {
                    checked(addresses)?;
                }
                through(network, upstream, target, mode).await.map_err(|refusal| {
                    Refusal::Unreachable(format!("the upstream proxy: {}", refusal.cause()))
                })
            }
        }
    };
    timeout(DIAL_TIMEOUT, attempt)
        .await
        .unwrap_or_else(|_| Err(Refusal::Unreachable("it did not answer in time".into())))
}

async fn addresses_of(network: &impl Network, host: &Host) -> Result<Vec<IpAddr>, Refusal> {
    match host {
        Host::Address(address) => Ok(vec![*address]),
        Host::Name(name) => network
            .look_up(name)
            .await
            .map_err(|_| Refusal::Unreachable("the name does not resolve".into())),
    }
}

fn unreachable(error: io::Error) -> Refusal {
    Refusal::Unreachable(describe(&error).to_lowercase())
}

pub async fn connect_to_any<N: Network>(
    network: &N,
    addresses: &[IpAddr],
    port: u16,
) -> Result<N::Stream, Refusal> {
    // The families take turns, starting with the resolver's favourite.
    let (favoured, others): (Vec<IpAddr>, Vec<IpAddr>) =
        addresses.iter().partition(|address| address.is_ipv4() == addresses[0].is_ipv4());
    let in_turn = (0..addresses.len()).flat_map(|at| [favoured.get(at), others.get(at)]).flatten();
    let mut waiting = in_turn
        .take(MAX_ADDRESSES)
        .map(|&address| Box::pin(network.connect((address, port).into())))
        .peekable();

    let mut running = Vec::new();
    let mut last_error = io::Error::other("it has no address");
    loop {
        running.extend(waiting.next());
        if running.is_empty() {
            return Err(unreachable(last_error));
        }
        let timeout_after = if waiting.peek().is_some() { HEAD_START } else { DIAL_TIMEOUT };
        match timeout(timeout_after, first_to_finish(&mut running)).await {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(error)) => last_error = error,
            Err(_) => {}
        }
    }
}

async fn first_to_finish<F: Future>(running: &mut Vec<Pin<Box<F>>>) -> F::Output {
    std::future::poll_fn(|context| {
        for at in 0..running.len() {
            if let Poll::Ready(output) = running[at].as_mut().poll(context) {
                drop(running.swap_remove(at));
                return Poll::Ready(output);
            }
        }
        Poll::Pending
    })
    .await
}

async fn through<N: Network>(
    network: &N,
    upstream: &Upstream,
    target: &Target,
    mode: Mode,
) -> Result<N::Stream, Refusal> {
    let Target { host, port } = &upstream.address;
    let mut stream = connect_to_any(network, &addresses_of(network, host).await?, *port).await?;
    if upstream.is_socks {
        return through_socks(stream, upstream, target).await;
    }
    if mode == Mode::Requests {
        return Ok(stream);
    }
    let login = match upstream.authorization() {
        Some(value) => format!("Proxy-Authorization: {value}\r\n"),
        None => String::new(),
    };
    let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n");
    stream.write_all(request.as_bytes()).await.map_err(unreachable)?;

    // A byte at a time, since what follows the head is the server's.
    let mut head = Vec::new();
    while !(head.ends_with(b"\r\n\r\n") || head.ends_with(b"\n\n"))
        && head.len() < MAX_UPSTREAM_REPLY_BYTES
    {
        head.push(stream.read_u8().await.map_err(unreachable)?);
    }
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut response = httparse::Response::new(&mut headers);
    match response.parse(&head).ok().filter(|status| status.is_complete()).and(response.code) {
        Some(200..300) => Ok(stream),
        Some(407) => Err(Refusal::Unreachable(WANTS_LOGIN.into())),
        Some(code) => Err(Refusal::Unreachable(format!("it answered {code}"))),
        None => Err(Refusal::Unreachable("it does not speak HTTP".into())),
    }
}

/// The proxy gets the name, and resolves it as an HTTP proxy would.
async fn through_socks<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    upstream: &Upstream,
    target: &Target,
) -> Result<S, Refusal> {
    let address = match &target.host {
        Host::Name(name) => TargetAddr::Domain(name.into(), target.port),
        Host::Address(address) => TargetAddr::Ip((*address, target.port).into()),
    };
    let connected = match &upstream.login {
        Some((user, password)) => {
            let [user, password] = [user, password].map(|bytes| String::from_utf8_lossy(bytes));
            Socks5Stream::connect_with_password_and_socket(stream, address, &user, &password).await
        }
        None => Socks5Stream::connect_with_socket(stream, address).await,
    };
    connected
        .map(Socks5Stream::into_inner)
        .map_err(|error| Refusal::Unreachable(error.to_string().to_lowercase()))
}

pub struct System<'a>(pub &'a Quota);

impl Network for System<'_> {
    type Stream = TcpStream;

    async fn look_up(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        let permit = self.0.lookups.clone().acquire_owned().await;
        let (helper, name) = (Rc::clone(&self.0.helper), name.to_owned());
        // A look-up cannot be cancelled, so its task keeps the permit even if the caller gives up.
        let lookup = tokio::task::spawn_local(async move {
            let _permit = permit;
            helper.look_up(name).await
        });
        lookup.await?
    }

    async fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        sockopt::set_socket_keepalive(&stream, true)?;
        sockopt::set_tcp_keepidle(&stream, KEEPALIVE_AFTER)?;
        Ok(stream)
    }

    fn is_own(&self, address: IpAddr) -> bool {
        is_own_address(address)
    }
}

#[cfg(test)]
mod tests;
