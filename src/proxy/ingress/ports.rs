//! `host_ports` and `publish`: one port of one loopback, carried to the other.

use std::io;

use tokio::net::TcpStream;

use crate::names::Target;
use crate::plan::BoxFd;
use crate::proxy::gate::Client;
use crate::proxy::log::Via;
use crate::proxy::refusal::Refusal;
use crate::proxy::relay::tunnel;

/// The connection lasts only while its port is granted.
pub async fn serve(client: &Client, role: BoxFd, stream: TcpStream) {
    let carrying = async {
        match role {
            BoxFd::HostPort { port, .. } => reach_host(client, stream, port).await,
            BoxFd::Registry { port, .. } => {
                let registry = client.session.registry_at(port);
                reach_judged(client, stream, &registry.unwrap_or(Target::on_localhost(port))).await
            }
            BoxFd::Published { port, .. } => reach_box(client, stream, port).await,
            _ => {}
        }
    };
    tokio::select! { () = carrying => {}, () = client.session.closing_of(role) => {} }
}

async fn reach_host(client: &Client, inside: TcpStream, port: u16) {
    if let Some(gateway) = client.session.gateway_at(port) {
        return reach_judged(client, inside, &gateway).await;
    }
    match client.open_host_port(port).await {
        Ok((entry, outside)) => tunnel::run_unchecked(&entry, &inside, &outside).await,
        Err(_) => tunnel::reset_on_close(&inside),
    }
}

/// A gateway or a registry is judged as any host is.
async fn reach_judged(client: &Client, inside: TcpStream, target: &Target) {
    match client.open(target, Via::HostPort).await {
        Ok(opened) => opened.run(client, inside, Vec::new()).await,
        Err(_) => tunnel::reset_on_close(&inside),
    }
}

async fn reach_box(client: &Client, outside: TcpStream, port: u16) {
    let inside = client.session.connect_inside(port).await;
    carry_in(client, outside, port, Via::Publish, inside).await
}

pub async fn carry_in(
    client: &Client,
    outside: TcpStream,
    port: u16,
    via: Via,
    inside: io::Result<TcpStream>,
) {
    let setting = if via == Via::Publish { "publish" } else { "a login's callback" };
    if let Ok(entry) = client.admit_port(port, via, setting) {
        match inside {
            Ok(inside) => return tunnel::run_unchecked(&entry, &inside, &outside).await,
            Err(_) => {
                drop(entry.refuse(Refusal::Unreachable("nothing in the box listens there".into())))
            }
        }
    }
    tunnel::reset_on_close(&outside);
}
