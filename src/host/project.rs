//! Which directory is the project, and what in it is hidden or read-only.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::git::{Repository, UserConfig};
use super::resolve::{Link, Resolved, read_real, resolve, resolve_existing};
use super::scan::{Caught, Scanner, Survey, stamp};
use super::{Host, is_system_directory};
use crate::error::{Context, Error, Result};
use crate::manifest::{GitAccess, ProjectAccess, ProjectFile, Source};
use crate::policy::{
    Kind, Origin, PROJECT_FILE, PathRules, ProjectPolicy, Sourced, is_secret_directory,
};
use crate::text::{shown, some_of, stable_hash};
use crate::tree::SETTINGS_LIMIT;

/// Each is a mount, and mounts slow a launch down.
const MOST_COVERED: usize = 10_000;
/// What git needs of a repository whose directory holds other things as well.
const GIT_DIRECTORY_PARTS: [&str; 9] =
    ["HEAD", "config", "index", "objects", "refs", "reftable", "packed-refs", "info", "shallow"];

pub struct Project {
    pub root: PathBuf,
    /// Those by which the user reached it.
    pub links: Vec<Link>,
    pub writable: bool,
    pub git_writable: bool,
    /// git's files for this work tree that lie outside it.
    pub git_outside: Vec<PathBuf>,
    pub survey: Survey,
    pub files: Vec<Sourced<ProjectFile>>,
    pub user_git: UserConfig,
    repositories: Vec<Repository>,
    /// Of each covered path at launch.
    pub(super) identities: Vec<(PathBuf, Identity)>,
    hide: PathRules,
    protect: PathRules,
}

/// The project's root, or why there is none.
pub fn locate(host: &Host, policy: &ProjectPolicy) -> Result<Result<Resolved, String>> {
    let chosen = match &policy.dir {
        Some(dir) => {
            let path = host.expansions().expand(dir)?;
            let resolved = host.resolve_trusted(&path)?;
            if !resolved.real.is_dir() {
                return Err(Error::new(format!("the project {} is not a directory", shown(path))));
            }
            resolved
        }
        None => {
            let Some(cwd) = &host.cwd else {
                return Ok(Err("the current directory is gone".into()));
            };
            // `cd` follows links without a word, and the prompt still shows the old project.
            let leads_out = |link: &&Link| {
                host.records
                    .writable_root(&link.path)
                    .is_some_and(|root| !cwd.real.starts_with(root))
            };
            if let Some(link) = cwd.links.iter().find(leads_out) {
                let (link, real) = (shown(&link.path), shown(&cwd.real));
                return Ok(Err(format!(
                    "{link} is a link that an app could have made; if you mean {real}, first run `cd -P .`"
                )));
            }
            let has_git = |dir: &&Path| {
                // In a shared directory, somebody else's `.git` must not widen the project.
                let owner = |path: &Path| path.symlink_metadata().ok().map(|meta| meta.uid());
                owner(&dir.join(".git"))
                    .is_some_and(|uid| uid == host.user.uid || Some(uid) == owner(dir))
            };
            let within = |dir: &&Path| !host.home.real.starts_with(dir) && !is_system(host, dir);
            let work_tree = cwd.real.ancestors().take_while(within).find(has_git);
            Resolved { real: work_tree.unwrap_or(&cwd.real).into(), ..cwd.clone() }
        }
    };

    let root = &chosen.real;
    let why = if *root == host.home.real {
        "is your home directory"
    } else if host.home.real.starts_with(root) {
        "holds your home directory"
    } else if is_system(host, root) {
        "is a system directory"
    } else if host.own.endangered_by(root).is_some() {
        "holds appbox's own files"
    } else if root.ancestors().any(is_secret_directory) {
        "holds secrets"
    } else {
        return Ok(Ok(chosen));
    };
    Ok(Err(format!("{} {why}", shown(root))))
}

fn is_system(host: &Host, dir: &Path) -> bool {
    !dir.starts_with(&host.home.real) && is_system_directory(dir)
}

