//! A box's file tree: what is mounted where, and what is then masked.

mod project;

use std::path::{Path, PathBuf};

use super::arrange::arrange;
use super::{Access, Content, Inputs, Mask, MaskKind, Mount, STAGE, WORK_DIRECTORY, generated};
use crate::facts::{FetchedTree, RootParts, Share};
use crate::machine::{GENERATED_ETC, Symlink, System};
use crate::manifest::HomeMode;
use crate::policy::Origin;

pub const STANDARD_DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const STANDARD_SYMLINKS: [(&str, &str); 7] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
    ("/var/run", "/run"),
    ("/var/lock", "/run"),
];
const MAX_DEFAULT_TMPFS_BYTES: u64 = 4 << 30;
const MAX_RUN_BYTES: u64 = 64 << 20;

#[derive(Default)]
struct Layout {
    tmpfs_size: u64,
    mounts: Vec<Mount>,
    symlinks: Vec<Symlink>,
    masks: Vec<(PathBuf, MaskKind, String)>,
}

/// `state` is this project's directory in the home.
pub fn build(
    inputs: &Inputs<'_>,
    state: &Path,
    desktop: Vec<(PathBuf, Content, &str)>,
) -> (Vec<Mount>, Vec<Mask>) {
    let Inputs { machine, facts, .. } = inputs;
    let tmpfs_size = inputs.policy.tmpfs_size.unwrap_or(default_tmpfs_size(&machine.system));
    let mut layout = Layout { tmpfs_size, ..Layout::default() };
    layout.system(inputs);
    layout.scratch_and_home(inputs);
    if inputs.policy.mentions_state() {
        layout.add(machine.home.real.join(state), Content::Directory, "this project's state");
    }
    layout.tools(inputs);
    if let Some(project) = &facts.project {
        layout.project(inputs, project, facts.review.as_ref(), "the project");
        layout.kept_files(project, &machine.home.real.join(state));
    }
    for added in &facts.added {
        layout.project(inputs, added, None, "added to the project");
    }
    layout.grants(inputs);
    layout.own(inputs);
    for (path, content, why) in desktop {
        layout.add(path, content, why);
    }
    arrange(layout.mounts, layout.symlinks, layout.masks)
}

/// The mounts that [`build`] starts with, unless a root filesystem or a size of tmpfs is chosen.
pub fn usual_mounts(system: &System) -> Vec<Mount> {
    let mut layout = Layout::default();
    layout.system_directories(system);
    layout.proc_and_dev();
    layout.scratch(default_tmpfs_size(system));
    arrange(layout.mounts, layout.symlinks, Vec::new()).0
}

/// A quarter of the memory, in whole MiB.
fn default_tmpfs_size(system: &System) -> u64 {
    MAX_DEFAULT_TMPFS_BYTES.min((system.memory / 4) >> 20 << 20)
}

impl Layout {
    fn add(&mut self, path: impl Into<PathBuf>, content: Content, why: &str) {
        self.mounts.push(Mount { path: path.into(), content, why: why.into(), on_host: false });
    }

    fn share(&mut self, path: &Path, access: Access, why: &str) {
        self.add(path, Content::Host { source: path.into(), access }, why);
    }

    fn mask(&mut self, path: &Path, how: MaskKind, why: &str) {
        self.masks.push((path.into(), how, why.into()));
    }

    fn redact(&mut self, path: &Path, content: Vec<u8>, why: &str) {
        let staged = Path::new(STAGE).join(format!("redacted/{}", self.masks.len()));
        self.add(&staged, Content::File { content, executable: false }, "generated");
        self.mask(path, MaskKind::Redacted(staged), why);
    }

    fn make_private(&mut self, path: &Path, only: Option<&str>, why: &str) {
        if !self.masks.iter().any(|(_, how, _)| matches!(how, MaskKind::Private { .. })) {
            self.add(WORK_DIRECTORY, Content::Directory, "generated");
        }
        let how = MaskKind::Private { only: only.map(Into::into), size: self.tmpfs_size };
        self.mask(path, how, &format!("{why}; changes last for one run"));
    }

