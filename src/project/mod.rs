//! The project, and what in it is hidden or read-only.

pub mod dotenv;
mod findings;
pub mod git;
mod exit_audit;
mod hard_links;
mod locate;
mod tokens;
mod committing;
mod copies;
mod listings;
mod file_kind;
pub mod patch;
pub mod review;
mod suspects;
mod warnings;
pub mod commits;
mod new_files;
mod scan;
mod survey;
mod worktree;
pub mod checkpoints;
#[cfg(any(test, fuzzing))]
pub mod checks;

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

pub use self::committing::Committing;
pub use self::copies::PrivateFile;
use self::dotenv::StandIn;
pub use self::exit_audit::ExitAudit;
pub use self::file_kind::Kind as FileKind;
pub use self::findings::Survey;
use self::git::{Repository, UserConfig};
use self::locate::{is_system, locate, locate_or_fail};
pub use self::locate::{shells_directory, typed_in_project};
pub use self::new_files::Verdict;
pub use self::scan::{MARKERS, PACKAGES, Scanner, VIRTUALENV_PARTS, is_plain_virtualenv};
pub use self::suspects::{holds_secret, is_secret_file};
pub use self::worktree::worktrees_of;
use crate::error::{Context, Error, Result};
use crate::machine::{Machine, Resolved, Symlink, read_real, resolve_existing};
use crate::manifest::{
    DotenvMode, Entry, GitAccess, PathPattern, ProjectAccess, ProjectFile, Source,
};
use crate::names::UserPath;
use crate::policy::{Kind, Origin, PROJECT_FILE, PathRules, ProjectPolicy, Sourced};
use crate::text::{shown, stable_hash};
use crate::tree::{self, SETTINGS_LIMIT};

/// Each is a mount, and mounts slow a launch down.
const MAX_MASKS: usize = 10_000;
/// What git needs of a repository whose directory holds other things as well.
const GIT_DIRECTORY_PARTS: [&str; 9] =
    ["HEAD", "config", "index", "objects", "refs", "reftable", "packed-refs", "info", "shallow"];

pub struct Project {
    pub root: PathBuf,
    /// Those by which the user reached it.
    pub symlinks: Vec<Symlink>,
    pub writable: bool,
    pub git_writable: bool,
    /// git's files for this work tree that lie outside it.
    pub git_outside: Vec<PathBuf>,
    /// The one whose work tree it is.
    pub repository: Option<Repository>,
    pub committing: Option<Committing>,
    /// Real paths of what other tools keep in its git directories.
    pub tool_state: Vec<PathBuf>,
    pub private_files: Vec<PrivateFile>,
    pub survey: Survey,
    pub surveyed_at: jiff::Timestamp,
    pub is_under_review: bool,
    listings: PathBuf,
    pub files: Vec<Sourced<ProjectFile>>,
    pub user_git: UserConfig,
    /// For its hidden dotenv files, by their paths.
    pub stand_ins: BTreeMap<PathBuf, Result<StandIn, String>>,
    /// Those of them that are for files which only the main work tree has.
    pub borrowed: Vec<PathBuf>,
    /// The main work tree, if this is a linked one.
    main: Option<PathBuf>,
    /// Where the launch's project is, if this directory is another that holds it.
    ceded: Option<PathBuf>,
    repositories: Vec<Repository>,
    /// Of each masked path at launch.
    identities: Vec<(PathBuf, Identity)>,
    /// From its record.
    once_hidden: BTreeSet<u64>,
    /// Hidden directories that are too large to be searched for hard links.
    unchecked_for_hard_links: Vec<PathBuf>,
    hide: PathRules,
    protect: PathRules,
}

impl Project {
    /// The project that a launch from here gets, or why there is none.
    pub fn around(machine: &mut Machine, policy: &ProjectPolicy) -> Result<Result<Self, String>> {
        match locate(machine, policy)? {
            Ok(root) => {
                machine.tainted.distrust(&root.real);
                Self::examine(machine, policy, root).map(Ok)
            }
            Err(why) => Ok(Err(why)),
        }
    }

