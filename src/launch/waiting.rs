//! Work that has not reached its project: changes under review, and commits of boxes that were killed.

use std::path::PathBuf;

use crate::dirs::Dirs;
use crate::error::{Error, Result};
use crate::machine::Machine;
use crate::names::AppName;
use crate::project::Project;
use crate::project::commits::GitLayer;
use crate::project::review::Review;
use crate::text::shown_word;

pub struct Waiting {
    pub app: AppName,
    /// Where the project was.
    pub project: PathBuf,
    work: Work,
}

enum Work {
    Changes(PathBuf),
    Commits(Box<GitLayer>),
}

impl Waiting {
    /// Of all apps, installed or not, in all projects.
    pub fn all(machine: &Machine) -> Vec<Self> {
        let (mut all, list) =
            (Vec::new(), |dir: PathBuf| std::fs::read_dir(dir).into_iter().flatten().flatten());
        let projects = std::cell::LazyCell::new(|| machine.tainted.paths());
        for of_app in list(machine.dirs.all_review_layers()) {
            let Some(app) =
                of_app.file_name().to_str().and_then(|name| name.parse::<AppName>().ok())
            else {
                continue;
            };
            for layer in list(of_app.path()).filter(|layer| Review::is_waiting(&layer.path())) {
                // Its name ends in the hash of the project's path. Without a record, the name is all there is.
                let name = layer.file_name().to_string_lossy().into_owned();
                let known = name.rsplit('-').next().and_then(|hash| projects.get(hash)).cloned();
                let project = known.unwrap_or(PathBuf::from("/").join(name));
                all.push(Self { app: app.clone(), project, work: Work::Changes(layer.path()) });
            }
        }
        for layer in
            GitLayer::abandoned(&machine.dirs, None).into_iter().filter(GitLayer::has_changed)
        {
            let (app, project) = (layer.record.app.clone(), layer.record.project());
            all.push(Self { app, project, work: Work::Commits(layer.into()) });
        }
        all
    }

    pub fn kind(&self) -> &'static str {
        match self.work {
            Work::Changes(_) => "changes",
            Work::Commits(_) => "commits",
        }
    }

    pub fn is_orphaned(&self) -> bool {
        // A symlink may have been left in its place.
        let is_there = self.project.canonicalize().is_ok_and(|real| real == self.project);
        match &self.work {
            Work::Changes(_) => !is_there,
            Work::Commits(layer) => !is_there || !layer.record.is_in_place(),
        }
    }

    /// What waits, and how to get it.
    pub fn in_words(&self, dirs: &Dirs) -> (String, String) {
        let Self { app, project, work } = self;
        let (what, path) = (
            format!("{} of {app} wait for {}", self.kind(), dirs.short(project)),
            shown_word(project),
        );
        match work {
            _ if self.is_orphaned() => (
                what + ", which is gone",
                format!(
                    "where it is now, run: appbox recover --from {path}; to drop them: appbox discard {app} --project {path}"
                ),
            ),
            Work::Changes(_) => (what, format!("run: appbox diff {app} --project {path}")),
            Work::Commits(_) => (what, "there, run: appbox recover".into()),
        }
    }

    /// It then waits for `project` instead.
    pub fn move_to(self, machine: &Machine, project: &Project) -> Result<()> {
        match self.work {
            Work::Changes(layer) => match Review::open(&layer, &project.root) {
                Some(review) => review.move_to(&machine.review_layer(&self.app, &project.root)?),
                None => Ok(()),
            },
            Work::Commits(layer) => layer.redirect(
                project
                    .repository
                    .as_ref()
                    .ok_or(Error::new("this project is no git repository"))?,
            ),
        }
    }

    pub fn discard(self) -> Result<()> {
        match self.work {
            Work::Changes(layer) => {
                Review::open(&layer, &self.project).map_or(Ok(()), Review::discard)
            }
            Work::Commits(layer) => layer.remove(),
        }
    }
}
