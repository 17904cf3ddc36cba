//! One run of a prepared launch: lock, build, register, supervise.

mod files;
mod helper_box;
mod lookup;
mod notices;
mod services;
mod url_opener;
mod waiting;
mod commits;
mod settings;
mod supervisor;
mod exec;
mod join;
mod prepare;

use std::path::Path;

pub use self::exec::enter;
pub use self::helper_box::{HelperBox, Online};
use self::join::Joined;
pub use self::prepare::{Request, Start};
pub use self::settings::{
    Subject, anchor_patterns, check_policy, policy_of, policy_with_override, settle_secrets,
};
use self::supervisor::{EventSources, Exit, Supervisor};
use self::url_opener::UrlOpener;
pub use self::url_opener::ask_to_open;
pub use self::waiting::Waiting;
use crate::dirs::create_private;
use crate::error::{Error, ErrorKind, Result};
use crate::facts::Facts;
use crate::machine::Machine;
use crate::manifest::{Config, HomeMode, NetworkMode};
use crate::plan::{BoxFd, MaskKind, Plan};
use crate::policy::Policy;
use crate::project::commits::GitLayer;
use crate::project::review::Review;
use crate::proxy::{self, DaemonConnection, Registration, Routes};
use crate::sandbox::{ForwardedFile, NewSecrets, Sandbox, WatchProcess, Watcher, forward_files};
use crate::secrets::Vault;
use crate::store::{Home, Joining, Listing, Registered, Turn, Use, note_use};
use crate::text::stable_hash;
use crate::tty::{Relay, Terminal};

/// All that is decided about a run. Making one changes nothing but a cache.
pub struct Launch {
    pub machine: Machine,
    pub config: Config,
    pub policy: Policy,
    pub facts: Facts,
    pub plan: Plan,
    vault: Option<Vault>,
    is_installed: bool,
    forwarded_files: Vec<ForwardedFile>,
    joining: Option<Joining>,
    /// They keep its fetched program and its root filesystem from being removed.
    _locks: Vec<std::fs::File>,
}

impl Launch {
    pub fn routes(&self) -> Result<Routes> {
        let mut routes = Routes::from_settings(&self.config, |name| std::env::var(name).ok())?;
        // The user has named these, wherever they are.
        for gateway in self.policy.gateways.iter().filter(|gateway| gateway.is_elsewhere) {
            routes.private_hosts.push(gateway.rule.clone());
            if gateway.is_on_loopback() {
                routes.no_proxy.push(gateway.rule.to_string());
            }
        }
        Ok(routes)
    }

    /// Returns the app's exit status. `notify` is for the few things that the user should know.
    pub fn run(&self, notify: &dyn Fn(&str)) -> Result<u8> {
        let Self { machine, policy, facts, plan, .. } = self;
        for forwarded in self.forwarded_files.iter().filter(|forwarded| forwarded.is_writable) {
            machine.tainted.update(&forwarded.source, |_| {})?;
        }
        let turn = match self.join(notify)? {
            Joined::Yes(status) => return Ok(status),
            Joined::No(turn) => turn,
        };
        let registration =
            (plan.network == NetworkMode::Proxy).then(|| self.registration()).transpose()?;
        let is_persistent = policy.home == HomeMode::Persistent;
        if is_persistent && Home::is_being_replaced(&machine.dirs, &policy.app) {
            notify(&format!(
                "waiting for another command, which is replacing the home of {}",
                policy.app
            ));
        }
        let home = is_persistent
            .then(|| Home::open(&machine.dirs, &policy.app, Use::Shared))
            .transpose()?;
        let _mount_points = match &home {
            Some(home) => Some(home.hold_mount_points(machine, &plan.made_in_home())?),
            None => None,
        };
        let warnings = facts.record_launch(machine)?;
        self.create_own_directories_in_view()?;
        notices::before(self, home.as_ref())
            .iter()
            .chain(&warnings)
            .for_each(|notice| notify(notice));

        let review = self.begin_review()?;
        let commits = self.begin_commits(notify)?;
        let ending = self
            .supervise(registration, home, turn, notify)
            .map_err(|error| self.offering_bubblewrap(error));

        // Also after a failure: the app may have run.
        Supervisor::release_interrupts();
        let wanted = ending.as_ref().map_or(&[][..], |(_, wanted)| wanted);
        let about_commits = commits.and_then(|layer| self.finish_commits(layer, false));
        let about_review = review.and_then(|review| notices::of_review(&policy.app, review.end()));
        (ending.iter().flat_map(|(ending, _)| ending.to_repeat.clone()))
            .chain(notices::after(self, wanted))
            .chain(about_commits)
            .chain(about_review)
            .for_each(|notice| notify(&notice));
        ending.map(|(ending, _)| ending.pass_on())
    }

    fn offering_bubblewrap(&self, error: Error) -> Error {
        if error.kind != ErrorKind::NamespacesRefused || !self.machine.bubblewrap_works() {
            return error;
        }
        let other = error.hint.clone().unwrap_or_default();
        error.hint(format!("{other}. Or use the system's bubblewrap, which is allowed them: appbox override global --runtime bwrap"))
    }