    /// Another directory, under the rules of the project at `main`. Its git is read-only, and no
    /// value of its dotenv files shows.
    pub fn beside(
        machine: &mut Machine,
        policy: &ProjectPolicy,
        dir: UserPath,
        main: Option<&Path>,
    ) -> Result<Self> {
        // A change there would be a way around the review.
        let access = match policy.access {
            ProjectAccess::Write | ProjectAccess::None => ProjectAccess::Write,
            ProjectAccess::Read | ProjectAccess::Review => ProjectAccess::Read,
        };
        let policy = ProjectPolicy {
            access,
            git: GitAccess::Read,
            dir: Some(dir),
            reveal: Vec::new(),
            private: Vec::new(),
            ..policy.clone()
        };
        let root = locate(machine, &policy)?
            .map_err(|why| Error::new(why).hint("name a directory in it, or use `--read`"))?;
        machine.tainted.distrust(&root.real);
        let mut project = Self::examine(machine, &policy, root)?;
        // Within the project, its own rules hold.
        if let Some(main) = main.and_then(|main| main.strip_prefix(&project.root).ok()) {
            if project.hides(main) {
                return Err(Error::new("it hides the project itself").hint("name its other parts"));
            }
            project.survey.protected.retain(|path, _| !path.starts_with(main));
            project.survey.hidden.retain(|path, _| !path.starts_with(main));
            project.tool_state.retain(|path| !path.starts_with(project.root.join(main)));
            project.ceded = Some(main.into());
        }
        Ok(project)
    }

    /// Where the project of a launch from here would be.
    pub fn root(machine: &Machine, policy: &ProjectPolicy) -> Option<PathBuf> {
        Some(locate(machine, policy).ok()?.ok()?.real)
    }

    /// The same, or why there is none.
    pub fn needed_root(machine: &Machine, policy: &ProjectPolicy) -> Result<PathBuf> {
        Ok(locate_or_fail(machine, policy)?.real)
    }

    /// The directory that the project's own overrides go by, which is the same for all its worktrees.
    pub fn main_work_tree(machine: &Machine, policy: &ProjectPolicy) -> Option<PathBuf> {
        let root = Self::root(machine, policy)?;
        Some(main_of(&root).unwrap_or(root))
    }

    /// From the project's top, if it is in one.
    pub fn current_directory(machine: &Machine, policy: &ProjectPolicy) -> Option<PathBuf> {
        let root = Self::root(machine, policy)?;
        machine.cwd.as_ref()?.real.strip_prefix(root).ok().map(Into::into)
    }

    /// For `changes` and `undo`, which nothing that an app has planted may stop or steer. So of the
    /// `.appbox.toml` files in it, only those count that `was_there` knows.
    pub fn after_run(
        machine: &Machine,
        policy: &ProjectPolicy,
        was_there: &dyn Fn(&Path) -> bool,
    ) -> Result<Self> {
        let mut project =
            Self::search(machine, policy, locate_or_fail(machine, policy)?, was_there)?;
        // An app can make this fail, and cannot link to a hidden file.
        let _ = project.mask_hard_links();
        Ok(project)
    }

