//! SOCKS5 (RFC 1928): `CONNECT`, without a password.

use std::io;
use std::net::IpAddr;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::names::{Host, Target};
use crate::proxy::gate::{Client, LogEntry};
use crate::proxy::log::Via;
use crate::proxy::refusal::Refusal;
use crate::proxy::wire::HANDSHAKE_TIMEOUT;

pub const VERSION: u8 = 5;
const NO_PASSWORD: u8 = 0;
const NO_METHOD: u8 = 0xff;
const CONNECT: u8 = 1;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Code {
    Succeeded = 0,
    Failed = 1,
    NotAllowed = 2,
    Unreachable = 4,
    UnknownCommand = 7,
    UnknownAddressType = 8,
}

pub async fn serve(client: &Client, mut stream: TcpStream) {
    let Ok(Ok(asked)) = tokio::time::timeout(HANDSHAKE_TIMEOUT, read_request(&mut stream)).await
    else {
        return;
    };
    let opened = match asked {
        Ok(target) => client
            .open(&client.session.fake_ips.meant_by(target), Via::Socks)
            .await
            .map_err(|refusal| match refusal {
                Refusal::Unreachable(_) => Code::Unreachable,
                Refusal::TooManyConnections(_) => Code::Failed,
                _ => Code::NotAllowed,
            }),
        Err(code) => {
            LogEntry::write_malformed(&client.session, b"?", Via::Socks);
            Err(code)
        }
    };
    let code = opened.as_ref().err().copied().unwrap_or(Code::Succeeded);
    let answered = stream.write_all(&[VERSION, code as u8, 0, IPV4, 0, 0, 0, 0, 0, 0]).await;
    if let (Ok(opened), Ok(())) = (opened, answered) {
        opened.run(client, stream, Vec::new()).await;
    }
}

/// Reads no further than the request, so that what follows stays for the tunnel.
pub async fn read_request(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
) -> io::Result<Result<Target, Code>> {
    stream.read_u8().await?;
    let methods = counted(stream).await?;
    let method = if methods.contains(&NO_PASSWORD) { NO_PASSWORD } else { NO_METHOD };
    stream.write_all(&[VERSION, method]).await?;
    if method == NO_METHOD {
        return Err(io::ErrorKind::Unsupported.into());
    }

    let [version, command, _, address_type] = stream.read_u32().await?.to_be_bytes();
    let host = match address_type {
        IPV4 => Some(Host::Address(stream.read_u32().await?.to_be_bytes().into())),
        IPV6 => Some(Host::Address(
            IpAddr::from(stream.read_u128().await?.to_be_bytes()).to_canonical(),
        )),
        NAME => String::from_utf8(counted(stream).await?).ok().and_then(|name| name.parse().ok()),
        _ => return Ok(Err(Code::UnknownAddressType)),
    };
    Ok(match (version, command, host, stream.read_u16().await?) {
        (VERSION, CONNECT, Some(host), port @ 1..) => Ok(Target { host, port }),
        (VERSION, CONNECT, ..) => Err(Code::NotAllowed),
        _ => Err(Code::UnknownCommand),
    })
}

async fn counted(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; stream.read_u8().await?.into()];
    stream.read_exact(&mut bytes).await?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The outcome, and how many bytes were left unread.
    fn parse(bytes: &[u8]) -> (Option<Result<Target, Code>>, usize) {
        let mut stream = tokio::io::join(bytes, tokio::io::sink());
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        (runtime.block_on(read_request(&mut stream)).ok(), stream.reader().len())
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_request_is_read_exactly(name in "[a-zA-Z]{1,20}\\.example\\.?", port in 1u16.., after: Vec<u8>, cut in any::<prop::sample::Index>()) {
            let request = [&[5, 2, 2, 0, 5, 1, 0, 3, name.len() as u8][..], name.as_bytes(), &port.to_be_bytes()].concat();
            let target = Target { host: name.parse().unwrap(), port };
            prop_assert_eq!(parse(&[&request[..], &after].concat()), (Some(Ok(target)), after.len()));
            prop_assert_eq!(parse(&request[..cut.index(request.len())]).0, None);
        }

        #[test]
        fn any_bytes_yield_a_well_formed_target_or_none(address_type in 0u8..5, rest in prop::collection::vec(prop_oneof![0u8..9, any::<u8>()], 0..40)) {
            if let (Some(Ok(target)), _) = parse(&[&[5, 1, 0, 5, 1, 0, address_type][..], &rest].concat()) {
                prop_assert_eq!(target.to_string().parse::<Target>().unwrap(), target);
            }
        }
    }
}
