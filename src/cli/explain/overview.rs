//! All that a box would get from here.

use std::path::Path;

use serde_json::{Value, json};

use super::verdict::{content_in_words, masking_in_words};
use crate::cli::info::{policy_json, title};
use crate::cli::output::{columns, topics};
use crate::error::Result;
use crate::facts::{Evidence, Registry};
use crate::launch::{Launch, check_limits};
use crate::manifest::{NetworkMode, Runtime};
use crate::plan::{Content, MaskKind, Mount, STAGE, STANDARD_DEVICES};
use crate::policy::{HostRules, ListedRule};
use crate::sandbox::{landlock_has_scopes, landlock_version};
use crate::secrets::registries_with_logins;
use crate::text::{byte_size, shown, shown_word};

pub fn text(launch: &Launch) -> Result<String> {
    let Launch { plan, policy, machine, facts, .. } = launch;
    let short = |path: &Path| machine.dirs.short(path);
    let project = match (&facts.project, &facts.no_project_because) {
        (Some(project), _) => short(&project.root),
        (None, Some(why)) => format!("none: {why}"),
        (None, None) => "none".into(),
    };
    let names: Vec<String> = plan.environment.iter().map(|(name, _)| shown(name)).collect();
    let mut lines = vec![
        ("Command", plan.command.iter().map(shown_word).collect::<Vec<_>>().join(" ")),
        ("Project", project),
        ("Preset", policy.preset.to_string()),
        ("Starts in", short(&plan.working_directory)),
        ("Variables", names.join(", ")),
    ];
    lines.extend(policy.git_acts_in_words().into_iter().map(|act| ("Git", format!("may {act}"))));
    for project in launch.projects_with_checkpoints() {
        lines.push(("Checkpoints", format!("of {}, for `appbox undo`", short(&project.root))));
    }
    let permissions = machine.permissions(policy).into_iter();
    let is_shown = |topic: &str| ["Desktop", "Secrets", "Limits"].contains(&topic);
    lines.extend(permissions.filter(|(topic, _)| is_shown(topic)));
    lines.extend(
        launch
            .speaks_acp
            .then(|| ("Editor", "its standard streams go through the ACP filter".into())),
    );
    let copies = facts.tool_settings.copies.iter().filter(|copy| !copy.text.is_empty());
    let copies: Vec<String> = copies.map(|copy| format!("~/{}", shown(&copy.path))).collect();
    lines.extend(
        (!copies.is_empty())
            .then(|| ("Settings", format!("yours, without logins, in {}", copies.join(", ")))),
    );
    for (tool, keys) in launch.settings_left_out() {
        lines.push(("Settings", format!("left out, of {tool}: {}", keys.join(", "))));
    }
    lines.extend(walls(launch).into_iter().map(|wall| ("Walls", wall)));
    lines.extend(warnings(launch).into_iter().map(|warning| ("Warning", warning)));

    let mut mounts: Vec<&Mount> =
        plan.mounts.iter().filter(|mount| is_worth_showing(mount)).collect();
    mounts.sort_by_key(|mount| &mount.path);
    let mounts = mounts.into_iter().map(|mount| {
        let detail = match &mount.content {
            Content::Home { source } | Content::Host { source, .. } if *source != mount.path => {
                format!(": {}", short(source))
            }
            Content::Tmpfs { size, .. } => format!(", up to {}", byte_size(*size)),
            _ => String::new(),
        };
        row(content_in_words(&mount.content), short(&mount.path), format!("{}{detail}", mount.why))
    });
    let masks = plan.masks.iter().filter(|mask| !matches!(mask.how, MaskKind::Replaced(_)));
    let files: Vec<_> = mounts
        .chain(
            masks.map(|mask| row(masking_in_words(&mask.how), short(&mask.path), mask.why.clone())),
        )
        .collect();

    let mode = format!("Network: {}, from {}", plan.network, policy.network.origin);
    let mut sections = vec![
        title(policy),
        topics(&lines),
        "\nFiles".into(),
        columns(&files),
        format!("\n{mode}"),
        columns(&network(launch)?),
    ];
    if facts.registries.is_some() {
        sections.push("\n@packages, for downloading only. The path of each request still reaches the registry.".into());
        sections.push(columns(&registries(launch).iter().map(registry_row).collect::<Vec<_>>()));
    }
    Ok(sections.join("\n").trim_end().into())
}

