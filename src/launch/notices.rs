//! What the user is told around a run. Usually nothing.

use std::cell::LazyCell;
use std::path::PathBuf;

use super::prepared::Launch;
use super::settings::Subject;
use crate::error::Result;
use crate::manifest::NetworkMode;
use crate::names::AppName;
use crate::policy::{Origin, Policy};
use crate::project::ExitAudit;
use crate::proxy::Wanted;
use crate::sandbox::{landlock_has_scopes, listening_ports};
use crate::store::Installed;
use crate::text::{shown, shown_word, some_of};

const MAX_PATHS: usize = 20;
const MAX_HOSTS: usize = 5;

pub fn before(launch: &Launch) -> Vec<String> {
    let app = &launch.policy.app;
    let no_project = launch
        .facts
        .no_project_because
        .as_ref()
        .map(|why| format!("running with no project: {why}"));
    let passed_over = launch.facts.passed_over.as_ref().map(|path| {
        format!("passing over {}: a box has been able to write there. To accept it, install {app} again", shown(path))
    });
    let abstract_sockets = (launch.plan.network == NetworkMode::Host && !landlock_has_scopes())
        .then(|| "on the host's network, this kernel cannot keep the app from abstract sockets, such as X11's".into());
    let mut gateways = launch.policy.gateways.iter().filter(|gateway| gateway.is_elsewhere);
    let without_login = gateways
        .next()
        .filter(|_| {
            launch.policy.hides_login() && launch.policy.secrets_with_values().next().is_none()
        })
        .map(|it| {
            format!(
                "a hidden login is not sent to the gateway {}. To send it: --hide-login=false",
                it.url.authority()
            )
        });
    // A stored grant is also for the times when there is no display, or no agent.
    let desktop = &launch.facts.desktop;
    let missing = desktop.missing.iter().filter(|missing| missing.origin == Origin::Flags);
    [
        no_project,
        passed_over,
        abstract_sockets,
        without_login,
        of_acp(launch),
        desktop.trouble.clone(),
    ]
    .into_iter()
    .flatten()
    .chain(missing.map(|missing| missing.value.clone()))
    .chain(launch.facts.notices.iter().cloned())
    .collect()
}

fn of_acp(launch: &Launch) -> Option<String> {
    let (Policy { app, acp, .. }, true) = (&launch.policy, launch.speaks_acp) else { return None };
    let is_unknown = |it: &Installed| {
        it.manifest.layer.acp.is_none() && acp.arguments.is_empty() && acp.program.is_none()
    };
    match &launch.subject {
        _ if acp.always.is_none() => {
            Some("going by its arguments, the app speaks ACP, so its output is filtered. If it doesn't: --acp=false".into())
        }
        Subject::App(installed) if is_unknown(installed) => {
            Some(format!("the manifest of {app} names no arguments for ACP, so it may not speak that; see docs/editors.md"))
        }
        _ => None,
    }
}

pub fn of_taken_port(port: &u16) -> String {
    format!("localhost:{port} is taken, so a login's answer cannot reach the app there")
}

/// `taken` are the files of `private` that have been moved, and where to.
pub fn after(
    launch: &Launch,
    refused: &[Wanted],
    taken: &[(PathBuf, Option<PathBuf>)],
) -> Vec<String> {
    let is_granted = |root: &PathBuf| {
        let mut writable = launch
            .facts
            .grants
            .iter()
            .filter(|grant| grant.writable)
            .map(|grant| &grant.resolved.real);
        writable.any(|granted| granted.starts_with(root) || root.starts_with(granted))
    };
    let mut notices = Vec::new();
    for (path, copy) in taken {
        let Some(copy) = copy else { continue };
        let (path, copy) = (shown(path), launch.machine.dirs.short(copy));
        notices.push(format!(
            "the new {path} is for this box alone, so the project's is left blank: {copy}"
        ));
    }
    for project in launch.facts.projects().filter(|it| it.writable || is_granted(&it.root)) {
        let is_added = launch.facts.added.iter().any(|added| added.root == project.root);
        match project.exit_audit(&launch.machine.tainted) {
            Ok(mut exit_audit) => {
                for path in exit_audit.lists().into_iter().flatten().filter(|_| is_added) {
                    *path = project.root.join(&path);
                }
                exit_audit.new_runnable.retain(|path| !taken.iter().any(|(it, _)| it == path));
                notices.extend(about_project(exit_audit, launch.plan.nested));
            }
            Err(error) => {
                let which = if is_added { shown(&project.root) } else { "the project".into() };
                notices.push(format!("{which} was not checked for new hooks: {}", error.message));
            }
        }
    }
    // An app that waits for a server of its own is refused on localhost too.
    let on_host = LazyCell::new(|| listening_ports(rustix::process::getpid()));
    let mut wanted_hosts = Vec::new();
    for Wanted { target, .. } in refused {
        if !target.is_on_localhost() || on_host.contains(&target.port) {
            wanted_hosts.push(target.as_rule());
        }
    }
    if !wanted_hosts.is_empty() {
        let app = &launch.policy.app;
        let rules: Vec<String> = wanted_hosts.iter().take(MAX_HOSTS).map(shown_word).collect();
        let hosts = some_of(&wanted_hosts, MAX_HOSTS);
        notices.push(format!(
            "{app} was refused {hosts}. If you trust that (add :PORT unless it is the web):\n  appbox allow {app} {}",
            rules.join(" ")
        ));
    }
    notices
}

fn about_project(exit_audit: ExitAudit, nested: bool) -> Vec<String> {
    // Without nesting only the host can move a masked path, and the user needs no telling.
    let displaced = if nested { exit_audit.displaced } else { Vec::new() };
    [
        (exit_audit.new_runnable, "new files that programs outside the box would run"),
        (exit_audit.changed_runnable, "changed files that programs outside the box would run"),
        (exit_audit.new_secrets, "new secret files, which programs outside the box may load, and which are hidden from now on unless you pass --hide '!NAME'"),
        (exit_audit.new_repositories, "new repositories, whose hooks and config git would obey"),
        (exit_audit.unsearched, "new directories that were not searched for such files"),
        (displaced, "hidden or read-only paths that were moved or replaced"),
    ]
    .into_iter()
    .filter(|(paths, _)| !paths.is_empty())
    .map(|(paths, what)| {
        format!(
            "look at these {what}: {}",
            some_of(&paths.iter().map(shown).collect::<Vec<_>>(), MAX_PATHS)
        )
    })
    .collect()
}

pub fn of_review(app: &AppName, waiting: Result<usize>) -> Option<String> {
    let changes = match waiting {
        Ok(0) => return None,
        Ok(1) => "1 change waits".into(),
        Ok(count) => format!("{count} changes wait"),
        Err(error) => return Some(error.message),
    };
    Some(format!("{changes} for your review: appbox diff {app}, then `apply` or `discard`"))
}
