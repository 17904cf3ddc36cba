//! Everything that one launch finds out about the host.

mod added;
mod cache;
mod case;
mod registries;
mod rootfs;
mod ssh_includes;
mod etc;
mod shares;
mod tools;
mod notices;
mod git_settings;
mod tool_settings;
#[cfg(any(test, fuzzing))]
pub mod checks;
mod program;
mod runtime;
mod git_wrappers;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use self::cache::{Cache, Sources};
pub use self::case::refuse_ignored_case;
use self::etc::HostEtc;
use self::git_settings::GitSettings;
pub use self::git_wrappers::{GIT_SIGNER, GIT_VCS};
use self::notices::{replaced_programs, without_stand_in};
use self::program::DEFAULT_SHELL;
pub use self::program::{BROUGHT_PROGRAMS, Wanted};
pub use self::registries::{Ecosystem, Evidence, Registries, Registry};
pub use self::rootfs::{ROOTFS_PATH, RootParts, RootTree};
use self::runtime::RuntimeFacts;
pub use self::shares::{FetchedTree, Share};
pub use self::ssh_includes::ssh_setting;
pub use self::tool_settings::{Merge, SettingsCopy, ToolSettings};
pub use self::tools::Wish;
pub use self::tools::executable::needs_of;
use self::tools::{ToolFinder, Toolchains, Tools};
use crate::error::{Error, Result};
use crate::machine::{
    Certificates, DesktopFacts, GrantedPath, Machine, Program, read_real, resolve_existing,
};
use crate::manifest::{Config, Entry, NetworkMode, PathPattern, ProjectAccess, SecretSource};
use crate::names::{EnvName, HostRule, UserPath};
use crate::policy::{HostLayer, HostRules, Policy, Sourced};
use crate::project::Project;
use crate::project::git::UserConfig;
use crate::text::stable_hash;
use crate::tree::SETTINGS_LIMIT;

/// Those of a project whose interpreters are followed.
const MAX_VIRTUALENVS: usize = 32;

/// What a box may know of its secrets.
#[derive(Default, Serialize, Deserialize)]
pub struct PublicSecrets {
    pub placeholders: Vec<(EnvName, String)>,
    /// Variables that held a real value, as they are with placeholders.
    pub cleaned: Vec<(OsString, OsString)>,
    /// Lines for the box's `.npmrc`, with a placeholder for each registry's login.
    pub npmrc: String,
    /// The certificate of the box's CA, in DER.
    pub ca_certificate: Option<Vec<u8>>,
}

#[derive(Default)]
pub struct Facts {
    pub project: Option<Project>,
    /// Why there is no project, though the policy asks for one.
    pub no_project_because: Option<String>,
    /// More directories under the project's rules.
    pub added: Vec<Project>,
    pub grants: Vec<GrantedPath>,
    /// Real paths outside the project that `hide` names, and files that secrets are read from.
    pub hidden: Vec<PathBuf>,
    /// Likewise for `protect`, and sops files, which say where the host's sops is to send its requests.
    pub protected: Vec<PathBuf>,
    /// The real path of each program that a secret is for.
    pub secret_programs: Vec<(EnvName, PathBuf)>,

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
    pub git: GitSettings,
    pub tool_settings: ToolSettings,
    /// They are looked for only if a host list has `@packages`.
    pub registries: Option<Registries>,
    /// The terminal's description, where the user's terminal brings its own.
    pub terminfo: Option<(PathBuf, Vec<u8>)>,
    pub etc: HostEtc,
    /// The system's root certificates with the user's own, if the user has any.
    pub certificates: Option<Certificates>,
    /// What the user has set up and the box does not get, with the reason.
    pub notices: Vec<String>,
}