fn row(verdict: &str, subject: String, why: String) -> Vec<String> {
    vec![format!("  {verdict}"), subject, why]
}

fn is_worth_showing(mount: &Mount) -> bool {
    match mount.content {
        Content::Host { .. }
        | Content::Layered { .. }
        | Content::Home { .. }
        | Content::Tmpfs { .. }
        | Content::Processes => true,
        Content::Device => {
            !STANDARD_DEVICES.iter().any(|standard| mount.path.as_os_str() == *standard)
        }
        Content::Directory => !mount.path.starts_with(STAGE) && !mount.path.starts_with("/run"),
        _ => false,
    }
}

fn network(launch: &Launch) -> Result<Vec<Vec<String>>> {
    let policy = &launch.policy;
    if policy.network.value != NetworkMode::Proxy {
        return Ok(Vec::new());
    }
    let (rules, routes) = (HostRules::from_layers(&launch.plan.hosts), launch.routes()?);
    let listed = |verdict: &'static str| {
        move |rule: &ListedRule| row(verdict, rule.to_string(), rule.origin.to_string())
    };
    let is_overruled =
        |allow: &&ListedRule| rules.deny.iter().any(|deny| deny.rule.overrules(&allow.rule));
    let mut rows: Vec<_> = rules
        .allow
        .iter()
        .filter(|allow| !is_overruled(allow))
        .map(listed("allowed"))
        .chain(rules.deny.iter().map(listed("denied")))
        .collect();
    let unasked = policy.no_ask.iter().filter(|_| policy.ask.value);
    rows.extend(unasked.map(|rule| row("not asked", rule.to_string(), "by `no_ask`".into())));
    rows.push(if policy.ask.value {
        row("asked", "all other hosts".into(), policy.ask.origin.to_string())
    } else {
        row("denied", "all other hosts".into(), String::new())
    });
    rows.extend(policy.host_ports.iter().map(|port| {
        row("allowed", format!("localhost:{port}"), "the host's, by `host_ports`".into())
    }));
    rows.extend(policy.publish.iter().map(|port| {
        row("served", format!("localhost:{port}"), "to the host, by `publish`".into())
    }));
    rows.extend(
        routes
            .resolve
            .iter()
            .map(|(from, to)| row("routed", from.to_string(), format!("to {to}, by config.toml"))),
    );
    rows.extend(routes.upstream.map(|upstream| {
        row("routed", "allowed hosts".into(), format!("through {}", upstream.address))
    }));
    Ok(rows)
}

/// Each with whether the user has a login to it.
fn registries(launch: &Launch) -> Vec<(&Registry, bool)> {
    let Some(registries) = &launch.facts.registries else { return Vec::new() };
    let with_logins = registries_with_logins(&launch.machine, registries);
    registries.all.iter().map(|registry| (registry, with_logins.contains(&registry))).collect()
}

fn registry_row((registry, has_login): &(&Registry, bool)) -> Vec<String> {
    let evidence = match registry.evidence {
        Evidence::Settings => "your settings name it",
        Evidence::Tool => "the tool names it",
        Evidence::Download => "the tool was seen to go there",
    };
    let login = if *has_login { "; your login is added outside the box" } else { "" };
    row(
        &Vec::from_iter(registry.tools.clone()).join(", "),
        shown(registry.url.to_string()),
        format!("{evidence}{login}"),
    )
}

