//! Why one path or host is in or out.

use std::path::Path;

use serde::Serialize;

use crate::error::{Context, Result};
use crate::launch::Launch;
use crate::machine::resolve;
use crate::manifest::NetworkMode;
use crate::names::{RequestLine, Target};
use crate::plan::{Access, Content, Mask, MaskKind};
use crate::policy::{HostRules, Verdict};
use crate::proxy::{Route, cure_for_address};
use crate::text::{shown, shown_word};

#[derive(Serialize)]
pub struct Answer {
    subject: String,
    verdict: &'static str,
    reason: String,
    /// How to change the verdict.
    hint: Option<String>,
}

impl Answer {
    pub fn text(&self) -> String {
        let hint = self.hint.as_ref().map(|hint| format!("\n  {hint}")).unwrap_or_default();
        format!("{}: {} ({}){hint}", shown(&self.subject), self.verdict, self.reason)
    }
}

pub fn on_host(launch: &Launch, target: &Target, request: Option<&RequestLine>) -> Result<Answer> {
    let policy = &launch.policy;
    let answer = |verdict, reason: String, hint| {
        Ok(Answer { subject: target.to_string(), verdict, reason, hint })
    };
    let mode = format!("the network is `{}`, from {}", policy.network.value, policy.network.origin);
    let routes = launch.routes()?;
    let rules = HostRules::from_layers(&launch.plan.hosts);
    let verdict = request.map_or(rules.verdict(target), |it| rules.verdict_on_request(target, it));
    match (policy.network.value, verdict) {
        (NetworkMode::None, _) => answer("denied", mode, None),
        (NetworkMode::Host, _) => answer("allowed", mode, None),
        _ if target.host.is_loopback() && policy.host_ports.contains(&target.port) => {
            answer("allowed", "it is in `host_ports`".into(), None)
        }
        (_, Verdict::Unlisted) if rules.verdict(target).is_allowed() => {
            let rule = request.and_then(|request| request.as_rule(&target.as_rule()));
            let hint = rule
                .map(|it| format!("to allow it: appbox allow {} {}", policy.app, shown_word(it)));
            answer("denied", "the host's rules allow only other requests".into(), hint)
        }
        (_, Verdict::Unlisted) if target.host.is_loopback() => {
            let hint = format!(
                "to reach the host's: appbox override {} --host-port {}",
                policy.app, target.port
            );
            answer("denied", "the box has a localhost of its own".into(), Some(hint))
        }
        (_, Verdict::Unlisted) => {
            let hint = format!(
                "to allow it: appbox allow {} {}",
                policy.app,
                shown_word(target.as_rule())
            );
            match policy.closed_hosts().into_iter().find(|closed| closed.rule.allows(target)) {
                Some(closed) => {
                    answer("denied", closed.cause, Some(format!("{hint}; or: {}", closed.cure)))
                }
                None if policy.ask.value
                    && !policy.no_ask.iter().any(|rule| rule.denies(target)) =>
                {
                    answer("denied", "no rule allows it, so you would be asked".into(), Some(hint))
                }
                None => answer("denied", "no rule allows it".into(), Some(hint)),
            }
        }
        (_, Verdict::Denied(rule)) => {
            answer("denied", format!("`{rule}`, from {}", rule.origin), None)
        }
        (_, Verdict::Allowed(rule)) => {
            if routes.checks_addresses(target, &rule)
                && let (allowed, Some(class)) = routes.look_up_and_sort(target, &rule)
                && allowed.is_empty()
            {
                let hint = format!("to allow that, {}", cure_for_address(target, class));
                let reason = format!("`{rule}`, from {}, names a {class} address", rule.origin);
                return answer("denied", reason, Some(hint));
            }
            let mut route = match routes.route(target) {
                Route::Redirected(to) => format!("; config.toml sends it to {to}"),
                Route::Through(upstream) => format!("; through the proxy at {}", upstream.address),
                Route::Direct => String::new(),
            };
            if request.is_none() && !rules.verdict_on_tunnel(target).is_allowed() {
                route += "; each request is judged by its method and path";
            }
            answer("allowed", format!("`{rule}`, from {}{route}", rule.origin), None)
        }
    }
}

pub fn on_path(launch: &Launch, path: &Path) -> Result<Answer> {
    let Launch { plan, machine, policy, .. } = launch;
    let resolved = resolve(path).with_context(|| format!("cannot locate {}", shown(path)))?;
    let real = &resolved.real;
    let answer = |verdict, reason: &str, hint| {
        let through = if resolved.symlinks.is_empty() {
            String::new()
        } else {
            format!("it leads to {}; ", shown(real))
        };
        Ok(Answer {
            subject: path.to_string_lossy().into(),
            verdict,
            reason: through + reason,
            hint,
        })
    };

    // A masked symlink is never followed, so it counts before its target.
    let route: Vec<&Path> = resolved
        .symlinks
        .iter()
        .map(|symlink| symlink.path.as_path())
        .chain([real.as_path()])
        .collect();
    let covers = |mask: &Mask, step: &Path| match &mask.how {
        MaskKind::Private { only: Some(entry), .. } => step.starts_with(mask.path.join(entry)),
        _ => step.starts_with(&mask.path),
    };
    let masking = |step: &Path| plan.masks.iter().rfind(|mask| covers(mask, step));
    let replacing =
        route.iter().filter_map(|step| masking(step)).find(|mask| mask.how != MaskKind::ReadOnly);
    if let Some(mask) = replacing.or(masking(real)) {
        return answer(masking_in_words(&mask.how), &mask.why, None);
    }

    let grant = || {
        (!machine.own.is_private(real)).then(|| {
            format!(
                "to let the app read it: appbox override {} --read {}",
                policy.app,
                shown_word(real)
            )
        })
    };
    let lost_symlink = resolved.symlinks.iter().find(|symlink| {
        !plan.mount_at(&symlink.path).is_some_and(|mount| {
            mount.content.shows_the_hosts() || matches!(mount.content, Content::Symlink { .. })
        })
    });
    match plan.mount_at(real).map(|mount| (&mount.content, mount.why.as_str())) {
        _ if machine.own.is_private(real) => {
            answer("absent", "appbox's own files and apps' homes are in no box", None)
        }
        Some((Content::Host { .. } | Content::Layered { .. }, _)) if lost_symlink.is_some() => {
            answer("absent", "the box has that, but not the link to it", None)
        }
        Some((content @ (Content::Host { .. } | Content::Layered { .. }), why)) => {
            answer(content_in_words(content), why, None)
        }
        Some((Content::Home { .. } | Content::Tmpfs { .. }, why)) => answer(
            "absent",
            &format!("what the app finds there is not yours: it is {why}"),
            grant(),
        ),
        Some((content, why)) => answer(content_in_words(content), why, None),
        None => answer("absent", "nothing grants it", grant()),
    }
}

pub fn masking_in_words(how: &MaskKind) -> &'static str {
    match how {
        MaskKind::ReadOnly => "read-only",
        MaskKind::Private { .. } | MaskKind::Kept(_) => "private",
        MaskKind::Hidden => "hidden",
        MaskKind::Redacted(_) | MaskKind::Text(_) => "redacted",
        MaskKind::Replaced(_) => "replaced",
    }
}

pub fn content_in_words(content: &Content) -> &'static str {
    match content {
        Content::Host { access: Access::Write, .. } | Content::Home { .. } | Content::Device => {
            "read-write"
        }
        Content::Host { .. } => "read-only",
        Content::Layered { .. } => "under review",
        Content::Symlink { .. } => "link",
        _ => "private",
    }
}