    fn system(&mut self, inputs: &Inputs<'_>) {
        let system = &inputs.machine.system;
        let etc = Path::new("/etc");
        let rootfs = inputs.facts.rootfs.as_ref();
        match rootfs {
            Some(parts) => self.root_filesystem(parts),
            None => self.system_directories(system),
        }
        // Packages add users of their own.
        let is_edited = |name: &str| {
            rootfs.is_some_and(|parts| parts.tree.is_writable)
                && ["passwd", "group"].contains(&name)
        };
        for (name, content) in generated::etc_files(inputs).filter(|(name, _)| !is_edited(name)) {
            if rootfs.map_or(system.etc_entries.is_some(), |parts| {
                !parts.entries.iter().any(|entry| entry == etc)
            }) {
                self.add(etc.join(name), content, "generated");
            } else {
                let staged = Path::new(STAGE).join("etc").join(name);
                self.mask(&etc.join(name), MaskKind::Replaced(staged.clone()), "generated");
                self.add(staged, content, "generated");
            }
        }
        let is_being_edited = rootfs.is_some_and(|parts| parts.tree.is_writable);
        for (path, content) in generated::stage_files(inputs) {
            self.add(path, content, "generated");
        }
        if let Some((path, _)) = &inputs.facts.etc.profile {
            let why = "so that login shells keep PATH";
            self.mask(path, MaskKind::Replaced(generated::PROFILE.into()), why);
        }
        for (number, (path, content)) in inputs.facts.etc.ssh_includes.iter().enumerate() {
            let staged = Path::new(STAGE).join(format!("etc/ssh-include-{number}"));
            self.mask(path, MaskKind::Replaced(staged.clone()), "so that ssh accepts its owner");
            self.add(
                staged,
                Content::File { content: content.clone(), executable: false },
                "generated",
            );
        }
        if let Some(path) = inputs
            .run
            .certificates
            .and_then(|trusted| trusted.system_file.as_ref())
            .filter(|_| !is_being_edited)
        {
            self.mask(
                path,
                MaskKind::Replaced(generated::CERTIFICATES.into()),
                "the roots that the box trusts",
            );
        }
        for (number, store) in
            inputs.run.java_stores.iter().enumerate().filter(|_| !is_being_edited)
        {
            let how = MaskKind::Replaced(generated::java_store(number));
            self.mask(&store.path, how, "the roots that Java trusts in the box");
        }

        self.proc_and_dev();
    }

    fn system_directories(&mut self, system: &System) {
        for dir in &system.directories {
            if dir != Path::new("/etc") || system.etc_entries.is_none() {
                self.share(dir, Access::System, "a system directory");
            }
        }
        for entry in system.etc_entries.iter().flatten() {
            self.share(entry, Access::System, "a system directory");
        }
        for path in &system.secrets {
            self.mask(path, MaskKind::Hidden, "the machine's own secrets");
        }
        self.symlinks.extend(system.symlinks.iter().cloned());
    }

    fn proc_and_dev(&mut self) {
        self.add("/proc", Content::Processes, "the box's own processes");
        self.add("/dev/pts", Content::Terminals, "the box's own terminals");
        for path in STANDARD_DEVICES {
            self.add(path, Content::Device, "a standard device");
        }
        self.symlinks.extend(
            STANDARD_SYMLINKS
                .map(|(path, target)| Symlink { path: path.into(), target: target.into() }),
        );
    }

    fn root_filesystem(&mut self, RootParts { tree, entries, symlinks }: &RootParts) {
        let access = if tree.is_writable { Access::Write } else { Access::System };
        let is_generated = |path: &Path| {
            path.parent() == Some("/etc".as_ref())
                && GENERATED_ETC.iter().any(|name| path.ends_with(name))
        };
        for path in entries.iter().filter(|path| !is_generated(path)) {
            let source = tree.source.iter().chain(path.iter().skip(1)).collect();
            self.add(path, Content::Host { source, access }, "the root filesystem");
        }
        self.symlinks.extend(symlinks.iter().cloned());
    }

    fn scratch(&mut self, size: u64) {
        for path in ["/tmp", "/var/tmp", "/dev/shm"] {
            self.add(path, Content::Tmpfs { size, mode: 0o1777 }, "fresh for each run");
        }
        self.add(
            "/run",
            Content::Tmpfs { size: size.min(MAX_RUN_BYTES), mode: 0o755 },
            "fresh for each run",
        );
    }

    fn scratch_and_home(&mut self, inputs: &Inputs<'_>) {
        let Inputs { machine, policy, .. } = inputs;
        let size = self.tmpfs_size;
        self.scratch(size);
        self.add(
            generated::runtime_directory(inputs.identity),
            Content::Directory,
            "fresh for each run",
        );

        let (content, why) = match policy.home_name() {
            Some(name) => (
                Content::Home { source: machine.app_homes.join(name.to_string()) },
                if name.project.is_some() {
                    "the app's own home for this project"
                } else {
                    "the app's own home"
                },
            ),
            None => {
                (Content::Tmpfs { size, mode: 0o700 }, "the app's own home, fresh for each run")
            }
        };
        self.add(&machine.home.real, content, why);
        for (path, content) in inputs.run.first_files {
            self.add(machine.home.real.join(path), content.clone(), "a copy of your setting");
        }
        let copies = inputs.facts.tool_settings.copies.iter().filter(|copy| !copy.text.is_empty());
        for copy in copies.filter(|_| policy.home == HomeMode::Tmpfs) {
            self.add(
                machine.home.real.join(&copy.path),
                Content::Seed(copy.text.clone()),
                "your settings",
            );
        }
        for (path, text) in &policy.seeds {
            self.add(
                machine.home.real.join(path.as_path()),
                Content::Seed(text.clone()),
                "a first setting",
            );
        }
        self.symlinks.extend(machine.home.symlinks.iter().cloned());
    }