    fn begin_review(&self) -> Result<Option<Review>> {
        let Some((project, layer)) = self.facts.project.as_ref().zip(self.facts.review.as_ref())
        else {
            return Ok(None);
        };
        Review::begin(
            layer,
            &project.root,
            self.plan.hidden_in(&project.root),
            (project.surveyed_at, &project.survey.names),
        )
        .map(Some)
    }

    /// Also returns the hosts that the user, if there was one, may want to allow.
    fn supervise(
        &self,
        registration: Option<Registration>,
        home: Option<Home>,
        turn: Option<Turn>,
        notify: &dyn Fn(&str),
    ) -> Result<(Exit, Vec<String>)> {
        let Self { machine, policy, plan, .. } = self;
        let signals = Supervisor::intercept_signals()?;
        let terminal = Terminal::detect()?;
        let is_watched = terminal.is_some();
        let pty = terminal.as_ref().map(Terminal::request);
        let mut the_box = Sandbox::begin(plan, pty.as_ref())?;
        let witness = |paths: &[&Path]| self.note_new_secrets(paths);
        let project = self.facts.project.as_ref();
        let new_secrets = project
            .map(|project| NewSecrets::new(plan, project, self.facts.review.is_some(), &witness));
        let mut watcher = Watcher::new(plan, new_secrets);
        let registered = Registered::new(&machine.dirs, &self.listing())?;
        drop(turn);
        self.is_installed.then(|| note_use(&machine.dirs, &policy.app));
        let mut box_fds = the_box.box_fds(plan)?;
        box_fds.extend(
            self.vault.as_ref().map(Vault::share).transpose()?.map(|fd| (BoxFd::Secrets, fd)),
        );
        let mut link = registration
            .map(|registration| DaemonConnection::register(&machine.dirs, registration, box_fds))
            .transpose()?;
        let built = the_box.built(plan, pty)?;
        let taken = link.iter().flat_map(|link| &link.taken_ports).map(notices::of_taken_port);
        built.notices.iter().cloned().chain(taken).for_each(|notice| notify(&notice));
        watcher.check_anchors(&built.handles)?;
        let watcher = WatchProcess::start(watcher, &built.handles, &the_box.pidfd()?)?;
        forward_files(&self.forwarded_files, built.handles.for_forwarding())?;
        let services = self.start_services(&built)?;
        let links = policy.desktop.open_urls.then(|| UrlOpener::listen(self, &built.handles.root));
        let relay =
            terminal.zip(built.terminal).map(|(terminal, master)| Relay::new(terminal, master));

        let sources = EventSources {
            masks: Some((built.handles, watcher)),
            link: link.as_mut(),
            calls: Some(&registered),
            links: links.transpose()?,
            notify: Some(notify),
        };
        let ending = Supervisor::new(the_box, signals, relay, sources).run();

        drop((services, home, registered));
        let ending = built.spool.finish().and(ending);
        let wanted = link.map(DaemonConnection::finish).filter(|_| is_watched).unwrap_or_default();
        Ok((ending?, wanted))
    }

    /// In the watcher's process, once it has covered them.
    fn note_new_secrets(&self, paths: &[&Path]) -> Result<()> {
        let Some(project) = &self.facts.project else { return Ok(()) };
        if let Some(layer) = &self.facts.review {
            Review::hide_during_run(layer, &project.root, paths)?;
        }
        if let Some(committing) = &project.committing {
            GitLayer::hide_during_run(&committing.layer, paths)?;
        }
        // A full disk is no reason to stop the box.
        let _ = self
            .machine
            .tainted
            .update(&project.root, |record| record.hidden.extend(paths.iter().map(stable_hash)));
        Ok(())
    }

    fn listing(&self) -> Listing {
        Listing {
            app: self.policy.app.clone(),
            started: jiff::Timestamp::now(),
            project: self
                .facts
                .project
                .as_ref()
                .map(|project| project.root.to_string_lossy().into()),
            command: self.plan.command.iter().map(|word| word.to_string_lossy().into()).collect(),
            joining: self.joining,
            lists_mount_points: true,
        }
    }

    fn registration(&self) -> Result<Registration> {
        Ok(Registration {
            app: self.policy.app.clone(),
            hosts: self.policy.hosts.clone(),
            closed_hosts: self.policy.closed_hosts(),
            routes: self.routes()?,
            callback_ports: (self.policy.desktop.callback_ports.iter().map(|port| port.0))
                .filter(|port| !self.policy.publish.contains(port))
                .collect(),
            ca_files: self
                .facts
                .certificates
                .iter()
                .flat_map(|trusted| &trusted.files)
                .map(Into::into)
                .collect(),
            log_file: proxy::log::file_of(&self.machine.dirs, &self.policy.app).into(),
            connections_per_app: self.config.daemon.connections_per_app.get(),
            idle_seconds: self.config.daemon.idle_seconds.get(),
        })
    }

    /// Where a grant would show them, they must exist in order to be covered from the start.
    fn create_own_directories_in_view(&self) -> Result<()> {
        let hidden = self.plan.masks.iter().filter(|mask| mask.how == MaskKind::Hidden);
        let own = hidden
            .filter(|mask| self.machine.own.private.contains(&mask.path) && !mask.path.exists());
        own.filter(|mask| {
            !mask.path.starts_with("/run/user") || mask.path == self.machine.dirs.runtime
        })
        .try_for_each(|mask| create_private(&mask.path))
    }
}
