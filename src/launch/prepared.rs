//! A launch that is ready to run.

use super::settings::Subject;
use crate::error::Result;
use crate::facts::{Facts, PublicSecrets};
use crate::machine::{Certificates, JavaStore, Machine};
use crate::manifest::{Config, Layer};
use crate::plan::{Plan, Run};
use crate::policy::Policy;
use crate::project::Project;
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
    /// Its standard streams are an editor's, and go through the filter.
    pub speaks_acp: bool,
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
    /// The user may have typed the app's own arguments for yolo mode.
    pub fn projects_with_checkpoints(&self) -> Vec<&Project> {
        let is_typed =
            self.policy.yolo.last().is_some_and(|it| self.plan.command.contains(&it.into()));
        let is_on = self.policy.project.checkpoint.unwrap_or(self.policy.yolo_is_on || is_typed);
        self.facts.projects().filter(|project| is_on && project.writable).collect()
    }

    pub fn routes(&self) -> Result<Routes> {
        let mut routes = Routes::from_settings(&self.config, |name| std::env::var(name).ok())?;
        // The user has named these, wherever they are.
        for gateway in self.policy.gateways.iter().filter(|gateway| gateway.is_elsewhere) {
            routes.private_hosts.push(gateway.rule.clone());
            if gateway.is_on_loopback() {
                routes.no_proxy.push(gateway.rule.to_string());
            }
        }
        for registry in self.facts.registries.iter().flat_map(|it| &it.all) {
            routes.private_hosts.push(registry.as_private_host());
            if registry.url.target.host.is_loopback() {
                routes.no_proxy.push(registry.url.target.to_string());
            }
        }
        Ok(routes)
    }
}

/// A box's secrets, and the certificates that it is to trust because of them.
pub(super) struct Trust {
    pub vault: Option<Vault>,
    secrets: Option<PublicSecrets>,
    certificates: Option<Certificates>,
    java_stores: Vec<JavaStore>,
}

impl Trust {
    /// A dry run fetches no secret.
    pub fn new(
        machine: &Machine,
        policy: &Policy,
        facts: &mut Facts,
        is_dry: bool,
    ) -> Result<Self> {
        let filled = if is_dry { None } else { Vault::fill(machine, policy, facts)? };
        let (vault, secrets) = filled.unzip();
        let mut certificates = None;
        if let Some(secrets) = &secrets {
            certificates = facts.certificates_with_ca(policy, secrets)?;
            let mut copies = facts.tool_settings.copies.iter_mut();
            if let Some(npmrc) = copies.find(|copy| copy.path.as_os_str() == ".npmrc") {
                npmrc.text += &secrets.npmrc;
            }
        }
        let certificates = certificates.or_else(|| facts.certificates.clone());
        let java_stores =
            certificates.as_ref().map(|it| machine.java_stores(it)).unwrap_or_default();
        Ok(Self { vault, secrets, certificates, java_stores })
    }

    /// Its part of a run.
    pub fn run(&self) -> Run<'_> {
        Run {
            secrets: self.secrets.as_ref(),
            certificates: self.certificates.as_ref(),
            java_stores: &self.java_stores,
            ..Run::default()
        }
    }
}