    fn tools(&mut self, inputs: &Inputs<'_>) {
        let tools = &inputs.facts.tools;
        for (path, why) in &tools.shown {
            self.share(path, Access::System, why);
        }
        for (name, source) in &tools.caches {
            let content = Content::Host { source: source.clone(), access: Access::System };
            self.add(Path::new(generated::CACHES).join(name), content, "the host's downloads");
        }
        for path in &tools.private {
            self.make_private(path, None, "a part of a toolchain that its tools write");
        }
        for path in &tools.scratch {
            self.add(
                path,
                Content::Tmpfs { size: self.tmpfs_size, mode: 0o700 },
                "a tool's cache, fresh for each run",
            );
        }
        for path in &tools.hidden {
            let why = "a toolchain's credentials or data";
            // conda and Maven fail on an empty one.
            if path.ends_with("conda-meta/state") {
                self.redact(path, b"{}".into(), why);
            } else if path.ends_with("conf/settings.xml") {
                self.redact(path, b"<settings/>".into(), why);
            } else {
                self.mask(path, MaskKind::Hidden, why);
            }
        }
        self.symlinks.extend(tools.symlinks.iter().cloned());
    }

    fn grants(&mut self, inputs: &Inputs<'_>) {
        let facts = inputs.facts;
        for grant in &facts.grants {
            let real = &grant.resolved.real;
            let project = facts.projects().find(|project| real.starts_with(&project.root));
            let why = format!("granted by {}", grant.origin);
            match (project.map(|project| project.writable), grant.writable) {
                // It would be a way around the review.
                (Some(_), true) if facts.review.is_some() && grant.origin != Origin::Flags => {}
                (Some(_), false) if facts.review.is_some() && grant.origin == Origin::Flags => {
                    self.mask(real, MaskKind::ReadOnly, &why)
                }
                (None | Some(false), true) => self.share(real, Access::Write, &why),
                (None, false) => self.share(real, Access::Read, &why),
                // A stored grant is meant for other projects, but a flag for this one.
                (Some(true), false) if grant.origin == Origin::Flags => {
                    self.mask(real, MaskKind::ReadOnly, &why)
                }
                (Some(_), _) => {}
            }
            self.symlinks.extend(grant.resolved.symlinks.iter().cloned());
        }
        for path in &facts.hidden {
            self.mask(path, MaskKind::Hidden, "named in `hide`, or a secret's source");
        }
        for path in &facts.protected {
            self.mask(path, MaskKind::ReadOnly, "named in `protect`, or a secret's source");
        }
    }

    /// What comes out of appbox's own files.
    fn own(&mut self, inputs: &Inputs<'_>) {
        let (facts, on_path) =
            (inputs.facts, |name: &str| Path::new(generated::WRAPPERS).join(name));
        if !facts.secret_programs.is_empty() {
            let source = inputs.machine.own.executable.clone();
            self.add(
                on_path("appbox"),
                Content::Host { source, access: Access::System },
                "to ask for secrets with",
            );
        }
        if let Some(FetchedTree { source, command, .. }) = &facts.fetched {
            self.add(
                FetchedTree::INSIDE,
                Content::Host { source: source.clone(), access: Access::System },
                "the app's program, fetched",
            );
            // The rest of its programs come last on PATH, lest its Python pass for the user's.
            self.symlinks.push(Symlink {
                path: on_path(command.as_str()),
                target: Path::new(FetchedTree::PROGRAMS).join(command.as_str()),
            });
        }
        for Share { source, inside, .. } in &facts.runtime.own_files {
            self.add(
                inside,
                Content::Host { source: source.clone(), access: Access::System },
                "appbox itself",
            );
        }
        for Share { source, inside, is_writable } in &facts.shares {
            let access = if *is_writable { Access::Write } else { Access::Read };
            self.add(
                inside,
                Content::Host { source: source.clone(), access },
                "for appbox's own work",
            );
        }
        for path in &inputs.machine.own.private {
            self.mask(path, MaskKind::Hidden, "appbox's own files");
        }
    }
}
