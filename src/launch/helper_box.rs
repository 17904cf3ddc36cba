//! A box for appbox's own work on what it doesn't trust. It has no home, project or secret.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;

use rustix::fs::MemfdFlags;

use super::notices;
use super::prepared::{Launch, Trust};
use super::settings::Subject;
use super::supervise::{Held, Outcome, supervise};
use crate::dirs::Dirs;
use crate::error::{Context, Result};
use crate::facts::{Facts, Registries, RootTree, Share, ToolSettings, Wanted};
use crate::machine::{Machine, Program};
use crate::manifest::{
    Config, Entry, HomeMode, HostEntry, NetworkMode, ProjectAccess, Runtime, Time, read_override,
};
use crate::names::{self, AddressClass, AppName, HostRule, Target, UserPath};
use crate::plan::Plan;
use crate::plan::Run;
use crate::policy::{EnvValue, HostLayer, Origin, Policy};
use crate::process::{self, Pending};
use crate::tree;

/// The names of a million files.
const MAX_OUTPUT_BYTES: u64 = 128 << 20;
const HEARING: &str = "cannot hear from a box";

#[derive(Default)]
pub struct HelperBox {
    pub shares: Vec<Share>,
    /// The host's programs that it runs.
    pub programs: Vec<PathBuf>,
    pub command: Vec<OsString>,
    pub variables: BTreeMap<String, String>,
    /// By default, the one of the global override.
    pub runtime: Option<Runtime>,
    /// Without this it has no network.
    pub online: Option<Online>,
    /// If so, it has the user's tools as an app's box does, and no share of it is hidden.
    pub asks_for_settings: bool,
    /// Its home starts with these, as an app's does.
    pub tool_settings: ToolSettings,
    /// Those that it downloads from with the user's logins, which stay outside.
    pub registries: Option<Registries>,
    pub time: Option<Time>,
}

/// Any host, at private addresses too, but not this machine.
#[derive(Clone, Default)]
pub struct Online {
    /// To be reached whatever their port, and even if they go by an address.
    pub servers: Vec<Target>,
    pub ca_files: Vec<PathBuf>,
    /// Real paths of settings that may hold logins, and that a system directory would show.
    pub hidden: Vec<PathBuf>,
}

/// A helper box that is ready to run.
pub struct PreparedHelper(Launch);

pub(super) struct RunningHelper {
    output: File,
    /// Its exit status, and the first targets that it went to.
    end: Pending<Result<(u8, Vec<Target>)>>,
}

impl HelperBox {
    pub fn prepare(&self, dirs: &Dirs) -> Result<PreparedHelper> {
        let mut policy = bare_policy(dirs, self.runtime)?;
        policy.limits.time = self.time;
        for (name, value) in &self.variables {
            policy.env.insert(name.parse()?, EnvValue::Set(value.clone()));
        }
        let config =
            self.online.as_ref().map(|online| online.open(dirs, &mut policy)).transpose()?;
        if config.is_none() {
            policy.network.value = NetworkMode::None;
        }
        let mut machine = Machine::survey(dirs)?;
        let mut facts = Facts::for_helper_box(
            &mut machine,
            config.as_ref(),
            self.shares.clone(),
            &self.programs,
            &self.command[0],
            self.asks_for_settings,
        )?;
        facts.runtime = machine.runtime_facts(&policy)?;
        if self.asks_for_settings {
            facts
                .tools
                .hidden
                .retain(|path| !self.shares.iter().any(|share| share.source == *path));
        }
        facts.hidden.extend(self.online.iter().flat_map(|online| online.hidden.clone()));
        facts.tool_settings = self.tool_settings.clone();
        facts.registries.clone_from(&self.registries);
        if self.registries.is_some() {
            let allow = vec![Entry::Add(HostEntry::Packages)];
            policy.hosts.push(HostLayer { origin: Origin::BuiltIn, allow, deny: Vec::new() });
        }
        without_app(machine, config.unwrap_or_default(), policy, facts, &self.command[1..])
            .map(PreparedHelper)
    }
}

/// Runs `command`, or a shell, in a root filesystem as if it were root. Returns its exit status.
pub fn edit_rootfs(
    dirs: &Dirs,
    tree: RootTree,
    mut command: Vec<OsString>,
    notify: &dyn Fn(&str),
) -> Result<u8> {
    let mut policy = bare_policy(dirs, None)?;
    let config = Online::default().open(dirs, &mut policy)?;
    // Otherwise apt would check that it has become another user.
    policy.seeds.insert("apt.conf".parse()?, "APT::Sandbox::User \"root\";\n".into());
    policy.env.insert(
        "APT_CONFIG".parse()?,
        EnvValue::Set(dirs.home.join("apt.conf").to_string_lossy().into()),
    );
    let (name, program) = match command.is_empty() {
        true => (OsString::new(), Program::Shell { accepted: None }),
        false => (command.remove(0), Program::Named),
    };
    let mut machine = Machine::survey(dirs)?;
    let facts = Facts::gather(
        &mut machine,
        &policy,
        &config,
        Wanted {
            name,
            program,
            fetched: None,
            rootfs: Some(tree),
            directories: Vec::new(),
            tool_settings: Default::default(),
        },
    )?;
    Ok(run(&without_app(machine, config, policy, facts, &command)?, notify)?.exit.pass_on())
}