impl Facts {
    pub fn gather(
        machine: &mut Machine,
        policy: &Policy,
        config: &Config,
        wanted: Wanted,
    ) -> Result<Self> {
        let (project, no_project_because) = match policy.project.access {
            ProjectAccess::None => (None, None),
            _ => Project::around(machine, &policy.project)?
                .map_or_else(|why| (None, Some(why)), |project| (Some(project), None)),
        };
        let reviewed = project.as_ref().filter(|_| policy.project.access == ProjectAccess::Review);
        let review =
            reviewed.map(|project| machine.review_layer(&policy.app, &project.root)).transpose()?;
        let mut notices = Vec::new();
        let added =
            added::examine(machine, policy, project.as_ref(), &wanted.directories, &mut notices)?;
        let projects = || project.iter().chain(&added);
        notices.extend(projects().flat_map(|project| without_stand_in(machine, project)));
        let holds_appbox = |project: &Project| machine.own.executable.starts_with(&project.root);
        if policy.nested && projects().filter(|project| project.writable).any(holds_appbox) {
            let why = "with `nested`, the app could replace appbox's own program, which is in the project";
            return Err(
                Error::new(why).hint("install appbox elsewhere: cargo install --locked --path .")
            );
        }
        let grants = grants_of(machine, policy)?;
        let roots = projects().map(|project| project.root.as_path());
        let granted = grants.iter().map(|grant| grant.resolved.real.as_path());
        let mut finder = ToolFinder::new(machine, granted.chain(roots).collect());
        let mut facts = Self { notices, ..Self::default() };
        match &wanted.rootfs {
            Some(tree) => facts.find_program_in(tree, machine, &wanted)?,
            None => facts.find_programs(machine, policy, &wanted, &mut finder)?,
        }
        facts.find_secrets(machine, policy, &mut finder)?;
        let user_git = project
            .as_ref()
            .map_or_else(|| UserConfig::read(&machine.dirs.home, None), |p| p.user_git.clone());
        let git = GitSettings::of(machine, policy, &user_git);
        let tool_settings = wanted.tool_settings;
        let mut tools = if wanted.rootfs.is_some() {
            // The host's toolchains would bring the host's directories back, and lack its libraries.
            Tools::default()
        } else if policy.user_tools {
            let virtualenvs = projects().flat_map(|project| {
                project
                    .survey
                    .virtualenvs
                    .iter()
                    .filter(|dir| !project.hides(dir))
                    .map(|dir| project.root.join(dir))
            });
            finder.finish(Toolchains::All {
                wishes: [&git.wishes[..], &tool_settings.wishes].concat(),
                editors: &tool_settings.editors(git.editor.as_deref()),
                virtualenvs: virtualenvs.take(MAX_VIRTUALENVS).collect(),
                project: project.as_ref().map(|project| project.root.as_path()),
            })?
        } else {
            finder.finish(Toolchains::OfPrograms)?
        };
        let runtime = machine.runtime_facts(policy)?;
        if let Some(project) = &project {
            tools.wrappers.extend(git_wrappers::all(project, &policy.project, &runtime));
        }
        let name = wanted.name.to_string_lossy();
        if matches!(wanted.program, Program::Named) && tools.wrappers.contains_key(&*name) {
            facts.program = Path::new(BROUGHT_PROGRAMS).join(&*name).into();
        }
        let granted = grants.iter().map(|grant| &grant.resolved.real);
        let shared: Vec<&PathBuf> = granted.chain(tools.shown.keys()).collect();
        let [hidden, protected] = masked_in_grants(machine, policy, project.as_ref(), &shared)?;
        facts.hidden.extend(hidden);
        facts.protected.extend(protected);
        facts.notices.extend(tool_settings.notices.iter().cloned());
        facts.notices.extend(replaced_programs(machine, &tools));
        let in_view = || paths_in_view(machine, projects(), &grants);
        let rootfs = wanted.rootfs.map(|tree| tree.around(in_view())).transpose()?;

        let certificates = machine.certificates(
            &config.proxy.ca_files,
            &tool_settings.ca_files,
            &mut facts.notices,
        )?;
        Ok(Self {
            variables: std::env::vars_os().collect(),
            git,
            tool_settings,
            terminfo: own_terminfo(machine),
            certificates,
            etc: HostEtc::read(machine, policy, config, rootfs.as_ref().map(|parts| &parts.tree)),
            project,
            no_project_because,
            added,
            grants,
            tools,
            fetched: wanted.fetched,
            runtime,
            desktop: machine.desktop_facts(&policy.desktop)?,
            rootfs,
            review,
            ..facts
        })
    }

