//! What appbox does in the user's repository on their own command, in a helper box.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::settings::in_effect;
use super::steps::{MAX_NAMED, deliveries, history, in_helper_box, take_turn, writable_repository};
use crate::error::{Context, Error, Result};
use crate::facts::Share;
use crate::launch::prepared::Launch;
use crate::names::{AppName, WorktreeName};
use crate::project::commits::{FileChange, GitLayer, Job, KeptRef, Outcome, Step, Task, git_paths};
use crate::project::git::Repository;
use crate::project::git::config::setting;
use crate::project::{Project, worktrees_of};
use crate::text::{shell_word, shown, some_of};

/// What a merge and a checkout take from the user's config. None of it is a program.
const SETTINGS: [&str; 8] = [
    "user.name",
    "user.email",
    "core.autocrlf",
    "core.eol",
    "core.symlinks",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "index.sparse",
];

pub(super) const EXCHANGE: &str = "task-exchange";

pub struct Tasks<'a> {
    pub(super) launch: &'a Launch,
    pub(super) project: &'a Project,
    pub(super) repository: &'a Repository,
}

impl<'a> Tasks<'a> {
    pub fn new(launch: &'a Launch) -> Result<Self> {
        Self::in_project(launch, launch.facts.needed_project()?)
    }

    pub fn in_project(launch: &'a Launch, project: &'a Project) -> Result<Self> {
        let repository = project.repository.as_ref();
        let repository = repository
            .ok_or(Error::new(format!("{} is no git repository", shown(&project.root))))?;
        Ok(Self { launch, project, repository })
    }

    pub fn kept_refs(&self) -> Result<Vec<KeptRef>> {
        Ok(self.perform(Job::List, &self.project.root)?.kept_refs)
    }

    /// Those of `kept` that are from the run which last had something kept aside.
    pub fn of_latest_run(&self, mut kept: Vec<KeptRef>) -> Vec<KeptRef> {
        let starts = history(self.launch, self.repository).starts;
        let age = |it: &KeptRef| starts.iter().position(|(object, _)| *object == it.object);
        let latest =
            kept.iter().max_by_key(|it| (age(it).map(std::cmp::Reverse), &it.run)).cloned();
        kept.retain(|it| {
            latest.as_ref().is_some_and(|last| (&it.app, &it.run) == (&last.app, &last.run))
        });
        kept
    }

    /// Each is an app, a branch, and why that waits.
    pub fn held_back(&self) -> Vec<(AppName, String, String)> {
        GitLayer::held_back(&self.launch.machine.dirs, self.repository)
    }

    /// Returns what the user should know.
    pub fn take(&self, kept: &KeptRef) -> Result<Vec<String>> {
        let (project, mut history) = (self.project, history(self.launch, self.repository));
        history.hidden.extend(project.survey.hidden.keys().map(Into::into));
        let masked_in_run = &history.hidden | &history.protected;
        let job = Job::Take { name: kept.name.clone(), history };
        let Outcome { mut remarks, unwritten, .. } = self.perform(job, &project.root)?;

        // A commit can hold what the app could not have written.
        let is_masked = |it: &FileChange| {
            it.path.ancestors().any(|path| masked_in_run.contains(path.as_os_str()))
                || project.host_would_run(&it.path, it.mode == "120000")
        };
        let (masked, plain): (Vec<_>, Vec<_>) = unwritten.into_iter().partition(is_masked);
        if !plain.is_empty() {
            self.perform(Job::Write(plain), &project.root)?;
        }
        if !masked.is_empty() {
            let names: Vec<String> = masked.iter().map(|change| shown(&change.path)).collect();
            remarks.push(format!(
                "It changes these too, which are hidden or which programs outside the box would run. They stay as they were until you check them out: {}",
                some_of(&names, 4 * MAX_NAMED)
            ));
        }
        Ok(remarks)
    }

    /// The directory of the worktree with this name, which is made if need be and `may_make` allows it.
    pub fn worktree(&self, name: &WorktreeName, may_make: bool) -> Result<PathBuf> {
        let (machine, common) = (&self.launch.machine, &self.repository.common_dir);
        let main = self.launch.policy.here.as_ref().unwrap_or(&self.project.root);
        let path = machine.resolve_trusted(&worktrees_of(main).join(name.as_str()))?.real;
        let is_made = || Repository::at(&path, &path).is_some_and(|it| it.common_dir == *common);
        // Another launch may be making it just now.
        let _turn = crate::tree::lock_directory(
            &deliveries(self.launch, self.repository).join("worktrees"),
        )?;
        if is_made() {
            return Ok(path);
        }
        if !may_make {
            return Err(
                Error::new(format!("there is no worktree {name} yet")).hint("a launch makes it")
            );
        }
        std::fs::create_dir_all(&path)
            .with_context(|| format!("cannot create {}", shown(&path)))?;
        if let Err(error) = self.perform(Job::AddWorktree { branch: name.branch() }, &path) {
            // Both go only if they are empty.
            path.ancestors().take(2).for_each(|dir| drop(std::fs::remove_dir(dir)));
            return Err(error.within(format!("cannot make the worktree {}", machine.dirs.short(&path))).hint(
                "it needs a first commit, and a branch that no other worktree has; `git worktree prune` forgets one that you have deleted",
            ));
        }
        Ok(path)
    }

    fn perform(&self, job: Job, work_tree: &Path) -> Result<Outcome> {
        let _turn = take_turn(self.launch, self.repository)?;
        self.perform_from(&deliveries(self.launch, self.repository), job, work_tree)
    }

    /// `dir` is for this task alone. The box can write its `exchange`, if there is one.
    pub(super) fn perform_from(&self, dir: &Path, job: Job, work_tree: &Path) -> Result<Outcome> {
        let Self { launch, project, repository } = *self;
        let (users, mut config) = (in_effect(project, repository), repository.inert_config());
        config.extend(SETTINGS.iter().filter_map(|key| setting(key, users.get(key)?)).flatten());
        // Of all filters, only this one is known to run nothing that the project names.
        let lfs = launch.machine.trusted_program("git-lfs").ok();
        let lfs = lfs.filter(|_| users.get("filter.lfs.process").is_some());
        if let Some(program) = &lfs {
            let command = [shell_word(program), b" filter-process".into()].concat();
            config.extend(
                setting("filter.lfs.process", OsStr::from_bytes(&command)).unwrap_or_default(),
            );
            config.extend(b"[lfs]\nskipdownloaderrors = true\n");
        }

        let [config_file, order, exchange] =
            ["config", "task.json", EXCHANGE].map(|it| dir.join(it));
        let mut shares = writable_repository(repository, &config_file);
        if job.only_reads() {
            shares.iter_mut().for_each(|share| share.is_writable = false);
        } else {
            shares.insert(0, Share::writable(work_tree, work_tree));
        }
        shares.push(Share::readable(&order, git_paths::ORDER));
        if exchange.exists() {
            shares.push(Share::writable(exchange, git_paths::EXCHANGE));
        }
        let (common_dir, own_part) = (repository.common_dir.clone(), repository.own_part().into());
        let task = Task { common_dir, own_part, work_tree: work_tree.into(), job };
        let step = "cannot instruct a helper box";
        std::fs::write(config_file, config).context(step)?;
        std::fs::write(order, serde_json::to_vec(&task).context(step)?).context(step)?;
        in_helper_box(launch, repository, Step::Task, shares, Vec::from_iter(lfs))
    }
}
