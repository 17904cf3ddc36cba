//! Layers of settings, folded into what one run may do.

mod built_in;
mod origin;
mod acp;
mod desktop;
mod hosts;
mod limits;
mod paths;
mod secret;
mod logins;
mod summary;
mod gateways;
mod secrets;
mod switches;
mod permission;
mod widening;
#[cfg(test)]
pub mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use self::acp::AcpPolicy;
pub use self::built_in::{Condition, Kind, backed_up_file};
pub use self::desktop::DesktopPolicy;
use self::gateways::Gateway;
pub use self::gateways::Lookup;
pub use self::hosts::{ClosedHost, HostLayer, HostRules, ListedRule, Verdict};
pub use self::limits::Limits;
pub use self::origin::{Origin, Sourced};
pub use self::paths::{PROJECT_FILE, PathRules, lies_among_secrets};
pub use self::secret::{Secret, ValueSource};
pub use self::summary::SummaryLine;
use crate::error::{Error, Result};
use crate::manifest::{
    BranchPattern, CacheEntry, DotenvMode, Entry, GitAccess, HomeMode, HomePart, HostEntry,
    Interpreter, Layer, NetworkMode, NetworkTable, OAuthTable, Package, PathFlag, PathPattern,
    Preset, ProgramName, ProjectAccess, RelativePath, RootName, Runtime, SecretSource, Setting,
    SettingsPart, Text, Version,
};
use crate::names::{AppName, EnvName, HomeName, HostRule, LoginName, UserPath};

/// In `command` and `env.set`, a directory for this project in the app's home.
pub const STATE_PLACEHOLDER: &str = "{state}";

#[derive(Debug, Clone)]
pub struct Policy {
    pub app: AppName,
    pub summary: Option<String>,
    pub note: Option<String>,
    pub preset: Preset,
    /// The project whose own overrides are among its layers, by its main work tree.
    pub here: Option<PathBuf>,
    pub command: Vec<String>,
    pub yolo: Vec<String>,
    /// For subcommands that take other arguments than `yolo`, or none, or only after themselves.
    pub yolo_after: BTreeMap<String, Vec<Text>>,
    pub yolo_is_on: bool,
    pub acp: AcpPolicy,
    /// Those that are built in are only the catalogue's knowledge, and grant nothing.
    pub path_flags: Sourced<Vec<PathFlag>>,
    pub sources: Vec<Package>,
    pub min_version: Option<Version>,
    pub interpreter: Option<Interpreter>,
    /// Other programs of the host's that it runs.
    pub needs: Vec<ProgramName>,
    pub home: HomeMode,
    pub login: Vec<HomePart>,
    pub hide_login: bool,
    pub oauth: BTreeMap<LoginName, OAuthTable>,
    /// Other credentials, which `export` leaves out and `--keep-login` does not keep.
    pub no_export: Vec<HomePart>,
    pub settings: Vec<SettingsPart>,
    /// Whether a tmpfs home starts with copies of them.
    pub with_settings: bool,
    /// For a directory of the home, where the user may keep it instead.
    pub elsewhere: BTreeMap<RelativePath, UserPath>,
    pub adopt: Vec<RelativePath>,
    pub cache: Vec<CacheEntry>,
    /// Files that the home gets whenever it lacks them.
    pub seeds: BTreeMap<RelativePath, String>,
    pub project: ProjectPolicy,
    pub grants: Vec<Sourced<Grant>>,
    pub env: BTreeMap<EnvName, EnvValue>,
    /// The variables that the user's own layers pass, set or take away.
    chosen_variables: BTreeSet<EnvName>,
    pub stop_if_set: Vec<Setting>,
    pub gateways: Vec<Gateway>,
    /// The user's settings that a box would not honour. Each stops a launch.
    pub unhonoured: Vec<Error>,
    pub network: Sourced<NetworkMode>,
    /// Whether a connection that no rule decides waits for the user.
    pub ask: Sourced<bool>,
    /// The hosts of an app's background calls, which are refused at once unless a rule allows them.
    pub no_ask: Vec<HostRule>,
    pub hosts: Vec<HostLayer>,
    pub fallback: Vec<Entry<HostEntry>>,
    pub secrets: BTreeMap<EnvName, Secret>,
    /// Those that a layer took away. The app may get one as a plain variable instead.
    withdrawn_secrets: BTreeMap<EnvName, Secret>,
    /// Every `from` of every layer, also those that this run has no use for.
    pub secret_sources: Vec<SecretSource>,
    pub host_ports: BTreeSet<u16>,
    pub publish: BTreeSet<u16>,
    pub desktop: DesktopPolicy,
    pub runtime: Runtime,
    pub rootfs: Option<RootName>,
    pub nested: bool,
    pub tmpfs_size: Option<u64>,
    /// Whether the box gets the user's toolchains and their settings.
    pub user_tools: bool,
    pub limits: Limits,
}