    /// For a box of appbox's own. It gets `shares` and `programs`, and none of the user's data.
    pub fn for_helper_box(
        machine: &mut Machine,
        config: Option<&Config>,
        shares: Vec<Share>,
        programs: &[PathBuf],
        command: &OsStr,
        has_user_tools: bool,
    ) -> Result<Self> {
        machine.path = std::env::split_paths(&machine.trusted_path()).collect();
        let mut finder = ToolFinder::new(machine, Vec::new());
        programs.iter().try_for_each(|program| finder.add_program(program))?;
        // Also if they are only the system's, which npm and pip would not otherwise consult.
        let trust = |config: &Config| machine.all_roots(&config.proxy.ca_files);
        let certificates =
            config.map(trust).transpose()?.filter(|trusted| !trusted.bundle.is_empty());
        let all = Toolchains::All {
            wishes: Vec::new(),
            editors: &[],
            virtualenvs: Vec::new(),
            project: None,
        };
        Ok(Self {
            tools: finder.finish(if has_user_tools { all } else { Toolchains::OfPrograms })?,
            shares,
            program: command.into(),
            shell: DEFAULT_SHELL.into(),
            certificates,
            ..Self::default()
        })
    }

    fn find_secrets(
        &mut self,
        machine: &Machine,
        policy: &Policy,
        finder: &mut ToolFinder<'_>,
    ) -> Result<()> {
        let real = |path: &UserPath| {
            resolve_existing(&machine.expansions().expand(path).ok()?).map(|resolved| resolved.real)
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
                let path = machine
                    .trusted_program(&program.to_string())
                    .map_err(|error| error.within(format!("the secret {name}")))?;
                finder.add_program(&path)?;
                self.secret_programs.extend(real(program).map(|real| (name.clone(), real)));
            }
        }
        Ok(())
    }

    /// Returns what the box is to trust, if its CA for secrets must be added to [`Self::certificates`].
    pub fn certificates_with_ca(
        &self,
        policy: &Policy,
        secrets: &PublicSecrets,
    ) -> Result<Option<Certificates>> {
        let Some(ca) = &secrets.ca_certificate else { return Ok(None) };
        let mut trusted = match &self.certificates {
            Some(trusted) => trusted.clone(),
            None => Certificates::read(Vec::new())?,
        };
        let is_plain = |host: &HostRule| {
            let mut gateways = policy.gateways.iter().filter(|gateway| !gateway.url.is_secure);
            host.allowed_ports() == [80] || gateways.any(|gateway| gateway.rule == *host)
        };
        if !self.hosts_to_intercept(policy).iter().all(is_plain) {
            trusted.require_roots()?;
        }
        trusted.add(ca);
        Ok(Some(trusted))
    }

    /// Notes down what the box is about to be able to write, and returns the warnings that this
    /// project has not had yet.
    pub fn record_launch(&self, machine: &Machine) -> Result<Vec<String>> {
        for grant in self.grants.iter().filter(|grant| grant.writable) {
            machine.tainted.update(&grant.resolved.real, |_| {})?;
        }
        let mut warnings = Vec::new();
        for project in self.projects() {
            warnings.extend(record_project(machine, project)?);
        }
        Ok(warnings)
    }

    /// The policy's host rules, a place for the user's answers during the run, and then the projects'
    /// own denials, which nothing can take away.
    pub fn host_layers(&self, policy: &Policy) -> Vec<HostLayer> {
        let mut layers = policy.hosts.clone();
        layers.extend(self.registries.as_ref().map(Registries::host_layer));
        layers.push(HostLayer::of_once(Default::default()));
        for file in self.projects().flat_map(|project| &project.files) {
            layers.push(HostLayer::of_project(&file.value, file.origin.clone()));
        }
        layers
    }

    /// The hosts whose TLS the daemon may have to answer.
    pub fn hosts_to_intercept(&self, policy: &Policy) -> Vec<HostRule> {
        if policy.network.value != NetworkMode::Proxy {
            return Vec::new();
        }
        let mut hosts = HostRules::from_layers(&self.host_layers(policy)).hosts_to_intercept();
        for (name, ..) in policy.secrets_with_values() {
            hosts.extend(policy.hosts_of_secret(name).iter().map(HostRule::whole_host));
        }
        hosts.extend(policy.hidden_logins().flat_map(|(_, login)| login.intercepted_hosts()));
        hosts.dedup();
        hosts
    }

    /// For a command that works on one.
    pub fn needed_project(&self) -> Result<&Project> {
        let why = self.no_project_because.as_deref().unwrap_or("none is granted");
        self.project.as_ref().ok_or(Error::new(format!("there is no project here: {why}")))
    }

    /// The project, and then the directories that are added to it.
    pub fn projects(&self) -> impl Iterator<Item = &Project> + Clone {
        self.project.iter().chain(&self.added)
    }
}

