//! `host_ports` and `publish`: one port of one loopback, carried to the other.

use std::io;

use tokio::net::TcpStream;

use crate::names::{Host, Target};
use crate::proxy::gate::{Client, System, connect_to_any};
use crate::proxy::log::Via;
use crate::proxy::refusal::Refusal;
use crate::proxy::relay::tunnel;
use crate::proxy::state::LOOPBACKS;

fn localhost(port: u16) -> Target {
    Target { host: Host::Name("localhost".into()), port }
}

pub async fn reach_host(caller: &Client, inside: TcpStream, port: u16) {
    if let Some(gateway) = caller.session.gateway_at(port) {
        if let Ok(opened) = caller.open(&gateway, Via::HostPort).await {
            return opened.run(caller, inside, Vec::new()).await;
        }
    } else if let Ok(entry) = caller.entry(localhost(port), Via::HostPort, Some("host_ports")) {
        match connect_to_any(&System(&caller.session.quota), &LOOPBACKS, port).await {
            Ok(outside) => return tunnel::run_unchecked(&entry, &inside, &outside).await,
            Err(refusal) => drop(entry.refuse(refusal)),
        }
    }
    tunnel::reset_on_close(&inside);
}

pub async fn reach_box(caller: &Client, outside: TcpStream, port: u16) {
    let inside = caller.session.connect_inside(port).await;
    carry_in(caller, outside, port, Via::Publish, inside).await
}

pub async fn carry_in(
    caller: &Client,
    outside: TcpStream,
    port: u16,
    via: Via,
    inside: io::Result<TcpStream>,
) {
    let rule = if via == Via::Publish { "publish" } else { "a login's callback" };
    if let Ok(entry) = caller.entry(localhost(port), via, Some(rule)) {
        match inside {
            Ok(inside) => return tunnel::run_unchecked(&entry, &inside, &outside).await,
            Err(_) => {
                drop(entry.refuse(Refusal::Unreachable("nothing in the box listens there".into())))
            }
        }
    }
    tunnel::reset_on_close(&outside);
}