impl Project {
    pub fn examine(host: &Host, policy: &ProjectPolicy, located: Resolved) -> Result<Self> {
        let root = located.real;
        let in_home = root.strip_prefix(&host.home.real).ok();
        let spellings = in_home
            .into_iter()
            .flat_map(|rest| [Path::new("~").join(rest), host.dirs.home.join(rest)]);
        let spellings: Vec<PathBuf> = spellings.chain([root.clone()]).collect();
        let spellings: Vec<&Path> = spellings.iter().map(PathBuf::as_path).collect();
        let mut hide = PathRules::hidden(&policy.hide, &spellings)?;
        let mut protect = PathRules::protected(&policy.protect, &spellings)?;

        // All from the current directory up. Those above the project count too: an app could
        // plant a `.git` to make a subdirectory the project.
        let start = host
            .cwd
            .as_ref()
            .map(|cwd| &cwd.real)
            .filter(|cwd| cwd.starts_with(&root))
            .unwrap_or(&root);
        let mut files = Vec::new();
        for dir in start
            .ancestors()
            .take_while(|dir| !host.home.real.starts_with(dir) && !is_system(host, dir))
        {
            let Some(file) = read_project_file(&dir.join(PROJECT_FILE))? else { continue };

            let limits = &file.value.project;
            hide.tighten(limits.hide.iter().map(|entry| &entry.0), dir, &root, &file.origin)?;
            protect.tighten(
                limits.protect.iter().map(|entry| &entry.0),
                dir,
                &root,
                &file.origin,
            )?;
            files.push(file);
        }

        let repository =
            Repository::at(&root, &root).filter(|repo| !host.own.is_private(&repo.common_dir));
        let start_inside = start.strip_prefix(&root).unwrap_or(start).to_owned();
        let mut project = Self {
            links: located.links,
            writable: policy.access == ProjectAccess::Write,
            git_writable: policy.access == ProjectAccess::Write && policy.git == GitAccess::Write,
            git_outside: Vec::new(),
            survey: Survey::default(),
            files,
            user_git: UserConfig::read(&host.dirs.home, repository.as_ref()),
            repositories: Vec::new(),
            identities: Vec::new(),
            hide,
            protect,
            root,
        };
        let record = host.records.load(&project.root)?.unwrap_or_default();
        (project.survey, project.repositories) =
            project.survey(&|hash| record.searched.contains(&hash), &|_| false)?;
        let outside =
            project.repositories.iter().filter(|repo| !host.own.is_private(&repo.common_dir));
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

        if let Ok(executable) = host.own.executable.strip_prefix(&project.root) {
            project
                .survey
                .protected
                .insert(executable.into(), Origin::BuiltIn.of("appbox itself".into()));
        }
        let covered = project.survey.hidden.len() + project.survey.protected.len();
        if covered > MOST_COVERED {
            return Err(Error::new(format!(
                "{} has {covered} paths to hide or protect, and the limit is {MOST_COVERED}",
                shown(&project.root)
            ))
            .hint("hide the directory that holds most of them with `--hide DIR/`"));
        }
        let covered = project.survey.hidden.keys().chain(project.survey.protected.keys());
        project.identities = covered
            .filter_map(|path| Some((path.clone(), identity_of(&project.root.join(path))?)))
            .collect();
        Ok(project)
    }

    /// Searches the project as it is now.
    pub(super) fn survey(
        &self,
        is_ordinary: &dyn Fn(u64) -> bool,
        is_new_tree: &dyn Fn(u64) -> bool,
    ) -> Result<(Survey, Vec<Repository>)> {
        let scanner = Scanner {
            root: &self.root,
            hide: &self.hide,
            protect: &self.protect,
            is_ordinary,
            is_new_tree,
        };
        let mut survey = scanner.survey()?;

        for link in std::mem::take(&mut survey.links) {
            let path = self.root.join(&link);
            let rule = Origin::BuiltIn.of(format!("the target of {}", shown(&link)));
            let mut caught = Caught::new();
            self.cover_route(&path, &rule, &mut caught);
            if survey.hidden.contains_key(&link) {
                // Otherwise `ln -s src .env` would hide the sources from the next run.
                let may_be_directory = self.hide.matched(&link, Kind::Directory, false).is_some();
                survey.hidden.extend(caught.into_iter().filter(|(path, _)| {
                    *path != link && (may_be_directory || !self.root.join(path).is_dir())
                }));
            } else {
                self.protect_runnable(caught, &mut survey);
            }
        }
        for bare in survey.bare_repositories.clone().iter().filter(|_| !self.git_writable) {
            for part in ["hooks", "config"] {
                let rule = Origin::BuiltIn.of("git's hooks and config".into());
                self.cover_route(&self.root.join(bare).join(part), &rule, &mut survey.protected);
            }
        }

        let mut repositories = Vec::new();
        for work_tree in survey.work_trees.clone() {
            let work_tree = self.root.join(work_tree).components().collect::<PathBuf>();
            let repository = Repository::at(&work_tree, &self.root);
            let rule = Origin::BuiltIn.of(".git".into());
            if !self.git_writable {
                let dirs = repository
                    .iter()
                    .flat_map(|repo| [repo.git_dir.clone(), repo.common_dir.clone()]);
                for path in dirs.chain([work_tree.join(".git")]) {
                    self.cover_route(&path, &rule, &mut survey.protected);
                }
            }
            let Some(repository) = repository else { continue };
            let mut caught = Caught::new();
            for path in repository.controlling_paths(&self.user_git) {
                self.cover_route(
                    &path,
                    &Origin::BuiltIn.of("git's hooks and config".into()),
                    &mut caught,
                );
            }
            let (in_git_dir, in_work_tree): (Caught, Caught) = caught
                .into_iter()
                .partition(|(path, _)| self.root.join(path).starts_with(&repository.common_dir));
            self.protect_runnable(in_work_tree, &mut survey);
            if self.git_writable {
                self.stamp_all(&in_git_dir, &mut survey);
            }
            repositories.push(repository);
        }
        Ok((survey, repositories))
    }

