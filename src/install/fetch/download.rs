//! Downloading a file from inside a box. The proxy does the TLS, and verifies the server.

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use http_body_util::{BodyExt, Empty};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_LENGTH, HOST, LOCATION, USER_AGENT};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::time::timeout;

use crate::archive::Limits;
use crate::error::{Context, Error, Result};
use crate::names::WebUrl;
use crate::plan::PROXY_ADDRESS;
use crate::text::byte_size;

const MAX_REDIRECTS: usize = 10;
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// `report` is told how much has come, and how much is to.
pub fn download(url: &WebUrl, to: File, report: impl Fn(u64, Option<u64>)) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.context("cannot start")?.block_on(async {
        let mut url = url.clone();
        for _ in 0..MAX_REDIRECTS {
            let response = timeout(IDLE_TIMEOUT, get(&url)).await.map_err(failed)??;
            let location = response.headers().get(LOCATION).and_then(|value| value.to_str().ok());
            match (response.status(), location) {
                (status, Some(location)) if status.is_redirection() => url = url.join(location)?,
                (status, _) if status.is_success() => return save(response, to, report).await,
                (status, _) => {
                    let first = response
                        .into_body()
                        .frame()
                        .await
                        .and_then(|frame| frame.ok()?.into_data().ok());
                    // The proxy's own refusals say why.
                    let text =
                        String::from_utf8_lossy(first.as_deref().unwrap_or_default()).into_owned();
                    let why = text
                        .lines()
                        .next()
                        .filter(|line| line.starts_with("appbox"))
                        .unwrap_or_default();
                    return Err(Error::new(format!(
                        "{} answered {status}. {why}",
                        url.authority()
                    )));
                }
            }
        }
        Err(Error::new(format!("it redirects more than {MAX_REDIRECTS} times")))
    })
}

async fn get(url: &WebUrl) -> Result<Response<Incoming>> {
    let proxy = tokio::net::TcpStream::connect(PROXY_ADDRESS)
        .await
        .context("cannot reach the box's proxy")?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(proxy)).await.map_err(failed)?;
    tokio::spawn(connection);
    let request = Request::get(url.to_string())
        .header(HOST, url.authority())
        .header(USER_AGENT, concat!("appbox/", env!("CARGO_PKG_VERSION")))
        .body(Empty::<Bytes>::new());
    sender.send_request(request.map_err(failed)?).await.map_err(failed)
}

async fn save(
    response: Response<Incoming>,
    mut to: File,
    report: impl Fn(u64, Option<u64>),
) -> Result<()> {
    let total =
        response.headers().get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
    let (mut body, mut received) = (response.into_body(), 0);
    loop {
        if total.unwrap_or(received) > Limits::USUAL.bytes {
            return Err(Error::new(format!(
                "it is larger than {}",
                byte_size(Limits::USUAL.bytes)
            )));
        }
        let Some(frame) = timeout(IDLE_TIMEOUT, body.frame()).await.map_err(failed)? else {
            return Ok(());
        };
        let data = frame.map_err(failed)?.into_data().unwrap_or_default();
        to.write_all(&data).context("cannot write the download")?;
        let before = received;
        received += data.len() as u64;
        if before >> 20 != received >> 20 {
            report(received, total);
        }
    }
}

fn failed(error: impl std::error::Error) -> Error {
    Error::new(format!("the download broke off: {error}"))
}
