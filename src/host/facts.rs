//! Everything that one launch finds out about the host.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Host;
use super::certificates::Certificates;
use super::desktop::DesktopFacts;
use super::git::UserConfig;
use super::grants::GrantedPath;
use super::project::Project;
use super::resolve::{read_real, resolve, resolve_existing};
use super::rootfs::{RootParts, RootTree};
use super::runtime::RuntimeFacts;
use super::search::{Program, is_runnable};
use super::tools::{ToolFinder, Toolchains, Tools};
use crate::error::{Error, Result};
use crate::manifest::{Config, Entry, NetworkMode, ProgramName, ProjectAccess, SecretSource};
use crate::names::{EnvName, UserPath};
use crate::policy::Policy;
use crate::tree::SETTINGS_LIMIT;

/// First on a box's `PATH`, when there is anything in it.
pub const BROUGHT_PROGRAMS: &str = "/.appbox/bin";
const DEFAULT_SHELL: &str = "/bin/sh";

/// What a box may know of its secrets.
#[derive(Default, Serialize, Deserialize)]
pub struct PublicSecrets {
    pub placeholders: Vec<(EnvName, String)>,
    /// Variables that held a real value, as they are with placeholders.
    pub cleaned: Vec<(OsString, OsString)>,
    /// The certificate of the box's authority, in DER.
    pub authority: Option<Vec<u8>>,
}

/// A program that appbox fetched. Every box has it at the same path, so the paths
/// that its installer wrote into it stay true, and its links are only ever followed inside.
#[derive(Clone)]
pub struct FetchedTree {
    pub source: PathBuf,
    pub command: ProgramName,
    pub interpreter: Option<String>,
}

impl FetchedTree {
    pub const INSIDE: &str = "/.appbox/fetched";
    pub const PROGRAMS: &str = "/.appbox/fetched/program/bin";

    /// Where a box finds `name`, if that is this program.
    pub fn path_of(&self, name: &OsStr) -> Option<PathBuf> {
        (name == self.command.as_str()).then(|| Path::new(Self::PROGRAMS).join(name))
    }
}

/// A path of the host's that appbox gives to a box of its own.
#[derive(Clone)]
pub struct Share {
    pub source: PathBuf,
    pub inside: PathBuf,
    pub is_writable: bool,
}

impl Share {
    pub fn readable(source: impl Into<PathBuf>, inside: impl Into<PathBuf>) -> Self {
        Self { source: source.into(), inside: inside.into(), is_writable: false }
    }

    pub fn writable(source: impl Into<PathBuf>, inside: impl Into<PathBuf>) -> Self {
        Self { is_writable: true, ..Self::readable(source, inside) }
    }
}

/// What is to be run.
pub struct Wanted {
    pub name: OsString,
    pub program: Program,
    pub fetched: Option<FetchedTree>,
    pub rootfs: Option<RootTree>,
}

#[derive(Default)]
pub struct Facts {
    pub project: Option<Project>,
    /// Why there is no project, though the policy asks for one.
    pub no_project_because: Option<String>,
    pub grants: Vec<GrantedPath>,
    /// Real paths outside the project that `hide` names, and files that secrets are read from.
    pub hidden: Vec<PathBuf>,
    /// Real paths of sops files, which say where the host's sops is to send its requests.
    pub protected: Vec<PathBuf>,
    /// The real path of each program that a secret is for.
    pub secret_programs: Vec<(EnvName, PathBuf)>,
    pub secrets: PublicSecrets,
    pub tools: Tools,
    pub desktop: DesktopFacts,
    pub fetched: Option<FetchedTree>,
    pub shares: Vec<Share>,
    pub runtime: RuntimeFacts,
    pub rootfs: Option<RootParts>,
    /// The real path of the layer that takes the app's changes to the project.
    pub review: Option<PathBuf>,
    /// What to execute. A bare name is one that the host lacks, left for the box's own `PATH`.
    pub program: OsString,
    /// One that comes first on `PATH`, but where a box could have put it.
    pub passed_over: Option<PathBuf>,
    pub shell: PathBuf,
    pub variables: BTreeMap<OsString, OsString>,
    pub git_settings: Vec<u8>,
    pub git_excludes: Option<Vec<u8>>,
    /// The terminal's description, where the user's terminal brings its own.
    pub terminfo: Option<(PathBuf, Vec<u8>)>,
    /// The host's `resolv.conf` and `hosts`, for a box on the host's network.
    pub host_resolver: Option<[Vec<u8>; 2]>,
    /// What the box trusts, if that is more than the system does.
    pub certificates: Option<Certificates>,
}

