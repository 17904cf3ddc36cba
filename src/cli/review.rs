//! `diff`, `apply` and `discard`.

use std::ffi::OsStr;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::output::{self, Colour};
use super::recover;
use crate::dirs::Dirs;
use crate::error::{Context, Error, Result};
use crate::launch::{Subject, policy_here};
use crate::machine::Machine;
use crate::manifest::Layer;
use crate::names::AppName;
use crate::process;
use crate::project::Project;
use crate::project::commits::GitLayer;
use crate::project::review::{Change, Kind, Review, listed, write_patch};
use crate::store::Installed;
use crate::text::{shown, some_of};

const MAX_NAMED: usize = 20;
const RUNS: &str = "THE HOST WOULD RUN THIS";
const CRASHED: &str = "a run did not end properly, and if the machine went down then, files may be cut short or empty";
const CONFLICTS: &str = "YOU HAVE CHANGED THIS TOO";

#[derive(clap::Args)]
pub struct Which {
    /// The app, or `exec` for one-shot boxes
    app: AppName,
    /// The project, instead of the one around the current directory
    #[arg(long, value_name = "DIR")]
    project: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct DiffArgs {
    #[command(flatten)]
    which: Which,
    /// Only these files and directories
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// List the paths instead of printing a patch
    #[arg(long, visible_alias = "stat")]
    summary: bool,
    /// List the paths as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct ApplyArgs {
    #[command(flatten)]
    which: Which,
    /// Only these files and directories; the rest goes on waiting
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Don't ask
    #[arg(short, long)]
    yes: bool,
    /// Where you have changed a file too, take the app's and lose yours
    #[arg(long)]
    force: bool,
    /// Go ahead though the machine went down during a run, which may have cut files short
    #[arg(long)]
    despite_crash: bool,
}

#[derive(clap::Args)]
pub struct DiscardArgs {
    #[command(flatten)]
    which: Which,
    /// Don't ask
    #[arg(short, long)]
    yes: bool,
}

struct Pending<'a> {
    app: &'a AppName,
    project: Project,
    review: Option<Review>,
}

impl<'a> Pending<'a> {
    fn find(dirs: &Dirs, which: &'a Which) -> Result<Self> {
        let (mut machine, mut flags) = (Machine::survey(dirs)?, Layer::default());
        flags.project.dir =
            which.project.as_ref().map(|dir| super::flags::path(dirs, dir.as_ref())).transpose()?;
        // Changes outlast their app.
        let is_uninstalled =
            !Installed::exists(dirs, &which.app) && dirs.review_layers(&which.app).exists();
        let subject =
            if is_uninstalled { Subject::OneShot } else { Subject::named(dirs, &which.app)? };
        let policy = policy_here(&machine, &subject, flags)?;
        let project = Project::around(&mut machine, &policy.project)?
            .map_err(|why| Error::new(format!("there is no project here: {why}")))?;
        let review = Review::open(&machine.review_layer(&which.app, &project.root)?, &project.root);
        // The app chose the modes of all that is read from here on.
        process::override_modes();
        Ok(Self { app: &which.app, project, review })
    }

    fn refuse_if_in_use(&self) -> Result<()> {
        if self.review.as_ref().is_some_and(Review::is_in_use) {
            return Err(Error::new(format!("{} is still working on these changes", self.app))
                .hint("quit it, and try again"));
        }
        Ok(())
    }

    fn changes(&self) -> Result<Vec<Change>> {
        self.review.as_ref().map_or(Ok(Vec::new()), Review::settle)
    }

    fn may_be_cut(&self) -> bool {
        self.review.as_ref().is_some_and(Review::may_be_cut)
    }