    /// Reads its rules, and finds what they name.
    fn search(
        machine: &Machine,
        policy: &ProjectPolicy,
        located: Resolved,
        obeys: &dyn Fn(&Path) -> bool,
    ) -> Result<Self> {
        let root = located.real;
        // What the user hides in the main work tree is hidden in a linked one too.
        let main = main_of(&root);
        let mut spellings = Vec::new();
        for top in [&root].into_iter().chain(&main) {
            if let Ok(rest) = top.strip_prefix(&machine.home.real) {
                spellings.extend([Path::new("~").join(rest), machine.dirs.home.join(rest)]);
            }
            spellings.push(top.clone());
        }
        let spellings: Vec<&Path> = spellings.iter().map(PathBuf::as_path).collect();
        for entry in policy.hide.iter().chain(&policy.protect) {
            if let Entry::Add(pattern) = &entry.value {
                machine.refuse_useless_pattern(pattern, &entry.origin, &root)?;
            }
        }
        let mut hide = PathRules::hidden(&with_real_paths(machine, &policy.hide), &spellings)?;
        let mut protect =
            PathRules::protected(&with_real_paths(machine, &policy.protect), &spellings)?;

        // All from the current directory up. Those above the project count too: an app could
        // plant a `.git` to make a subdirectory the project.
        let start = start_in(machine, &root);
        let mut files = Vec::new();
        let dirs = start
            .ancestors()
            .take_while(|dir| !machine.home.real.starts_with(dir) && !is_system(machine, dir));
        let of_main = main.iter().map(|main| (main.as_path(), root.as_path()));
        for (holder, dir) in dirs.map(|dir| (dir, dir)).chain(of_main) {
            let path = holder.join(PROJECT_FILE);
            if path.strip_prefix(&root).is_ok_and(|inside| !obeys(inside)) {
                continue;
            }
            let Some(file) = read_project_file(&path)? else { continue };

            let limits = &file.value.project;
            for (rules, entries) in [(&mut hide, &limits.hide), (&mut protect, &limits.protect)] {
                for entry in entries {
                    machine.refuse_useless_pattern(&entry.0, &file.origin, &root)?;
                }
                let patterns: Vec<_> =
                    entries.iter().flat_map(|entry| machine.spellings_of(&entry.0)).collect();
                rules.tighten(&patterns, (dir, &root), &spellings, &file.origin)?;
            }
            files.push(file);
        }

        let repository =
            Repository::at(&root, &root).filter(|repo| !machine.own.is_private(&repo.common_dir));
        let record = machine.tainted.load(&root)?.unwrap_or_default();
        let mut project = Self {
            once_hidden: record.hidden,
            unchecked_for_hard_links: Vec::new(),
            symlinks: located.symlinks,
            writable: policy.access == ProjectAccess::Write,
            git_writable: policy.access == ProjectAccess::Write && policy.git == GitAccess::Write,
            git_outside: Vec::new(),
            survey: Survey::default(),
            files,
            user_git: UserConfig::read(&machine.dirs.home, repository.as_ref()),
            repository,
            stand_ins: BTreeMap::new(),
            borrowed: Vec::new(),
            main,
            ceded: None,
            committing: None,
            tool_state: Vec::new(),
            private_files: Vec::new(),
            surveyed_at: jiff::Timestamp::now(),
            is_under_review: policy.access == ProjectAccess::Review,
            listings: machine.dirs.listings(),
            repositories: Vec::new(),
            identities: Vec::new(),
            hide,
            protect,
            root,
        };
        (project.survey, project.repositories) =
            project.survey(&|hash| record.searched.contains(&hash), &|_| false)?;
        Ok(project)
    }

    fn examine(machine: &Machine, policy: &ProjectPolicy, located: Resolved) -> Result<Self> {
        let mut project = Self::search(machine, policy, located, &|_| true)?;
        project.mask_hard_links()?;
        let start = start_in(machine, &project.root);
        let start_inside = start.strip_prefix(&project.root).unwrap_or(start).to_owned();
        let outside =
            project.repositories.iter().filter(|repo| !machine.own.is_private(&repo.common_dir));
        let outside: BTreeSet<PathBuf> =
            outside.flat_map(|repo| git_outside(repo, &project.root)).collect();
        project.git_outside = outside.into_iter().collect();
        let hidden_cwd =
            start_inside.ancestors().find(|dir| project.survey.hidden.contains_key(*dir));
        if let Some(dir) = hidden_cwd {
            return Err(Error::new(format!(
                "the current directory is in {}, which is hidden from the app",
                shown(dir)
            ))
            .hint("start it from elsewhere in the project"));
        }

        if let Ok(executable) = machine.own.executable.strip_prefix(&project.root) {
            project
                .survey
                .protected
                .insert(executable.into(), Origin::BuiltIn.of("appbox itself".into()));
        }
        let masked = project.survey.hidden.len() + project.survey.protected.len();
        if masked > MAX_MASKS {
            return Err(Error::new(format!(
                "{} has {masked} paths to hide or protect, and the limit is {MAX_MASKS}",
                shown(&project.root)
            ))
            .hint("hide the directory that holds most of them with `--hide DIR/`"));
        }
        if policy.dotenv == DotenvMode::StandIn {
            project.stand_ins = project.make_stand_ins(&policy.reveal);
            let main = project.main.as_deref().filter(|_| project.worktree_name().is_some());
            if let Some(main) = main.filter(|_| project.writable).and_then(resolve_existing) {
                let policy = ProjectPolicy { access: ProjectAccess::Read, ..policy.clone() };
                project.borrow_stand_ins(Self::examine(machine, &policy, main)?);
            }
        }
        let masked = project.survey.hidden.keys().chain(project.survey.protected.keys());
        project.identities = masked
            .filter_map(|path| Some((path.clone(), identity_of(&project.root.join(path))?)))
            .collect();
        if policy.commits() {
            project.committing = project.plan_commits(machine)?;
        }
        project.tool_state = project.find_tool_state();
        if policy.access != ProjectAccess::Read {
            project.private_files = project.find_private_files(&policy.private, &start_inside);
        }
        Ok(project)
    }

