//! Fetching and pushing for a box, by the user's git.
//!
//! Of what the box says, only names of refs and objects reach that git, each after a check. What is
//! pushed has been verified on its way into the user's repository, like any commit.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::Path;

use super::requests::{Answer, PushedRef};
use super::settings::{note_upstream, remotes_in};
use super::steps::Steps;
use super::users_config::{Act, ForUsersGit, local_path};
use super::users_git::{User, UsersGit};
use crate::error::{Error, Result};
use crate::manifest::{BranchPattern, ProjectAccess, is_branch_name};
use crate::policy::Policy;
use crate::project::commits::{BRANCHES, TAGS, TRACKING_REFS};
use crate::project::git::payload::is_object_id;
use crate::text::{shown, shown_briefly, shown_word};

pub const MAX_PUSHED_REFS: usize = 100;

pub struct Remote<'a> {
    git: UsersGit<'a>,
    name: &'a str,
    /// The user's remote-tracking refs and tags, before the transfer.
    before: BTreeMap<String, String>,
}

/// The pattern that allows it, or why not.
pub fn judge_push<'a>(policy: &'a Policy, update: &PushedRef) -> Result<&'a BranchPattern, String> {
    let branch = update.target.strip_prefix(BRANCHES).filter(|name| is_branch_name(name));
    let branch = branch.ok_or("--git-push allows only branches")?;
    if policy.project.access == ProjectAccess::Review {
        return Err("--git-push does not hold under --review".into());
    }
    let pattern = policy.project.pushable_branches().iter().find(|it| it.matches(branch));
    match (pattern, &update.object) {
        (_, None) => Err("--git-push never deletes a branch".into()),
        (_, _) if update.is_forced => Err("--git-push never forces".into()),
        (_, Some(object)) if !is_object_id(object) => Err("that is no object".into()),
        (Some(pattern), _) => Ok(pattern),
        (None, _) => {
            let patterns =
                policy.project.pushable_branches().iter().map(|it| shown(it.to_string()));
            let allowed = match patterns.collect::<Vec<_>>().join(", ") {
                none if none.is_empty() => "no branch".into(),
                some => format!("only {some}"),
            };
            Err(format!(
                "this box may push to {allowed}; the user can start it with --git-push {}",
                shown_word(branch)
            ))
        }
    }
}

impl<'a> Remote<'a> {
    /// `purpose` is followed by its name.
    pub fn open(steps: Steps<'a>, user: User<'a>, name: &'a str, purpose: &str) -> Result<Self> {
        let purpose = format!("{purpose} {}", shown_briefly(name));
        let mut git = UsersGit::new(steps, user, Act::Transfer, purpose)?;
        if !remotes_in(&git.own_config).contains(name) || name.starts_with('-') {
            return Err(Error::new(format!("the project has no remote {}", shown_briefly(name)))
                .hint("--git-fetch and --git-push are for those that the user has configured"));
        }
        // A repository on this machine runs its own hooks.
        let (machine, repository) = (&steps.launch.machine, steps.repository);
        let settings = ForUsersGit { machine, repository, act: Act::Transfer, dir: &git.dir };
        let mut is_local = false;
        for flag in ["--no-push", "--push"] {
            let urls =
                git.git(&["remote", "get-url", "--all", flag, name], None)?.or_error("git")?;
            for path in urls.output.lines().filter_map(|url| local_path(url.as_ref())) {
                if !is_safe_repository(&settings, &path.to_string_lossy()) {
                    return Err(Error::new(format!(
                        "the remote {} is missing, is a linked worktree, or is where a box may have written",
                        shown(path)
                    )));
                }
                is_local = true;
            }
        }
        if is_local {
            git.protocols = "ssh:https:http:git:file";
        }
        Ok(Self { before: tracking_refs(&git)?, git, name })
    }

    /// Also returns the names in it.
    pub fn list(&self) -> Result<(Answer, BTreeSet<String>)> {
        let ran =
            self.git.git(&["ls-remote", "--symref", self.name], None)?.or_error("git fetch")?;
        let (mut output, mut names) = (String::new(), BTreeSet::new());
        for (value, name) in ran.output.lines().filter_map(|line| line.split_once('\t')) {
            // A symbolic ref comes twice.
            if names.insert(name.to_owned()) {
                let _ = writeln!(output, "{} {name}", value.replace("ref: ", "@"));
            }
        }
        Ok((Answer { output, messages: ran.messages }, names))
    }

