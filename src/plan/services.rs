//! The sockets in a box on which a program outside answers.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::desktop::{BUS_SOCKET, WAYLAND_SOCKET};
use super::generated::runtime_directory;
use super::{BROKER_SOCKET, GIT_SOCKET, Inputs, PASTE_SOCKET, URL_SOCKET};
use crate::ipc::bytes;
use crate::machine::{Bus, Wayland};
use crate::manifest::BusName;
use crate::names::EnvName;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Service {
    /// Where the box finds it.
    #[serde(with = "bytes")]
    pub socket: PathBuf,
    pub kind: ServiceKind,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum ServiceKind {
    /// Gives these secrets to the programs that they are for.
    SecretBroker(Vec<EnvName>),
    /// The session bus, filtered down to these names.
    Bus { bus: Bus, names: Vec<BusName> },
    /// The compositor at this socket, told that its client is confined.
    Wayland(#[serde(with = "bytes")] PathBuf),
    /// Opens allowed URLs in the user's browser.
    UrlOpener,
    /// Has the user's git fetch, push and sign.
    Git,
    /// Gives the clipboard's image, just after the user's Ctrl-V.
    Paste,
}

pub fn build(inputs: &Inputs<'_>) -> Vec<Service> {
    let Inputs { policy, facts, .. } = inputs;
    let run = runtime_directory(inputs.identity);
    let mut services = Vec::new();
    let mut add = |socket: PathBuf, kind| services.push(Service { socket, kind });
    if !facts.secret_programs.is_empty() {
        let mut names: Vec<_> =
            facts.secret_programs.iter().map(|(name, _)| name.clone()).collect();
        names.dedup();
        add(BROKER_SOCKET.into(), ServiceKind::SecretBroker(names));
    }
    if let Some(bus) = facts.desktop.bus.clone() {
        add(run.join(BUS_SOCKET), ServiceKind::Bus { bus, names: policy.desktop.talk.clone() });
    }
    if let Some(Wayland::Confined(compositor)) = &facts.desktop.wayland {
        add(run.join(WAYLAND_SOCKET), ServiceKind::Wayland(compositor.clone()));
    }
    if policy.desktop.open_urls {
        add(URL_SOCKET.into(), ServiceKind::UrlOpener);
    }
    if inputs.has_clipboard_stand_ins() {
        add(PASTE_SOCKET.into(), ServiceKind::Paste);
    }
    let is_committing = facts.project.as_ref().is_some_and(|it| it.committing.is_some());
    if is_committing && (policy.project.transfers_outside() || policy.project.may_sign()) {
        add(GIT_SOCKET.into(), ServiceKind::Git);
    }
    services
}