fn record_project(machine: &Machine, project: &Project) -> Result<Vec<String>> {
    for git_dir in project.git_outside.iter().filter(|_| project.git_writable) {
        machine.tainted.update(git_dir, |_| {})?;
    }
    let causes = project.warning_causes(&machine.dirs.home);
    let mut is_news = false;
    machine.tainted.update(&project.root, |record| {
        is_news = !causes.is_subset(&record.warned);
        record.warned.clone_from(&causes);
        record.searched.extend(project.directories_with_masks());
        record.hidden.extend(
            project.survey.suspects.keys().filter(|path| project.hides(path)).map(stable_hash),
        );
    })?;
    Ok(if is_news { project.warnings(&machine.dirs.home) } else { Vec::new() })
}

/// Those that exist. From here on, symlinks in the writable ones are not trusted.
fn grants_of(machine: &mut Machine, policy: &Policy) -> Result<Vec<GrantedPath>> {
    let mut grants: Vec<_> =
        policy.grants.iter().map(|grant| machine.check_grant(grant)).collect::<Result<_>>()?;
    grants.retain(|grant| grant.resolved.exists);
    if policy.desktop.has_display() {
        let is_new = |look: &GrantedPath| {
            !grants.iter().any(|grant| look.resolved.real.starts_with(&grant.resolved.real))
        };
        grants.extend(machine.appearance().filter(is_new).collect::<Vec<_>>());
    }
    for grant in grants.iter().filter(|grant| grant.writable) {
        machine.tainted.distrust(&grant.resolved.real);
    }
    Ok(grants)
}

/// The user's own paths and symlinks that a box will have.
fn paths_in_view<'a>(
    machine: &'a Machine,
    projects: impl Iterator<Item = &'a Project> + Clone,
    grants: &'a [GrantedPath],
) -> impl Iterator<Item = &'a Path> + Clone {
    let of_project = projects.flat_map(|project| {
        let symlinks = project.symlinks.iter().map(|symlink| &symlink.path);
        [&project.root].into_iter().chain(&project.git_outside).chain(symlinks)
    });
    let routes = grants.iter().map(|grant| &grant.resolved).chain([&machine.home]);
    routes
        .flat_map(|route| route.symlinks.iter().map(|symlink| &symlink.path).chain([&route.real]))
        .chain(of_project)
        .map(PathBuf::as_path)
}

/// What `hide` and `protect` name in granted directories and among the tools.
fn masked_in_grants(
    machine: &Machine,
    policy: &Policy,
    project: Option<&Project>,
    grants: &[&PathBuf],
) -> Result<[Vec<PathBuf>; 2]> {
    let limits =
        || project.into_iter().flat_map(|project| &project.files).map(|file| &file.value.project);
    let named = |entries: &[Sourced<Entry<PathPattern>>], of_project: Vec<PathPattern>| {
        let entries = entries
            .iter()
            .map(|entry| entry.value.clone())
            .chain(of_project.into_iter().map(Entry::Add));
        machine.named_in_grants(entries, grants, project.map(|project| project.root.as_path()))
    };
    Ok([
        named(
            &policy.project.hide,
            limits().flat_map(|limits| &limits.hide).map(|entry| entry.0.clone()).collect(),
        )?,
        named(
            &policy.project.protect,
            limits().flat_map(|limits| &limits.protect).map(|entry| entry.0.clone()).collect(),
        )?,
    ])
}

fn own_terminfo(machine: &Machine) -> Option<(PathBuf, Vec<u8>)> {
    let term =
        std::env::var("TERM").ok().filter(|term| !term.contains('/') && !term.starts_with('.'))?;
    let entry = Path::new(term.get(..1)?).join(&term);
    let dirs = std::env::var_os("TERMINFO")
        .map(PathBuf::from)
        .into_iter()
        .chain([machine.dirs.home.join(".terminfo")])
        .chain(
            std::env::split_paths(&std::env::var_os("TERMINFO_DIRS").unwrap_or_default())
                .collect::<Vec<_>>(),
        );
    let found =
        dirs.filter(|dir| dir.is_absolute()).find_map(|dir| resolve_existing(&dir.join(&entry)))?;
    machine.tainted.planted_symlink(&found).is_none().then_some(())?;
    Some((entry, read_real(&found.real, SETTINGS_LIMIT).ok()?))
}
