//! `diff`, `apply` and `discard`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::change_list::{self, RUNS, Row};
use super::{output, recover};
use crate::dirs::Dirs;
use crate::error::{Context, Error, Result};
use crate::launch::{Subject, policy_here};
use crate::machine::Machine;
use crate::manifest::Layer;
use crate::names::AppName;
use crate::process;
use crate::project::commits::GitLayer;
use crate::project::review::{Change, Review, listed, write_patch};
use crate::project::{FileKind as Kind, MARKERS, PACKAGES, Project, typed_in_project};
use crate::store::Installed;
use crate::text::{shown, some_of, stable_hash};

const MAX_NAMED: usize = 20;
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
    /// List the paths instead of printing a patch, with one line for each dependency tree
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
            let relative = typed_in_project(&self.project.root, path).filter(|relative| {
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

    fn row<'c>(&self, change: &'c Change) -> Row<'c> {
        let marks = [(self.would_run(change), RUNS), (change.is_conflict, CONFLICTS)];
        Row {
            verb: verb(change),
            path: &change.entry.path,
            is_directory: change.entry.is_about_directories(),
            marks: marks
                .into_iter()
                .filter(|(is_so, _)| *is_so)
                .map(|(_, mark)| mark.into())
                .collect(),
        }
    }

    /// Each dependency tree takes one line, unless one of the `typed` paths is in it.
    fn summary(&self, changes: &[&Change], typed: &[PathBuf]) -> String {
        let is_new = |it: &&&Change| it.entry.old.is_none();
        let new: BTreeSet<&Path> =
            changes.iter().filter(is_new).map(|it| it.entry.path.as_path()).collect();
        let typed: Vec<PathBuf> =
            typed.iter().filter_map(|path| typed_in_project(&self.project.root, path)).collect();
        let mut trees = BTreeSet::new();
        for dir in changes
            .iter()
            .filter_map(|it| it.entry.path.parent())
            .flat_map(Path::ancestors)
            .collect::<BTreeSet<_>>()
        {
            // An app could plant a marker among the user's own files, to hide its edits there.
            let is_new_tree = new.contains(dir)
                && (PACKAGES.iter().any(|name| dir.ends_with(name))
                    || MARKERS.iter().any(|name| new.contains(dir.join(name).as_path())));
            let is_tree =
                is_new_tree || self.project.survey.dependency_trees.contains(&stable_hash(dir));
            if is_tree && !typed.iter().any(|path| path.starts_with(dir)) {
                trees.insert(dir);
            }
        }
        let rows: Vec<Row<'_>> = listed(changes).iter().map(|change| self.row(change)).collect();
        change_list::summary(&rows, &trees)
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
    change_list::verb(change.entry.old.is_some(), change.entry.new.is_some())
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
        return output::line(&pending.summary(&changes, &args.paths));
    }
    let sides = review.sides()?;
    for change in listed(&changes) {
        let path = &change.entry.path;
        let both = change.entry.old.zip(change.entry.new).filter(|(old, new)| old.kind == new.kind);
        let mut patch = change_list::comments(
            &pending.row(change),
            both.map(|(old, new)| (old.mode, new.mode)),
        );
        write_patch(&sides, &change.entry, pending.project.hides(path), &mut patch)
            .with_context(|| format!("cannot read {}", shown(path)))?;
        change_list::print_patch(&patch)?;
    }
    if let Some(paths) = named(changes.iter().filter(|change| pending.would_run(change))) {
        output::notice(&format!("programs outside the box would run these: {paths}"));
    }
    Ok(())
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
    output::say(&pending.summary(&shown_changes, &args.paths));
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
