//! The start of a box, which init can build while the rest is still being planned.

use serde::{Deserialize, Serialize};

use super::{Identity, Mount, Plan, layout};
use crate::machine::System;
use crate::manifest::NetworkMode;

#[derive(Serialize, Deserialize)]
pub struct Base {
    pub identity: Identity,
    pub own_network: bool,
    pub mounts: Vec<Mount>,
}

impl Base {
    /// What nearly every plan on this machine starts with. It is a guess, and grants nothing: a
    /// process that has built it is used only for a plan that it [`fits`](Self::fits).
    pub fn usual(system: &System, uid: u32, gid: u32) -> Self {
        let identity = Identity { uid, gid, host_uid: uid, host_gid: gid };
        Self { identity, own_network: true, mounts: layout::usual_mounts(system) }
    }

    /// Leaves all the mounts to `plan`.
    pub fn without_mounts(plan: &Plan) -> Self {
        let own_network = plan.network != NetworkMode::Host;
        Self { identity: plan.identity, own_network, mounts: Vec::new() }
    }

    /// Whether building this first, and then the rest of `plan`, gives the box that `plan` describes.
    pub fn fits(&self, plan: &Plan) -> bool {
        if self.identity != plan.identity || self.own_network == (plan.network == NetworkMode::Host)
        {
            return false;
        }
        for mount in &self.mounts {
            // A mount at or above it that the plan has earlier would come to lie on top of it.
            let first = plan.mounts.iter().find(|other| mount.path.starts_with(&other.path));
            if first != Some(mount) {
                return false;
            }
        }
        true
    }

    /// For each of the plan's mounts, whether it is one of these.
    pub fn made_of(&self, plan: &Plan) -> Vec<bool> {
        plan.mounts.iter().map(|mount| self.mounts.contains(mount)).collect()
    }
}