    pub fn open(&self) -> Result<OwnedFd> {
        tree::open_real(&self.root, OFlags::PATH | OFlags::DIRECTORY)
            .context("cannot open the project")
    }

    /// That of the work tree at `top`, which is relative to the root.
    fn repository_at(&self, top: &Path) -> Option<Repository> {
        Repository::at(&self.root.join(top).components().collect::<PathBuf>(), &self.root)
    }

    fn has_ceded(&self, path: &Path) -> bool {
        self.ceded.as_ref().is_some_and(|main| path.starts_with(main))
    }

    pub fn hides(&self, path: &Path) -> bool {
        path.ancestors().any(|path| self.survey.hidden.contains_key(path))
    }

    /// For a file that need not be in the project yet.
    pub fn host_would_run(&self, path: &Path, is_symlink: bool) -> bool {
        let kind_of = |part: &Path| match is_symlink {
            _ if part != path => Kind::Directory,
            true => Kind::Symlink,
            false => Kind::File,
        };
        let is_caught = |part: &Path| {
            let name = part.file_name().unwrap_or_default();
            name == ".git"
                || self.survey.protected.contains_key(part)
                || self.protect.matched(part, kind_of(part), false).is_some()
                || self.protect.has_exception_for(part, kind_of(part))
        };
        let (name, absolute) = (path.file_name().unwrap_or_default(), self.root.join(path));
        let is_obeyed = |obeyed: &PathBuf| {
            absolute.starts_with(obeyed) || (is_symlink && obeyed.starts_with(&absolute))
        };
        path.ancestors().filter(|part| part.file_name().is_some()).any(is_caught)
            || name == PROJECT_FILE
            // Agents and shells load these.
            || (name.as_encoded_bytes().starts_with(b".env") && self.hide.matched(path, Kind::File, false).is_some())
            || (is_symlink && self.protect.names_files_in(name))
            || self.survey.obeyed.iter().any(is_obeyed)
    }

    /// Hashes of the directories that hold something masked, which must never be passed over.
    pub fn directories_with_masks(&self) -> impl Iterator<Item = u64> {
        let masked = self.survey.hidden.keys().chain(self.survey.protected.keys());
        let parents = masked.flat_map(|path| path.ancestors().skip(1)).map(stable_hash);
        parents.filter(|hash| self.survey.has_searched(*hash))
    }
}

/// The current directory, or the top if that lies elsewhere.
fn start_in<'a>(machine: &'a Machine, root: &'a Path) -> &'a Path {
    let cwd = machine.cwd.as_ref().map(|cwd| cwd.real.as_path());
    cwd.filter(|cwd| cwd.starts_with(root)).unwrap_or(root)
}

