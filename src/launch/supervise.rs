//! Building a launch's box, connecting it to the proxy and the terminal, and staying until it ends.

use std::path::Path;

use super::git_link::Start;
use super::home::ReadyHome;
use super::limits::Limiter;
use super::live::{self, LiveSettings};
use super::paste::Paster;
use super::prepared::Launch;
use super::settings::Subject;
use super::supervisor::{EventSources, Exit, Supervisor};
use super::{acp, join, notices, services};
use crate::acp::Filter;
use crate::dirs::create_private;
use crate::error::{Context, ErrorKind, Result};
use crate::ipc::channel::Channel;
use crate::ipc::{Fd, Sealed};
use crate::manifest::{MenuKey, NetworkMode};
use crate::names::AppName;
use crate::plan::{Mask, MaskKind};
use crate::policy::{HostLayer, Origin};
use crate::project::Project;
use crate::project::commits::GitLayer;
use crate::project::review::Review;
use crate::proxy::{self, DaemonConnection, Files, Registration, Traffic};
use crate::sandbox::backend::{self, Built};
use crate::sandbox::{FirstProcess, NewSecrets, Streams, WatchProcess, Watcher, forward_files};
use crate::store::{Registered, Turn, note_use};
use crate::text::stable_hash;
use crate::tty::{Relay, Terminal};

/// What was taken for a box before it is built.
#[derive(Default)]
pub struct Held<'a> {
    pub early: Option<FirstProcess>,
    pub home: ReadyHome,
    /// Other launches of the app wait for it, until this box is listed and they can join it.
    pub turn: Option<Turn>,
    pub git_broker: Option<&'a Channel>,
    /// Waits for what has been going on while the box was built.
    pub before_start: Option<&'a dyn Fn() -> Result<()>>,
}

pub struct Outcome {
    pub exit: Exit,
    /// It has no refusals if there is no user at a terminal, who might allow them.
    pub traffic: Traffic,
}

pub fn supervise(launch: &Launch, held: Held<'_>, notify: &dyn Fn(&str)) -> Result<Outcome> {
    let outcome = build_and_run(launch, held, notify);
    Supervisor::release_interrupts();
    outcome.map_err(|error| {
        if error.kind != ErrorKind::NamespacesRefused || !launch.machine.bubblewrap_works() {
            return error;
        }
        let other = error.hint.clone().unwrap_or_default();
        error.hint(format!("{other}. Or use the system's bubblewrap, which is allowed them: appbox override global --runtime bwrap"))
    })
}

fn build_and_run(launch: &Launch, held: Held<'_>, notify: &dyn Fn(&str)) -> Result<Outcome> {
    let Launch { machine, policy, facts, plan, .. } = launch;
    let Held { early, home, turn, git_broker, before_start } = held;
    create_own_directories_in_view(launch)?;
    let signals = Supervisor::intercept_signals()?;
    let (filter, filtered) = launch.speaks_acp.then(|| acp::start(launch)).transpose()?.unzip();
    let terminal = if filter.is_some() { None } else { Terminal::detect()? };
    let has_user = terminal.is_some();
    let pty = terminal.as_ref().map(Terminal::request);
    let streams = filtered.map_or_else(|| Streams::own(pty.as_ref()), Ok)?;
    let mut building = backend::start(plan, pty, streams, early)?;

    // The box is built meanwhile.
    let on_new_secrets =
        |project: &Project, paths: &[&Path]| note_new_secrets(launch, project, paths);
    let watch = |project| NewSecrets::new(plan, project, &on_new_secrets);
    let new_secrets = facts.projects().map(watch).collect();
    let mut watcher = Watcher::new(plan, new_secrets);
    // Such helper boxes come and go with each commit, and the user has nothing to tell them.
    let is_listed = policy.app != AppName::of_helper_boxes() || plan.network != NetworkMode::None;
    let register = || Registered::new(&machine.dirs, &join::listing(launch));
    let registered = is_listed.then(register).transpose()?;
    drop(turn);
    if matches!(launch.subject, Subject::App(_)) {
        note_use(&machine.dirs, &policy.app);
    }
    let mut about_ports = Vec::new();
    let published = live::publish_at_launch(launch, &mut about_ports)?;
    let mut box_fds = building.listeners()?;
    box_fds.extend(published);
    let mut daemon = None;
    if plan.network == NetworkMode::Proxy {
        let registration = registration(launch, &home, has_user)?;
        daemon = Some(DaemonConnection::register(&machine.dirs, registration, box_fds)?);
    }

    // The app has not started, so nothing in the box is hostile yet but what is in its home.
    let Built { sandbox, handles, app_mounts, console, notices, spool } = building.finish()?;
    for notice in notices.iter().chain(&about_ports) {
        notify(notice);
    }
    for port in daemon.iter().flat_map(|daemon| &daemon.taken_ports) {
        notify(&notices::of_taken_port(port));
    }
    watcher.check_anchors(&handles)?;
    let watcher = WatchProcess::start(watcher, &handles, &*sandbox.pidfd()?)?;
    let master = sandbox.wait_until_confined()?.or(console);
    forward_files(&plan.forwarded_files, handles.for_forwarding())?;
    let (mut services, url_opener) = services::start(launch, &handles.root, &app_mounts)?;
    if let Some(broker) = git_broker {
        let listener = services.git_listener.take().map(Fd::new);
        broker
            .send(&Start { listener, has_terminal: has_user })
            .context("the git broker has died")?;
    }
    drop(app_mounts);
    let mut limiter = Limiter::new(launch, &sandbox)?;
    before_start.map(|wait| wait()).transpose()?;
    let mut relay = None;
    if let Some((terminal, master)) = terminal.zip(master) {
        relay = Some(Relay::new(
            terminal,
            master.into_owned().context("cannot take the box's terminal")?,
            if daemon.is_some() || git_broker.is_some() {
                launch.config.ask.menu_key
            } else {
                MenuKey(None)
            },
            policy.desktop.paste,
        ));
    }

    let mut settings = LiveSettings::new(launch, daemon);
    let sources = EventSources {
        masks: Some((handles, watcher)),
        settings: Some(&mut settings),
        calls: registered.as_ref(),
        git_broker,
        limiter: limiter.as_mut(),
        url_opener,
        paster: policy.desktop.paste.then(|| Paster::new(launch, services.paste_listener.take())),
        notify: Some(notify),
    };
    let exit = Supervisor::new(sandbox, signals, relay, sources).run();

    drop(services);
    let drained = filter.map_or(Ok(()), Filter::finish).context("the app's last messages are lost");
    let about_home = home.finish(launch);
    drop(registered);
    let mut exit = spool.finish().and(drained).and(exit);
    if let Ok(exit) = &mut exit {
        exit.amend(None, about_home);
    }
    if let (Ok(exit), Some(limiter)) = (&mut exit, limiter) {
        let (status, notices) = limiter.finish();
        exit.amend(status, notices);
    }
    let mut traffic = settings.daemon.map(DaemonConnection::finish).unwrap_or_default();
    traffic
        .refused
        .retain(|it| has_user && !policy.no_ask.iter().any(|rule| rule.denies(&it.target)));
    Ok(Outcome { exit: exit?, traffic })
}

