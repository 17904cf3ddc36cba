//! Facts about this machine and this project: all that a plan needs beyond its policy.

mod case;
mod certificates;
#[cfg(any(test, fuzzing))]
pub mod checks;
mod desktop;
mod facts;
mod git;
mod grants;
mod own;
mod patterns;
mod project;
mod records;
mod resolve;
mod rootfs;
mod runtime;
mod search;
mod shares;
mod system;
mod tools;
mod wanted;

use std::path::{Path, PathBuf};

pub use case::refuse_ignored_case;
pub use certificates::Certificates;
pub use desktop::{Bus, Compositor, Wayland};
pub use facts::{Facts, PublicSecrets};
pub use git::Repository;
pub use project::{Aftermath, Committing, Project, Verdict, directory_hashes, holds_secret};
pub use resolve::{Link, Resolved, read_real, resolve};
pub use rootfs::{ROOTFS_PATH, RootParts, RootTree};
pub use search::{Program, is_runnable};
pub use shares::{FetchedTree, Share};
pub use system::{GENERATED_ETC, is_system_directory};
pub use wanted::{BROUGHT_PROGRAMS, Wanted};

use crate::dirs::Dirs;
use crate::error::{Context, Error, Result};
use crate::names::AppName;
use crate::policy::Expansions;
use crate::text::{project_key, shown};

/// What is so whatever the policy.
pub struct Host {
    pub dirs: Dirs,
    pub home: Resolved,
    /// The real path of `~/.var/app`.
    pub app_homes: PathBuf,
    pub user: system::User,
    pub system: system::System,
    pub own: own::OwnFiles,
    pub records: records::Records,
    /// With the links by which the shell got there, so that its `$PWD` works inside.
    pub cwd: Option<Resolved>,
    path: Vec<PathBuf>,
}

impl Host {
    pub fn survey(dirs: &Dirs) -> Result<Self> {
        let locate =
            |path: &Path| resolve(path).with_context(|| format!("cannot locate {}", shown(path)));
        let app_homes = locate(&dirs.app_homes())?.real;
        let records = records::Records::new(dirs.project_records(), app_homes.clone());
        let cwd = std::env::current_dir().ok().filter(|cwd| cwd.is_absolute()).map(|real| {
            let typed = std::env::var_os("PWD")
                .map(PathBuf::from)
                .filter(|pwd| pwd.is_absolute() && *pwd != real);
            let typed = typed.and_then(|pwd| resolve(&pwd).ok()).filter(|pwd| pwd.real == real);
            typed.unwrap_or(Resolved { real, links: Vec::new(), exists: true })
        });
        Ok(Self {
            home: locate(&dirs.home)?,
            user: system::User::current(),
            system: system::System::survey()?,
            own: own::OwnFiles::locate(dirs)?,
            app_homes,
            records,
            cwd,
            path: search::path_entries(),
            dirs: dirs.clone(),
        })
    }

    /// The real path of the layer that holds an app's changes to a project.
    pub fn review_layer(&self, app: &AppName, project: &Path) -> Result<PathBuf> {
        let layers =
            resolve(&self.dirs.review_layers(app)).context("cannot locate appbox's data")?;
        Ok(layers.real.join(project_key(project)))
    }

    pub fn expansions(&self) -> Expansions<'_> {
        Expansions { home: &self.dirs.home, variable: &|name| std::env::var_os(name) }
    }

    /// Resolves a path that is about to be mounted, unless an app could have chosen where it leads.
    pub fn resolve_trusted(&self, path: &Path) -> Result<Resolved> {
        let resolved = resolve(path).with_context(|| format!("cannot locate {}", shown(path)))?;
        match self.records.planted_link(&resolved) {
            None => Ok(resolved),
            Some(link) => Err(Error::new(format!(
                "{} is a link, in a directory that a box has been able to write",
                shown(&link.path)
            ))
            .hint(format!(
                "it leads to {}; name that instead if you mean it",
                shown(&resolved.real)
            ))),
        }
    }
}