impl Facts {
    pub fn gather(
        host: &mut Host,
        policy: &Policy,
        config: &Config,
        wanted: Wanted,
    ) -> Result<Self> {
        let (project, no_project_because) = match policy.project.access {
            ProjectAccess::None => (None, None),
            _ => Project::around(host, &policy.project)?
                .map_or_else(|why| (None, Some(why)), |project| (Some(project), None)),
        };
        let reviewed = project.as_ref().filter(|_| policy.project.access == ProjectAccess::Review);
        let review =
            reviewed.map(|project| host.review_layer(&policy.app, &project.root)).transpose()?;
        if policy.nested
            && project.as_ref().is_some_and(|project| {
                project.writable && host.own.executable.starts_with(&project.root)
            })
        {
            return Err(Error::new("with `nested`, the app could replace appbox's own program, which is in the project").hint("install appbox elsewhere: cargo install --locked --path ."));
        }
        let mut grants: Vec<_> =
            policy.grants.iter().map(|grant| host.check_grant(grant)).collect::<Result<_>>()?;
        grants.retain(|grant| grant.resolved.exists);
        if policy.desktop.has_display() {
            let is_new = |look: &GrantedPath| {
                !grants.iter().any(|grant| look.resolved.real.starts_with(&grant.resolved.real))
            };
            grants.extend(host.appearance().filter(is_new).collect::<Vec<_>>());
        }

        grants
            .iter()
            .filter(|grant| grant.writable)
            .for_each(|grant| host.records.distrust(&grant.resolved.real));
        let root = project.as_ref().map(|project| project.root.as_path());
        let granted = grants.iter().map(|grant| grant.resolved.real.as_path());
        let mut finder = ToolFinder::new(host, granted.chain(root).collect());
        let mut facts = Self { hidden: hidden_elsewhere(host, policy, &grants), ..Self::default() };
        match &wanted.rootfs {
            Some(tree) => facts.find_program_in(tree, host, &wanted)?,
            None => facts.find_programs(host, policy, &wanted, &mut finder)?,
        }
        facts.find_secrets(host, policy, &mut finder)?;
        let committing = project.iter().filter(|project| project.committing.is_some());
        let lfs_settings: Vec<u8> =
            committing.flat_map(|project| project.user_git.lfs_settings()).collect();
        if !lfs_settings.is_empty() {
            let _ = host.trusted_program("git-lfs").and_then(|path| finder.add_program(&path));
        }
        // The host's toolchains would bring the host's directories back, and lack its libraries.
        let tools = if wanted.rootfs.is_some() {
            Tools::default()
        } else {
            finder.finish(Toolchains::OnPath)?
        };
        let of_project = project.iter().flat_map(|project| {
            [&project.root]
                .into_iter()
                .chain(&project.git_outside)
                .chain(project.links.iter().map(|link| &link.path))
        });
        let routes = grants.iter().map(|grant| &grant.resolved).chain([&host.home]);
        let others = routes
            .flat_map(|route| route.links.iter().map(|link| &link.path).chain([&route.real]))
            .chain(of_project);
        let rootfs =
            wanted.rootfs.map(|tree| tree.around(others.map(PathBuf::as_path))).transpose()?;

        let user_git = project
            .as_ref()
            .map_or_else(|| UserConfig::read(&host.dirs.home, None), |p| p.user_git.clone());
        let read = |path: &str| std::fs::read(path).unwrap_or_default();
        Ok(Self {
            variables: std::env::vars_os().collect(),
            git_settings: [user_git.shared_settings(), lfs_settings].concat(),
            git_excludes: user_git.excludes(&host.records),
            terminfo: own_terminfo(host),
            certificates: host.certificates(&config.proxy.ca_files)?,
            host_resolver: (policy.network.value == NetworkMode::Host)
                .then(|| [read("/etc/resolv.conf"), read("/etc/hosts")]),
            project,
            no_project_because,
            grants,
            tools,
            fetched: wanted.fetched,
            runtime: host.runtime_facts(policy)?,
            desktop: host.desktop_facts(&policy.desktop)?,
            rootfs,
            review,
            ..facts
        })
    }

