//! Putting the filter between an editor and a launch's box.

use std::path::{Path, PathBuf};

use super::prepared::Launch;
use crate::acp::{Filter, Role};
use crate::error::{Context, Error, Result};
use crate::facts::Facts;
use crate::plan::Plan;
use crate::sandbox::Streams;
use crate::text::shown;

/// Returns the filter, and the streams that the box is to have.
pub fn start(launch: &Launch) -> Result<(Filter, Streams)> {
    let view = View::of(&launch.facts, &launch.plan);
    Filter::start(&launch.policy.app, &|dir, role| view.check(dir, role))
        .context("cannot start the filter for the editor")
}

/// What a box has of the host's directories.
struct View<'a> {
    plan: &'a Plan,
    /// The project comes first.
    roots: Vec<&'a Path>,
    no_project_because: Option<&'a str>,
}

impl<'a> View<'a> {
    fn of(facts: &'a Facts, plan: &'a Plan) -> Self {
        let roots = facts.projects().map(|project| project.root.as_path()).collect();
        Self { plan, roots, no_project_because: facts.no_project_because.as_deref() }
    }

    /// At any other path the agent would find nothing, or a directory that is gone with the box.
    fn check(&self, dir: &Path, role: Role) -> Result<PathBuf> {
        let refuse =
            |why: &str| Error::new(format!("the session's directory {} {why}", shown(dir)));
        let real = dir.canonicalize().ok().filter(|real| dir.is_absolute() && real.is_dir());
        let real = real.ok_or_else(|| refuse("is not a directory's whole path"))?;
        if self.plan.hides(&real) {
            return Err(refuse("is hidden from the box"));
        }
        let is_in_project = self.roots.iter().any(|root| real.starts_with(root));
        if is_in_project || (role == Role::Additional && self.plan.shows(&real)) {
            return Ok(real);
        }
        let why = match (self.roots.first(), self.no_project_because) {
            (Some(root), _) => format!("is not in this box's project, {}", shown(root)),
            (None, Some(why)) => format!("is not in this box, which has no project: {why}"),
            (None, None) => "is not in this box, which has no project".into(),
        };
        Err(refuse(&why).hint(match role {
            Role::Project => {
                "have the editor start the agent there, or put `--project DIR` after `appbox run`"
            }
            Role::Additional => "put `--add-dir DIR` after `appbox run`",
        }))
    }
}
