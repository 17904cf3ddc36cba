//! Where appbox keeps things.

use std::collections::BTreeSet;
use std::fs::DirBuilder;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use crate::error::{Context, Error, Result};
use crate::names::{AppName, HomeName};
use crate::text::{project_key, shown, stable_hash};

#[derive(Debug, Clone)]
pub struct Dirs {
    /// `$HOME` as the user spells it, which may lead through symlinks.
    pub home: PathBuf,
    pub data: PathBuf,
    pub config: PathBuf,
    pub state: PathBuf,
    pub runtime: PathBuf,
    pub desktop_entries: PathBuf,
}

impl Dirs {
    pub fn from_environment() -> Result<Self> {
        let base = directories::BaseDirs::new()
            .filter(|base| base.home_dir().is_absolute() && base.home_dir().parent().is_some())
            .ok_or_else(|| {
                Error::new("there is no home directory to keep apps in")
                    .hint("set HOME to an absolute path other than /")
            })?;
        let home: PathBuf = base.home_dir().components().collect();
        let state =
            base.state_dir().map_or(home.join(".local/state"), Path::to_owned).join("appbox");
        // After `su`, XDG_RUNTIME_DIR is often somebody else's. A home may be shared by machines.
        let runtime = match base.runtime_dir().filter(|dir| is_private(dir)) {
            Some(dir) => dir.join("appbox"),
            None => {
                let machine = rustix::system::uname();
                let machine = machine.nodename().to_string_lossy().replace('/', "_");
                state.join(format!("run-{machine}"))
            }
        };
        Ok(Self {
            data: base.data_dir().join("appbox"),
            config: base.config_dir().join("appbox"),
            desktop_entries: base.data_dir().join("applications"),
            home,
            state,
            runtime,
        })
    }

    pub fn app_homes(&self) -> PathBuf {
        self.home.join(".var/app")
    }

    pub fn app_home(&self, home: &HomeName) -> PathBuf {
        self.app_homes().join(home.to_string())
    }

    pub fn shims(&self) -> PathBuf {
        self.data.join("bin")
    }

    pub fn user_bin(&self) -> PathBuf {
        self.home.join(".local/bin")
    }

    pub fn config_file(&self) -> PathBuf {
        self.config.join("config.toml")
    }

    /// The app's override, or with `None` the one for all apps.
    pub fn override_file(&self, app: Option<&AppName>) -> PathBuf {
        self.config.join(format!("overrides/{}.toml", app.map_or("global", AppName::as_str)))
    }

    /// The same for one project alone.
    pub fn project_override_file(&self, project: &Path, app: Option<&AppName>) -> PathBuf {
        let name = format!("{}.toml", app.map_or("global", AppName::as_str));
        self.overrides_in(project).join(name)
    }

    /// The directory of one project's overrides.
    pub fn overrides_in(&self, project: &Path) -> PathBuf {
        self.project_overrides().join(project_key(project))
    }

    pub fn project_overrides(&self) -> PathBuf {
        self.config.join("overrides/projects")
    }

    /// The two that apply to `app`, of which the second wins. They need not exist.
    pub fn override_files(&self, app: &AppName) -> [PathBuf; 2] {
        [None, Some(app)].map(|app| self.override_file(app))
    }

    /// The two more that apply in `project`, and that win over those.
    pub fn project_override_files(&self, app: &AppName, project: &Path) -> [PathBuf; 2] {
        [None, Some(app)].map(|app| self.project_override_file(project, app))
    }

    /// One file for each directory that a box has been given to write.
    pub fn tainted_directories(&self) -> PathBuf {
        self.data.join("projects")
    }

    /// What searches of large projects have found. They decide what is hidden, as manifests do, so
    /// they are kept with those and not in a cache.
    pub fn listings(&self) -> PathBuf {
        self.data.join("listings")
    }

    /// What the user's tools have said of their settings, and where their programs lead.
    pub fn answers(&self) -> PathBuf {
        self.data.join("answers")
    }

