//! Running the helper boxes that work on git directories, each with only what it needs.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use clap::ValueEnum;

use crate::dirs::create_private;
use crate::error::{Context, Error, Result};
use crate::facts::Share;
use crate::ipc::channel::Channel;
use crate::launch::helper_box::HelperBox;
use crate::launch::prepared::Launch;
use crate::manifest::Runtime;
use crate::process;
use crate::project::commits::{
    GitLayer, History, Order, Outcome, Step, git_paths, survey_worktrees,
};
use crate::project::git::Repository;
use crate::text::{shown, some_of, stable_hash};
use crate::tree;

pub const MAX_NAMED: usize = 5;
/// The newest of an app's commits in one repository, which it may still rewrite.
const MAX_REMEMBERED: usize = 2000;
const HISTORY: &str = "history.json";

#[derive(Clone, Copy)]
pub struct Steps<'a> {
    pub launch: &'a Launch,
    pub layer: &'a GitLayer,
    pub repository: &'a Repository,
    /// The app still runs.
    pub is_live: bool,
}

impl Steps<'_> {
    pub fn order(&self) -> Order {
        let mut order =
            Order { synced: self.layer.synced(), is_live: self.is_live, ..Order::default() };
        if self.layer.record.moves_branches {
            survey_worktrees(self.layer, self.repository, &mut order);
        }
        order
    }

    /// A live round that was cut short may still be writing to its own.
    fn exchange(&self) -> PathBuf {
        self.layer.path(if self.is_live { "live-exchange" } else { "exchange" })
    }

    /// Collects and delivers. If some refs had to stay behind, it also returns why.
    pub fn bring_across(&self, order: &mut Order) -> Result<(Outcome, Option<Error>)> {
        order.has_pack = true;
        let error = match self.collect(Step::Collect, order).and_then(|_| self.deliver(order)) {
            Ok(outcome) => return Ok((outcome, None)),
            Err(error) => error,
        };
        match self.collect(Step::CollectSound, order) {
            Ok(Outcome { packed, unsound, .. }) if !packed.is_empty() && !unsound.is_empty() => {
                Ok((Outcome { packed, unsound, ..self.deliver(order)? }, Some(error)))
            }
            _ => Err(error),
        }
    }

    fn collect(&self, step: Step, order: &Order) -> Result<Outcome> {
        let exchange = self.exchange();
        tree::remove_path(&exchange)?;
        create_private(&exchange)?;
        let layer = Share::readable(self.layer.path("git"), git_paths::LAYER);
        let shares = vec![
            Share { is_writable: !self.is_live, ..layer },
            Share::readable(self.layer.path("base"), git_paths::BASE),
            Share::writable(&exchange, git_paths::EXCHANGE),
        ];
        self.perform(step, order, shares)
    }

    /// In a process that outlives this one, since a git that is killed leaves its locks behind.
    pub fn deliver(&self, order: &mut Order) -> Result<Outcome> {
        if !self.layer.record.is_in_place() {
            return Err(Error::new(
                "the project has been moved or removed; `appbox list` says how to get them",
            ));
        }
        let step = "cannot deliver the commits";
        let turn = take_turn(self.launch, self.repository)?;
        let (ours, theirs) = Channel::pair().context(step)?;
        let child = process::fork(|| {
            let _ = rustix::process::setsid();
            let apart = process::close_inherited(&[turn.as_fd(), theirs.as_fd()])
                .and_then(|()| process::release_streams(true));
            let outcome = apart.context(step).and_then(|()| self.deliver_and_note(order));
            theirs.send_bulky(&outcome, &[]).is_err().into()
        });
        drop(theirs);
        let answer = ours.receive_bulky::<Result<Outcome>>();
        process::wait_for(child.context(step)?).context(step)?;
        answer.context(step)?.ok_or(Error::new("the delivery was cut short"))?.0
    }

    fn deliver_and_note(&self, order: &mut Order) -> Result<Outcome> {
        let (mut history, app) =
            (history(self.launch, self.repository), self.layer.record.app.as_str());
        order.own_commits = history.commits.get(app).into_iter().flatten().cloned().collect();

        let mut shares = writable_repository(self.repository, &self.layer.path("base/config"));
        shares.push(Share::readable(self.layer.path("git"), git_paths::LAYER));
        if order.has_pack {
            shares.push(Share::readable(self.exchange(), git_paths::EXCHANGE));
        }
        let mut outcome = self.perform(Step::Deliver, order, shares)?;
        if !outcome.new_commits.is_empty() || !outcome.starts.is_empty() {
            let commits = history.commits.entry(app.into()).or_default();
            commits.splice(..0, outcome.new_commits.drain(..));
            commits.truncate(MAX_REMEMBERED);
            if let Some(project) =
                self.launch.facts.project.as_ref().filter(|_| !outcome.starts.is_empty())
            {
                history.hidden.extend(self.layer.record.hidden.iter().cloned());
                history.protected.extend(project.survey.protected.keys().map(Into::into));
            }
            history.starts.splice(..0, outcome.starts.drain(..));
            history.starts.truncate(MAX_REMEMBERED);
            let file = deliveries(self.launch, self.repository).join(HISTORY);
            tree::write_atomically(&file, &serde_json::to_vec(&history).context(HISTORY)?, 0o600)?;
        }
        if self.is_live {
            let line = self.line(self.news_of(&outcome));
            outcome.synced.untold.extend(line);
            self.layer.save(&outcome.synced)?;
        }
        Ok(outcome)
    }

    /// Of what that box says, only its values of refs are kept, which no check relies on.
    pub fn refresh(&self, order: &Order) -> Result<bool> {
        let shares = vec![
            Share::writable(self.layer.path("git"), git_paths::LAYER),
            Share::readable(self.layer.path("base"), git_paths::BASE),
        ];
        let outcome = self.perform(Step::Refresh, order, shares)?;
        let mut synced = order.synced.clone();
        (synced.refs, synced.heads) = (outcome.synced.refs, outcome.synced.heads);
        synced.merges = outcome.synced.merges;
        self.layer.save(&synced)?;
        Ok(outcome.is_behind)
    }

    /// What the user should know of a delivery.
    pub fn news_of(&self, outcome: &Outcome) -> Vec<String> {
        let mut parts = Vec::new();
        if !outcome.kept.is_empty() {
            let kept = some_of(&outcome.kept, MAX_NAMED);
            parts.push(format!("kept as {kept}. To bring that in: appbox commits --take"));
        }
        parts.extend(outcome.remarks.iter().cloned());
        // A commit can hold what the work tree could not be made to, and a checkout would write it.
        let would_run = |(path, is_symlink): &&(String, bool)| {
            self.launch.facts.project.iter().any(|it| it.host_would_run(path.as_ref(), *is_symlink))
        };
        let runnable: Vec<String> =
            outcome.written.iter().filter(would_run).map(|(path, _)| shown(path)).collect();
        if !runnable.is_empty() {
            parts.push(format!(
                "look at these files in its commits, which programs outside the box would run: {}",
                some_of(&runnable, 4 * MAX_NAMED)
            ));
        }
        parts
    }

    pub fn line(&self, parts: Vec<String>) -> Option<String> {
        let app = &self.layer.record.app;
        (!parts.is_empty()).then(|| format!("{app} and git: {}", parts.join("; ")))
    }

    pub fn perform(&self, step: Step, order: &Order, mut shares: Vec<Share>) -> Result<Outcome> {
        let (layer, file) = (self.layer, self.exchange().with_extension("json"));
        let writing = "cannot instruct a helper box";
        std::fs::write(&file, serde_json::to_vec(order).context(writing)?).context(writing)?;
        shares.push(Share::readable(file, git_paths::ORDER));
        shares.push(Share::readable(layer.record_file(), git_paths::RECORD));
        shares
            .push(Share::readable(self.repository.common_dir.join("objects"), git_paths::OBJECTS));
        // A layer of the first release has none.
        create_private(&layer.path("pinned"))?;
        shares.push(Share::readable(layer.path("pinned"), git_paths::PINNED));
        in_helper_box(self.launch, self.repository, step, shares, Vec::new())
    }
}

