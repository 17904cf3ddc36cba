//! Serving programs that know nothing of proxies.
//!
//! Each allowed name that a box looks up gets a fake address. A firewall rule in the box's own
//! namespace sends connections to those to one listener, and the kernel remembers where each was
//! going. So any port works, and none is taken from the app.

use std::time::Duration;

use tokio::net::TcpStream;

use crate::names::{Host, Target};
use crate::plan::TRANSPARENT_ADDRESS;
use crate::proxy::gate::Client;
use crate::proxy::log::Via;
use crate::proxy::relay::{send_all, tunnel};
use crate::proxy::wire::sniff::{Sniffed, sniff};

/// How long a refused connection may take to show that it would understand an HTTP reply.
const FIRST_BYTES_TIMEOUT: Duration = Duration::from_millis(100);

pub async fn serve(client: &Client, stream: TcpStream) {
    let dialled = rustix::net::sockopt::ip_original_dst(&stream).ok();
    let Some(dialled) = dialled.filter(|dialled| *dialled != TRANSPARENT_ADDRESS) else { return };
    let target = client
        .session
        .fake_ips
        .meant_by(Target { host: Host::Address((*dialled.ip()).into()), port: dialled.port() });
    match client.open(&target, Via::Transparent).await {
        Ok(opened) => opened.run(client, stream, Vec::new()).await,
        Err(refusal) => {
            let mut first = vec![0; 4096];
            let _ = tokio::time::timeout(FIRST_BYTES_TIMEOUT, stream.readable()).await;
            let length = stream.try_read(&mut first).unwrap_or(0);
            if matches!(sniff(&first[..length], target.port), Sniffed::Request { .. }) {
                let _ = send_all(
                    &stream,
                    refusal.http_response(&client.session.app, &target).as_bytes(),
                )
                .await;
            } else {
                tunnel::reset_on_close(&stream);
            }
        }
    }
}