/// The main work tree of the linked one at `root`.
fn main_of(root: &Path) -> Option<PathBuf> {
    // An app can write a `.git` file, but one that leads out of the project counts only if it is
    // named there in turn.
    let is_linked =
        |it: &Repository| it.git_dir != it.common_dir && !it.common_dir.starts_with(root);
    let common_dir = Repository::at(root, root).filter(is_linked)?.common_dir;
    // Some keep a bare repository beside its worktrees, with a `.git` file that leads to it.
    let leads_there =
        |main: &Path| Repository::at(main, main).is_some_and(|it| it.git_dir == common_dir);
    match common_dir.parent() {
        Some(main) if common_dir.ends_with(".git") || leads_there(main) => Some(main.into()),
        _ => Some(common_dir),
    }
}

/// A symlink that an app has made must not steer an exception, so those stay as they are written.
fn with_real_paths(
    machine: &Machine,
    entries: &[Sourced<Entry<PathPattern>>],
) -> Vec<Sourced<Entry<PathPattern>>> {
    let mut all = Vec::new();
    for entry in entries {
        match &entry.value {
            Entry::Add(pattern) => all.extend(
                machine.spellings_of(pattern).into_iter().map(|it| entry.origin.of(Entry::Add(it))),
            ),
            Entry::Remove(_) => all.push(entry.clone()),
        }
    }
    all
}

/// An inode's number is reused at once, so with it go its birth and a file's last change.
type Identity = (u64, Option<std::time::SystemTime>, Option<(i64, i64)>);

fn identity_of(path: &Path) -> Option<Identity> {
    let meta = path.symlink_metadata().ok()?;
    Some((
        meta.ino(),
        meta.created().ok(),
        (!meta.is_dir()).then(|| (meta.ctime(), meta.ctime_nsec())),
    ))
}

fn git_outside(repository: &Repository, root: &Path) -> Vec<PathBuf> {
    let common = &repository.common_dir;
    // Any other could be a project that an app has dressed up as a repository, secrets and all.
    let name = common.file_name().unwrap_or_default().to_string_lossy();
    let is_named_for_git =
        name.ends_with(".git") || name == ".bare" || common.iter().any(|part| part == ".git");
    if common.starts_with(root) {
        Vec::new()
    } else if root.starts_with(common) || !is_named_for_git {
        let parts = GIT_DIRECTORY_PARTS.iter().map(|part| common.join(part));
        parts
            .filter(|part| part.exists() && !part.is_symlink())
            .chain(Some(repository.git_dir.clone()).filter(|own| own != common))
            .collect()
    } else {
        vec![common.clone()]
    }
}

fn read_project_file(path: &Path) -> Result<Option<Sourced<ProjectFile>>> {
    let Some(resolved) = resolve_existing(path) else { return Ok(None) };
    let bytes = read_real(&resolved.real, SETTINGS_LIMIT)
        .with_context(|| format!("cannot read {}", shown(path)))
        .map_err(|error| error.hint("mend it or remove it"))?;
    let file = Source::decode(shown(path), &bytes)?.parse()?;
    Ok(Some(Origin::Project(path.into()).of(file)))
}

#[cfg(test)]
impl Project {
    /// A writable project in which a search has found `survey`. It need not exist.
    pub fn made_up(root: &Path, survey: Survey) -> Self {
        Self {
            root: root.into(),
            symlinks: Vec::new(),
            writable: true,
            git_writable: false,
            git_outside: Vec::new(),
            repository: None,
            committing: None,
            tool_state: Vec::new(),
            private_files: Vec::new(),
            survey,
            surveyed_at: jiff::Timestamp::UNIX_EPOCH,
            is_under_review: false,
            listings: PathBuf::new(),
            files: Vec::new(),
            user_git: UserConfig::default(),
            stand_ins: BTreeMap::new(),
            borrowed: Vec::new(),
            main: None,
            ceded: None,
            repositories: Vec::new(),
            identities: Vec::new(),
            once_hidden: BTreeSet::new(),
            unchecked_for_hard_links: Vec::new(),
            hide: PathRules::hidden(&[], &[]).unwrap(),
            protect: PathRules::protected(&[], &[]).unwrap(),
        }
    }
}