#[derive(Debug, Clone)]
pub struct ProjectPolicy {
    pub access: ProjectAccess,
    pub git: GitAccess,
    /// These three count only where `git` is `commit`.
    pub git_fetch: bool,
    pub git_push: Vec<BranchPattern>,
    pub git_sign: bool,
    pub dir: Option<UserPath>,
    pub hide: Vec<Sourced<Entry<PathPattern>>>,
    pub protect: Vec<Sourced<Entry<PathPattern>>>,
    /// Files of which the app has a copy of its own, in its home.
    pub private: Vec<RelativePath>,
    pub add_dirs: Vec<Sourced<UserPath>>,
    pub dotenv: DotenvMode,
    pub reveal: Vec<EnvName>,
    /// Where no layer says, yolo mode decides.
    pub checkpoint: Option<bool>,
}

impl Default for ProjectPolicy {
    fn default() -> Self {
        Self {
            access: ProjectAccess::Write,
            git: GitAccess::Read,
            git_fetch: false,
            git_push: Vec::new(),
            git_sign: false,
            dir: None,
            hide: Vec::new(),
            protect: Vec::new(),
            private: Vec::new(),
            add_dirs: Vec::new(),
            dotenv: DotenvMode::Empty,
            reveal: Vec::new(),
            checkpoint: None,
        }
    }
}

impl ProjectPolicy {
    /// Whether the app has a git directory of its own, if the project is a repository.
    pub fn commits(&self) -> bool {
        matches!(
            (self.access, self.git),
            (ProjectAccess::Write, GitAccess::Commit)
                | (ProjectAccess::Review, GitAccess::Commit | GitAccess::Write)
        )
    }

    pub fn may_fetch(&self) -> bool {
        self.git_fetch && self.commits()
    }

    pub fn may_sign(&self) -> bool {
        self.git_sign && self.commits()
    }

    /// A push would be a way around a review.
    pub fn pushable_branches(&self) -> &[BranchPattern] {
        if self.commits() && self.access == ProjectAccess::Write { &self.git_push } else { &[] }
    }

    /// Whether the user's git does the transfers with the project's remotes.
    pub fn transfers_outside(&self) -> bool {
        self.commits() && (self.git_fetch || !self.git_push.is_empty())
    }

    /// Applies what `layer` says of whether there is a project, and where.
    pub fn choose(&mut self, layer: &Layer) {
        if layer.project.dir.is_some() && self.access == ProjectAccess::None {
            self.access = ProjectAccess::Write;
        }
        replace(&mut self.access, layer.project.access);
        replace(&mut self.dir, layer.project.dir.clone().map(Some));
    }
}

#[derive(Debug, Clone)]
pub struct Grant {
    pub path: UserPath,
    pub writable: bool,
}

#[derive(Debug, Clone)]
pub enum EnvValue {
    /// Whatever the launching shell has.
    Passed,
    Set(String),
}

/// What `~` and `$NAME` stand for in a path.
pub struct Expansions<'a> {
    pub home: &'a Path,
    pub variable: &'a dyn Fn(&str) -> Option<OsString>,
}

impl Expansions<'_> {
    pub fn expand(&self, path: &UserPath) -> Result<PathBuf> {
        path.expand(self.home, self.variable)
    }

    fn same(&self, a: &UserPath, b: &UserPath) -> bool {
        a == b || matches!((self.expand(a), self.expand(b)), (Ok(a), Ok(b)) if a == b)
    }
}