    fn protect_runnable(&self, caught: Caught, survey: &mut Survey) {
        self.stamp_all(&caught, survey);
        for (path, rule) in caught {
            survey.protected.entry(path).or_insert(rule);
        }
    }

    fn stamp_all(&self, caught: &Caught, survey: &mut Survey) {
        let files = caught
            .keys()
            .map(|path| (path, self.root.join(path)))
            .filter(|(_, absolute)| !absolute.is_dir());
        survey.runnable.extend(files.filter_map(|(path, absolute)| {
            Some((path.clone(), stamp(rustix::fs::CWD, &absolute)?))
        }));
    }

    /// Catches `path` and each link on the way to it, as far as they lie in the project.
    fn cover_route(&self, path: &Path, rule: &Sourced<String>, caught: &mut Caught) {
        let Ok(resolved) = resolve(path) else { return };
        let links = resolved.links.into_iter().map(|link| link.path);
        for path in links.chain(resolved.exists.then_some(resolved.real)) {
            if let Some(inside) =
                path.strip_prefix(&self.root).ok().filter(|rest| rest.file_name().is_some())
            {
                caught.entry(inside.into()).or_insert_with(|| rule.clone());
            }
        }
    }

    /// Hashes of the directories that hold something covered, which must never be passed over.
    pub(super) fn directories_with_covers(&self) -> impl Iterator<Item = u64> {
        let covered = self.survey.hidden.keys().chain(self.survey.protected.keys());
        let parents = covered.flat_map(|path| path.ancestors().skip(1)).map(stable_hash);
        parents.filter(|hash| self.survey.searched.contains(hash))
    }

    /// Changes whenever [`Self::warnings`] might, and is cheaper: it reads no index.
    pub(super) fn warning_causes(&self, home: &Path) -> BTreeSet<u64> {
        let settings = self.repositories.iter().flat_map(|repo| {
            repo.settings_with_credentials(home)
                .into_iter()
                .map(|key| stable_hash(repo.git_dir.join(key)))
        });
        let mode = (self.git_writable && !self.survey.hidden.is_empty()).then_some(0);
        self.survey.hidden.keys().map(stable_hash).chain(settings).chain(mode).collect()
    }

    /// Secrets that git shows in spite of the hiding.
    pub fn warnings(&self, home: &Path) -> Vec<String> {
        let mut warnings = Vec::new();
        for repository in &self.repositories {
            let prefix = repository.work_tree.strip_prefix(&self.root).unwrap_or(&self.root);
            let hidden: BTreeSet<&Path> = self
                .survey
                .hidden
                .keys()
                .filter_map(|path| path.strip_prefix(prefix).ok())
                .collect();
            if !hidden.is_empty() {
                let tracked: Vec<String> = repository
                    .tracked(&hidden, home)
                    .iter()
                    .map(|path| shown(prefix.join(path)))
                    .collect();
                if !tracked.is_empty() {
                    let risk = if self.git_writable {
                        " (and `git add -A` would commit them as emptied)"
                    } else {
                        ""
                    };
                    warnings.push(format!(
                        "hidden but tracked, so git's history still shows the app{risk}: {}",
                        some_of(&tracked, 5)
                    ));
                }
            }
            let settings: Vec<String> =
                repository.settings_with_credentials(home).into_iter().collect();
            if !settings.is_empty() {
                warnings.push(format!(
                    "the app can read a token or password in git's config ({}), in {}",
                    some_of(&settings, 5),
                    shown(repository.common_dir.join("config"))
                ));
            }
        }
        warnings
    }
}

/// An inode's number is reused at once, so with it go its birth and a file's last change.
pub(super) type Identity = (u64, Option<std::time::SystemTime>, Option<(i64, i64)>);

pub(super) fn identity_of(path: &Path) -> Option<Identity> {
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