/// Runs in the watcher's process, once it has masked `paths`.
fn note_new_secrets(launch: &Launch, project: &Project, paths: &[&Path]) -> Result<()> {
    if let Some(layer) = launch.facts.review.as_ref().filter(|_| project.is_under_review) {
        Review::hide_during_run(layer, &project.root, paths)?;
    }
    if let Some(committing) = &project.committing {
        GitLayer::hide_during_run(&committing.layer, paths)?;
    }
    // A full disk is no reason to stop the box.
    let _ = launch
        .machine
        .tainted
        .update(&project.root, |record| record.hidden.extend(paths.iter().map(stable_hash)));
    Ok(())
}

fn registration(launch: &Launch, home: &ReadyHome, has_user: bool) -> Result<Registration> {
    let ca_files = launch.facts.certificates.iter().flat_map(|trusted| &trusted.files);
    let files = Files {
        log: proxy::log::file_of(&launch.machine.dirs, &launch.policy.app).into(),
        overrides: HostLayer::override_files(&launch.plan.hosts),
        ca_files: ca_files.map(Into::into).collect(),
        tokens: home.tokens.clone().map(Into::into),
    };
    // A saved setting must not make a script or an editor wait for nobody.
    let ask = &launch.policy.ask;
    let asks = ask.value && (has_user || ask.origin == Origin::Flags);
    Ok(Registration {
        ask_seconds: asks.then_some(launch.config.ask.seconds.get()),
        no_ask: launch.policy.no_ask.clone(),
        app: launch.policy.app.clone(),
        hosts: launch.plan.hosts.clone(),
        closed_hosts: launch.policy.closed_hosts(),
        routes: launch.routes()?,
        callback_ports: (launch.policy.desktop.callback_ports.iter().map(|port| port.0))
            .filter(|port| !launch.policy.publish.contains(port))
            .collect(),
        files: Sealed::new(&files).context("cannot register the box")?,
        secrets: launch.vault.as_ref().map(|vault| vault.for_hosts.clone()),
        hidden_logins: (launch.policy.hidden_logins())
            .map(|(name, login)| (name.clone(), login.clone()))
            .collect(),
        connections_per_app: launch.config.daemon.connections_per_app.get(),
        idle_seconds: launch.config.daemon.idle_seconds.get(),
    })
}

/// Where a grant would show them, appbox's own directories must exist, or they could not be masked.
fn create_own_directories_in_view(launch: &Launch) -> Result<()> {
    let machine = &launch.machine;
    for Mask { path, how, .. } in &launch.plan.masks {
        let is_own = *how == MaskKind::Hidden && machine.own.private.contains(path);
        // The directories in /run/user are the login manager's to make.
        let may_create = !path.starts_with("/run/user") || *path == machine.dirs.runtime;
        if is_own && may_create && !path.exists() {
            create_private(path)?;
        }
    }
    Ok(())
}