    pub fn lasting_answers(&self) -> PathBuf {
        self.data.join("lasting-answers")
    }

    /// A directory for each app whose login is hidden.
    pub fn logins(&self) -> PathBuf {
        self.data.join("logins")
    }

    /// A directory for each project that has any.
    pub fn checkpoints(&self) -> PathBuf {
        self.data.join("checkpoints")
    }

    pub fn git_layers(&self) -> PathBuf {
        self.data.join("commits")
    }

    /// For each repository, hard links to its loose objects that the last committing box has left.
    pub fn spare_links(&self) -> PathBuf {
        self.data.join("spare-links")
    }

    pub fn all_review_layers(&self) -> PathBuf {
        self.data.join("reviews")
    }

    pub fn review_layers(&self, app: &AppName) -> PathBuf {
        self.all_review_layers().join(app.as_str())
    }

    /// A symlink to appbox's program by the path that shims use.
    pub fn program_symlink(&self) -> PathBuf {
        self.data.join("program")
    }

    /// Symlinks to the runtime directories that have a daemon or a box. Under `su` or cron, a user's shells
    /// don't agree on one.
    pub fn runtime_symlinks(&self) -> PathBuf {
        self.state.join("daemons")
    }

    /// Makes it if need be, and lets a `deny` or a `kill` in any of the user's shells find it.
    pub fn open_runtime(&self) -> Result<OwnedFd> {
        let symlink = self.runtime_symlinks().join(format!("{:016x}", stable_hash(&self.runtime)));
        if !symlink.is_symlink() {
            create_private(&self.runtime_symlinks())?;
            match std::os::unix::fs::symlink(&self.runtime, &symlink) {
                Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {}
                made => made.with_context(|| format!("cannot write {}", shown(&symlink)))?,
            }
        }
        open_private(&self.runtime)
            .or_else(|_| create_private(&self.runtime).and_then(|()| open_private(&self.runtime)))
    }

    /// This shell's, and those of the others.
    pub fn runtime_directories(&self) -> BTreeSet<PathBuf> {
        let symlinks = std::fs::read_dir(self.runtime_symlinks()).into_iter().flatten().flatten();
        symlinks
            .filter_map(|symlink| symlink.path().read_link().ok())
            .chain([self.runtime.clone()])
            .collect()
    }

    pub fn network_logs(&self) -> PathBuf {
        self.state.join("network")
    }

    /// As in "the home of …".
    pub fn owner_of(&self, home: &HomeName) -> String {
        let place = home.project.as_ref().map(|project| format!(" in {}", self.short(project)));
        format!("{}{}", home.app, place.unwrap_or_default())
    }

    /// A path for the terminal, with `~` for the home.
    pub fn short(&self, path: &Path) -> String {
        match path.strip_prefix(&self.home) {
            Ok(rest) if rest.as_os_str().is_empty() => "~".into(),
            Ok(rest) => format!("~/{}", shown(rest)),
            Err(_) => shown(path),
        }
    }
}

fn is_private(dir: &Path) -> bool {
    dir.metadata().is_ok_and(|meta| {
        meta.is_dir()
            && meta.uid() == rustix::process::geteuid().as_raw()
            && meta.mode() & 0o002 == 0
    })
}

/// Creates one of appbox's own directories, with its parents.
pub fn create_private(dir: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(dir)
        .with_context(|| format!("cannot create {}", shown(dir)))
}

/// Opens a directory for a daemon's socket, once it is sure that nobody else controls it.
pub fn open_private(path: &Path) -> Result<OwnedFd> {
    let step = || format!("cannot open {}", shown(path));
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let dir = rustix::fs::open(path, flags, Mode::empty()).with_context(step)?;
    let stat = rustix::fs::fstat(&dir).with_context(step)?;
    if stat.st_uid != rustix::process::geteuid().as_raw() || stat.st_mode & 0o077 != 0 {
        return Err(Error::new(format!("{} is not private to you", shown(path)))
            .hint("remove it, and appbox will make it anew"));
    }
    Ok(dir)
}