    /// With the directories that they need.
    fn chosen<'c>(&self, changes: &'c [Change], paths: &[PathBuf]) -> Result<Vec<&'c Change>> {
        let mut inside = Vec::new();
        for path in paths {
            let relative = self.project.relative(path).filter(|relative| {
                changes.iter().any(|change| change.entry.path.starts_with(relative))
            });
            inside.push(relative.ok_or_else(|| {
                Error::new(format!("{} has changed nothing at {}", self.app, shown(path)))
                    .hint(format!("appbox diff {} --summary", self.app))
            })?);
        }
        let is_chosen = |change: &&Change| {
            let (path, kinds) = (
                &change.entry.path,
                [change.entry.old, change.entry.new].map(|node| node.map(|node| node.kind)),
            );
            let is_made = kinds[1] == Some(Kind::Directory) && kinds[0] != kinds[1];
            paths.is_empty()
                || inside
                    .iter()
                    .any(|chosen| path.starts_with(chosen) || (is_made && chosen.starts_with(path)))
        };
        Ok(changes.iter().filter(is_chosen).collect())
    }

    fn would_run(&self, change: &Change) -> bool {
        change.entry.new.is_some_and(|new| {
            new.kind != Kind::Directory
                && self.project.host_would_run(&change.entry.path, new.kind == Kind::Symlink)
        })
    }

    fn marks(&self, change: &Change) -> Vec<&'static str> {
        [(self.would_run(change), RUNS), (change.is_conflict, CONFLICTS)]
            .into_iter()
            .filter_map(|(is_so, mark)| is_so.then_some(mark))
            .collect()
    }

    fn summary(&self, changes: &[&Change]) -> String {
        let row = |change: &&Change| {
            let slash = if change.entry.is_about_directories() { "/" } else { "" };
            vec![
                verb(change).into(),
                format!("{}{slash}", shown(&change.entry.path)),
                self.marks(change).join(", "),
            ]
        };
        output::columns(&listed(changes).iter().map(row).collect::<Vec<_>>())
    }

    fn say_there_are_none(&self) {
        output::say(&format!(
            "{} has no changes waiting in {}.",
            self.app,
            shown(&self.project.root)
        ));
    }
}

fn verb(change: &Change) -> &'static str {
    match (change.entry.old, change.entry.new) {
        (None, _) => "added",
        (_, None) => "deleted",
        _ => "changed",
    }
}

fn named<'c>(changes: impl Iterator<Item = &'c &'c Change>) -> Option<String> {
    let paths: Vec<String> = changes.map(|change| shown(&change.entry.path)).collect();
    (!paths.is_empty()).then(|| some_of(&paths, MAX_NAMED))
}

pub fn diff(dirs: &Dirs, args: &DiffArgs) -> Result<()> {
    let pending = Pending::find(dirs, &args.which)?;
    let all = pending.review.as_ref().map_or(Ok(Vec::new()), Review::look)?;
    let changes = pending.chosen(&all, &args.paths)?;
    let may_be_cut = pending.may_be_cut() && !changes.is_empty();
    if may_be_cut {
        output::notice(CRASHED);
    }
    if args.json {
        let describe = |change: &&Change| {
            let kind = change.entry.new.or(change.entry.old).map(|node| node.kind);
            let (path, runs) = (change.entry.path.to_string_lossy(), pending.would_run(change));
            json!({ "path": path, "change": verb(change), "kind": kind, "host_would_run": runs, "conflict": change.is_conflict, "may_be_cut": may_be_cut })
        };
        return output::json(&listed(&changes).iter().map(describe).collect::<Vec<_>>());
    }
    let Some(review) = pending.review.as_ref().filter(|_| !changes.is_empty()) else {
        pending.say_there_are_none();
        return Ok(());
    };
    if args.summary {
        return output::line(&pending.summary(&changes));
    }
    let sides = review.sides()?;
    for change in listed(&changes) {
        let path = &change.entry.path;
        let mut patch: Vec<u8> = pending
            .marks(change)
            .iter()
            .flat_map(|mark| format!("# {mark}: {}\n", shown(path)).into_bytes())
            .collect();
        write_patch(&sides, &change.entry, pending.project.hides(path), &mut patch)
            .with_context(|| format!("cannot read {}", shown(path)))?;
        if let Some(remark) = unsaid_by_git(change) {
            patch.splice(..0, format!("# {remark}: {}\n", shown(path)).into_bytes());
        }
        print_patch(&patch)?;
    }
    if let Some(paths) = named(changes.iter().filter(|change| pending.would_run(change))) {
        output::notice(&format!("programs outside the box would run these: {paths}"));
    }
    Ok(())
}

/// A patch knows no directories, and of a mode only the owner's right to execute.
fn unsaid_by_git(change: &Change) -> Option<String> {
    match (change.entry.old, change.entry.new) {
        (Some(old), Some(new)) if old.kind == new.kind && old.mode != new.mode => {
            Some(format!("mode {:o} becomes {:o}", old.mode, new.mode))
        }
        _ => change.entry.is_about_directories().then(|| format!("directory {}", verb(change))),
    }
}