impl Policy {
    /// The built-in defaults.
    pub fn new(app: AppName) -> Self {
        Self {
            app,
            summary: None,
            note: None,
            preset: Preset::Strict,
            here: None,
            yolo_after: BTreeMap::new(),
            command: Vec::new(),
            yolo: Vec::new(),
            yolo_is_on: false,
            acp: AcpPolicy::default(),
            path_flags: Origin::BuiltIn.of(Vec::new()),
            sources: Vec::new(),
            min_version: None,
            interpreter: None,
            needs: Vec::new(),
            home: HomeMode::Persistent,
            login: Vec::new(),
            hide_login: false,
            oauth: BTreeMap::new(),
            no_export: Vec::new(),
            settings: Vec::new(),
            with_settings: false,
            elsewhere: BTreeMap::new(),
            adopt: Vec::new(),
            cache: Vec::new(),
            seeds: BTreeMap::new(),
            project: ProjectPolicy::default(),
            grants: Vec::new(),
            env: BTreeMap::new(),
            chosen_variables: BTreeSet::new(),
            stop_if_set: Vec::new(),
            gateways: Vec::new(),
            unhonoured: Vec::new(),
            withdrawn_secrets: BTreeMap::new(),
            network: Origin::BuiltIn.of(NetworkMode::Proxy),
            ask: Origin::BuiltIn.of(false),
            no_ask: Vec::new(),
            hosts: Vec::new(),
            fallback: Vec::new(),
            secrets: BTreeMap::new(),
            secret_sources: Vec::new(),
            host_ports: BTreeSet::new(),
            publish: BTreeSet::new(),
            desktop: DesktopPolicy::default(),
            runtime: Runtime::Native,
            rootfs: None,
            nested: false,
            tmpfs_size: None,
            user_tools: true,
            limits: Limits::default(),
        }
    }

    /// Applies `layer` over what is there.
    pub fn apply(&mut self, layer: Layer, origin: &Origin, expansions: &Expansions<'_>) {
        self.hosts.push(HostLayer::of(&layer, origin.clone()));
        self.project.choose(&layer);
        self.acp.apply(&layer);
        self.change_ports(&layer.network);
        replace(&mut self.preset, layer.preset);
        replace(&mut self.ask, layer.network.ask.map(|ask| origin.of(ask)));
        self.summary = layer.summary.or(self.summary.take());
        replace(&mut self.command, layer.command.map(|command| command.words()));
        replace(&mut self.yolo, layer.yolo.map(|words| words.into_iter().map(|w| w.0).collect()));
        self.yolo_after.extend(layer.yolo_after);
        replace(&mut self.note, layer.note.map(Some));
        replace(&mut self.yolo_is_on, layer.always_yolo);
        replace(&mut self.path_flags, layer.path_flags.map(|flags| origin.of(flags)));
        replace(&mut self.sources, layer.source);
        replace(&mut self.min_version, layer.min_version.map(Some));
        replace(&mut self.interpreter, layer.interpreter.map(Some));
        replace(&mut self.needs, layer.needs);
        replace(&mut self.home, layer.home.mode);
        add_up(&mut self.login, layer.home.login);
        replace(&mut self.hide_login, layer.home.hide_login);
        self.oauth.extend(layer.oauth);
        add_up(&mut self.no_export, layer.home.no_export);
        add_up(&mut self.settings, layer.home.settings);
        replace(&mut self.with_settings, layer.home.with_settings);
        self.elsewhere.extend(layer.home.elsewhere);
        add_up(&mut self.adopt, layer.home.adopt);
        add_up(&mut self.cache, layer.home.cache);
        self.seeds.extend(layer.home.seed);
        replace(&mut self.network, layer.network.mode.map(|mode| origin.of(mode)));
        self.desktop.apply(layer.desktop, origin);
        replace(&mut self.runtime, layer.sandbox.runtime);
        replace(&mut self.rootfs, layer.sandbox.rootfs.map(|rootfs| rootfs.0));
        replace(&mut self.nested, layer.sandbox.nested);
        replace(&mut self.user_tools, layer.sandbox.user_tools);
        replace(&mut self.tmpfs_size, layer.sandbox.tmpfs_size.map(|size| Some(size.0)));
        self.limits.apply(layer.limits, origin);

        let project = &mut self.project;
        let pushes = layer.project.git_push.iter().any(|entry| matches!(entry, Entry::Add(_)));
        let acts = [layer.project.git_fetch, layer.project.git_sign];
        if (pushes || acts.contains(&Some(true))) && project.git == GitAccess::Read {
            project.git = GitAccess::Commit;
        }
        replace(&mut project.git, layer.project.git);
        project.git_fetch |= pushes;
        replace(&mut project.git_fetch, layer.project.git_fetch);
        add_up(&mut project.git_push, layer.project.git_push);
        replace(&mut project.git_sign, layer.project.git_sign);
        project.hide.extend(layer.project.hide.into_iter().map(|entry| origin.of(entry)));
        project.protect.extend(layer.project.protect.into_iter().map(|entry| origin.of(entry)));
        add_up(&mut project.private, layer.project.private);
        for entry in layer.project.add_dirs {
            project.add_dirs.retain(|dir| !expansions.same(&dir.value, entry.value()));
            if let Entry::Add(dir) = entry {
                project.add_dirs.push(origin.of(dir));
            }
        }
        if layer.project.reveal.iter().any(|entry| matches!(entry, Entry::Add(_))) {
            project.dotenv = DotenvMode::StandIn;
        }
        replace(&mut project.dotenv, layer.project.dotenv);
        add_up(&mut project.reveal, layer.project.reveal);
        replace(&mut project.checkpoint, layer.project.checkpoint.map(Some));

        let (read, write) = (layer.filesystem.read, layer.filesystem.write);
        let grants =
            read.into_iter().map(|e| (e, false)).chain(write.into_iter().map(|e| (e, true)));
        let (added, removed): (Vec<_>, Vec<_>) =
            grants.partition(|(e, _)| matches!(e, Entry::Add(_)));
        // Removals first, so that `read = ["x"]` with `write = ["!x"]` leaves x readable.
        for (entry, writable) in removed.into_iter().chain(added) {
            self.grants.retain(|grant| !expansions.same(&grant.value.path, entry.value()));
            if let Entry::Add(path) = entry {
                self.grants.push(origin.of(Grant { path, writable }));
            }
        }

        add_up(&mut self.no_ask, layer.network.no_ask);
        self.fallback.extend(layer.network.fallback);
        for (name, table) in layer.secrets {
            self.secret_sources.extend(table.from.clone());
            self.secrets.entry(name).or_default().apply(table);
        }
        add_up(&mut self.stop_if_set, layer.env.stop_if_set);
        if origin.is_the_users() {
            let passed = layer.env.pass.iter().map(Entry::value);
            self.chosen_variables.extend(passed.chain(layer.env.set.keys()).cloned());
        }
        for entry in layer.env.pass {
            match entry {
                Entry::Add(name) => self.env.insert(name, EnvValue::Passed),
                Entry::Remove(name) => {
                    self.withdrawn_secrets.extend(self.secrets.remove_entry(&name));
                    self.env.remove(&name)
                }
            };
        }
        self.env
            .extend(layer.env.set.into_iter().map(|(name, text)| (name, EnvValue::Set(text.0))));
    }

