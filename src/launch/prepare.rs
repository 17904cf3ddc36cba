//! From what the user asked for to a plan.

use std::ffi::OsString;
use std::path::Path;

use super::prepared::{Launch, Trust};
use super::settings::{self, Subject, policy_here};
use super::{files, first_files, join, path_flags, registries, tool_settings};
use crate::dirs::Dirs;
use crate::error::{Error, ErrorKind, Result};
use crate::facts::{Facts, Wanted, refuse_ignored_case};
use crate::machine::{Machine, Program};
use crate::manifest::ProjectAccess;
use crate::manifest::{Config, Entry, HomeMode, Layer, NetworkMode, ProgramName};
use crate::names::UserPath;
use crate::plan::Plan;
use crate::plan::Run;
use crate::policy::Policy;
use crate::store::roots;

#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    /// The app's command.
    App,
    Shell,
    /// The first of the arguments.
    Command,
}

pub struct Request {
    pub subject: Subject,
    pub flags: Layer,
    pub start: Start,
    pub arguments: Vec<OsString>,
    /// The app is to get the files that those name, from this one on.
    pub first_file: Option<usize>,
    /// Only to be explained, so no secret is fetched.
    pub is_dry: bool,
}

impl Request {
    pub fn dry(subject: Subject, flags: Layer) -> Self {
        let start = if matches!(subject, Subject::OneShot) { Start::Shell } else { Start::App };
        Self { subject, flags, start, arguments: Vec::new(), first_file: None, is_dry: true }
    }
}

/// Makes the policy, the facts and the plan, each from those before it. `notify` hears of long waits.
pub fn prepare(dirs: &Dirs, request: Request, notify: &dyn Fn(&str)) -> Result<Launch> {
    let Request { subject, mut flags, start, mut arguments, first_file, is_dry } = request;
    let config = Config::read(&dirs.config_file())?;
    let mut machine = Machine { is_only_looking: is_dry, ..Machine::survey(dirs)? };
    settings::anchor_patterns(&machine, &subject, &mut flags)?;
    let file_arguments = first_file.map_or(0, |first| arguments.len().saturating_sub(first));
    let policy = policy_for(
        &machine,
        &subject,
        &flags,
        &arguments[arguments.len() - file_arguments..],
        is_dry,
    )?;

    let (names_command, asks_yolo) = (flags.command.is_some(), flags.always_yolo == Some(true));
    let speaks_acp = settle_acp(&policy, start, names_command, &mut arguments);
    let Command { name, program, mut fixed } =
        Command::choose(&policy, &subject, start, names_command, asks_yolo, &mut arguments)?;
    let held = subject.fetched().map(|fetched| fetched.hold(dirs)).transpose();
    let (fetched, program_lock) =
        held.map_err(|error| error.hint(format!("appbox update {}", policy.app)))?.unzip();
    let (rootfs, rootfs_lock) =
        policy.rootfs.as_ref().map(|name| roots::hold(dirs, name)).transpose()?.unzip();
    settings::check_runtime(&policy)?;
    let mut directories = Vec::new();
    if start == Start::App && !names_command {
        directories = path_flags::named_directories(&machine, &policy, &arguments);
    }
    let tool_settings = tool_settings::find(&machine, &policy);
    let wanted = Wanted { name, program, fetched, rootfs, directories, tool_settings };
    let mut facts = Facts::gather(&mut machine, &policy, &config, wanted)?;
    if let Some(other) =
        policy.acp.program.as_ref().filter(|_| speaks_acp && start == Start::App && !names_command)
    {
        facts.program = program_beside(&facts, other);
        fixed.clear();
    }
    settings::check_network(&policy, &facts)?;
    registries::add_to(&mut facts, &machine, &policy, notify)?;

    let trust = Trust::new(&machine, &policy, &mut facts, is_dry)?;
    let first_files = first_files::of(&mut machine, &policy)?;
    let run = Run { first_files: &first_files, fixed: &fixed, typed: &arguments, ..trust.run() };
    let mut plan = Plan::new(&machine, &policy, &facts, run)?;
    refuse_ignored_case(plan.masked_names())?;
    if file_arguments > 0 {
        // Only the files that this plan does not show need forwarding, in a second plan.
        let (typed, files) =
            files::forward(&machine, &policy, &facts, &plan, &arguments, file_arguments)?;
        plan = Plan::new(
            &machine,
            &policy,
            &facts,
            Run { typed: &typed, forwarded_files: &files, ..run },
        )?;
    }

    let mut joining = None;
    if policy.desktop.is_graphical
        && start == Start::App
        && policy.home != HomeMode::Tmpfs
        && !speaks_acp
    {
        joining = Some(join::terms(&policy, &facts, &plan, &flags));
    }
    let _locks = program_lock.into_iter().chain(rootfs_lock).collect();
    Ok(Launch {
        machine,
        config,
        policy,
        facts,
        plan,
        speaks_acp,
        vault: trust.vault,
        subject,
        flags,
        joining,
        _locks,
    })
}

/// A launch that is not run, for a command that works on the project: `dir`, or the one here.
pub fn look_around(dirs: &Dirs, dir: Option<UserPath>, notify: &dyn Fn(&str)) -> Result<Launch> {
    let mut flags = Layer::default();
    flags.project.dir = dir;
    prepare(dirs, Request::dry(Subject::OneShot, flags), notify)
}