fn without_app(
    machine: Machine,
    config: Config,
    policy: Policy,
    mut facts: Facts,
    arguments: &[OsString],
) -> Result<Launch> {
    let trust = Trust::new(&machine, &policy, &mut facts, false)?;
    let plan = Plan::new(&machine, &policy, &facts, Run { typed: arguments, ..trust.run() })?;
    Ok(Launch {
        machine,
        config,
        policy,
        facts,
        plan,
        speaks_acp: false,
        vault: trust.vault,
        subject: Subject::OneShot,
        flags: Default::default(),
        joining: None,
        _locks: Vec::new(),
    })
}

fn run(launch: &Launch, notify: &dyn Fn(&str)) -> Result<Outcome> {
    let outcome = supervise(launch, Held::default(), notify)?;
    for notice in notices::after(launch, &outcome.traffic.refused, &[]) {
        notify(&notice);
    }
    Ok(outcome)
}

impl PreparedHelper {
    /// Call it in a process of its own, whose standard output and error then both go to `sink`.
    pub fn run_into(&self, sink: &impl AsFd) -> Result<u8> {
        Ok(self.outcome(sink)?.exit.pass_on())
    }

    fn outcome(&self, sink: &impl AsFd) -> Result<Outcome> {
        process::redirect_output(sink).context("cannot redirect a box's output")?;
        run(&self.0, &|notice| drop(writeln!(std::io::stderr(), "{notice}")))
    }

    /// Runs it, and returns all that it printed.
    pub(super) fn output(&self) -> Result<Vec<u8>> {
        Ok(self.status_and_output()?.1)
    }

    pub fn status_and_output(&self) -> Result<(u8, Vec<u8>)> {
        let (status, output, _) = self.start()?.wait()?;
        Ok((status, output))
    }

    /// Starts it in a process of its own, so that several can run at once.
    pub(super) fn start(&self) -> Result<RunningHelper> {
        let output =
            File::from(rustix::fs::memfd_create("output", MemfdFlags::CLOEXEC).context(HEARING)?);
        let run = || self.outcome(&output).map(|it| (it.exit.pass_on(), it.traffic.reached));
        let end = Pending::start(run).context(HEARING)?;
        Ok(RunningHelper { output, end })
    }
}

impl RunningHelper {
    /// Returns all that it printed, and the first targets that it went to.
    pub fn finish(self) -> Result<(Vec<u8>, Vec<Target>)> {
        self.wait().map(|(_, output, reached)| (output, reached))
    }

    fn wait(mut self) -> Result<(u8, Vec<u8>, Vec<Target>)> {
        let (status, reached) = self.end.answer().context(HEARING)??;
        self.output.rewind().context(HEARING)?;
        let output = tree::read_limited(self.output, MAX_OUTPUT_BYTES).context(HEARING)?;
        Ok((status, output, reached))
    }
}

fn bare_policy(dirs: &Dirs, runtime: Option<Runtime>) -> Result<Policy> {
    let mut policy = Policy::new(AppName::of_helper_boxes());
    (policy.home, policy.project.access) = (HomeMode::Tmpfs, ProjectAccess::None);
    policy.runtime = runtime
        .or(read_override(&dirs.override_file(None))?.sandbox.runtime)
        .unwrap_or(policy.runtime);
    Ok(policy)
}

impl Online {
    fn open(&self, dirs: &Dirs, policy: &mut Policy) -> Result<Config> {
        let mut config = Config::read(&dirs.config_file())?;
        let ca_files = self.ca_files.iter().map(|file| UserPath::abbreviating(file, &dirs.home));
        config.proxy.ca_files.extend(ca_files);
        // In place of the user's own list, which may vouch for a name on this machine.
        let is_private = |server: &&Target| matches!(server.host, names::Host::Address(address) if AddressClass::of(address).is_private());
        let any = "*".parse::<HostRule>()?;
        let private = self.servers.iter().filter(is_private).map(HostRule::from);
        config.proxy.private_hosts = private.chain([any.clone()]).collect();

        let allowed = self.servers.iter().map(HostRule::from).chain([any]);
        policy.hosts.push(HostLayer {
            origin: Origin::BuiltIn,
            allow: allowed.map(HostEntry::Rule).map(Entry::Add).collect(),
            deny: read_override(&dirs.override_file(None))?.network.deny,
        });
        Ok(config)
    }
}
