//! A launch that is ready to run.

use super::settings::Subject;
use crate::error::Result;
use crate::facts::Facts;
use crate::machine::Machine;
use crate::manifest::{Config, Layer};
use crate::plan::Plan;
use crate::policy::Policy;
use crate::proxy::Routes;
use crate::secrets::Vault;
use crate::store::Joining;

/// All that is decided about a run. Making one changes nothing but caches.
pub struct Launch {
    pub machine: Machine,
    pub config: Config,
    pub policy: Policy,
    pub facts: Facts,
    pub plan: Plan,
    pub(super) vault: Option<Vault>,
    /// With these two, a running box reads its overrides again.
    pub(super) subject: Subject,
    pub(super) flags: Layer,
    /// What another box must have in common with this launch, if it may join one.
    pub(super) joining: Option<Joining>,
    /// They keep its fetched program and its root filesystem from being removed.
    pub(super) _locks: Vec<std::fs::File>,
}

impl Launch {
    pub fn routes(&self) -> Result<Routes> {
        let mut routes = Routes::from_settings(&self.config, |name| std::env::var(name).ok())?;
        // The user has named these, wherever they are.
        for gateway in self.policy.gateways.iter().filter(|gateway| gateway.is_elsewhere) {
            routes.private_hosts.push(gateway.rule.clone());
            if gateway.is_on_loopback() {
                routes.no_proxy.push(gateway.rule.to_string());
            }
        }
        Ok(routes)
    }
}