    pub fn change_ports(&mut self, changes: &NetworkTable) {
        for (ports, entries) in
            [(&mut self.host_ports, &changes.host_ports), (&mut self.publish, &changes.publish)]
        {
            for entry in entries {
                match entry {
                    Entry::Add(port) => ports.insert(port.0),
                    Entry::Remove(port) => ports.remove(&port.0),
                };
            }
        }
    }

    /// Whether a run has checkpoints, whatever arguments the user types.
    pub fn has_checkpoints(&self) -> bool {
        self.project.access == ProjectAccess::Write
            && self.project.checkpoint.unwrap_or(self.yolo_is_on)
    }

    /// The home that a run gets. `None` if that is a tmpfs.
    pub fn home_name(&self) -> Option<HomeName> {
        match self.home {
            HomeMode::Persistent => Some(HomeName::main(&self.app)),
            // Never the main home, with the history of all projects: an app can have its project refused.
            HomeMode::Project => Some(HomeName::new(
                &self.app,
                self.here.as_deref().or(Some(HomeName::NO_PROJECT.as_ref())),
            )),
            HomeMode::Tmpfs => None,
        }
    }

    /// What snapshots and exports leave out. One with a login in it is more than a cache.
    pub fn cache_paths(&self) -> Vec<PathBuf> {
        let holds_login =
            |cache: &Path| self.login.iter().any(|part| part.file().starts_with(cache));
        let all = self.cache.iter().flat_map(CacheEntry::paths);
        all.filter(|cache| !holds_login(cache)).map(Into::into).collect()
    }

    /// Whether the user has passed or set this variable, or taken it away.
    pub fn has_word_on(&self, variable: &str) -> bool {
        self.chosen_variables.iter().any(|name| name.as_str() == variable)
    }

    /// Those that bring a directory. An older install knows its flags only to tell the user of them.
    pub fn granted_path_flags(&self) -> &[PathFlag] {
        if self.path_flags.origin == Origin::BuiltIn { &[] } else { &self.path_flags.value }
    }

    pub fn mentions_state(&self) -> bool {
        let set = self.env.values().filter_map(|value| match value {
            EnvValue::Set(text) => Some(text),
            EnvValue::Passed => None,
        });
        self.command
            .iter()
            .chain(&self.yolo)
            .chain(set)
            .any(|text| text.contains(STATE_PLACEHOLDER))
    }
}

fn replace<T>(slot: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *slot = value;
    }
}

fn add_up<T: PartialEq>(list: &mut Vec<T>, entries: Vec<Entry<T>>) {
    for entry in entries {
        list.retain(|value| value != entry.value());
        list.extend(if let Entry::Add(value) = entry { Some(value) } else { None });
    }
}
