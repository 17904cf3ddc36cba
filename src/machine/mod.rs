//! Facts about this machine and this project: all that a plan needs beyond its policy.

mod resolve;
mod certificates;
mod java;
mod own;
mod search;
mod system;
mod tainted;
mod grants;
mod desktop;
mod patterns;

use std::path::{Path, PathBuf};

pub use self::certificates::Certificates;
pub use self::desktop::{Bus, Compositor, DesktopFacts, Wayland};
pub use self::grants::GrantedPath;
pub use self::java::JavaStore;
pub use self::patterns::matching;
pub use self::resolve::{Resolved, Symlink, read_real, read_settings, resolve, resolve_existing};
pub use self::search::{Program, is_runnable};
pub use self::system::{GENERATED_ETC, System, is_system_directory};
pub use self::tainted::TaintedDirectories;
use crate::dirs::Dirs;
use crate::error::{Context, Error, Result};
use crate::names::AppName;
use crate::policy::Expansions;
use crate::text::{project_key, shown};

/// What is so whatever the policy.
pub struct Machine {
    pub dirs: Dirs,
    pub home: Resolved,
    /// The real path of `~/.var/app`.
    pub app_homes: PathBuf,
    pub user: system::User,
    pub system: system::System,
    pub own: own::OwnFiles,
    pub tainted: tainted::TaintedDirectories,
    /// With the symlinks by which the shell got there, so that its `$PWD` works inside.
    pub cwd: Option<Resolved>,
    pub path: Vec<PathBuf>,
    /// No answer is to be kept for later, since the user only asks what a launch would do.
    pub is_only_looking: bool,
}

impl Machine {
    pub fn survey(dirs: &Dirs) -> Result<Self> {
        let locate =
            |path: &Path| resolve(path).with_context(|| format!("cannot locate {}", shown(path)));
        let app_homes = locate(&dirs.app_homes())?.real;
        let tainted =
            tainted::TaintedDirectories::new(dirs.tainted_directories(), app_homes.clone());
        let cwd = std::env::current_dir().ok().filter(|cwd| cwd.is_absolute()).map(|real| {
            let typed = std::env::var_os("PWD")
                .map(PathBuf::from)
                .filter(|pwd| pwd.is_absolute() && *pwd != real);
            let typed = typed.and_then(|pwd| resolve(&pwd).ok()).filter(|pwd| pwd.real == real);
            typed.unwrap_or(Resolved { real, symlinks: Vec::new(), exists: true })
        });
        Ok(Self {
            home: locate(&dirs.home)?,
            user: system::User::current(),
            system: system::System::survey()?,
            own: own::OwnFiles::locate(dirs)?,
            app_homes,
            tainted,
            cwd,
            path: search::path_entries(),
            is_only_looking: false,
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
        match self.tainted.planted_symlink(&resolved) {
            None => Ok(resolved),
            Some(symlink) => Err(Error::new(format!(
                "{} is a link, in a directory that a box has been able to write",
                shown(&symlink.path)
            ))
            .hint(format!(
                "it leads to {}; name that instead if you mean it",
                shown(&resolved.real)
            ))),
        }
    }
}

#[cfg(test)]
impl Machine {
    /// A Debian-like machine, on which the user `me` is in `~/shop`. None of it need exist.
    pub fn made_up() -> Self {
        let home = Path::new("/home/me");
        let dirs = Dirs {
            home: home.into(),
            data: home.join(".local/share/appbox"),
            config: home.join(".config/appbox"),
            state: home.join(".local/state/appbox"),
            runtime: "/run/user/1000/appbox".into(),
            desktop_entries: home.join(".local/share/applications"),
        };
        let plain = |real: PathBuf| Resolved { real, symlinks: Vec::new(), exists: true };
        Self {
            home: plain(home.into()),
            app_homes: dirs.app_homes(),
            user: system::User { uid: 1000, gid: 100, name: "me".into() },
            system: system::System {
                directories: vec!["/usr".into(), "/etc".into()],
                symlinks: vec![Symlink { path: "/bin".into(), target: "usr/bin".into() }],
                secrets: vec!["/etc/ssl/private".into()],
                etc_entries: None,
                memory: 4 << 30,
            },
            own: own::OwnFiles {
                private: vec![dirs.data.clone(), dirs.config.clone(), dirs.app_homes()],
                protected: Vec::new(),
                executable: "/usr/bin/appbox".into(),
            },
            tainted: TaintedDirectories::new(dirs.tainted_directories(), dirs.app_homes()),
            cwd: Some(plain(home.join("shop"))),
            path: vec!["/usr/bin".into()],
            is_only_looking: false,
            dirs,
        }
    }
}