/// `files` are the arguments that may name the host's files, and so the project.
fn policy_for(
    machine: &Machine,
    subject: &Subject,
    flags: &Layer,
    files: &[OsString],
    is_dry: bool,
) -> Result<Policy> {
    let mut policy = policy_here(machine, subject, flags.clone())?;
    if !is_dry && let Some(error) = policy.unhonoured.first() {
        return Err(error.clone());
    }
    if flags.project.dir.is_none()
        && policy.project.access != ProjectAccess::None
        && let Some(dir) = files::named_directory(machine, files)?
    {
        let mut flags = flags.clone();
        flags.project.dir = Some(dir);
        policy = policy_here(machine, subject, flags)?;
    }
    let mut ports = flags.network.host_ports.iter().chain(&flags.network.publish);
    if policy.network.value == NetworkMode::None
        && ports.any(|entry| matches!(entry, Entry::Add(_)))
    {
        return Err(Error::new("a box without a network has no ports")
            .hint("use `--network proxy`, which reaches only the hosts that are allowed"));
    }
    let asked = &flags.project;
    let pushes = asked.git_push.iter().any(|entry| matches!(entry, Entry::Add(_)));
    if pushes && policy.project.access == ProjectAccess::Review {
        return Err(Error::new("a push would be a way around the review")
            .hint("leave out `--git-push`, or add `--review=false`"));
    }
    if (pushes || [asked.git_fetch, asked.git_sign].contains(&Some(true)))
        && !policy.project.commits()
    {
        return Err(Error::new("your git fetches, pushes and signs only for a box that commits")
            .hint("use `--git commit`, in a project that the app may write"));
    }
    if flags.home.mode == Some(HomeMode::Project) && matches!(subject, Subject::OneShot) {
        return Err(
            Error::new("a one-shot box keeps no home").hint("install the program as an app")
        );
    }
    if flags.home.hide_login == Some(true) {
        policy.check_can_hide_login()?;
    }
    if flags.always_yolo == Some(true) && policy.yolo.is_empty() {
        return Err(Error::new(format!("{} has no yolo mode", policy.app))
            .hint("its manifest would name the arguments: yolo = [\"--flag\"]"));
    }
    Ok(policy)
}

/// Returns whether this run is an editor's. If so, the app gets its arguments for that.
fn settle_acp(
    policy: &Policy,
    start: Start,
    names_command: bool,
    arguments: &mut Vec<OsString>,
) -> bool {
    let given: Vec<OsString> =
        policy.command.iter().skip(1).map(Into::into).chain(arguments.iter().cloned()).collect();
    let program = policy.command.first().and_then(|path| path.rsplit('/').next());
    let is_its_program =
        policy.acp.program.as_ref().is_some_and(|name| Some(name.as_str()) == program);
    let speaks_acp = policy.acp.filters(&given) || (is_its_program && policy.acp.always.is_none());
    if speaks_acp && start == Start::App && !names_command && !policy.acp.is_asked_by(&given) {
        arguments.splice(..0, policy.acp.arguments.iter().map(Into::into));
    }
    speaks_acp
}

/// Another program of the package that the app's own is in.
fn program_beside(facts: &Facts, name: &ProgramName) -> OsString {
    let own = Path::new(&facts.program);
    let is_hosts = facts.fetched.is_none() && facts.rootfs.is_none();
    let real = own.canonicalize().ok().filter(|_| is_hosts);
    real.as_deref().unwrap_or(own).with_file_name(name.as_str()).into()
}

struct Command {
    name: OsString,
    program: Program,
    /// The manifest's arguments, which come before the user's.
    fixed: Vec<String>,
}

impl Command {
    /// `names_command` and `asks_yolo` are about this run's flags.
    fn choose(
        policy: &Policy,
        subject: &Subject,
        start: Start,
        names_command: bool,
        asks_yolo: bool,
        arguments: &mut Vec<OsString>,
    ) -> Result<Self> {
        let accepted = subject.accepted_program();
        let mut fixed = policy.command.clone();
        let own_name = (!fixed.is_empty()).then(|| OsString::from(fixed.remove(0)));
        let (name, program) = match (start, own_name) {
            (Start::Shell, name) => (name.unwrap_or_default(), Program::Shell { accepted }),
            (_, Some(name)) if names_command => (name, Program::Named),
            (Start::App, Some(name)) => (name, Program::OfApp { accepted }),
            _ if arguments.first().is_some_and(|name| !name.is_empty()) => {
                (arguments.remove(0), Program::Named)
            }
            _ => {
                return Err(Error::new("the command is empty")
                    .hint("appbox exec -- COMMAND")
                    .kind(ErrorKind::CommandMissing));
            }
        };
        if !names_command {
            let mut for_gateways: Vec<_> =
                policy.gateways.iter().map(|gateway| &gateway.arguments).collect();
            for_gateways.dedup();
            fixed.extend(for_gateways.into_iter().flatten().cloned());
        }
        match start {
            Start::App if policy.yolo_is_on && (asks_yolo || !names_command) => {
                match arguments.first().and_then(|first| policy.yolo_after.get(first.to_str()?)) {
                    Some(words) => {
                        drop(arguments.splice(1..1, words.iter().map(|word| word.0.clone().into())))
                    }
                    None => fixed.extend(policy.yolo.iter().cloned()),
                }
            }
            Start::App => {}
            Start::Shell | Start::Command => fixed.clear(),
        }

        Ok(Self { name, program, fixed })
    }
}