/// Exact for a program. For a terminal, nothing in it can hide a line from the reader.
fn print_patch(patch: &[u8]) -> Result<()> {
    let stdout = io::stdout();
    if !stdout.is_terminal() {
        return output::bytes(patch);
    }
    let line = |line: &[u8]| {
        let pieces = line.strip_suffix(b"\n").unwrap_or(line).split(|&byte| byte == b'\t');
        let text =
            pieces.map(|piece| shown(OsStr::from_bytes(piece))).collect::<Vec<_>>().join("\t");
        let colour = [(b'+', Colour::Green), (b'-', Colour::Red), (b'#', Colour::Yellow)]
            .into_iter()
            .find(|(first, _)| line.first() == Some(first));
        colour.map_or(text.clone(), |(_, colour)| output::paint(&text, colour, &stdout)) + "\n"
    };
    output::bytes(
        patch.split_inclusive(|&byte| byte == b'\n').map(line).collect::<String>().as_bytes(),
    )
}

pub fn apply(dirs: &Dirs, args: &ApplyArgs) -> Result<()> {
    let pending = Pending::find(dirs, &args.which)?;
    pending.refuse_if_in_use()?;
    let app = pending.app;
    let refuse_conflicts = |changes: &[&Change]| {
        match named(changes.iter().filter(|change| change.is_conflict && !args.force)) {
        Some(paths) => Err(Error::new(format!("nothing was applied: you have changed these too, since {app} got them: {paths}"))
            .hint(format!("name the other paths to apply those; `appbox diff {app} PATH` compares, and --force takes the app's"))),
        None => Ok(()),
    }
    };
    let mut all = pending.changes()?;
    let shown_changes = pending.chosen(&all, &args.paths)?;
    let Some(review) = pending.review.as_ref().filter(|_| !shown_changes.is_empty()) else {
        pending.say_there_are_none();
        return pending.review.map_or(Ok(()), Review::discard);
    };
    refuse_conflicts(&shown_changes)?;
    output::say(&pending.summary(&shown_changes));
    if pending.may_be_cut() && !args.despite_crash {
        if args.yes {
            return Err(Error::new(format!("nothing was applied: {CRASHED}")).hint(format!(
                "look at `appbox diff {app}`, then apply without -y, or with --despite-crash"
            )));
        }
        output::notice(CRASHED);
    }
    output::confirm(&format!("Apply these changes of {app}?"), args.yes)?;
    if !args.yes {
        // The user may have saved a file while the question was open.
        all = pending.changes()?;
    }
    let changes = pending.chosen(&all, &args.paths)?;
    refuse_conflicts(&changes)?;
    review.apply(&changes).map_err(|error| {
        error.hint(format!("mend that, and run `appbox apply {app}` again to finish"))
    })?;

    let (applied, left) = (listed(&changes).len(), pending.changes()?);
    match listed(&left.iter().collect::<Vec<_>>()).len() {
        0 => pending
            .review
            .map_or(Ok(()), Review::discard)
            .map(|()| output::say(&format!("Applied all {applied}."))),
        waiting => {
            output::say(&format!("Applied {applied}; {waiting} still waiting."));
            Ok(())
        }
    }
}

pub fn discard(dirs: &Dirs, args: &DiscardArgs) -> Result<()> {
    if let Some(dir) = &args.which.project
        && recover::discard_for_missing_project(dirs, &args.which.app, dir, args.yes)?
    {
        return Ok(());
    }
    let pending = Pending::find(dirs, &args.which)?;
    pending.refuse_if_in_use()?;
    let repository = pending.project.repository.as_ref();
    let mut commits = repository
        .map(|repository| GitLayer::abandoned(dirs, Some(repository)))
        .unwrap_or_default();
    commits.retain(|layer| layer.record.app == *pending.app);
    let what = match (pending.review.is_some(), !commits.is_empty()) {
        (false, false) => {
            pending.say_there_are_none();
            return Ok(());
        }
        (true, false) => "changes",
        (false, true) => "undelivered commits",
        (true, true) => "changes and undelivered commits",
    };
    let root: &Path = &pending.project.root;
    output::confirm(
        &format!("Discard the {what} of {} in {} for good?", pending.app, dirs.short(root)),
        args.yes,
    )?;
    commits.into_iter().try_for_each(GitLayer::remove)?;
    pending.review.map_or(Ok(()), Review::discard)?;
    output::say(&format!("Discarded the {what}."));
    Ok(())
}