    /// For a box of appbox's own. It gets `shares` and `programs`, and nothing else of the user's.
    pub fn for_errand(
        host: &mut Host,
        config: Option<&Config>,
        shares: Vec<Share>,
        programs: &[PathBuf],
        command: &OsStr,
    ) -> Result<Self> {
        host.path = std::env::split_paths(&host.trusted_path()).collect();
        let mut finder = ToolFinder::new(host, Vec::new());
        programs.iter().try_for_each(|program| finder.add_program(program))?;
        // Also if they are only the system's, which npm and pip would not otherwise consult.
        let trust = |config: &Config| {
            host.certificates(&config.proxy.ca_files)?
                .map_or_else(|| Certificates::read(Vec::new()), Ok)
        };
        let certificates =
            config.map(trust).transpose()?.filter(|trusted| !trusted.bundle.is_empty());
        Ok(Self {
            tools: finder.finish(Toolchains::OfPrograms)?,
            shares,
            program: command.into(),
            shell: DEFAULT_SHELL.into(),
            certificates,
            ..Self::default()
        })
    }

    fn find_programs(
        &mut self,
        host: &Host,
        policy: &Policy,
        wanted: &Wanted,
        finder: &mut ToolFinder<'_>,
    ) -> Result<()> {
        let Wanted { name, program, fetched, .. } = wanted;
        let inside = fetched.as_ref().and_then(|fetched| fetched.path_of(name));
        let found = if inside.is_some() { None } else { host.find_program(name, program)? };
        let users_shell = std::env::var_os("SHELL")
            .map(PathBuf::from)
            .filter(|path| path.is_absolute() && is_runnable(path));
        let is_shell = matches!(program, Program::Shell { .. });
        // A shell is how people look into a program that won't start.
        found
            .iter()
            .try_for_each(|found| finder.add_program(found))
            .or_else(|error| if is_shell { Ok(()) } else { Err(error) })?;
        users_shell.iter().filter(|_| is_shell).try_for_each(|shell| finder.add_program(shell))?;
        // If one of these is missing, the app is the one to say whether that matters.
        let interpreter = fetched.iter().filter_map(|fetched| fetched.interpreter.as_deref());
        for helper in policy.needs.iter().map(ProgramName::as_str).chain(interpreter) {
            let _ = host.trusted_program(helper).and_then(|path| finder.add_program(&path));
        }

        let is_visible = |shell: &PathBuf| {
            resolve_existing(shell).is_some_and(|shell| finder.is_visible(&shell.real))
        };
        self.shell = users_shell.filter(is_visible).unwrap_or(DEFAULT_SHELL.into());
        if matches!(program, Program::OfApp { .. })
            && inside.is_none()
            && Path::new(name).iter().count() == 1
        {
            self.passed_over =
                host.programs_named(name).next().filter(|first| Some(first) != found.as_ref());
        }
        let chosen = if is_shell { Some(self.shell.clone()) } else { inside.or(found) };
        self.program = chosen.map_or(name.clone(), Into::into);
        Ok(())
    }

    /// One that the root filesystem lacks comes from the host as one file, which will do if it is static.
    fn find_program_in(&mut self, tree: &RootTree, host: &Host, wanted: &Wanted) -> Result<()> {
        let Wanted { name, program, fetched, .. } = wanted;
        let users_shell =
            std::env::var_os("SHELL").and_then(|shell| tree.find(Path::new(&shell).file_name()?));
        self.shell = users_shell.unwrap_or(DEFAULT_SHELL.into());
        let is_bare = !name.as_encoded_bytes().contains(&b'/');
        let inside =
            fetched.as_ref().and_then(|fetched| fetched.path_of(name)).or_else(|| tree.find(name));
        let on_host = if inside.is_none() { host.find_program(name, program)? } else { None };
        let is_users =
            |real: &PathBuf| is_bare && !host.system.contains(real) && !host.own.is_private(real);
        let real = on_host
            .as_ref()
            .and_then(|path| host.resolve_trusted(path).ok())
            .map(|resolved| resolved.real);
        self.shares.extend(
            real.filter(is_users)
                .map(|real| Share::readable(real, Path::new(BROUGHT_PROGRAMS).join(name))),
        );
        self.program = match program {
            Program::Shell { .. } => self.shell.clone().into(),
            _ => inside.or(on_host.filter(|_| !is_bare)).map_or(name.clone(), Into::into),
        };
        Ok(())
    }