/// Without it, every commit counts as the user's.
pub fn history(launch: &Launch, repository: &Repository) -> History {
    let bytes = std::fs::read(deliveries(launch, repository).join(HISTORY)).unwrap_or_default();
    serde_json::from_slice(&bytes).unwrap_or_default()
}

pub fn deliveries(launch: &Launch, repository: &Repository) -> PathBuf {
    let name = format!("{:016x}", stable_hash(&repository.common_dir));
    launch.machine.dirs.data.join("deliveries").join(name)
}

/// One box at a time changes a repository, since each reads the branch and the index first.
pub fn take_turn(launch: &Launch, repository: &Repository) -> Result<File> {
    tree::lock_directory(&deliveries(launch, repository))
}

/// With `config` in place of its own, which may name programs, and which an earlier box may have written.
pub fn writable_repository(repository: &Repository, config: &Path) -> Vec<Share> {
    let common = &repository.common_dir;
    let configs = [
        common.join("config"),
        common.join("config.worktree"),
        repository.git_dir.join("config.worktree"),
    ];
    let configs: BTreeSet<PathBuf> =
        configs.into_iter().filter(|file| file.symlink_metadata().is_ok()).collect();
    let mut shares = vec![Share::writable(common, common)];
    shares.extend(configs.into_iter().map(|file| Share::readable(config, file)));
    shares
}

/// `programs` are those that git is to run.
pub fn in_helper_box(
    launch: &Launch,
    repository: &Repository,
    step: Step,
    mut shares: Vec<Share>,
    mut programs: Vec<PathBuf>,
) -> Result<Outcome> {
    let (appbox, git) = (&launch.machine.own.executable, launch.machine.trusted_program("git")?);
    // A repository may borrow objects from a directory that the user has granted.
    for objects in repository.alternates() {
        if launch.facts.grants.iter().any(|grant| objects.starts_with(&grant.resolved.real)) {
            shares.push(Share::readable(&objects, &objects));
        }
    }
    programs.extend([appbox.clone(), git.clone()]);
    let name =
        step.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
    let helper = HelperBox {
        programs,
        command: vec![appbox.into(), "git-step".into(), name.into(), git.into()],
        shares,
        // The step reads what the app left with `openat2`.
        runtime: Some(if launch.policy.runtime.support().openat2 {
            launch.policy.runtime
        } else {
            Runtime::Native
        }),
        ..HelperBox::default()
    };
    let output = helper.prepare(&launch.machine.dirs)?.output()?;
    let outcome: Result<Outcome> = serde_json::from_slice(&output).unwrap_or_else(|_| {
        Err(Error::new(format!("git was cut short {}", String::from_utf8_lossy(&output).trim())))
    });
    outcome.map_err(|error| Error {
        message: shown(error.message),
        hint: error.hint.map(shown),
        ..error
    })
}
