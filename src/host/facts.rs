//! Everything that one launch finds out about the host.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Host;
use super::certificates::Certificates;
use super::git::UserConfig;
use super::grants::GrantedPath;
use super::project::{self, Project};
use super::resolve::{read_real, resolve, resolve_existing};
use super::search::{Program, is_runnable};
use super::tools::{ToolFinder, Tools};
use crate::error::{Error, Result};
use crate::manifest::{Config, Entry, NetworkMode, ProjectAccess, SecretSource};
use crate::names::{EnvName, UserPath};
use crate::policy::Policy;
use crate::tree::SETTINGS_LIMIT;

/// What a box may know of its secrets.
#[derive(Default, Serialize, Deserialize)]
pub struct PublicSecrets {
    pub placeholders: Vec<(EnvName, String)>,
    /// Variables that held a real value, as they are with placeholders.
    pub cleaned: Vec<(OsString, OsString)>,
    /// The certificate of the box's authority, in DER.
    pub authority: Option<Vec<u8>>,
}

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
    pub placeholders: Vec<(EnvName, String)>,
    pub cleaned: BTreeMap<OsString, OsString>,
    pub tools: Tools,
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
        name: &OsStr,
        program: &Program,
    ) -> Result<Self> {
        let (project, no_project_because) = match policy.project.access {
            ProjectAccess::None => (None, None),
            _ => match project::locate(host, &policy.project)? {
                Ok(root) => {
                    host.records.distrust(&root.real);
                    (Some(Project::examine(host, &policy.project, root)?), None)
                }
                Err(why) => (None, Some(why)),
            },
        };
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

        grants
            .iter()
            .filter(|grant| grant.writable)
            .for_each(|grant| host.records.distrust(&grant.resolved.real));
        let root = project.as_ref().map(|project| project.root.as_path());
        let granted = grants.iter().map(|grant| grant.resolved.real.as_path());
        let mut finder = ToolFinder::new(host, granted.chain(root).collect());
        let found = host.find_program(name, program)?;
        let users_shell = std::env::var_os("SHELL")
            .map(PathBuf::from)
            .filter(|path| path.is_absolute() && is_runnable(path));
        match (program, &found) {
            (Program::Shell { .. }, _) => {
                // A shell is how people look into a program that won't start.
                let _ = found.as_deref().map(|found| finder.add_program(found));
                users_shell.as_deref().map(|shell| finder.add_program(shell)).transpose()?;
            }
            (_, Some(found)) => finder.add_program(found)?,
            (_, None) => {}
        }
        let is_visible = |shell: &PathBuf| {
            resolve_existing(shell).is_some_and(|shell| finder.is_visible(&shell.real))
        };
        let shell = users_shell.filter(is_visible).unwrap_or("/bin/sh".into());
        let (mut hidden, mut protected, mut secret_programs) =
            (hidden_elsewhere(host, policy, &grants), Vec::new(), Vec::new());
        let real = |path: &UserPath| {
            resolve_existing(&host.expansions().expand(path).ok()?).map(|resolved| resolved.real)
        };
        for source in &policy.secret_sources {
            match source {
                SecretSource::File(file) => hidden.extend(real(file)),
                SecretSource::Sops { file, .. } => protected.extend(real(file)),
                SecretSource::Env(_) | SecretSource::Command(_) => {}
            }
        }
        for (name, secret, _) in policy.secrets_with_values() {
            for program in &secret.programs {
                let path = host
                    .trusted_program(&program.to_string())
                    .map_err(|error| error.within(format!("the secret {name}")))?;
                finder.add_program(&path)?;
                secret_programs.extend(real(program).map(|real| (name.clone(), real)));
            }
        }
        let tools = finder.finish()?;

        let user_git = project
            .as_ref()
            .map_or_else(|| UserConfig::read(&host.dirs.home, None), |p| p.user_git.clone());
        let read = |path: &str| std::fs::read(path).unwrap_or_default();
        let is_searched =
            matches!(program, Program::OfApp { .. }) && Path::new(name).iter().count() == 1;
        let first = is_searched.then(|| host.programs_named(name).next()).flatten();
        Ok(Self {
            passed_over: first.filter(|first| Some(first) != found.as_ref()),
            hidden,
            protected,
            secret_programs,
            placeholders: Vec::new(),
            cleaned: BTreeMap::new(),
            program: match program {
                Program::Shell { .. } => shell.clone().into(),
                _ => found.map_or(name.into(), Into::into),
            },
            variables: std::env::vars_os().collect(),
            git_settings: user_git.shared_settings(),
            git_excludes: user_git.excludes(&host.records),
            terminfo: own_terminfo(host),
            certificates: host.certificates(&config.proxy.ca_files)?,
            host_resolver: (policy.network.value == NetworkMode::Host)
                .then(|| [read("/etc/resolv.conf"), read("/etc/hosts")]),
            project,
            no_project_because,
            grants,
            tools,
            shell,
        })
    }

    pub fn learn(&mut self, secrets: PublicSecrets) -> Result<()> {
        self.placeholders = secrets.placeholders;
        self.cleaned.extend(secrets.cleaned);
        if let Some(authority) = secrets.authority {
            let mut trusted =
                self.certificates.take().map_or_else(|| Certificates::read(Vec::new()), Ok)?;
            trusted.add(&authority);
            self.certificates = Some(trusted);
        }
        Ok(())
    }

    /// Notes down what the box is about to be able to write, and returns the warnings that this
    /// project has not had yet.
    pub fn record_launch(&self, host: &Host) -> Result<Vec<String>> {
        for grant in
            self.grants.iter().filter(|grant| grant.writable && grant.resolved.real.is_dir())
        {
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