    /// `listed` keeps the box from sending the remote any text of its own.
    pub fn fetch(&self, wanted: &[(String, String)], listed: &BTreeSet<String>) -> Result<Answer> {
        let is_plain =
            |name: &String| name == "HEAD" || (name.starts_with("refs/") && is_branch_name(name));
        let is_known = |(object, name): &(String, String)| {
            is_object_id(object) && (object == name || (listed.contains(name) && is_plain(name)))
        };
        if !wanted.iter().all(is_known) {
            return Err(Error::new("the remote has no such ref"));
        }
        // First as the user would, so that their remote-tracking refs and tags follow.
        let fetch = ["fetch", "--no-progress", "--quiet", "--update-head-ok"];
        let mut ran = self.git.git(&[&fetch[..], &[self.name]].concat(), None)?;
        let objects: String = wanted.iter().map(|(object, _)| format!("{object}\n")).collect();
        let found = self.git.git(&["cat-file", "--batch-check"], Some(objects.as_bytes()))?.output;
        let missing = wanted.iter().zip(found.lines()).filter(|(_, it)| it.ends_with(" missing"));
        let names: String = missing.map(|((_, name), _)| format!("{name}\n")).collect();
        if !names.is_empty() {
            let by_name = [&fetch[..], &["--stdin", self.name]].concat();
            ran = self.git.git(&by_name, Some(names.as_bytes()))?.or_error("git fetch")?;
        }
        self.follow()?;
        Ok(Answer { messages: ran.messages, ..Answer::default() })
    }

    /// Each of `updates` has passed [`judge_push`].
    pub fn push(&self, updates: &[&PushedRef], is_dry: bool) -> Result<Answer> {
        let mut order = self.git.steps.order();
        order.to_push = updates.iter().filter_map(|update| update.object.clone()).collect();
        if let Some(why) = self.git.steps.bring_across(&mut order)?.0.why_not_push {
            return Err(Error::new(format!("it is not pushed: {why}")));
        }
        let dry = if is_dry { "--dry-run" } else { "--no-dry-run" };
        let mut args: Vec<String> =
            ["push", "--porcelain", "--no-progress", "--no-verify", dry, self.name]
                .map(Into::into)
                .into();
        args.extend(
            order.to_push.iter().zip(updates).map(|(id, it)| format!("{id}:{}", it.target)),
        );
        let ran = self.git.git(&args, None)?;

        let mut output = String::new();
        for line in ran.output.lines() {
            let [flag, refs, summary] = line.split('\t').collect::<Vec<_>>()[..] else { continue };
            let target = refs.rsplit(':').next().unwrap_or_default();
            let why = summary.split_once('(').map_or(summary, |(_, it)| it.trim_end_matches(')'));
            let _ = match (flag, summary.split_once("..")) {
                ("!", _) => writeln!(
                    output,
                    "error {target} {}",
                    why.replace("fast-forward", "fast forward")
                ),
                ("=", _) => writeln!(output, "ok {target} up to date"),
                (_, Some((old, _))) if old.len() == order.to_push[0].len() => {
                    writeln!(output, "ok {target}\noption old-oid {old}")
                }
                _ => writeln!(output, "ok {target}"),
            };
        }
        let ran = if output.is_empty() { ran.or_error("git push")? } else { ran };
        let Steps { launch, repository, .. } = self.git.steps;
        let pushed = output
            .lines()
            .filter_map(|line| line.strip_prefix("ok refs/heads/")?.split(' ').next());
        let noted = (pushed.filter(|_| !is_dry))
            .try_for_each(|branch| note_upstream(launch, repository, branch, self.name));
        let failure = self.follow().and(noted).err();
        let remark = failure
            .map(|it| format!("appbox: the user's refs have not followed: {}\n", it.message));
        // The box's git says the rest again.
        let of_remote = ran.messages.split_inclusive('\n').filter(|it| it.starts_with("remote:"));
        Ok(Answer { output, messages: of_remote.chain(remark.as_deref()).collect() })
    }

    /// Does to the user's refs what the transfer has done to their copies.
    fn follow(&self) -> Result<()> {
        let (after, mut order) = (tracking_refs(&self.git)?, self.git.steps.order());
        for name in after.keys().chain(self.before.keys()) {
            if after.get(name) != self.before.get(name) {
                order.tracking.insert(name.clone(), after.get(name).cloned());
            }
        }
        if order.tracking.is_empty() {
            Ok(())
        } else {
            self.git.steps.deliver(&mut order).map(drop)
        }
    }
}

fn is_safe_repository(settings: &ForUsersGit<'_>, path: &str) -> bool {
    // git tries each of these endings.
    let places = ["", "/.git", ".git", ".git/.git"]
        .map(|end| format!("{}{end}", path.trim_end_matches('/')));
    let leads_on = |place: &Path| place.is_file() || place.join("commondir").exists();
    // It decodes the one, and takes the other for the start of a host.
    !path.contains(['%', '['])
        && places.iter().any(|place| Path::new(place).is_dir())
        && places.iter().all(|place| settings.is_safe(place) && !leads_on(place.as_ref()))
}

fn tracking_refs(git: &UsersGit<'_>) -> Result<BTreeMap<String, String>> {
    let format = "--format=%(if)%(symref)%(then)%(else)%(refname) %(objectname)%(end)";
    let ran = git.git(&["for-each-ref", format, TRACKING_REFS, TAGS], None)?.or_error("git")?;
    let pairs = ran.output.lines().filter_map(|line| line.split_once(' '));
    Ok(pairs.map(|(name, object)| (name.into(), object.into())).collect())
}
