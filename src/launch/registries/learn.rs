//! Learning where a package manager downloads from, by running it in a box of its own.
//!
//! That box has the user's settings and any host, but no project, home or login.

use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::managers::Manager;
use crate::error::Result;
use crate::facts::{Cache, Evidence, Registries, Registry, Sources, ToolSettings};
use crate::launch::helper_box::{HelperBox, Online, RunningHelper};
use crate::machine::Machine;
use crate::names::WebUrl;
use crate::policy::Policy;

const SCRIPT: &str = include_str!("../../../share/find-registries.sh");
/// A tool that has failed is tried again after this long, and four times as long after each failure.
const FIRST_PAUSE: SignedDuration = SignedDuration::from_hours(1);
const MAX_FAILURES: u32 = 5;

#[derive(Default, Serialize, Deserialize)]
pub struct Learnt {
    /// Also after a failure, those that it tried.
    pub registries: Vec<Registry>,
    failures: u32,
    retry_at: Option<Timestamp>,
}

impl Learnt {
    pub fn has_failed(&self) -> bool {
        self.failures > 0
    }

    pub fn is_due(&self) -> bool {
        self.retry_at.is_some_and(|at| at <= Timestamp::now())
    }
}

/// One manager, with all the settings of its kind, since npm's count for pnpm and yarn too.
pub struct Question {
    pub manager: &'static Manager,
    pub program: PathBuf,
    pub settings: ToolSettings,
}

impl Question {
    fn cache(&self, machine: &Machine) -> Cache {
        let texts: Vec<&String> = self.settings.copies.iter().map(|copy| &copy.text).collect();
        let ToolSettings { variables, ca_files, .. } = &self.settings;
        Cache::lasting(
            machine,
            &(
                SCRIPT,
                self.manager.name,
                texts,
                variables,
                format!("{:?}", (ca_files, self.program.canonicalize().ok())),
            ),
        )
    }

    pub fn kept_answer(&self, machine: &Machine) -> Option<Learnt> {
        self.cache(machine).answer()
    }

    /// `named` are the registries that the settings name.
    pub fn ask(
        &self,
        machine: &Machine,
        policy: &Policy,
        named: &Registries,
    ) -> Result<(Sources, RunningHelper)> {
        let mut sources = Sources::default();
        self.manager.system_files.iter().for_each(|file| sources.note(file.as_ref()));
        let mut named = named.clone();
        named.all.retain(|registry| registry.ecosystem == self.manager.ecosystem);
        let words = [
            "/bin/sh",
            "-c",
            "timeout 20 sh -c \"$@\" 2>/dev/null </dev/null",
            "sh",
            SCRIPT,
            "sh",
            self.manager.name,
        ];
        let helper = HelperBox {
            command: words
                .map(Into::into)
                .into_iter()
                .chain([self.program.clone().into()])
                .collect(),
            programs: vec![self.program.clone()],
            runtime: Some(policy.runtime),
            online: Some(Online { ca_files: self.settings.ca_files.clone(), ..Online::default() }),
            asks_for_settings: true,
            tool_settings: self.settings.clone(),
            registries: Some(named),
            ..HelperBox::default()
        };
        Ok((sources, helper.prepare(&machine.dirs)?.start()?))
    }

    pub fn hear(
        &self,
        machine: &Machine,
        (sources, helper): (Sources, RunningHelper),
    ) -> Result<Learnt> {
        let (output, reached) = helper.finish()?;
        let output = String::from_utf8_lossy(&output);
        let told = crate::credentials::without_tokens(&output);
        let mut learnt = Learnt {
            registries: self.manager.registries_in(&told, Evidence::Tool),
            ..Learnt::default()
        };
        // A registry's redirect must not open a port of this machine's.
        for target in reached.into_iter().filter(|target| !target.host.is_loopback()) {
            let url = WebUrl { is_secure: target.port != 80, target, path: "/".into() };
            learnt.registries.push(self.manager.registry(url, Evidence::Download));
        }
        if !output.ends_with("done\n") {
            let before = self.kept_answer(machine).unwrap_or_default();
            for registry in before.registries {
                if !learnt.registries.contains(&registry) {
                    learnt.registries.push(registry);
                }
            }
            learnt.failures = MAX_FAILURES.min(before.failures + 1);
            learnt.retry_at = Some(Timestamp::now() + FIRST_PAUSE * 4i32.pow(learnt.failures - 1));
        }
        self.cache(machine).keep(&sources, &learnt);
        Ok(learnt)
    }
}