fn walls(launch: &Launch) -> Vec<String> {
    let plan = &launch.plan;
    let support = plan.runtime.support();
    let shares_network = plan.network == NetworkMode::Host;
    let namespaces =
        if shares_network { "namespaces (but the host's network)" } else { "namespaces" };
    let seccomp = if plan.nested { "seccomp (user namespaces allowed: nested)" } else { "seccomp" };
    let landlock = match landlock_version() {
        _ if !support.landlock => format!("no Landlock: {}'s kernel lacks it", support.title),
        None => "no Landlock: this kernel lacks it".into(),
        Some(_) if plan.nested => {
            "no Landlock file rules: they forbid mounting, and `nested` is on".into()
        }
        Some(version) => format!("Landlock, version {version}"),
    };
    let mut walls = vec![format!("{namespaces}, no capabilities, {seccomp}"), landlock];
    walls.extend((plan.runtime != Runtime::Native).then(|| {
        format!(
            "{} ({}); --runtime-config shows what it is given",
            plan.runtime,
            shown(&plan.runtime_program)
        )
    }));
    walls.extend(support.caveat.map(String::from));
    walls.extend(
        (shares_network && !landlock_has_scopes())
            .then(|| "the host's abstract sockets, such as X11's, are in reach".into()),
    );
    walls
}

fn warnings(launch: &Launch) -> Vec<String> {
    let missing = launch.policy.grants.iter().filter(|grant| {
        launch.machine.check_grant(grant).is_ok_and(|checked| !checked.resolved.exists)
    });
    let missing = missing.map(|grant| {
        format!(
            "{} is granted by {}, but does not exist",
            shown(grant.value.path.to_string()),
            grant.origin
        )
    });
    launch
        .facts
        .projects()
        .flat_map(|project| project.warnings(&launch.machine.dirs.home))
        .chain(
            launch
                .policy
                .unhonoured
                .iter()
                .chain(&check_limits(&launch.policy).err())
                .map(|error| format!("it would not start: {}", error.message)),
        )
        .chain(missing)
        .chain(launch.programs_that_differ())
        .chain(launch.facts.notices.iter().cloned())
        .chain(launch.facts.desktop.missing.iter().map(|missing| missing.value.clone()))
        .collect()
}

pub fn json(launch: &Launch) -> Result<Value> {
    let Launch { plan, policy, facts, .. } = launch;
    let mounts = plan.mounts.iter().map(|mount| {
        let (source, size) = match &mount.content {
            Content::Host { source, .. } | Content::Home { source } | Content::Symlink { target: source } => (Some(source.to_string_lossy()), None),
            Content::Tmpfs { size, .. } => (None, Some(size)),
            _ => (None, None),
        };
        json!({ "path": mount.path.to_string_lossy(), "access": content_in_words(&mount.content), "source": source, "size": size, "reason": mount.why })
    });
    let masks = plan.masks.iter().map(|mask| json!({ "path": mask.path.to_string_lossy(), "access": masking_in_words(&mask.how), "reason": mask.why }));
    let registries = registries(launch).into_iter().map(|(registry, has_login)| {
        json!({ "tools": registry.tools, "url": registry.url, "evidence": registry.evidence, "login": has_login })
    });
    Ok(json!({
        "app": policy.app,
        "command": plan.command.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>(),
        "project": facts.project.as_ref().map(|project| project.root.to_string_lossy()),
        "added": facts.added.iter().map(|added| added.root.to_string_lossy()).collect::<Vec<_>>(),
        "working_directory": plan.working_directory.to_string_lossy(),
        "variables": plan.environment.iter().map(|(name, _)| name.to_string_lossy()).collect::<Vec<_>>(),
        "mounts": mounts.collect::<Vec<_>>(),
        "covers": masks.collect::<Vec<_>>(),
        "landlock": landlock_version().filter(|_| !plan.nested),
        "upstream": launch.routes()?.upstream.map(|upstream| upstream.address),
        "registries": registries.collect::<Vec<_>>(),
        "policy": policy_json(policy),
        "settings_left_out": launch.settings_left_out(),
        "warnings": warnings(launch),
    }))
}