    fn find_secrets(
        &mut self,
        host: &Host,
        policy: &Policy,
        finder: &mut ToolFinder<'_>,
    ) -> Result<()> {
        let real = |path: &UserPath| {
            resolve_existing(&host.expansions().expand(path).ok()?).map(|resolved| resolved.real)
        };
        for source in &policy.secret_sources {
            match source {
                SecretSource::File(file) => self.hidden.extend(real(file)),
                SecretSource::Sops { file, .. } => self.protected.extend(real(file)),
                SecretSource::Env(_) | SecretSource::Command(_) => {}
            }
        }
        for (name, secret, _) in policy.secrets_with_values() {
            for program in &secret.programs {
                let path = host
                    .trusted_program(&program.to_string())
                    .map_err(|error| error.within(format!("the secret {name}")))?;
                finder.add_program(&path)?;
                self.secret_programs.extend(real(program).map(|real| (name.clone(), real)));
            }
        }
        Ok(())
    }

    pub fn learn(&mut self, secrets: PublicSecrets) -> Result<()> {
        self.secrets = secrets;
        if let Some(authority) = &self.secrets.authority {
            let mut trusted =
                self.certificates.take().map_or_else(|| Certificates::read(Vec::new()), Ok)?;
            trusted.add(authority);
            self.certificates = Some(trusted);
        }
        Ok(())
    }

    /// Notes down what the box is about to be able to write, and returns the warnings that this
    /// project has not had yet.
    pub fn record_launch(&self, host: &Host) -> Result<Vec<String>> {
        for grant in self.grants.iter().filter(|grant| grant.writable) {
            host.records.update(&grant.resolved.real, |_| {})?;
        }
        let Some(project) = &self.project else { return Ok(Vec::new()) };
        for git_dir in project.git_outside.iter().filter(|_| project.git_writable) {
            host.records.update(git_dir, |_| {})?;
        }
        let causes = project.warning_causes(&host.dirs.home);
        let mut is_news = false;
        host.records.update(&project.root, |record| {
            is_news = !causes.is_subset(&record.warned);
            record.warned = causes;
            record.searched.extend(project.directories_with_covers());
        })?;
        Ok(if is_news { project.warnings(&host.dirs.home) } else { Vec::new() })
    }
}

/// A `hide` entry that spells out a path in a granted directory hides that too.
fn hidden_elsewhere(host: &Host, policy: &Policy, grants: &[GrantedPath]) -> Vec<PathBuf> {
    let mut hidden = Vec::new();
    for entry in &policy.project.hide {
        let path = entry
            .value
            .value()
            .as_str()
            .parse::<UserPath>()
            .and_then(|path| host.expansions().expand(&path));
        let Some(real) =
            path.ok().and_then(|path| resolve(&path).ok()).map(|resolved| resolved.real)
        else {
            continue;
        };
        hidden.retain(|old| *old != real);
        let is_granted = grants.iter().any(|grant| real.starts_with(&grant.resolved.real));
        if is_granted && matches!(entry.value, Entry::Add(_)) {
            hidden.push(real);
        }
    }
    hidden
}

fn own_terminfo(host: &Host) -> Option<(PathBuf, Vec<u8>)> {
    let term =
        std::env::var("TERM").ok().filter(|term| !term.contains('/') && !term.starts_with('.'))?;
    let entry = Path::new(term.get(..1)?).join(&term);
    let dirs = std::env::var_os("TERMINFO")
        .map(PathBuf::from)
        .into_iter()
        .chain([host.dirs.home.join(".terminfo")]);
    let found =
        dirs.filter(|dir| dir.is_absolute()).find_map(|dir| resolve_existing(&dir.join(&entry)))?;
    host.records.planted_link(&found).is_none().then_some(())?;
    Some((entry, read_real(&found.real, SETTINGS_LIMIT).ok()?))
}
